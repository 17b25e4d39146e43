"""Beam search and sampling, with one cache for all the beams of a video.

A video's beams pass through the decoder as the K positions of one sequence. So they share the
memory's keys, and every beam's own keys lie in one list, of which a mask shows each beam its
ancestors. Reordering the beams then moves only that mask.

Shapes: B videos, K beams (in `EventRules`, of all videos), L tokens so far, H heads, V tokens.
"""

from typing import Any

import torch
from torch import Tensor

from densecue.families.layers import WORD_TEMPERATURE, drawn_tokens, fixed_draws
from densecue.families.sali4vid import text_model
from densecue.families.sali4vid.encoder import as_bias
from densecue.families.sali4vid.grounding import Guide, pointed
from densecue.families.sali4vid.settings import Decoding
from densecue.families.sali4vid.text_model import Memory, indices, run_stack
from densecue.families.sali4vid.vocabulary import EOS, PAD, Vocabulary


class BeamDecoder:
    def __init__(
        self, t5: Any, memory: Memory, beams: int, max_tokens: int, guide: Guide | None
    ) -> None:
        self._t5, self._guide, states = t5, guide, memory.states_BMD
        self._positions_HLL = text_model.position_bias(t5.decoder, max_tokens)[0]
        self._memory_bias = as_bias(memory.visible_BM)[:, None, None]
        modules = [block.layer[1].EncDecAttention for block in t5.decoder.block]
        # For each block (2, B, H, entries, width of a head): keys, then values.
        self._memory = [torch.stack(text_model.keys_and_values(m, states)) for m in modules]
        shape = (2, len(states), t5.config.num_heads, max_tokens * beams, t5.config.d_kv)
        self._own = [entries.new_empty(shape) for entries in self._memory]
        self._itself_KK = as_bias(torch.eye(beams, device=states.device))
        self._ancestors = states.new_empty(len(states), beams, 0)

    def next_logits(self, tokens_BKL: Tensor) -> Tensor:
        """(B, K, V), after each beam's tokens so far, of which only the last is new."""
        tokens_BK = tokens_BKL[:, :, -1]
        cues = self._guide and self._guide.cues_after(tokens_BKL)
        hidden = self._memory_bias + cues.focus[:, None] if cues else self._memory_bias
        videos, beams = tokens_BK.shape
        start = self._ancestors.shape[2]
        end, step = start + beams, start // beams
        self._ancestors = torch.cat([self._ancestors, self._itself_KK.expand(videos, -1, -1)], 2)
        positions = self._positions_HLL[:, step, : step + 1].repeat_interleave(beams, dim=1)
        bias = self._ancestors[:, None] + positions[:, None]

        def to_ancestors(block: int, module: Any, normed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            keys, values = self._own[block][:, :, :, :end]
            keys[:, :, start:], values[:, :, start:] = text_model.keys_and_values(module, normed)
            return keys, values, bias

        def to_memory(block: int, _: Any, __: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            keys, values = self._memory[block]
            return keys, values, hidden

        states = run_stack(self._t5.decoder, tokens_BK, to_ancestors, to_memory, cues=cues)
        logits = text_model.logits(self._t5, states)
        return pointed(logits, cues.pointer) if cues else logits

    def follow(self, parents_BK: Tensor) -> None:
        """Make each beam the continuation of its parent."""
        self._ancestors = self._ancestors.take_along_dim(parents_BK[:, :, None], dim=1)

    def keep(self, videos: Tensor) -> None:
        """Go on with only these rows."""
        self._ancestors, self._memory_bias = self._ancestors[videos], self._memory_bias[videos]
        self._guide = self._guide and self._guide.of(videos)
        used = self._ancestors.shape[2]
        for block, own in enumerate(self._own):
            self._memory[block] = self._memory[block][:, videos]
            own[:, : len(videos), :, :used] = own[:, videos, :, :used]
            self._own[block] = own[:, : len(videos)]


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
            new, old = _picked(found, which_B1)[:, 0], best[live_B, : length + 1]
            best[live_B, : length + 1] = torch.where(top_B1 > finished_BK[:, :1], new, old)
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
    t5: Any, memory: Memory, guide: Guide | None, settings: Decoding, vocabulary: Vocabulary
) -> Tensor:
    """A well-formed random sequence (B, K, L) for each beam. What follows an EOS means nothing."""
    videos, samples, device = len(memory.states_BMD), settings.beams, memory.states_BMD.device
    rules = EventRules(settings, vocabulary)
    decoder = BeamDecoder(t5, memory, samples, settings.max_tokens, guide)
    tokens_BKL = torch.full((videos, samples, 1 + settings.max_tokens), PAD, device=device)
    live_B = torch.arange(videos, device=device)
    for length, draws_K in enumerate(fixed_draws(samples, settings.max_tokens, device), 1):
        so_far = tokens_BKL[live_B, :, :length]
        logits = decoder.next_logits(so_far)
        logits = rules(so_far.flatten(0, 1), logits.flatten(0, 1)).view_as(logits)
        logits = _with_sharper_words(logits, vocabulary)
        tokens_BKL[live_B, :, length] = drawn_tokens(logits, draws_K)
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
