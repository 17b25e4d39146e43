"""Sali4Vid's panels in a report: its frame weights, its segments and what each retrieves."""

from collections import Counter
from collections.abc import Sequence

from densecue.families.panels import Curve, Panel, Spans
from densecue.families.sali4vid.assets import Assets
from densecue.families.sali4vid.preparer import Sali4VidPreparer, video_frames
from densecue.families.sali4vid.segmentation import segment_queries, segment_starts
from densecue.families.sali4vid.settings import Preparation
from densecue.schema import Event, Video

_CAPTIONS_SHOWN = 3
_WEIGHTS_NOTE = (
    "What training would multiply each frame by. They are made from the true events, so "
    "prediction never uses them."
)
_SEGMENTS_NOTE = (
    f"Where the video is cut for retrieval, with up to {_CAPTIONS_SHOWN} different captions that "
    "each segment retrieves, nearest first. ×N counts copies among those retrieved."
)


def explain(
    settings: Preparation, assets: Assets, video: Video, events: Sequence[Event]
) -> list[Panel]:
    panels: list[Panel] = []
    if settings.saliency.enabled and events:
        weights = Sali4VidPreparer(settings, assets).targets(video, events)["saliency"]
        panels.append(Curve("Saliency weights", _WEIGHTS_NOTE, weights.tolist()))
    if settings.retrieval.enabled:
        panels.append(Spans("Segments", _SEGMENTS_NOTE, _segments(settings, assets, video)))
    return panels


def _segments(settings: Preparation, assets: Assets, video: Video) -> list[Event]:
    retrieval, store = settings.retrieval, assets.store
    frames = video_frames(video.features, settings)
    starts = [*segment_starts(frames, retrieval), len(frames)]
    edges = [video.duration * start / len(frames) for start in starts]
    own = video.id if retrieval.store.exclude_own_captions else None
    found = store.search(segment_queries(frames, retrieval), retrieval.k, own)
    return [
        Event(start, end, _listing([store.captions[row] for row in rows]))
        for start, end, rows in zip(edges[:-1], edges[1:], found, strict=True)
    ]


def _listing(captions: list[str]) -> str:
    nearest = list(Counter(captions).items())[:_CAPTIONS_SHOWN]
    return " | ".join(text if copies == 1 else f"{text} ×{copies}" for text, copies in nearest)
