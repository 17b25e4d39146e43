"""MCCL's panel in a report: its concepts over time."""

from collections.abc import Sequence

import torch
from torch import Tensor

from densecue.families.mccl.assets import Assets
from densecue.families.mccl.model import McclNetwork
from densecue.families.mccl.preparer import McclPreparer
from densecue.families.mccl.settings import Preparation
from densecue.families.network import collate
from densecue.families.panels import HeatMap, Panel
from densecue.schema import Event, Video

_CONCEPTS_SHOWN = 8
_NOTE = (
    f"Each frame's probability of the video's {_CONCEPTS_SHOWN} likeliest concepts. "
    "A tick marks those that occur in its true captions."
)


def explain(
    settings: Preparation,
    assets: Assets,
    network: McclNetwork,
    video: Video,
    events: Sequence[Event],
) -> list[Panel]:
    if network.detector is None:
        return []
    example = McclPreparer(settings, assets).inputs(video)
    batch = collate([example], network.detector.embeddings.device)
    # The network keeps only the video's probabilities, so the frames' are caught on the way.
    outputs: list[tuple[Tensor, Tensor]] = []
    hook = network.detector.register_forward_hook(lambda _, __, output: outputs.append(output))
    with hook, torch.inference_mode():
        network.enriched_frames(batch)
    by_frame, by_video = (probabilities[0] for probabilities in outputs[0])

    true = {word for event in events for word in assets.vocabulary.split_words(event.sentence)}
    rows: dict[str, Sequence[float]] = {}
    for index in by_video.argsort(descending=True, stable=True)[:_CONCEPTS_SHOWN].tolist():
        concept = assets.concepts[index]
        rows[f"✓ {concept}" if concept in true else concept] = by_frame[:, index].tolist()
    return [HeatMap("Concepts", _NOTE, rows)]
