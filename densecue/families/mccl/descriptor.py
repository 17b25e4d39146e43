"""The LSTM that words an event, reading the memory through deformable soft attention.

This file has its weights and its prediction. `teacher_forcing` has the same step for training.

Shapes: B videos, S positions of all levels, D model width, E events of all videos, M words,
L levels, P points, R descriptor width, V vocabulary.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from densecue.families.dropout import Dropout
from densecue.families.mccl.sampling import Levels, blend_rows
from densecue.families.mccl.settings import Model
from densecue.families.mccl.words import END, UNKNOWN

# A CPU's products are fastest for many events at once, but the samples of few fit in its cache.
_CPU_EVENTS, _CPU_SAMPLED_EVENTS = 800, 48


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
    """The memory as the descriptor reads it: two tables with a row for each of B·S positions."""

    levels: Levels
    positions: int
    values: Tensor
    keys: Tensor


class Context(NamedTuple):
    """All that stays the same for an event from word to word, computed once."""

    first_row: Tensor
    centre: Tensor
    step: Tensor
    query_offsets: Tensor
    query_gates: Tensor

    def of(self, events: Tensor) -> "Context":
        return Context(*(column[events] for column in self))


def _tanh(values: Tensor) -> Tensor:
    # On a CPU, torch's own can take several times as long.
    return 2 * (2 * values).sigmoid() - 1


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
        for zero in (self.state_offsets.weight, self.query_offsets.weight):
            nn.init.zeros_(zero)
        for zero in (self.values.bias, self.output.bias):
            nn.init.zeros_(zero)
        centred = torch.arange(settings.points) - (settings.points - 1) / 2
        self.query_offsets.bias = nn.Parameter(centred.repeat(settings.levels))

    def read(self, memory: Tensor, levels: Levels) -> Source:
        # Sampling is linear, so the keys of samples are samples of the memory's keys.
        values = self.values(memory).flatten(0, 1)
        return Source(levels, memory.shape[1], values.float(), self.keys(values).float())

    def context(self, source: Source, subjects: Subjects) -> Context:
        return Context(
            first_row=subjects.video[:, None, None] * source.positions,
            centre=subjects.centre[:, None, None],
            step=subjects.step,
            query_offsets=self.query_offsets(subjects.query).float(),
            query_gates=self.query_gates(subjects.query),
        )

    def _step(
        self, source: Source, context: Context, word_gates: Tensor, state: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Advance the events by one word. If they all have the same state, one row will do."""
        offsets = self.state_offsets(state) + context.query_offsets
        places = context.centre + offsets.unflatten(-1, self.grid) * context.step
        positions, shares = source.levels.neighbours(places)
        rows = positions + context.first_row
        size = _CPU_SAMPLED_EVENTS if rows.is_cpu else len(rows)
        key = self.state_key(state).expand(len(rows), -1)
        parts = zip(*(x.split(size) for x in (rows, shares, key)), strict=True)
        scores = torch.cat([self._sample_scores(source, *part) for part in parts])
        weights = scores.float().softmax(dim=1)[..., None] * shares
        feature = blend_rows(source.values, rows.flatten(1), weights.flatten(1))

        gates = self.feature_gates(feature).add_(self.state_gates(state))
        gates = gates.add_(word_gates).add_(context.query_gates)
        admit, keep, candidate, reveal = gates.float().chunk(4, dim=-1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * _tanh(candidate)
        return reveal.sigmoid() * _tanh(cell), cell

    def _sample_scores(self, source: Source, rows: Tensor, shares: Tensor, key: Tensor) -> Tensor:
        """How well each event's samples (E, L·P) answer its state's key (E, R)."""
        # This is `_tanh` in place, without the constant, which the softmax would cancel.
        doubled = blend_rows(source.keys, rows, 2 * shares).add_(key[:, None], alpha=2)
        return 2 * (doubled.sigmoid_() @ self.score.weight[0])

    def blank(self, events: int) -> Tensor:
        return self.embedding.weight.new_zeros(events, self.embedding.embedding_dim)

    def greedy(self, source: Source, subjects: Subjects, max_words: int) -> tuple[Tensor, Tensor]:
        """Each caption's words (E, M), padded with END, and their summed log-probability (E,)."""
        events = torch.arange(len(subjects.video), device=subjects.video.device)
        parts = events.chunk(math.ceil(len(events) / _CPU_EVENTS)) if events.is_cpu else [events]
        words, totals = zip(
            *(self._greedy(source, subjects.of(p), max_words) for p in parts), strict=True
        )
        return torch.cat(words), torch.cat(totals)

    def advance(
        self, source: Source, context: Context, word: Tensor, state: Tensor, cell: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """After each event's `word`: the next one's log-probabilities (E, V), state and cell."""
        # Many captions are at the same word.
        distinct, which = word.unique(return_inverse=True)
        gates = self.word_gates(self.embedding(distinct))[which]
        state, cell = self._step(source, context, gates, state, cell)
        log_probabilities = self.output(state).float().log_softmax(dim=-1)
        # An unknown word says nothing.
        log_probabilities[:, UNKNOWN] = -math.inf
        return log_probabilities, state, cell

    def _greedy(self, source: Source, subjects: Subjects, max_words: int) -> tuple[Tensor, Tensor]:
        context, word = self.context(source, subjects), torch.full_like(subjects.video, END)
        state = cell = self.blank(1)
        words, total = word[:, None].repeat(1, max_words), state.new_zeros(len(word))
        live = torch.arange(len(word), device=word.device)
        for position in range(max_words):
            log_probabilities, state, cell = self.advance(source, context, word, state, cell)
            # An empty caption would outrank every other.
            if position == 0:
                log_probabilities[:, END] = -math.inf
            best, word = log_probabilities.max(dim=-1)
            going = (word != END).nonzero()[:, 0]
            if not len(going):
                break
            if len(going) < len(live):
                context = context.of(going)
                live, word, best, state, cell = (x[going] for x in (live, word, best, state, cell))
            words[live, position] = word
            total[live] += best
        return words, total
