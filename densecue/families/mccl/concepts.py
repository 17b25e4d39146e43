"""Retrieved captions and concepts, added to the frames (Eq. 2 to 8).

Shapes: B videos, T frames, W chunks, F feature width, C concepts, K triplet samples.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_SMALLEST_PROBABILITY = 1e-7


def attend_to_captions(frames: Tensor, retrieved: Tensor) -> Tensor:
    """Eq. 2: for each frame (B, T, F), a blend of the chunks' caption vectors (B, W, F)."""
    scores = frames @ retrieved.transpose(1, 2) / frames.shape[-1] ** 0.5
    return scores.softmax(dim=-1) @ retrieved


class ConceptDetector(nn.Module):
    def __init__(self, feature_width: int, priors: Sequence[float]) -> None:
        super().__init__()
        self.classifier = nn.Linear(feature_width, len(priors))
        self.importance = nn.Linear(feature_width, 1, bias=False)
        # Starting at the priors, with small embeddings, keeps concepts from swamping the frames.
        self.classifier.bias = nn.Parameter(torch.tensor(priors).logit())
        self.embeddings = nn.Parameter(0.02 * torch.randn(len(priors), feature_width))

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """Eq. 3 and 4: the concepts' probabilities in each frame (B, T, C) and video (B, C)."""
        by_frame = self.classifier(frames).float().sigmoid()
        attention = self.importance(frames).float().softmax(dim=1)
        return by_frame, (attention * by_frame).sum(dim=1)


def mil_losses(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Eq. 5 for each video (B,)."""
    of_truth = torch.where(labels, probabilities, 1 - probabilities)
    return -of_truth.clamp(min=_SMALLEST_PROBABILITY).log().sum(dim=-1)


def has_triplets(labels: Tensor) -> Tensor:
    """Whether each video has both a concept and a concept that it lacks."""
    return labels.any(dim=-1) & ~labels.all(dim=-1)


def sample_triplets(labels: Tensor, seeds: Tensor, samples: int) -> Tensor:
    """Y⁺ and Y⁻ (2, B, K, C), on the host: some of a video's concepts, and as many others."""
    chosen = np.zeros((2, len(labels), samples, labels.shape[1]), np.float32)
    for video, (label, seed) in enumerate(zip(labels.numpy(), seeds.tolist(), strict=True)):
        own, others = np.flatnonzero(label), np.flatnonzero(~label)
        if len(own) and len(others):
            rng = np.random.default_rng(seed)
            for sample, size in enumerate(rng.integers(1, len(own) + 1, samples)):
                for side, pool in enumerate((own, others)):
                    chosen[side, video, sample, rng.permutation(pool)[:size]] = 1
    return torch.from_numpy(chosen)


def triplet_losses(
    probabilities: Tensor, samples: Tensor, embeddings: Tensor, margin: float
) -> Tensor:
    """Eq. 8 for each video (B,). The video's own vector is the anchor on both sides."""
    anchor = (probabilities @ embeddings).float()[:, None]
    towards, away = F.cosine_similarity(anchor, (samples @ embeddings).float(), dim=-1).unbind()
    return (away - towards + margin).clamp(min=0).mean(dim=-1)
