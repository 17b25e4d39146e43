"""Choose a video's events among its queries, describing only those that could be chosen.

Shapes: B videos, N queries, M words, E described queries of all videos.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from densecue.families.mccl.generator import Proposals
from densecue.families.mccl.matching import event_probability
from densecue.families.mccl.words import END

# A second round costs more than a few needless captions.
_SMALLEST_FIRST_ROUND = 12
_FAINTEST_VOTE = 0.01

Describe = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From videos and queries (E,), to words (E, M) and their summed log-probability (E,)."""


@dataclass(frozen=True)
class Captions:
    words: Tensor
    """(B, N, M)."""
    scores: Tensor
    """(B, N). A query that could not be chosen may have no words, and the score −∞."""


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
) -> Captions:
    """Captions for every query that may be among its video's `counts` best.

    A score cannot exceed its confidence. So the most confident queries go first, and then only
    those whose confidence reaches the score that it takes to be chosen.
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
    return Captions(words, scores)


def chosen_queries(scores: Tensor, counts: Tensor) -> list[list[int]]:
    """Each video's best queries."""
    ranked = scores.argsort(dim=1, descending=True, stable=True).tolist()
    return [queries[:count] for queries, count in zip(ranked, counts.tolist(), strict=True)]
