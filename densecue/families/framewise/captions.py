"""Score the training captions for a span, through their words.

A caption's score is its TF-IDF vector times the span's scores of the words. So captions that share
words share what is learned, and even one that occurs once is not learned alone.

Shapes: B videos, T frames, N spans of a video, R spans of all, D width, V words, C captions,
S spoken words, W words of a caption.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from densecue.families.dropout import Dropout
from densecue.families.framewise.assets import Assets
from densecue.families.framewise.encoder import spoken_words
from densecue.families.framewise.settings import Model
from densecue.families.network import Batch
from densecue.families.spans import span_means

# How far from a span its speech is heard, as shares of the video.
_EARSHOTS = (0.01, 0.05, 1.0)
# Adam moves a weight by about its learning rate a step, too little for a lone factor.
_ECHO_GAIN = 10.0


class CaptionBank(nn.Module):
    """The captions that can be chosen. It has no weights to learn."""

    words: Tensor
    weights: Tensor
    starts: Tensor
    log_counts: Tensor

    def __init__(self, assets: Assets) -> None:
        super().__init__()
        words, weights = assets.tf_idf(assets.captions)
        used = weights > 0
        self._edges = [0, *used.sum(axis=1).cumsum().tolist()]
        tables = {
            "words": torch.from_numpy(words[used]),
            "weights": torch.from_numpy(weights[used]),
            "starts": torch.tensor(self._edges[:-1]),
            "log_counts": torch.tensor(assets.caption_counts).log(),
        }
        for name, table in tables.items():
            self.register_buffer(name, table, persistent=False)

    def forward(self, words_RV: Tensor, first: int = 0, count: int | None = None) -> Tensor:
        """The scores (R, C) of all captions or `count` from `first`, without their frequency."""
        low, high = self._edges[first], self._edges[first + count if count else -1]
        return F.embedding_bag(
            self.words[low:high],
            words_RV.float().T.contiguous(),
            self.starts[first:][:count] - low,
            mode="sum",
            per_sample_weights=self.weights[low:high],
        ).T

    def losses(self, words_RV: Tensor, true: Batch, rivals: int) -> Tensor:
        """The cross-entropy (R,) of each true caption.

        In training, a random stretch of at most `rivals` captions stands for all. A fixed one would
        leave the words of the others to rise unchecked.
        """
        total = len(self.starts)
        parts = math.ceil(total / rivals) if self.training else 1
        part = int(torch.randint(parts, ())) if parts > 1 else 0
        first, end = total * part // parts, total * (part + 1) // parts
        ids_R = true["caption_ids"]
        own_R = (words_RV.float().gather(1, true["caption_words"]) * true["caption_weights"]).sum(1)
        own_R = own_R + self.log_counts[ids_R] * (ids_R >= 0)
        others_RC = (
            self(words_RV, first, end - first) + self.log_counts[first:end] + math.log(parts)
        )
        is_own = ids_R[:, None] == torch.arange(first, end, device=ids_R.device)
        scores = torch.cat([own_R[:, None], others_RC.masked_fill(is_own, -torch.inf)], dim=1)
        return scores.logsumexp(dim=1) - own_R


class WordScorer(nn.Module):
    def __init__(self, settings: Model, assets: Assets) -> None:
        super().__init__()
        width = settings.width
        self.dropout = Dropout(settings.dropout)
        self.mix = nn.Linear(3 * width, width)
        self.words = nn.Linear(width, len(assets.words), bias=False)
        self.echo = nn.Parameter(torch.zeros(len(_EARSHOTS))) if assets.has_speech else None

    def pooled(self, encoded: Tensor, spans_BN2: Tensor, counts_B: Tensor) -> Tensor:
        """(B, N, 3 D): the means of `encoded` (B, T, 2 D) over spans, which are given in frames,
        and the mean state of the whole video, which tells what kind of video it is."""
        own = span_means(encoded, *spans_BN2.unbind(2))
        states_BTD = encoded[..., encoded.shape[2] // 2 :]
        whole = span_means(states_BTD, 0.0 * counts_B[:, None], 1.0 * counts_B[:, None])
        return torch.cat([own, whole.expand(-1, own.shape[1], -1)], dim=2)

    def forward(self, pooled: Tensor, heard: Tensor | None) -> Tensor:
        """Word scores (R, V), from `pooled` (R, 3 D) and `heard` (R, earshots, V)."""
        scores_RV = self.words(self.mix(self.dropout(pooled))).float()
        if self.echo is None or heard is None:
            return scores_RV
        return scores_RV + _ECHO_GAIN * (self.echo[:, None] * heard).sum(dim=1)


def heard_words(batch: Batch, video_R: Tensor, shares_R2: Tensor, assets: Assets) -> Tensor | None:
    """(R, earshots, V): for each word, how near to the span it is spoken, from 0 to 1."""
    if not assets.has_speech:
        return None
    words = len(assets.words)
    times_RS = batch["speech_times"][video_R]
    gaps_RS = torch.maximum(shares_R2[:, :1] - times_RS, times_RS - shares_R2[:, 1:]).clamp(min=0)
    earshots = gaps_RS.new_tensor(_EARSHOTS)[:, None]
    nearness = (-gaps_RS[:, None] / earshots).exp() * spoken_words(batch)[video_R, None]
    ids = batch["speech"][video_R, None].expand_as(nearness)
    return nearness.new_zeros(*nearness.shape[:2], words).scatter_reduce_(2, ids, nearness, "amax")
