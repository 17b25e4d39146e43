"""One video's votes for spans, and its belief about the caption of any span.

Shapes: T frames, D width.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from densecue.decoding.candidates import Candidates
from densecue.decoding.ngrams import CaptionTable
from densecue.families.framewise.assets import Assets
from densecue.families.framewise.captions import CaptionBank, WordScorer, heard_words
from densecue.families.network import Batch

_VOTES_FOR_AN_EVENT, _FEWEST_VOTES, _MOST_VOTES = 48, 256, 2048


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
    def table(self) -> CaptionTable:
        return self.assets.table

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
