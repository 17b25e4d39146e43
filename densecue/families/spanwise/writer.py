"""A pretrained language model that writes a span's caption, through transformers' public calls.

Shapes: N prompts, L tokens, P feature tokens, F feature width, D the language model's width.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    GenerationConfig,
    T5Config,
)

from densecue.families.spanwise import settings as spanwise
from densecue.families.spanwise.preparer import Assets, caption_text, caption_tokens

_IGNORED = -100
# On a CPU, more prompts at once would add only padding.
_CPU_PROMPTS, _GPU_PROMPTS = 8, 64
_DEMO_SIZE = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}


class Prompt(NamedTuple):
    """All that a writer is told of one span. Any part may be empty."""

    speech: str
    similar: Sequence[str]
    """The training captions that fit the span, the best first."""
    features: Tensor
    """(P, F)."""


def _language_model(assets: Assets) -> Any:
    if assets.base is None:
        size, start = len(assets.tokenizer), assets.tokenizer.pad_token_id
        config = T5Config(vocab_size=size, decoder_start_token_id=start, **_DEMO_SIZE)  # type: ignore[arg-type, call-arg]
        return AutoModelForSeq2SeqLM.from_config(config)
    has_encoder = assets.base.load(AutoConfig).is_encoder_decoder
    kind = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
    return assets.base.load(kind, dtype=torch.float32)


class Writer(nn.Module):
    """The network calls only `count`, `loss` and `write`, so another kind can stand in."""

    def __init__(self, settings: spanwise.Writer, assets: Assets, sees: bool) -> None:
        super().__init__()
        self._settings, self._assets, self._tokenizer = settings, assets, assets.tokenizer
        self.model = _language_model(assets)
        self._is_causal = not self.model.config.is_encoder_decoder
        # A model may ship with settings for sampling or for long summaries, which would apply.
        self.model.generation_config = GenerationConfig(
            eos_token_id=self._tokenizer.eos_token_id,
            pad_token_id=self._tokenizer.eos_token_id,
            decoder_start_token_id=self.model.generation_config.decoder_start_token_id,
        )
        if settings.lora_rank:
            from peft import LoraConfig, inject_adapter_in_model

            rank = settings.lora_rank
            adapters = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            inject_adapter_in_model(adapters, self.model)
        table = self.model.get_input_embeddings()
        with torch.no_grad():
            self._token_scale = float(table(torch.arange(len(self._tokenizer))).std())
        self.feature_tokens = None
        if sees:
            self.feature_tokens = nn.Linear(assets.statistics.shape[1], table.embedding_dim)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.train(mode and self._settings.dropout)
        return self

    def count(self, captions: Sequence[str]) -> int:
        """The tokens that `loss` sums over."""
        return sum(len(self._target(caption)) for caption in captions)

    def loss(self, prompts: Sequence[Prompt], captions: Sequence[str]) -> Tensor:
        """The summed cross-entropy of the captions' tokens."""
        sums, device = [], self.model.device
        for rows, inputs in self._groups(prompts):
            labels = [torch.tensor(self._target(captions[row]), device=device) for row in rows]
            count = sum(map(len, labels))
            if self._is_causal:
                table = self.model.get_input_embeddings()
                pairs = list(zip(inputs, labels, strict=True))
                inputs = [torch.cat([prompt, table(own)]) for prompt, own in pairs]
                labels = [nn.functional.pad(own, (len(p), 0), value=_IGNORED) for p, own in pairs]
            labels_NL = pad_sequence(labels, batch_first=True, padding_value=_IGNORED)
            output = self.model(**_padded(inputs, "right"), labels=labels_NL, use_cache=False)
            sums.append(output.loss * count)
        return torch.stack(sums).sum()

    def write(self, prompts: Sequence[Prompt]) -> list[list[tuple[str, float]]]:
        """For each prompt, its beams' captions with their log-probabilities for a token."""
        # It warns that a caption may repeat the prompt's words, which is what we want.
        warnings.filterwarnings("ignore", "Passing `no_repeat_ngram_size` with `inputs_embeds`")
        beams, found = self._settings.beams, dict[int, list[tuple[str, float]]]()
        for rows, inputs in self._groups(prompts):
            output = self.model.generate(
                **_padded(inputs, "left" if self._is_causal else "right"),
                num_beams=beams,
                num_return_sequences=beams,
                early_stopping=beams > 1,
                min_new_tokens=1,
                max_new_tokens=self._assets.max_tokens,
                no_repeat_ngram_size=self._assets.unrepeated_tokens,
                return_dict_in_generate=True,
                output_scores=beams > 1,
            )
            texts = [caption_text(self._tokenizer, own) for own in output.sequences.tolist()]
            scores = output.sequences_scores.tolist() if beams > 1 else [0.0] * len(texts)
            pairs = list(zip(texts, scores, strict=True))
            found |= {row: pairs[n * beams : (n + 1) * beams] for n, row in enumerate(rows)}
        return [found[row] for row in range(len(prompts))]

    def _target(self, caption: str) -> list[int]:
        tokens = caption_tokens(self._tokenizer, caption)[: self._assets.max_tokens - 1]
        return [*tokens, self._tokenizer.eos_token_id]

    def _groups(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], list[Tensor]]]:
        """The rows and embeddings of prompts that are about as long."""
        inputs = [self._embedded(prompt) for prompt in prompts]
        order = sorted(range(len(inputs)), key=lambda row: len(inputs[row]))
        size = _CPU_PROMPTS if self.model.device.type == "cpu" else _GPU_PROMPTS
        for first in range(0, len(order), size):
            rows = order[first : first + size]
            yield rows, [inputs[row] for row in rows]

    def _embedded(self, prompt: Prompt) -> Tensor:
        """(L, D)."""
        # T5 was pretrained on this prefix, and other models learn it at once.
        text = f"summarize: {prompt.speech}" + "".join(f" | {text}" for text in prompt.similar)
        text += "\nCaption:\n" if self._is_causal else ""
        tokens = self._tokenizer.encode(text, split_special_tokens=True)
        words_LD = self.model.get_input_embeddings()(torch.tensor(tokens, device=self.model.device))
        if self.feature_tokens is None:
            return words_LD
        seen_PD = self.feature_tokens(prompt.features) * self._token_scale
        return torch.cat([seen_PD.to(words_LD.dtype), words_LD])


def _padded(inputs: list[Tensor], side: str) -> dict[str, Tensor]:
    masks = [torch.ones(len(own), dtype=torch.long, device=own.device) for own in inputs]
    return {
        "inputs_embeds": pad_sequence(inputs, batch_first=True, padding_side=side),
        "attention_mask": pad_sequence(masks, batch_first=True, padding_side=side),
    }
