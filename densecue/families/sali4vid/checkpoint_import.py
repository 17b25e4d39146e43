"""Read a released Vid2Seq checkpoint (antoyang/VidChapters) into our names."""

import argparse
import pickle
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from densecue.errors import InputError, raise_problems

_BLOCK = r"visual_encoder\.blocks\.(\d+)\."
_RENAMES = {
    r"t5_model\.": "t5.",
    r"proj_v2t\.": "video_to_text.",
    r"visual_encoder\.pos_embed$": "temporal.positions",
    r"visual_encoder\.norm\.": "temporal.norm.",
    _BLOCK + r"norm1\.": r"temporal.blocks.\1.attention_norm.",
    _BLOCK + r"attn\.qkv\.": r"temporal.blocks.\1.qkv.",
    _BLOCK + r"attn\.proj\.": r"temporal.blocks.\1.attention_out.",
    _BLOCK + r"norm2\.": r"temporal.blocks.\1.mlp_norm.",
    _BLOCK + r"mlp\.fc1\.": r"temporal.blocks.\1.mlp_in.",
    _BLOCK + r"mlp\.fc2\.": r"temporal.blocks.\1.mlp_out.",
}
_EMBEDDINGS = "t5.shared.weight"
_EMBEDDING_COPIES = ("t5.encoder.embed_tokens.weight", "t5.decoder.embed_tokens.weight")
_OUTPUT_LAYER = "t5.lm_head.weight"


def read_vid2seq(path: Path, tied_output: bool) -> dict[str, Tensor]:
    """Every weight is renamed, or is checked to be a copy of the embeddings, or is an error."""
    weights, problems = {}, []
    for name, tensor in _read_model(path).items():
        pattern = next((pattern for pattern in _RENAMES if re.match(pattern, str(name))), None)
        if pattern is None or not isinstance(tensor, Tensor):
            problems.append(f"{name} is not a weight of Vid2Seq")
        elif not tensor.isfinite().all():
            problems.append(f"{name} holds NaN or infinity")
        else:
            weights[re.sub(pattern, _RENAMES[pattern], name, count=1)] = tensor
    for name in (*_EMBEDDING_COPIES, *([_OUTPUT_LAYER] if tied_output else [])):
        copy = weights.pop(name, None)
        if copy is not None and not torch.equal(copy, weights.get(_EMBEDDINGS, copy)):
            problems.append(f"{name} differs from {_EMBEDDINGS}, but this T5 ties them")
    raise_problems(f"cannot import {path}", problems)
    return weights


def _read_model(path: Path) -> Mapping[str, object]:
    try:
        # The training arguments lie beside the weights. A Namespace holds values and runs no code.
        with torch.serialization.safe_globals([argparse.Namespace]):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        refused = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"it holds a {refused[1]}" if refused else "it is not a torch.save file of tensors"
        raise InputError(
            f"cannot import {path}: {cause}. Only tensors and plain values are unpickled."
        ) from None
    except Exception as error:  # A damaged archive fails in many ways.
        raise InputError(f"cannot read the checkpoint {path}: {error!r}") from None
    if not isinstance(content, dict) or not isinstance(content.get("model"), Mapping):
        raise InputError(f"{path} is not a Vid2Seq checkpoint: it has no `model` entry of weights")
    model: Mapping[str, object] = content["model"]
    return model
