"""T5's encoder and decoder, computed from the stock model's weights and with its results.

The stock passes spend much of their time on dropout and on the position bias, and give each beam
a copy of the memory's keys.

Shapes: B videos, L tokens, M memory entries, D T5's width, H heads, E width of a head.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from densecue.families.dropout import dropout
from densecue.families.sali4vid.attention import as_bias, attend


class Memory(NamedTuple):
    """What the decoder attends to. Its attention has no positions, so padding may lie anywhere."""

    states_BMD: Tensor
    visible_BM: Tensor

    def joined(self, other: "Memory") -> "Memory":
        return Memory(*(torch.cat(pair, dim=1) for pair in zip(self, other, strict=True)))


Lookup = Callable[[int, Any, Tensor], tuple[Tensor, Tensor, Tensor | None]]
"""From a block's number, one of its attention modules and its input, to keys, values and bias."""


def encode(t5: Any, tokens_BL: Tensor, visible_BL: Tensor | None) -> Tensor:
    """`visible_BL` may be None where nothing is padded."""
    bias = position_bias(t5.encoder, tokens_BL.shape[1])
    if visible_BL is not None:
        bias = bias + as_bias(visible_BL)[:, None, None]
    return run_stack(t5.encoder, tokens_BL, _to_itself(bias))


def decode(
    t5: Any,
    tokens_BL: Tensor,
    memory: Memory,
    added_BLD: Tensor | None = None,
    focus_BLM: Tensor | None = None,
) -> Tensor:
    """The states after each token. `added` joins its embedding, and `focus` its attention."""
    bias = position_bias(t5.decoder, tokens_BL.shape[1])
    hidden = as_bias(memory.visible_BM)[:, None, None]
    if focus_BLM is not None:
        hidden = hidden + focus_BLM[:, None]

    def to_memory(_: int, module: Any, __: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return *keys_and_values(module, memory.states_BMD), hidden

    return run_stack(t5.decoder, tokens_BL, _to_itself(bias), to_memory, added_BLD=added_BLD)


def logits(t5: Any, states: Tensor) -> Tensor:
    scale = t5.config.d_model**-0.5 if t5.config.scale_decoder_outputs else 1.0
    return t5.lm_head(states * scale).float()


def position_bias(stack: Any, length: int) -> Tensor:
    """(1, H, L, L), which in the decoder also hides later tokens."""
    first = stack.block[0].layer[0].SelfAttention
    # The bias depends on the distance alone, so each distance is looked up once.
    (by_distance,) = first.compute_bias(1, 2 * length - 1, past_seen_tokens=length - 1)
    by_distance = by_distance.contiguous()
    if stack.is_decoder:
        distances = torch.arange(1 - length, length, device=by_distance.device)
        by_distance = by_distance + as_bias(distances <= 0)
    if torch.compiler.is_compiling():
        # `unfold` would tie the compiled code to one length.
        places = torch.arange(length, device=by_distance.device)
        return by_distance[None, :, 0, length - 1 + places - places[:, None]]
    return by_distance[None, :, 0].unfold(-1, length, 1).flip(-2).contiguous()


def keys_and_values(module: Any, states_BMD: Tensor) -> tuple[Tensor, Tensor]:
    return _by_head(module, module.k(states_BMD)), _by_head(module, module.v(states_BMD))


def run_stack(
    stack: Any, tokens_BL: Tensor, *lookups: Lookup, added_BLD: Tensor | None = None
) -> Tensor:
    """The encoder with one lookup, or the decoder with a second for the memory."""
    rate = stack.dropout.p if stack.training else 0.0
    states_BLD = dropout(stack.embed_tokens(tokens_BL), rate)
    if added_BLD is not None:
        states_BLD = states_BLD + added_BLD
    for number, block in enumerate(stack.block):
        *attentions, last = block.layer
        modules = ("SelfAttention", "EncDecAttention")
        for layer, name, lookup in zip(attentions, modules, lookups, strict=False):
            module, normed = getattr(layer, name), _normed(layer.layer_norm, states_BLD)
            queries_BHLE = _by_head(module, module.q(normed))
            read = attend(queries_BHLE, *lookup(number, module, normed), rate)
            states_BLD = states_BLD + dropout(module.o(read), rate)
        change = _feedforward(last.DenseReluDense, _normed(last.layer_norm, states_BLD), rate)
        states_BLD = states_BLD + dropout(change, rate)
    return dropout(_normed(stack.final_layer_norm, states_BLD), rate)


def _to_itself(bias: Tensor) -> Lookup:
    # Cast once, rather than in every block.
    device = bias.device.type
    if torch.is_autocast_enabled(device):
        bias = bias.to(torch.get_autocast_dtype(device))
    return lambda _, module, normed: (*keys_and_values(module, normed), bias)


def _normed(norm: Any, states: Tensor) -> Tensor:
    """One kernel on a GPU, where T5's own layer takes six."""
    return functional.rms_norm(states, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _by_head(module: Any, states: Tensor) -> Tensor:
    return states.unflatten(-1, (module.n_heads, -1)).transpose(1, 2)


def _feedforward(module: Any, states: Tensor, rate: float) -> Tensor:
    if hasattr(module, "wi"):
        hidden = module.act(module.wi(states))
    else:  # T5 1.1 and Flan-T5.
        hidden = module.act(module.wi_0(states)) * module.wi_1(states)
    return module.wo(dropout(hidden, rate))
