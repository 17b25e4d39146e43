"""The pretrained models that write a span's caption, through transformers' public calls.

Shapes: N prompts, L tokens, P feature tokens, F feature width, D the language model's width.
"""

import statistics
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoModelForSeq2SeqLM,
    GenerationConfig,
    GradientCheckpointingLayer,
    T5Config,
)

from densecue.families.spanwise import settings as spanwise
from densecue.families.spanwise.preparer import Assets, caption_text, caption_tokens
from densecue.video.vision_language import REQUEST, Chat, Question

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
    frames: Sequence[Image] = ()
    before: str = ""
    after: str = ""
    """The speech that leads up to the span, and that follows it."""


class Writer(nn.Module, ABC):
    """The network calls only `parameter_groups`, `count`, `loss` and `write`."""

    def __init__(self, settings: spanwise.Writer, assets: Assets, model: Any, end: int) -> None:
        """`end` is the token that ends a caption."""
        super().__init__()
        self._settings, self._assets, self._tokenizer = settings, assets, assets.tokenizer
        self.model, self._end = model.requires_grad_(False), end
        # A model may ship with settings for sampling or for long summaries, which would apply.
        model.generation_config = GenerationConfig(
            eos_token_id=end,
            pad_token_id=end,
            decoder_start_token_id=model.generation_config.decoder_start_token_id,
        )
        # A vision encoder stays as it is, which spares its backward pass.
        language_model = model.get_decoder() if assets.takes_frames else model
        if settings.trained and settings.lora_rank:
            from peft import LoraConfig, inject_adapter_in_model

            rank = settings.lora_rank
            adapters = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            inject_adapter_in_model(adapters, language_model)
            for parameter in model.parameters():
                if parameter.requires_grad:
                    parameter.data = parameter.data.float()
        elif settings.trained:
            language_model.requires_grad_(True)
            if settings.frozen_share and assets.base:
                _freeze_lower_part(model, settings.frozen_share)
        if settings.checkpointing:
            language_model.gradient_checkpointing_enable({"use_reentrant": False})

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.train(mode and self._settings.dropout)
        # A layer checkpoints only in training mode. Its parts, which hold the dropout, keep theirs.
        for layer in self.model.modules() if self._settings.checkpointing else ():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.training = mode
        return self

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """A pretrained tensor's rate follows its size, and `lr` is that of the median one.

        Adam moves all weights equally far, but T5's tensors differ tenfold in size.
        """
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        if self._settings.lora_rank or self._assets.base is None:
            return [{"params": trained, "lr": lr}]
        sizes = {
            parameter: float(parameter.detach().square().mean().sqrt())
            for parameter in self.model.parameters()
            if parameter.requires_grad
        }
        usual = statistics.median(sizes.values())
        factors = np.clip([sizes.get(parameter, usual) / usual for parameter in trained], 0.1, 10)
        return [
            {"params": [parameter], "lr": lr * factor}
            for parameter, factor in zip(trained, factors.tolist(), strict=True)
        ]

    def count(self, captions: Sequence[str]) -> int:
        """The tokens that `loss` sums over."""
        return sum(len(self._target(caption)) for caption in captions)

    @abstractmethod
    def loss(self, prompts: Sequence[Prompt], captions: Sequence[str]) -> Tensor:
        """The summed cross-entropy of the captions' tokens."""

    @abstractmethod
    def _generation_inputs(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], Any]]:
        """Batches, each with its prompts' rows."""

    def write(self, prompts: Sequence[Prompt]) -> list[list[tuple[str, float]]]:
        """For each prompt, its beams' captions with their log-probabilities for a token."""
        beams, found = self._settings.beams, dict[int, list[tuple[str, float]]]()
        for rows, inputs in self._generation_inputs(prompts):
            output = self.model.generate(
                **inputs,
                num_beams=beams,
                num_return_sequences=beams,
                early_stopping=beams > 1,
                min_new_tokens=1,
                max_new_tokens=self._assets.max_tokens,
                return_dict_in_generate=True,
                output_scores=beams > 1,
            )
            # A prompt that is given as tokens comes back before the caption.
            first = inputs["input_ids"].shape[1] if "input_ids" in inputs else 0
            written = output.sequences[:, first:].tolist()
            texts = [caption_text(self._tokenizer, own) for own in written]
            scores = output.sequences_scores.tolist() if beams > 1 else [0.0] * len(texts)
            pairs = list(zip(texts, scores, strict=True))
            found |= {row: pairs[n * beams : (n + 1) * beams] for n, row in enumerate(rows)}
        return [found[row] for row in range(len(prompts))]

    def _target(self, caption: str) -> list[int]:
        tokens = caption_tokens(self._tokenizer, caption)[: self._assets.max_tokens - 1]
        return [*tokens, self._end]

    def _like_lengths(self, lengths: Sequence[Any]) -> Iterator[list[int]]:
        """Groups of rows that are about as long."""
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        size = _CPU_PROMPTS if self.model.device.type == "cpu" else _GPU_PROMPTS
        size = max(1, size // self._settings.frames) if self._assets.takes_frames else size
        return (order[first : first + size] for first in range(0, len(order), size))


def _freeze_lower_part(model: Any, share: float) -> None:
    """The backward pass can then stop above them, and the optimiser has less to update."""
    reader = model.get_encoder() if model.config.is_encoder_decoder else model.get_decoder()
    layers = [part for part in reader.modules() if isinstance(part, GradientCheckpointingLayer)]
    embeddings = [model.get_input_embeddings(), model.get_output_embeddings()]
    for part in embeddings + layers[: round(share * len(layers))]:
        part.requires_grad_(False)


def _dtype(settings: spanwise.Writer) -> torch.dtype:
    return torch.bfloat16 if settings.bf16 else torch.float32


def _language_model(settings: spanwise.Writer, assets: Assets) -> Any:
    if assets.base is None:
        size, start = len(assets.tokenizer), assets.tokenizer.pad_token_id
        config = T5Config(vocab_size=size, decoder_start_token_id=start, **_DEMO_SIZE)  # type: ignore[arg-type, call-arg]
        return AutoModelForSeq2SeqLM.from_config(config)
    has_encoder = assets.base.load(AutoConfig).is_encoder_decoder
    kind = AutoModelForSeq2SeqLM if has_encoder else AutoModelForCausalLM
    return assets.base.load(kind, dtype=_dtype(settings))


class TextWriter(Writer):
    """A sequence-to-sequence or causal model, which gets the span's features as a few tokens."""

    def __init__(self, settings: spanwise.Writer, assets: Assets, has_features: bool) -> None:
        model = _language_model(settings, assets)
        super().__init__(settings, assets, model, assets.tokenizer.eos_token_id)
        self._is_causal = not model.config.is_encoder_decoder
        table = model.get_input_embeddings()
        with torch.no_grad():
            self._token_scale = float(table(torch.arange(len(self._tokenizer))).float().std())
        self.feature_tokens = None
        if has_features:
            self.feature_tokens = nn.Linear(assets.statistics.shape[1], table.embedding_dim)

    def loss(self, prompts: Sequence[Prompt], captions: Sequence[str]) -> Tensor:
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

    def _generation_inputs(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], Any]]:
        # It warns that a caption may repeat the prompt's words, which is what we want.
        warnings.filterwarnings("ignore", "Passing `no_repeat_ngram_size` with `inputs_embeds`")
        for rows, inputs in self._groups(prompts):
            padded = _padded(inputs, "left" if self._is_causal else "right")
            yield rows, padded | {"no_repeat_ngram_size": self._assets.unrepeated_tokens}

    def _groups(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], list[Tensor]]]:
        inputs = [self._embedded(prompt) for prompt in prompts]
        for rows in self._like_lengths([len(own) for own in inputs]):
            yield rows, [inputs[row] for row in rows]

    def _embedded(self, prompt: Prompt) -> Tensor:
        """(L, D)."""
        speech = prompt.speech
        if prompt.before or prompt.after:
            speech = f"{prompt.before} [ {speech} ] {prompt.after}"
        # T5 was pretrained on this prefix, and other models learn it at once.
        text = f"summarize: {speech}" + "".join(f" | {text}" for text in prompt.similar)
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


class VisionWriter(Writer):
    """An image-text-to-text model, which is shown the span's frames in a chat."""

    def __init__(self, settings: spanwise.Writer, assets: Assets) -> None:
        assert assets.base is not None
        self._chat = Chat(assets.base)
        self._space, end = self._chat.around_answer()
        model = assets.base.load(AutoModelForImageTextToText, dtype=_dtype(settings))
        super().__init__(settings, assets, model, end)

    def loss(self, prompts: Sequence[Prompt], captions: Sequence[str]) -> Tensor:
        sums, device = [], self.model.device
        for rows, inputs in self._generation_inputs(prompts):
            targets = [torch.tensor(self._target(captions[row]), device=device) for row in rows]
            labels_NL = pad_sequence(targets, batch_first=True, padding_value=_IGNORED)
            is_real_NL, by_token = labels_NL != _IGNORED, inputs["input_ids"].shape
            answers = {
                "input_ids": labels_NL.where(is_real_NL, self._end),
                "attention_mask": is_real_NL,
            }
            for name, values in inputs.items():
                # Any other value for each token tells pictures from text, which is 0.
                if values.shape == by_token:
                    inputs[name] = torch.cat([values, answers.get(name, 0 * labels_NL)], dim=1)
            # The logits of the whole prompt would take more memory than all else.
            kept = labels_NL.shape[1] + 1
            logits = self.model(**inputs, logits_to_keep=kept, use_cache=False).logits[:, -kept:-1]
            flat = logits.flatten(0, 1).float(), labels_NL.flatten()
            sums.append(nn.functional.cross_entropy(*flat, reduction="sum"))
        return torch.stack(sums).sum()

    def _generation_inputs(self, prompts: Sequence[Prompt]) -> Iterator[tuple[list[int], Any]]:
        for rows in self._like_lengths([(len(p.frames), len(p.speech)) for p in prompts]):
            inputs = self._chat.inputs([_question(prompts[row]) for row in rows])
            yield rows, inputs.to(self.model.device, dtype=self.model.dtype)

    def _target(self, caption: str) -> list[int]:
        return super()._target(self._space + caption)


def _question(prompt: Prompt) -> Question:
    examples = "".join(f"A similar scene has the caption: {text}\n" for text in prompt.similar)
    return Question(prompt.frames, prompt.speech, examples + REQUEST)
