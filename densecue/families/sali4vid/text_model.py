"""T5 with time tokens, its passes, and the groups of sequences that they take.

The stock passes spend much of their time on dropout and on the position bias, and give each beam
a copy of the memory's keys.

Shapes: B videos, S speech tokens, L tokens, N scored positions, M memory entries, D T5's width,
H heads, E width of a head.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import T5Config, T5ForConditionalGeneration
from transformers.utils import logging

from densecue.errors import InputError
from densecue.families.layers import dropout
from densecue.families.network import bucket, to_device
from densecue.families.sali4vid.encoder import as_bias, attend
from densecue.families.sali4vid.grounding import Cues
from densecue.families.sali4vid.preparer import Assets
from densecue.families.sali4vid.settings import Model
from densecue.families.sali4vid.vocabulary import EOS, PAD

IGNORED = -100
"""The label of a padding position."""
# These fill a CPU's matrix units. More would add only padding, and scores too large for its cache.
_CPU_TOKENS = 1024
# The encoder's position bias takes memory by the square of a transcript's length.
_GPU_TOKENS = 32_768
_SMALLEST_BUCKET = 64

Lookup = Callable[[int, Any, Tensor], tuple[Tensor, Tensor, Tensor | None]]
"""From a block's number, one of its attention modules and its input, to keys, values and bias."""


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
    return functional.normalize(kernel @ noise, dim=1)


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


class Memory(NamedTuple):
    """What the decoder attends to. Its attention has no positions, so padding may lie anywhere."""

    states_BMD: Tensor
    visible_BM: Tensor

    def joined(self, other: "Memory") -> "Memory":
        return Memory(*(torch.cat(pair, dim=1) for pair in zip(self, other, strict=True)))


def encode(t5: Any, tokens_BL: Tensor, visible_BL: Tensor | None) -> Tensor:
    """`visible_BL` may be None where nothing is padded."""
    bias = position_bias(t5.encoder, tokens_BL.shape[1])
    if visible_BL is not None:
        bias = bias + as_bias(visible_BL)[:, None, None]
    return run_stack(t5.encoder, tokens_BL, _to_itself(bias))


def decode(t5: Any, tokens_BL: Tensor, memory: Memory, cues: Cues | None = None) -> Tensor:
    """The states after each token."""
    bias = position_bias(t5.decoder, tokens_BL.shape[1])
    hidden = as_bias(memory.visible_BM)[:, None, None]
    if cues is not None:
        hidden = hidden + cues.focus[:, None]

    def to_memory(_: int, module: Any, __: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return *keys_and_values(module, memory.states_BMD), hidden

    return run_stack(t5.decoder, tokens_BL, _to_itself(bias), to_memory, cues=cues)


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


def run_stack(stack: Any, tokens_BL: Tensor, *lookups: Lookup, cues: Cues | None = None) -> Tensor:
    """The encoder with one lookup, or the decoder with a second for the memory."""
    rate = stack.dropout.p if stack.training else 0.0
    states_BLD = dropout(stack.embed_tokens(tokens_BL), rate)
    if cues is not None:
        states_BLD = states_BLD + cues.before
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
    states_BLD = dropout(_normed(stack.final_layer_norm, states_BLD), rate)
    return states_BLD if cues is None else states_BLD + cues.after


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


class SequencePair(NamedTuple):
    """Tokens for the decoder to write about one video of the batch, given some speech."""

    row: int
    speech: list[int]
    target: list[int]


class Group(NamedTuple):
    """Some pairs as tensors on the device."""

    rows_B: Tensor
    speech_BS: Tensor
    speech_is_padded: bool
    previous_BL: Tensor
    positions_N: Tensor | None
    """Those of the B·L that are scored, or None for all."""
    labels_N: Tensor

    def scored(self, values_BL: Tensor) -> Tensor:
        values = values_BL.flatten(0, 1)
        return values if self.positions_N is None else values.index_select(0, self.positions_N)


def tight_groups(pairs: Sequence[SequencePair], device: torch.device) -> list[Group]:
    """With as little padding as can be, and none in the output layer, which is T5's widest."""
    groups = []
    for numbers in length_groups([len(pair.speech) for pair in pairs], device):
        rows, speech, targets = zip(*(pairs[number] for number in numbers), strict=True)
        width = max(map(len, targets))
        positions = [b * width + at for b, own in enumerate(targets) for at in range(len(own))]
        group = Group(
            indices(rows, device),
            padded(speech, device),
            len(set(map(len, speech))) > 1,
            padded([[PAD, *target[:-1]] for target in targets], device),
            indices(positions, device),
            indices([token for target in targets for token in target], device),
        )
        groups.append(group)
    return groups


def bucketed_group(pairs: Sequence[SequencePair], videos: int, device: torch.device) -> Group:
    """With one of a few shapes, and a row for each of the batch's `videos`."""
    fillers = [SequencePair(0, [EOS], [])] * (videos - len(pairs))
    rows, speech, targets = zip(*pairs, *fillers, strict=True)
    heard, written = (bucket(max(map(len, side)), _SMALLEST_BUCKET) for side in (speech, targets))
    return Group(
        indices(rows, device),
        padded(speech, device, heard),
        True,
        padded([[PAD, *target[:-1]] for target in targets], device, written),
        None,
        padded(targets, device, written, IGNORED).flatten(),
    )


def length_groups(lengths: Sequence[int], device: torch.device) -> list[list[int]]:
    """Rows of similar length. A GPU takes a usual batch all at once."""
    limit = _CPU_TOKENS if device.type == "cpu" else _GPU_TOKENS
    groups: list[list[int]] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not groups or (len(groups[-1]) + 1) * lengths[row] > limit:
            groups.append([])
        groups[-1].append(row)
    return groups


def padded(
    sequences: Sequence[list[int]], device: torch.device, length: int = 0, filler: int = PAD
) -> Tensor:
    """To `length`, or else to the longest."""
    length = length or max(map(len, sequences))
    return indices([row + [filler] * (length - len(row)) for row in sequences], device)


def indices(values: Sequence[int] | Sequence[list[int]], device: torch.device) -> Tensor:
    """On the device, without waiting for the work that it has queued."""
    return to_device({"values": torch.tensor(values)}, device)["values"]
