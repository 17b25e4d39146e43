"""Beam search, which finds the tokens that transformers' `generate` does, and sampling.

Shapes: B videos, K beams (in `EventRules`, of all videos), L tokens so far, V tokens.
"""

from typing import Any

import torch
from torch import Tensor

from densecue.families.draws import WORD_TEMPERATURE, drawn_tokens, fixed_draws
from densecue.families.sali4vid.beam_decoder import BeamDecoder
from densecue.families.sali4vid.grounding import Guide
from densecue.families.sali4vid.groups import indices
from densecue.families.sali4vid.settings import Decoding
from densecue.families.sali4vid.t5_passes import Memory
from densecue.families.sali4vid.vocabulary import EOS, PAD, Vocabulary


class EventRules:
    """Allows only well-formed events, as many as `min_events` and apart if they must be."""

    def __init__(self, settings: Decoding, vocabulary: Vocabulary) -> None:
        self._settings, self._first_time = settings, vocabulary.first_time
        self._special = sorted(vocabulary.special)

    def __call__(self, tokens_KL: Tensor, scores_KV: Tensor) -> Tensor:
        ids_V = torch.arange(scores_KV.shape[1], device=scores_KV.device)
        times_V, last_time = ids_V >= self._first_time, scores_KV.shape[1] - 1
        words_V = (~times_V).index_fill_(0, indices(self._special, ids_V.device), False)
        is_time_KL = tokens_KL >= self._first_time
        count_K1 = is_time_KL.sum(1, keepdim=True)

        starts_KV = (times_V & (ids_V < last_time)).expand_as(scores_KV)
        if not self._settings.allow_overlap:
            starts_KV = starts_KV & (ids_V >= tokens_KL.amax(1, keepdim=True))
        owes_K1 = (count_K1 < 2 * self._settings.min_events) & starts_KV.any(1, keepdim=True)
        # Merely hiding the EOS would make the caption ramble on, as words cost less than times.
        wants_to_end_K1 = scores_KV.argmax(1, keepdim=True) == EOS
        may_go_on_K1 = (count_K1 > 0) & ~(owes_K1 & wants_to_end_K1)

        allowed_KV = starts_KV | (words_V & may_go_on_K1) | ((ids_V == EOS) & ~owes_K1)
        after_time_KV = torch.where(count_K1 % 2 == 1, ids_V > tokens_KL[:, -1:], words_V)
        allowed_KV = torch.where(is_time_KL[:, -1:], after_time_KV, allowed_KV)
        return scores_KV.masked_fill(~allowed_KV, -torch.inf).log_softmax(1)


@torch.no_grad()
def beam_search(
    t5: Any, memory: Memory, guide: Guide | None, settings: Decoding, vocabulary: Vocabulary
) -> tuple[Tensor, Tensor]:
    """Each video's best tokens (B, L), after the PAD that starts them, and padded; and the
    log-probability of the tokens up to each."""
    videos, beams, device = len(memory.states_BMD), settings.beams, memory.states_BMD.device
    constrained = settings.min_events or not settings.allow_overlap
    rules = EventRules(settings, vocabulary) if constrained else None
    decoder = BeamDecoder(t5, memory, beams, settings.max_tokens, guide)
    best_BL = torch.full((videos, 1 + settings.max_tokens), PAD, device=device)
    running_BL = torch.zeros(best_BL.shape, device=device)

    # These hold only the videos that are still searched.
    live_B = torch.arange(videos, device=device)
    tokens_BKL = torch.full((videos, beams, 1), PAD, device=device)
    running_BKL = torch.zeros(tokens_BKL.shape, device=device)
    finished_BK = torch.full((videos, beams), -torch.inf, device=device)
    scores_BK = finished_BK.clone()
    scores_BK[:, 0] = 0

    for length in range(1, settings.max_tokens + 1):
        next_BKV = decoder.next_logits(tokens_BKL).log_softmax(-1)
        if rules:
            ruled_KV = rules(tokens_BKL.flatten(0, 1), next_BKV.flatten(0, 1))
            # A beam that the rules have already killed may have no token left at all.
            next_BKV = ruled_KV.masked_fill_(ruled_KV.isnan(), -torch.inf).view_as(next_BKV)
        # Of twice as many candidates as beams, at most half can be an EOS.
        totals, places = next_BKV.add_(scores_BK[:, :, None]).flatten(1).topk(2 * beams)
        parents, newest = places // next_BKV.shape[2], places % next_BKV.shape[2]
        candidates = torch.cat([_picked(tokens_BKL, parents), newest[:, :, None]], dim=2)
        running = torch.cat([_picked(running_BKL, parents), totals[:, :, None]], dim=2)
        ends = (newest == EOS) | (length == settings.max_tokens)

        divisor = length**settings.length_penalty
        ended_BK = (totals / divisor).masked_fill(~ends, -torch.inf)[:, :beams]
        top_B1, which_B1 = ended_BK.max(dim=1, keepdim=True)
        for best, found in ((best_BL, candidates), (running_BL, running)):
            best[live_B, : length + 1] = torch.where(
                top_B1 > finished_BK[:, :1],
                _picked(found, which_B1)[:, 0],
                best[live_B, : length + 1],
            )
        # A better sequence is never shorter than the one that it replaces, so no tail is left.
        finished_BK = torch.cat([finished_BK, ended_BK], dim=1).topk(beams).values

        scores_BK, chosen_BK = totals.masked_fill(ends, -torch.inf).topk(beams)
        tokens_BKL, running_BKL = _picked(candidates, chosen_BK), _picked(running, chosen_BK)
        decoder.follow(parents.gather(1, chosen_BK))
        going = (scores_BK[:, 0] / divisor > finished_BK[:, -1]).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(live_B):
            decoder.keep(going)
            live_B, tokens_BKL, running_BKL = live_B[going], tokens_BKL[going], running_BKL[going]
            scores_BK, finished_BK = scores_BK[going], finished_BK[going]
    return best_BL, running_BL


@torch.no_grad()
def sample(
    t5: Any,
    memory: Memory,
    guide: Guide | None,
    settings: Decoding,
    vocabulary: Vocabulary,
    samples: int,
) -> Tensor:
    """Well-formed sequences (B, K, L) drawn from the model. What follows an EOS means nothing."""
    videos, device = len(memory.states_BMD), memory.states_BMD.device
    rules = EventRules(settings, vocabulary)
    decoder = BeamDecoder(t5, memory, samples, settings.max_tokens, guide)
    tokens_BKL = torch.full((videos, samples, 1 + settings.max_tokens), PAD, device=device)
    live_B = torch.arange(videos, device=device)
    for length, draws_K in enumerate(fixed_draws(samples, settings.max_tokens, device), 1):
        so_far = tokens_BKL[live_B, :, :length]
        logits = decoder.next_logits(so_far)
        logits = rules(so_far.flatten(0, 1), logits.flatten(0, 1)).view_as(logits)
        tokens_BKL[live_B, :, length] = drawn_tokens(
            _with_sharper_words(logits, vocabulary), draws_K
        )
        going = (~(tokens_BKL[live_B] == EOS).any(dim=2).all(dim=1)).nonzero()[:, 0]
        if not len(going):
            break
        if len(going) < len(live_B):
            decoder.keep(going)
            live_B = live_B[going]
    return tokens_BKL


def _with_sharper_words(scores: Tensor, vocabulary: Vocabulary) -> Tensor:
    """Times and EOS keep their odds, which the vote rests on."""
    words = scores[..., EOS + 1 : vocabulary.first_time]
    sharper = (words / WORD_TEMPERATURE).log_softmax(dim=-1) + words.logsumexp(-1, keepdim=True)
    words.copy_(sharper.masked_fill(words.isinf(), -torch.inf))
    return scores


def _picked(tokens_BKL: Tensor, beams: Tensor) -> Tensor:
    return tokens_BKL.take_along_dim(beams[:, :, None], dim=1)
