"""Choose a video's events among its queries, and search for their captions.

Shapes: B videos, N queries or captions in the making, M words, V vocabulary, E described queries
of all videos, K beams or samples of each.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from densecue.families.layers import WORD_TEMPERATURE, drawn_tokens, fixed_draws
from densecue.families.mccl.descriptor import Descriptor, Source, Subjects
from densecue.families.mccl.generator import Proposals
from densecue.families.mccl.loss import event_probability
from densecue.families.mccl.preparer import END, UNKNOWN
from densecue.families.mccl.settings import Search

# A second round costs more than a few needless captions.
_SMALLEST_FIRST_ROUND = 12
# The memory's samples for more captions than this would slow a CPU down, for want of cache.
_CPU_CAPTIONS = 256
_FAINTEST_VOTE = 0.01

Describe = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From videos and queries (E,), to words (E, M) and their summed log-probability (E,)."""


def event_counts(proposals: Proposals, min_events: int) -> Tensor:
    """How many events each video gets (B,)."""
    return proposals.count.argmax(dim=1).clamp(min_events, proposals.confidence.shape[1])


def query_votes(proposals: Proposals) -> Tensor:
    """(B, N): the counter's mean, shared out by each query's chance of being an event.

    Unlikely queries get none, which spares their captions.
    """
    chances = event_probability(proposals.confidence)
    chances = chances * (chances >= _FAINTEST_VOTE * chances.amax(dim=1, keepdim=True))
    counts = torch.arange(proposals.count.shape[1], device=chances.device)
    expected = (proposals.count.softmax(dim=1) * counts).sum(dim=1, keepdim=True).clamp(min=1)
    return chances * expected / chances.sum(dim=1, keepdim=True)


def ranking_scores(confidence: Tensor, words: Tensor, log_probability: Tensor) -> Tensor:
    """PDVC's score (B, N): the confidence, less a penalty for unlikely words (B, N, M)."""
    return confidence.sigmoid() + log_probability / (words != END).sum(dim=-1) ** 2


def describe_contenders(
    confidence: Tensor, counts: Tensor, describe: Describe, max_words: int
) -> tuple[Tensor, Tensor]:
    """Words (B, N, M) and scores (B, N) of the queries that may be among a video's `counts` best.

    A score cannot exceed its confidence. So the most confident queries go first, and then only
    those whose confidence reaches the score that it takes to be chosen. The rest score −∞.
    """
    words = counts.new_full((*confidence.shape, max_words), END)
    scores = torch.full_like(confidence, -math.inf)

    def describe_where(wanted: Tensor) -> None:
        rows = wanted.nonzero(as_tuple=True)
        if len(rows[0]):
            words[rows], log_probability = describe(*rows)
            scores[rows] = ranking_scores(confidence[rows], words[rows], log_probability)

    rank = confidence.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    first = rank < (2 * counts[:, None]).clamp(min=_SMALLEST_FIRST_ROUND)
    describe_where(first)
    needed = scores.sort(dim=1, descending=True).values.gather(1, counts[:, None] - 1)
    describe_where(~first & (confidence.sigmoid() >= needed))
    return words, scores


def chosen_queries(scores: Tensor, counts: Tensor) -> list[list[int]]:
    """Each video's best queries."""
    ranked = scores.argsort(dim=1, descending=True, stable=True).tolist()
    return [queries[:count] for queries, count in zip(ranked, counts.tolist(), strict=True)]


def bar_words(scores_NV: Tensor, words_NM: Tensor, size: int) -> None:
    """Forbid the unknown word, and each word that would repeat a run of `size` words so far."""
    scores_NV[:, UNKNOWN] = -torch.inf
    # An empty caption would outrank every other.
    if not words_NM.shape[1]:
        scores_NV[:, END] = -torch.inf
    if 0 < size <= words_NM.shape[1]:
        runs = words_NM.unfold(1, size, 1)
        tail = words_NM[:, None, words_NM.shape[1] - size + 1 :]
        rows, places = (runs[..., :-1] == tail).all(dim=2).nonzero(as_tuple=True)
        scores_NV[rows, runs[rows, places, -1]] = -torch.inf


class CaptionSearch(NamedTuple):
    """The searches for captions in one batch's memory."""

    descriptor: Descriptor
    source: Source
    max_words: int
    settings: Search

    def best(self, subjects: Subjects) -> tuple[Tensor, Tensor]:
        """Words (E, M) and their summed log-probability (E,)."""
        if self.settings.beams > 1:
            return self.beam_search(subjects)
        words, totals = self.sample(subjects)
        return words[:, 0], totals[:, 0]

    def sample(self, subjects: Subjects, samples: int = 1) -> tuple[Tensor, Tensor]:
        """Words (E, K, M), padded with END, and their summed log-probability (E, K).

        Each event's first caption is its greedy one.
        """
        descriptor, source, max_words, settings = self
        events, contexts = len(subjects.video), descriptor.context(source, subjects)
        words_NM = subjects.video.new_full((events * samples, max_words), END)
        totals_N = source.values.new_zeros(len(words_NM))
        rows = torch.arange(len(words_NM), device=words_NM.device)
        draws_MK = fixed_draws(samples, max_words, rows.device)
        for live in rows.split(_CPU_CAPTIONS if rows.is_cpu else len(rows)):
            context, word = contexts.of(live // samples), torch.full_like(live, END)
            state = cell = descriptor.initial_state(len(live))
            for position, draws_K in enumerate(draws_MK):
                scores, state, cell = descriptor.advance(source, context, word, state, cell)
                bar_words(scores, words_NM[live, :position], settings.no_repeat_ngram)
                word = scores.argmax(dim=1)
                if samples > 1:
                    drawn = drawn_tokens(scores / WORD_TEMPERATURE, draws_K[live % samples])
                    word = torch.where(live % samples == 0, word, drawn)
                going = (word != END).nonzero()[:, 0]
                if not len(going):
                    break
                totals_N[live[going]] += scores[going, word[going]]
                if len(going) < len(live):
                    context = context.of(going)
                    live, word, state, cell = (x[going] for x in (live, word, state, cell))
                words_NM[live, position] = word
        return words_NM.view(events, samples, -1), totals_N.view(events, samples)

    def beam_search(self, subjects: Subjects) -> tuple[Tensor, Tensor]:
        """As `best`. Beams are ranked by their mean log-probability."""
        descriptor, source, max_words, settings = self
        events, beams = len(subjects.video), settings.beams
        rows = torch.arange(events * beams, device=subjects.video.device)
        context = descriptor.context(source, subjects).of(rows // beams)
        state = cell = descriptor.initial_state(len(rows))
        words_NM = rows.new_full((len(rows), max_words), END)
        word, ended = torch.full_like(rows, END), torch.zeros_like(rows, dtype=torch.bool)
        totals_EK = source.values.new_full((events, beams), -torch.inf)
        totals_EK[:, 0] = 0
        # PDVC's ranking of events leaves out the cost of END.
        of_words = source.values.new_zeros(len(rows))
        for position in range(max_words):
            scores, state, cell = descriptor.advance(source, context, word, state, cell)
            bar_words(scores, words_NM[:, :position], settings.no_repeat_ngram)
            # A caption that has ended goes on with END, at no cost.
            scores[ended] = -torch.inf
            scores[ended, END] = 0
            totals_EK, places = (totals_EK.view(-1, 1) + scores).view(events, -1).topk(beams)
            parents = (rows[::beams, None] + places // scores.shape[1]).flatten()
            word = (places % scores.shape[1]).flatten()
            ended = word == END
            of_words = torch.where(ended, of_words[parents], totals_EK.flatten())
            words_NM, state, cell = words_NM[parents], state[parents], cell[parents]
            words_NM[:, position] = word
            if (ended | totals_EK.flatten().isinf()).all():
                break
        lengths_EK = (words_NM != END).sum(dim=1).view(events, beams) + 1
        best = rows[::beams] + (totals_EK / lengths_EK).argmax(dim=1)
        return words_NM[best], of_words[best]
