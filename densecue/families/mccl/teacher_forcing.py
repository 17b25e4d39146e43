"""The descriptor's loss on the true captions.

This is the descriptor's step, arranged for few operator calls a word: those are what a GPU waits
for. Whatever does not depend on the previous word's state is computed before the loop.

Shapes: B videos, S positions of all levels, D model width, E captions, M words, W words of all
captions, L levels, P points, R descriptor width.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from densecue.families.mccl.descriptor import Descriptor, Source, Subjects
from densecue.families.mccl.sampling import blend_rows, pair_shares
from densecue.families.mccl.words import END
from densecue.families.network import to_device


class PackedWords(NamedTuple):
    """All first words, then all second words and so on, each group from the longest caption."""

    caption: Tensor
    """(W,): the caption that each word is from."""
    previous: Tensor
    """(W,)."""
    word: Tensor
    """(W,)."""
    share: Tensor
    """(W,): of its caption's loss. Padding has none."""
    group_sizes: list[int] | None
    """None if padding was kept, so that every group has E words."""


def pack_words(
    words: np.ndarray, lengths: np.ndarray, keep_padding: bool, device: torch.device
) -> PackedWords:
    """From the host's captions (E, M), whose lengths (E,) include the END that ends them."""
    order = np.argsort(-lengths, kind="stable")
    present_ME = np.arange(words.shape[1])[:, None] < lengths[order]
    position, rank = np.nonzero(present_ME | keep_padding)
    caption = order[rank]
    columns = {
        "caption": caption,
        "previous": np.where(position == 0, END, words[caption, position - 1]),
        "word": words[caption, position],
        "share": (present_ME[position, rank] / lengths[caption].clip(min=1)).astype(np.float32),
    }
    moved = to_device({name: torch.from_numpy(array) for name, array in columns.items()}, device)
    return PackedWords(
        **moved, group_sizes=None if keep_padding else np.bincount(position).tolist()
    )


def caption_losses(
    descriptor: Descriptor, source: Source, subjects: Subjects, words: PackedWords
) -> Tensor:
    """Each caption's mean cross-entropy (E,)."""
    states = _states(descriptor, source, subjects, words)
    logits = descriptor.output(descriptor.dropout(states)).float()
    by_word = F.cross_entropy(logits, words.word, reduction="none") * words.share
    return by_word.new_zeros(subjects.video.shape).index_add(0, words.caption, by_word)


def _states(
    descriptor: Descriptor, source: Source, subjects: Subjects, words: PackedWords
) -> Tensor:
    """The LSTM's state (W, R) from which each word is predicted."""
    table, reach = _spaced_table(source), _Reach.of(source, subjects, descriptor.grid[1])
    given = _given_terms(descriptor, subjects, words)
    # One product of the state serves the offsets, the key and the gates.
    state_gates = _sigmoid_gates_first(descriptor.state_gates.weight, dim=0)
    of_state = [descriptor.state_offsets.weight, descriptor.state_key.weight, state_gates]
    widths = [weight.shape[0] for weight in of_state]
    # Autocast would cast these two again at each word.
    state_weight = torch.cat(of_state).to(given.dtype).T
    feature_weight = _sigmoid_gates_first(descriptor.feature_gates.weight, dim=0).to(given.dtype).T
    key_and_value = [descriptor.keys.out_features, descriptor.values.out_features]

    captions = subjects.video.shape[0]
    columns = [given, *[column.index_select(0, words.caption) for column in reach]]
    groups = [column.split(words.group_sizes or captions) for column in columns]
    state = cell = descriptor.blank(captions)
    states = []
    for group_given, *group_reach in zip(*groups, strict=True):
        live = group_given.shape[0]
        if live < state.shape[0]:
            state, cell = state[:live], cell[:live]
        offsets, key, gates = torch.addmm(group_given, state, state_weight).split(widths, dim=1)
        keys, values = _Reach(*group_reach).samples(table, offsets).split(key_and_value, dim=2)
        attention = descriptor.score((keys + key[:, None]).tanh()).float().softmax(dim=1)
        gates = torch.addmm(gates, (attention * values).sum(dim=1), feature_weight)
        switches, candidate = gates.float().split(3 * cell.shape[1], dim=1)
        reveal, admit, keep = switches.sigmoid().chunk(3, dim=1)
        cell = keep * cell + admit * candidate.tanh()
        state = reveal * cell.tanh()
        states.append(state)
    return torch.cat(states)


def _given_terms(descriptor: Descriptor, subjects: Subjects, words: PackedWords) -> Tensor:
    """(W, L·P + R + 4·R): the terms of the offsets, the key and the gates that need no state."""
    offsets = descriptor.query_offsets(subjects.query).index_select(0, words.caption)
    gates = descriptor.query_gates(subjects.query).index_select(0, words.caption)
    gates = gates + descriptor.word_gates(descriptor.embedding(words.previous))
    key = descriptor.state_key.bias.to(gates.dtype).expand(gates.shape[0], -1)
    return torch.cat([offsets, key, _sigmoid_gates_first(gates, dim=1)], dim=1)


def _sigmoid_gates_first(gates: Tensor, dim: int) -> Tensor:
    """From the stored order to reveal, admit, keep and candidate: one sigmoid then serves three."""
    return gates.roll(gates.shape[dim] // 4, dim)


def _spaced_table(source: Source) -> Tensor:
    """Keys beside values, with a row of zeros before and after each level of each video."""
    rows = torch.cat([source.keys, source.values], dim=1).unflatten(0, (-1, source.positions))
    table = rows.new_zeros(rows.shape[0], _spaced_rows(source), rows.shape[2])
    return table.index_copy(1, source.levels.spaced, rows).flatten(0, 1)


def _spaced_rows(source: Source) -> int:
    return source.positions + source.levels.sizes.shape[0] + 1


class _Reach(NamedTuple):
    """Where captions sample the spaced table. Places here are in positions of their level."""

    centre: Tensor
    """(E, L·P)."""
    step: Tensor
    """(E, L·P)."""
    first_rows: Tensor
    """(E, L·P, 2): those of the level's positions 0 and 1."""
    zeros_before: Tensor
    """(E, L·P, 1): the row."""
    zeros_after: Tensor

    @classmethod
    def of(cls, source: Source, subjects: Subjects, points: int) -> "_Reach":
        levels = source.levels
        sizes = levels.sizes.expand(-1, points)
        first_in_video = levels.spaced[levels.starts].expand(-1, points).reshape(-1, 1)
        first = subjects.video[:, None, None] * _spaced_rows(source) + first_in_video
        return cls(
            centre=(subjects.centre[:, None, None] * sizes - 0.5).flatten(1),
            step=(subjects.step * sizes).flatten(1),
            first_rows=torch.cat([first, first + 1], dim=2),
            zeros_before=first - 1,
            zeros_after=first + sizes.reshape(-1, 1),
        )

    def samples(self, table: Tensor, offsets: Tensor) -> Tensor:
        """(E, L·P, R + D), at the offsets (E, L·P)."""
        places = self.centre + offsets * self.step
        left = places.detach().floor()
        # Clamping the integers also keeps a diverged run's places within the table.
        rows = (left.long()[..., None] + self.first_rows).clamp(self.zeros_before, self.zeros_after)
        return blend_rows(table, rows, pair_shares(places - left))
