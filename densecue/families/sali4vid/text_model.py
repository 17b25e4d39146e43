"""A stock T5 whose vocabulary ends in time tokens."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import GenerationConfig, T5Config, T5ForConditionalGeneration
from transformers.utils import logging

from densecue.errors import InputError
from densecue.families.sali4vid.assets import Assets
from densecue.families.sali4vid.settings import Model
from densecue.families.sali4vid.vocabulary import EOS, PAD


def build_t5(settings: Model, assets: Assets, weights: str | None) -> T5ForConditionalGeneration:
    """A T5 with the `weights` of a name or folder, or with random ones."""
    vocabulary = assets.vocabulary
    values = {**assets.t5_config, "dropout_rate": settings.dropout, "dtype": "float32"}
    if weights is None:
        values["vocab_size"] = vocabulary.first_time
    config = T5Config(**values)
    t5 = T5ForConditionalGeneration(config) if weights is None else _pretrained(weights, config)
    gained = 0 if weights is None else vocabulary.gained
    rows = slice(None) if weights is None else vocabulary.kept[: vocabulary.first_time - gained]

    def with_new_tokens(table: Tensor) -> nn.Parameter:
        times = _new_time_embeddings(vocabulary.time_bins, config.d_model, settings.time_smoothing)
        table = table.detach()
        # Gained tokens start out apart from each other, and spread as T5's own are.
        new = table.mean(dim=0) + table.std(dim=0) * torch.randn(gained, config.d_model)
        return nn.Parameter(torch.cat([table[rows], new, times]))

    embeddings = with_new_tokens(t5.shared.weight)
    # T5 1.1 and Flan-T5 have an output layer of their own, and do not scale its input.
    output = embeddings if config.scale_decoder_outputs else with_new_tokens(t5.lm_head.weight)
    for table in (t5.shared, t5.encoder.embed_tokens, t5.decoder.embed_tokens):
        table.weight, table.num_embeddings = embeddings, len(vocabulary)
    t5.lm_head.weight, t5.lm_head.out_features = output, len(vocabulary)
    t5.config.vocab_size = len(vocabulary)
    rescale_time_embeddings(t5, vocabulary.first_time)

    # The recipe alone decides how to decode, whatever the T5's own files say.
    t5.generation_config = GenerationConfig(
        decoder_start_token_id=PAD, pad_token_id=PAD, eos_token_id=EOS
    )
    if settings.freeze_speech_encoder:
        t5.encoder.block.requires_grad_(False)
        t5.encoder.final_layer_norm.requires_grad_(False)
    return t5.train()


@torch.no_grad()
def rescale_time_embeddings(t5: T5ForConditionalGeneration, first_time: int) -> None:
    """Bring the time tokens' mean norm to the text tokens', by one factor."""
    for table in {t5.shared.weight, t5.lm_head.weight}:
        norms = table.norm(dim=1)
        table[first_time:] *= norms[:first_time].mean() / norms[first_time:].mean()


def _new_time_embeddings(bins: int, width: int, smoothing: float) -> Tensor:
    noise = torch.randn(bins, width)
    if not smoothing:
        return noise
    # T5's embeddings are so long that a short training hardly turns them. Unless neighbouring
    # times start out alike, a small data set must teach each bin separately.
    times = torch.linspace(0, 1, bins)
    kernel = torch.exp(-0.5 * ((times[:, None] - times) / smoothing) ** 2)
    return nn.functional.normalize(kernel @ noise, dim=1)


def _pretrained(name: str, config: T5Config) -> T5ForConditionalGeneration:
    logging.disable_progress_bar()
    try:
        loaded: Any = T5ForConditionalGeneration.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True
        )
    except Exception as error:  # Network, hub and checkpoint errors share no base class.
        raise InputError(f"cannot load the weights of prepare.text.t5={name}: {error}") from None
    t5, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"prepare.text.t5={name} lacks {len(missing)} of T5's weights, such as {missing[0]}"
        )
    return t5
