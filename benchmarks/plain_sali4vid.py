"""Sali4Vid through transformers' own T5: the benchmarks' baseline, and the tests' reference.

Each batch is padded to its longest sequence and given whole to `forward` or `generate`.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from densecue.families.layers import Dropout
from densecue.families.network import Batch, on_host
from densecue.families.sali4vid.decoding import EventRules
from densecue.families.sali4vid.encoder import Block
from densecue.families.sali4vid.text_model import Memory
from densecue.families.sali4vid.vocabulary import EOS, PAD


def plain_copy(network: Any) -> Any:
    """A network with the same weights, and torch's own dropout and attention over the frames."""
    plain = copy.deepcopy(network)
    for module in plain.temporal.modules():
        if isinstance(module, Dropout):
            module.forward = partial(nn.Dropout.forward, module)
        elif isinstance(module, Block):
            module._attend = partial(_attend, module)
    return plain


def _attend(block: Any, states: Tensor, visible: Tensor) -> Tensor:
    rate = block.dropout.p if block.training else 0.0
    read = functional.scaled_dot_product_attention(
        *block.queries_keys_values(states), visible[:, None, None], rate, scale=1.0
    )
    return read.transpose(1, 2).flatten(2)


def _t5_inputs(network: Any, seen: Memory, speech: Tensor) -> dict[str, Any]:
    heard = network.t5.encoder(input_ids=speech, attention_mask=speech != PAD).last_hidden_state
    states, visible = seen.joined(Memory(heard, speech != PAD))
    return {"encoder_outputs": BaseModelOutput(states), "attention_mask": visible}


def _cross_entropy(network: Any, seen: Memory, speech: Tensor, target: Tensor) -> Tensor:
    previous = functional.pad(target[:, :-1], (1, 0), value=PAD)
    inputs = _t5_inputs(network, seen, speech)
    logits = network.t5(**inputs, decoder_input_ids=previous, use_cache=False).logits
    smoothing = network._loss.label_smoothing
    return functional.cross_entropy(
        logits.flatten(0, 1), target.flatten(), ignore_index=PAD, label_smoothing=smoothing
    )


def plain_loss(network: Any, batch: Batch) -> Tensor:
    """The weighted sum of the caption and denoising losses, for a batch with some speech."""
    seen, _ = network._encode_with_loss(batch)
    caption = _cross_entropy(network, seen, batch["speech"], batch["target"])
    rows, pairs, host = [], [], on_host(batch)
    for row, length in enumerate(host["speech_length"].tolist()):
        if network._corruption.target_length(length):
            speech, seed = host["speech"][row, :length].tolist(), int(host["seed"][row])
            rows.append(row)
            pairs.append(map(torch.tensor, network._corruption.corrupt(speech, seed)))
    corrupted, hidden = (
        pad_sequence(side, batch_first=True).to(caption.device) for side in zip(*pairs, strict=True)
    )
    denoising = _cross_entropy(network, Memory(*(part[rows] for part in seen)), corrupted, hidden)
    return caption + network._loss.denoising_weight * denoising


def plain_search(network: Any, batch: Batch) -> Tensor:
    """Each video's best tokens."""
    settings = network._settings.decoding
    constrained = settings.min_events or not settings.allow_overlap
    rules = [EventRules(settings, network._vocabulary)] if constrained else []
    # The recipe alone decides how to decode, whatever the T5's own files say.
    network.t5.generation_config = GenerationConfig(
        decoder_start_token_id=PAD, pad_token_id=PAD, eos_token_id=EOS
    )
    return network.t5.generate(
        **_t5_inputs(network, network._encode(batch)[0], batch["speech"]),
        num_beams=settings.beams,
        max_new_tokens=settings.max_tokens,
        logits_processor=LogitsProcessorList(rules),
        **({"length_penalty": settings.length_penalty} if settings.beams > 1 else {}),
    )
