"""Choose among the described queries.

Shapes: B videos, N queries, M words.
"""

from torch import Tensor

from densecue.families.mccl.generator import Proposals
from densecue.families.mccl.words import END


def ranking_scores(confidence: Tensor, words: Tensor, log_probability: Tensor) -> Tensor:
    """PDVC's score (B, N): the confidence, less a penalty for unlikely words (B, N, M)."""
    return confidence.sigmoid() + log_probability / (words != END).sum(dim=-1) ** 2


def chosen_queries(proposals: Proposals, scores: Tensor, min_events: int) -> list[list[int]]:
    """Each video's best queries, as many as its counter says."""
    ranked = scores.argsort(dim=1, descending=True, stable=True).tolist()
    counts = proposals.count.argmax(dim=1).clamp(min=min_events).tolist()
    return [queries[:count] for queries, count in zip(ranked, counts, strict=True)]
