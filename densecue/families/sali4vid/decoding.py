"""Beam search, by transformers' own `generate`.

Shapes: B videos, K videos times beams, M memory entries, D T5's width, L tokens so far, V tokens.
"""

from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache, LogitsProcessor, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from densecue.families.sali4vid.settings import Decoding
from densecue.families.sali4vid.vocabulary import EOS, Vocabulary


class EventRules(LogitsProcessor):
    """Allows only well-formed events, as many as `min_events` and apart if they must be."""

    def __init__(self, settings: Decoding, vocabulary: Vocabulary) -> None:
        self._settings, self._first_time = settings, vocabulary.first_time
        self._special = sorted(vocabulary.special)

    def __call__(self, tokens_KL: Tensor, scores_KV: Tensor) -> Any:
        ids_V = torch.arange(scores_KV.shape[1], device=scores_KV.device)
        times_V, last_time = ids_V >= self._first_time, scores_KV.shape[1] - 1
        words_V = ~times_V
        words_V[self._special] = False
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


class SharedMemoryCache(EncoderDecoderCache):
    """A video's beams all attend to one memory, so reordering them need not copy its keys."""

    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        self.self_attention_cache.reorder_cache(beam_idx)


def beam_search(
    t5: Any, memory_BMD: Tensor, visible_BM: Tensor, settings: Decoding, vocabulary: Vocabulary
) -> Tensor:
    """Each video's best tokens, padded."""
    constrained = settings.min_events or not settings.allow_overlap
    rules = [EventRules(settings, vocabulary)] if constrained else []
    ranking = {"length_penalty": settings.length_penalty} if settings.beams > 1 else {}
    tokens_BL: Tensor = t5.generate(
        encoder_outputs=BaseModelOutput(last_hidden_state=memory_BMD),
        attention_mask=visible_BM,
        cache=SharedMemoryCache(DynamicCache(), DynamicCache()),
        num_beams=settings.beams,
        max_new_tokens=settings.max_tokens,
        logits_processor=LogitsProcessorList(rules),
        **ranking,
    )
    return tokens_BL
