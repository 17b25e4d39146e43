"""The LSTM that words an event, reading the memory through deformable soft attention.

A GPU's time goes with the number of operator calls a word, so whatever does not depend on the
previous word's state is computed before the loop.

Shapes: B videos, S positions of all levels, D model width, E events of all videos, M words,
W words of all captions, L levels, P points, R descriptor width, V vocabulary.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.layers import Dropout
from densecue.families.mccl.encoder import Levels, blend_rows
from densecue.families.mccl.preparer import END
from densecue.families.mccl.settings import Model
from densecue.families.network import to_device


class Subjects(NamedTuple):
    """The events to describe, each tied to one video of the batch."""

    video: Tensor
    """(E,)."""
    query: Tensor
    """(E, D)."""
    centre: Tensor
    """(E,)."""
    step: Tensor
    """(E, L, 1): how far an offset of 1 moves."""

    def of(self, events: Tensor) -> "Subjects":
        # Unlike indexing, this sums a repeated event's gradients in a fixed order on a CPU.
        return Subjects(*[column.index_select(0, events) for column in self])


@dataclass(frozen=True)
class Source:
    """What every step reads."""

    levels: Levels
    keys: Tensor
    """(B·rows, R): a table of the memory, as `Levels` lays it out. Doubled: see `_step`."""
    values: Tensor
    state_weight: Tensor
    """(R, L·P + R + 4·R): one product of the state serves the offsets, the key and the gates."""
    feature_weight: Tensor
    score_weight: Tensor


class Context(NamedTuple):
    """All that stays the same for an event from word to word."""

    first_row: Tensor
    centre: Tensor
    """(E, L·P), in positions, as `step` is."""
    step: Tensor
    terms: Tensor
    """(E, L·P + R + 4·R): the terms of the offsets, the key and the gates that need no state."""

    def of(self, events: Tensor) -> "Context":
        return Context(*[column.index_select(0, events) for column in self])

    def with_gates(self, word_gates: Tensor) -> "Context":
        """With the previous words' terms (E, 4·R) added to those of the gates."""
        padded = F.pad(word_gates, (self.terms.shape[1] - word_gates.shape[1], 0))
        return Context(self.first_row, self.centre, self.step, self.terms + padded)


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
    sizes = None if keep_padding else np.bincount(position).tolist()
    return PackedWords(**to_device(columns, device), group_sizes=sizes)


class Descriptor(nn.Module):
    def __init__(self, vocabulary: int, settings: Model) -> None:
        super().__init__()
        width, own = settings.width, settings.descriptor_width
        self.grid = (settings.levels, settings.points)
        samples = settings.levels * settings.points
        self.embedding = nn.Embedding(vocabulary, own)
        self.values = nn.Linear(width, width)
        self.keys = nn.Linear(width, own, bias=False)
        self.state_key = nn.Linear(own, own)
        self.score = nn.Linear(own, 1, bias=False)
        self.state_offsets = nn.Linear(own, samples, bias=False)
        self.query_offsets = nn.Linear(width, samples)
        # One LSTM cell, with its input matrix cut in three: only the feature's part must wait for
        # the previous word's state.
        self.word_gates = nn.Linear(own, 4 * own, bias=False)
        self.query_gates = nn.Linear(width, 4 * own, bias=False)
        self.feature_gates = nn.Linear(width, 4 * own, bias=False)
        self.state_gates = nn.Linear(own, 4 * own, bias=False)
        self.dropout = Dropout(settings.descriptor_dropout)
        self.output = nn.Linear(own, vocabulary)

        for gates in (self.word_gates, self.query_gates, self.feature_gates, self.state_gates):
            nn.init.uniform_(gates.weight, -(own**-0.5), own**-0.5)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.uniform_(self.output.weight, -0.1, 0.1)
        nn.init.xavier_uniform_(self.values.weight)
        offsets = self.state_offsets.weight, self.query_offsets.weight
        for zero in (*offsets, self.values.bias, self.output.bias):
            nn.init.zeros_(zero)
        centred = torch.arange(settings.points) - (settings.points - 1) / 2
        self.query_offsets.bias = nn.Parameter(centred.repeat(settings.levels))

    def read(self, memory: Tensor, levels: Levels) -> Source:
        # Sampling is linear, so the keys of samples are samples of the memory's keys.
        values = self.values(memory)
        tables = [levels.table(x.float()).flatten(0, 1) for x in (2 * self.keys(values), values)]
        of_state = [self.state_offsets.weight, self.state_key.weight, self.state_gates.weight]
        weights = torch.cat(of_state), self.feature_gates.weight, 2 * self.score.weight
        # Autocast would cast the weights again at each word.
        return Source(levels, *tables, *[weight.to(values.dtype).T for weight in weights])

    def context(self, source: Source, subjects: Subjects) -> Context:
        gates = self.query_gates(subjects.query)
        key = self.state_key.bias.to(gates.dtype).expand(gates.shape[0], -1)
        levels = source.levels
        return Context(
            first_row=subjects.video[:, None, None] * levels.rows,
            centre=levels.positions(subjects.centre[:, None, None].expand(-1, *self.grid)),
            step=(subjects.step * levels.sizes).expand(-1, *self.grid).flatten(1),
            terms=torch.cat([self.query_offsets(subjects.query), key, gates], dim=1),
        )

    def initial_state(self, events: int) -> Tensor:
        return self.embedding.weight.new_zeros(events, self.embedding.embedding_dim)

    def _step(
        self, source: Source, context: Context, state: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Advance the events by one word, whose gates `context` holds."""
        own, samples = self.embedding.embedding_dim, self.state_offsets.out_features
        terms = torch.addmm(context.terms, state, source.state_weight)
        offsets, key, gates = terms.split([samples, own, 4 * own], dim=1)
        rows, shares = source.levels.neighbours(context.centre + offsets * context.step)
        rows = rows + context.first_row
        # On a CPU tanh(x) takes several times as long as 2·sigmoid(2x) − 1, whose constant the
        # softmax cancels.
        doubled = blend_rows(source.keys, rows, shares).add(key[:, None], alpha=2)
        weights = (doubled.sigmoid_() @ source.score_weight).float().softmax(dim=1) * shares
        feature = blend_rows(source.values, rows.flatten(1), weights.flatten(1))
        gates = torch.addmm(gates, feature, source.feature_weight)
        # This is the order of torch's LSTMCell.
        input_gate, forget_gate, candidate, output_gate = gates.float().chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell

    def advance(
        self, source: Source, context: Context, word: Tensor, state: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """After each event's `word`: the next one's log-probabilities (E, V), state and cell."""
        # Many captions are at the same word.
        distinct, which = word.unique(return_inverse=True)
        gates = self.word_gates(self.embedding(distinct))[which]
        state, cell = self._step(source, context.with_gates(gates), state, cell)
        return self.output(state).float().log_softmax(dim=-1), state, cell

    def caption_losses(self, source: Source, subjects: Subjects, words: PackedWords) -> Tensor:
        """Each true caption's mean cross-entropy (E,), by teacher forcing."""
        captions = subjects.video.shape[0]
        context = self.context(source, subjects).of(words.caption)
        context = context.with_gates(self.word_gates(self.embedding(words.previous)))
        groups = [column.split(words.group_sizes or captions) for column in context]
        state = cell = self.initial_state(captions)
        states = []
        for group in zip(*groups, strict=True):
            if (live := group[0].shape[0]) < state.shape[0]:
                state, cell = state[:live], cell[:live]
            state, cell = self._step(source, Context(*group), state, cell)
            states.append(state)
        logits = self.output(self.dropout(torch.cat(states))).float()
        by_word = F.cross_entropy(logits, words.word, reduction="none") * words.share
        return by_word.new_zeros(captions).index_add(0, words.caption, by_word)
