"""Score the training captions for a span, and give a video's votes for spans.

A caption's score is its TF-IDF vector times the span's scores of the words. So captions that share
words share what is learned, and even one that occurs once is not learned alone.

Shapes: B videos, T frames, N spans of a video, R spans of all, D width, V words, C captions,
S spoken words.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from densecue.families.consensus import Candidates
from densecue.families.framewise.encoder import spoken_words
from densecue.families.framewise.preparer import Assets
from densecue.families.framewise.settings import Model
from densecue.families.layers import Dropout, span_means
from densecue.families.network import Batch

_VOTES_FOR_AN_EVENT, _FEWEST_VOTES, _MOST_VOTES = 48, 256, 2048
# How far from a span its speech is heard, as shares of the video.
_EARSHOTS = (0.01, 0.05, 1.0)
# Adam moves a weight by about its learning rate a step, too little for a lone factor.
_ECHO_GAIN = 10.0


class Negatives(NamedTuple):
    """A step's negative samples: some of the captions, with their words end to end."""

    ids: Tensor
    words: Tensor
    weights: Tensor
    starts: Tensor
    log_counts: Tensor
    stretches: int
    """How many such stretches all the captions make."""


class CaptionBank(nn.Module):
    """The captions that can be chosen. It has no weights to learn."""

    def __init__(self, assets: Assets) -> None:
        super().__init__()
        words, weights = assets.tf_idf(assets.captions)
        used = weights > 0
        self._edges = [0, *used.sum(axis=1).cumsum().tolist()]
        self.words = nn.Buffer(torch.from_numpy(words[used]), persistent=False)
        self.weights = nn.Buffer(torch.from_numpy(weights[used]), persistent=False)
        self.starts = nn.Buffer(torch.tensor(self._edges[:-1]), persistent=False)
        self.log_counts = nn.Buffer(torch.tensor(assets.caption_counts).log(), persistent=False)

    def forward(self, words_RV: Tensor) -> Tensor:
        """The scores (R, C) of all captions, without their frequency."""
        return _caption_scores(words_RV, self.words, self.weights, self.starts)

    def draw(self, limit: int, same_shape: bool = False) -> Negatives:
        """In training, a random stretch of at most `limit` captions stands for all.

        A fixed one would leave the words of the others to rise unchecked. With `same_shape`, every
        stretch is padded to the largest, with captions that never occur.
        """
        total = len(self.starts)
        parts = math.ceil(total / limit) if self.training else 1
        stretches = list(pairwise(total * part // parts for part in range(parts + 1)))
        first, end = stretches[int(torch.randint(parts, ())) if parts > 1 else 0]
        low, high = self._edges[first], self._edges[end]
        words, weights = self.words[low:high], self.weights[low:high]
        starts, log_counts = self.starts[first:end] - low, self.log_counts[first:end]
        if same_shape:
            spare_words = max(self._edges[b] - self._edges[a] for a, b in stretches) - len(words)
            spare_captions = math.ceil(total / parts) - len(starts)
            words, weights = F.pad(words, (0, spare_words)), F.pad(weights, (0, spare_words))
            starts = F.pad(starts, (0, spare_captions), value=high - low)
            log_counts = F.pad(log_counts, (0, spare_captions), value=-math.inf)
        ids = torch.arange(first, first + len(starts), device=starts.device)
        return Negatives(ids, words, weights, starts, log_counts, parts)

    def losses(self, words_RV: Tensor, true: Batch, negatives: Negatives) -> Tensor:
        """The cross-entropy (R,) of each true caption."""
        ids_R = true["caption_ids"]
        own_R = (words_RV.float().gather(1, true["caption_words"]) * true["caption_weights"]).sum(1)
        own_R = own_R + self.log_counts[ids_R] * (ids_R >= 0)
        others_RC = _caption_scores(words_RV, negatives.words, negatives.weights, negatives.starts)
        others_RC = others_RC + negatives.log_counts + math.log(negatives.stretches)
        is_own = ids_R[:, None] == negatives.ids
        scores = torch.cat([own_R[:, None], others_RC.masked_fill(is_own, -torch.inf)], dim=1)
        return scores.logsumexp(dim=1) - own_R


def _caption_scores(words_RV: Tensor, words: Tensor, weights: Tensor, starts: Tensor) -> Tensor:
    table_VR = words_RV.float().T.contiguous()
    return F.embedding_bag(words, table_VR, starts, mode="sum", per_sample_weights=weights).T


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
    times_RS = batch["speech_times"][video_R]
    gaps_RS = torch.maximum(shares_R2[:, :1] - times_RS, times_RS - shares_R2[:, 1:]).clamp(min=0)
    nearness = torch.stack([-gaps_RS / earshot for earshot in _EARSHOTS], dim=1).exp()
    nearness = nearness * spoken_words(batch)[video_R, None]
    ids = batch["speech"][video_R, None].expand_as(nearness)
    silence = nearness.new_zeros(*nearness.shape[:2], len(assets.words))
    return silence.scatter_reduce_(2, ids, nearness, "amax")


def thinned(votes_TT: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the votes for each first and last frame, fewer spans with the same distribution.

    Keeping only the strongest would drop long events, whose vote is spread thin.
    """
    running = votes_TT.cumsum()
    total = running[-1]
    draws = int(np.clip(np.nan_to_num(_VOTES_FOR_AN_EVENT * total), _FEWEST_VOTES, _MOST_VOTES))
    drawn = running.searchsorted((np.arange(draws) + 0.5) / draws * total)
    cells, counts = np.unique(drawn, return_counts=True)
    first, last = np.divmod(cells, len(votes_TT))
    return np.stack([first, last + 1], axis=1) / len(votes_TT), counts * total / draws


@dataclass(eq=False)
class FrameCandidates(Candidates):
    assets: Assets
    bank: CaptionBank
    video: Batch
    """A batch of one."""
    members: list[tuple[WordScorer, Tensor]]
    """Each with its encoding of the video (1, T, 2 D)."""

    @property
    def training_videos(self) -> sparse.csr_array | None:
        return self.assets.videos

    @torch.inference_mode()
    def caption_probabilities(self, spans: np.ndarray, temperature: float) -> np.ndarray:
        counts = self.video["frame_count"]
        shares = torch.as_tensor(spans, dtype=torch.float32, device=counts.device)
        heard = heard_words(self.video, counts.new_zeros(len(spans)), shares, self.assets)
        words = [
            scorer(scorer.pooled(encoded, shares[None] * counts, counts)[0], heard)
            for scorer, encoded in self.members
        ]
        # The temperature spares the captions' frequencies, so a high one ends at the blind guess.
        scores = self.bank(torch.stack(words).mean(dim=0)) / temperature + self.bank.log_counts
        return scores.softmax(dim=1).cpu().numpy()
