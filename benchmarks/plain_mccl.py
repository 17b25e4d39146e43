"""MCCL computed the plain way: the benchmarks' baseline, and the tests' reference.

It takes one video at a time, samples with `grid_sample`, projects the memory again at every word,
runs the descriptor once for each decoder layer, and describes every query.

Shapes: Q queries, E events, S positions, D width, H heads, L levels, P points, C channels.
"""

import copy
import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.layers import Dropout
from densecue.families.mccl.decoding import ranking_scores
from densecue.families.mccl.descriptor import Subjects
from densecue.families.mccl.encoder import DeformableAttention, Levels
from densecue.families.mccl.loss import describing_matching
from densecue.families.mccl.preparer import END, UNKNOWN


def plain_copy(network: Any) -> Any:
    """A network with the same weights, for batches of one video."""
    plain = copy.deepcopy(network)
    for module in plain.modules():
        if isinstance(module, Dropout):
            module.forward = partial(nn.Dropout.forward, module)
        elif isinstance(module, DeformableAttention):
            module.forward = partial(_attention, module)
    plain._caption_losses = partial(_caption_losses, plain)
    plain._best_captions = partial(_best_captions, plain)
    return plain


def _sample(values: Tensor, places: Tensor, levels: Levels) -> Tensor:
    """Values (H, S, C) at places (H, Q, L, P), as (H, C, Q, L·P)."""
    found = []
    for number, level in enumerate(values.split(levels.sizes.flatten().tolist(), dim=1)):
        grid = F.pad(2 * places[:, :, number, :, None] - 1, (0, 1))
        found.append(F.grid_sample(level.mT[:, :, None], grid, align_corners=False))
    return torch.cat(found, dim=-1)


def _attention(
    module: Any, queries: Tensor, reference: Tensor, memory: Tensor, levels: Levels
) -> Tensor:
    (queries,), (reference,), (memory,) = queries, reference, memory
    heads = module._shape[0]
    offsets = module.offsets(queries).unflatten(-1, module._shape).transpose(0, 1)
    weights = module.scores(queries).unflatten(-1, (heads, -1)).transpose(0, 1).softmax(-1)
    values = module.values(memory).unflatten(-1, (heads, -1)).transpose(0, 1)
    samples = _sample(values, levels.places(reference, offsets), levels)
    return module.output((samples * weights[:, None]).sum(-1).flatten(0, 1).T)[None]


class _Speaker:
    """Gives the next word's logits (E, vocabulary) for the previous words (E,)."""

    def __init__(self, network: Any, memory: Tensor, subjects: Subjects) -> None:
        self._descriptor, self._levels = network.descriptor, network.generator.pyramid.levels
        self._memory, self._subjects = memory, subjects
        width = self._descriptor.embedding.embedding_dim
        self._state = self._cell = memory.new_zeros(len(subjects.video), width)

    def __call__(self, words: Tensor) -> Tensor:
        own, subjects, state = self._descriptor, self._subjects, self._state
        offsets = own.state_offsets(state) + own.query_offsets(subjects.query)
        places = subjects.centre[:, None, None] + offsets.unflatten(-1, own.grid) * subjects.step
        (samples,) = _sample(own.values(self._memory), places[None], self._levels)
        samples = samples.permute(1, 2, 0).contiguous()
        scores = own.score(torch.tanh(own.keys(samples) + own.state_key(state)[:, None]))
        feature = (scores.softmax(dim=1) * samples).sum(dim=1)
        gates = own.word_gates(own.embedding(words)) + own.query_gates(subjects.query)
        gates = gates + own.feature_gates(feature) + own.state_gates(state)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-1)
        self._cell = forget_gate.sigmoid() * self._cell + input_gate.sigmoid() * candidate.tanh()
        self._state = output_gate.sigmoid() * self._cell.tanh()
        return own.output(own.dropout(self._state))


def _caption_losses(network: Any, unmatched: Any, targets: Any, batch: Any) -> Tensor:
    sums = []
    for layer, (pairs,) in enumerate(targets.matchings[describing_matching(network._loss)]):
        query, event = pairs.nonzero(as_tuple=True)
        subjects = unmatched.subjects.of(layer * len(pairs) + query)
        speak = _Speaker(network, unmatched.memory, subjects)
        words, lengths = batch["words"][0, event], batch["caption_lengths"][0, event]
        total, previous = 0, torch.full_like(lengths, END)
        for position, word in enumerate(words.T):
            losses = F.cross_entropy(speak(previous), word, reduction="none")
            total, previous = total + losses * (position < lengths), word
        sums.append((total / lengths).sum())
    return torch.stack(sums)


def _best_captions(
    network: Any, memory: Tensor, last: Any, counts: Tensor, _: Any
) -> tuple[Tensor, Tensor]:
    queries = torch.arange(last.queries.shape[1], device=memory.device)
    speak = _Speaker(network, memory, network._subjects(last))
    word, ended = torch.full_like(queries, END), queries < 0
    words, total = [], 0
    while len(words) < network._prepare.max_words and not ended.all():
        log_probabilities = speak(word).log_softmax(dim=-1)
        log_probabilities[:, [UNKNOWN] if words else [UNKNOWN, END]] = -math.inf
        best, word = log_probabilities.max(dim=-1)
        ended = ended | (word == END)
        words.append(word.masked_fill(ended, END))
        total = total + best.masked_fill(ended, 0)
    said = torch.stack(words, dim=1)[None]
    return said, ranking_scores(last.proposals.confidence, said, total[None])
