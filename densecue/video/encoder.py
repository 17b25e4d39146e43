"""Pretrained image encoders of open_clip, timm or transformers, with their preprocessing."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image

from densecue.config.card import SIGLIP, TIMM
from densecue.data.extracted import Extraction, weights_fingerprint
from densecue.devices import predicting, prediction_dtype
from densecue.errors import InputError, suggest

_BATCH = {"cpu": 8, "cuda": 128}

_Parts = tuple[Callable[[torch.Tensor], torch.Tensor], Callable[[Image], torch.Tensor]]


class FrameEncoder:
    def __init__(self, recipe: Extraction, device: torch.device, precision: str = "auto") -> None:
        self._normalized, self._device = recipe.normalized, device
        self._dtype = prediction_dtype(precision, device)
        try:
            loaders: dict[str, Callable[..., _Parts]] = {TIMM: _timm, SIGLIP: _siglip}
            load = next((f for k, f in loaders.items() if recipe.encoder.startswith(k)), _open_clip)
            self._network, self._preprocess = load(recipe.encoder.partition("/")[2], recipe, device)
        except Exception as error:  # Network, hub and checkpoint errors share no base class.
            raise InputError(f"cannot load the frame encoder {recipe.encoder}: {error}") from None

    def encode(self, frames: Iterable[tuple[Image, int]]) -> np.ndarray:
        """The features (samples, width) of frames that each stand for some samples."""
        # Shrunk one by one: a batch of whole 4K frames would take gigabytes.
        small = ((self._preprocess(image), count) for image, count in frames)
        parts = []
        repeats: list[int] = []
        with predicting(self._device, self._dtype):
            while batch := list(islice(small, _BATCH.get(self._device.type, 8))):
                pixels, counts = zip(*batch, strict=True)
                # Convolutions on a CPU are faster in this order.
                images = torch.stack(pixels).to(self._device, memory_format=torch.channels_last)
                # A copy, as a class token may be a view that keeps all the others in memory.
                rows = self._network(images).to(torch.float32, copy=True)
                if self._normalized:
                    # Only at unit length is half precision sure to be enough.
                    rows = torch.nn.functional.normalize(rows, dim=1).half()
                # Left on the device, so that it encodes while the next frames are decoded.
                parts.append(rows)
                repeats += counts
        return np.repeat(torch.cat(parts).cpu().numpy(), repeats, axis=0)


def _timm(name: str, _: Extraction, device: torch.device) -> _Parts:
    import timm

    model: Any = timm.create_model(name, pretrained=True, num_classes=0).to(device).eval()
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))


def _siglip(_: str, recipe: Extraction, device: torch.device) -> _Parts:
    from transformers import AutoImageProcessor, AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    processor = AutoImageProcessor.from_pretrained(recipe.encoder, trust_remote_code=False)
    model = AutoModel.from_pretrained(recipe.encoder, trust_remote_code=False)
    tower = model.vision_model.to(device).eval()
    return (
        lambda images: tower(images).pooler_output,
        lambda image: processor(image, return_tensors="pt")["pixel_values"][0],
    )


def _open_clip(weights: str, recipe: Extraction, device: torch.device) -> _Parts:
    import open_clip

    name = recipe.encoder.partition("/")[0]
    config = open_clip.get_model_config(name)
    if config is None:
        raise InputError(f"open_clip has no {name}. {suggest(name, open_clip.list_models())}")
    tags = open_clip.list_pretrained_tags_by_model(name)
    if weights not in tags and not Path(weights).is_file():
        raise InputError(f"{weights} is neither a file nor one of the tags {', '.join(tags)}")
    # open_clip only warns of this, and then gives other features.
    if open_clip.get_pretrained_cfg(name, weights).get("quick_gelu") and not config.get(
        "quick_gelu"
    ):
        raise InputError(f"these weights need QuickGELU: name {name}-quickgelu/{weights}")
    if recipe.weights not in (None, weights_fingerprint(recipe.encoder)):
        raise InputError("the file no longer holds the weights that the features were made with")
    model, _, preprocess = open_clip.create_model_and_transforms(name, pretrained=weights)
    return model.visual.to(device).eval(), preprocess
