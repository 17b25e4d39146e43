"""Predict a split of a data set, and probe what the model's loss rests on."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch

from densecue.data.cleaning import training_events
from densecue.data.extracted import differences
from densecue.data.shards import Record, Shards
from densecue.errors import InputError, raise_problems
from densecue.families.interface import visible_video
from densecue.families.network import Batch, LossTerm, collate
from densecue.inference.captioner import NO_SPEECH, Captioner
from densecue.inference.reading import knows_speech, misses_speech
from densecue.schema import Event, Video

logger = logging.getLogger(__name__)

_SWAP_GROUP = 256
_RESAMPLES = 10_000


def require_matching_features(captioner: Captioner, shards: Shards) -> None:
    problems = differences(shards.feature_recipe, captioner.bundle.features)
    raise_problems(f"data set {shards.manifest['name']}", problems)


def predict(
    captioner: Captioner, records: Iterable[Record], windows: bool = True
) -> dict[str, list[Event]]:
    """The events that `caption` gives for the same videos."""
    silent, long = [], []

    def videos() -> Iterator[Video]:
        for record in records:
            video = _as_served(captioner, *record)
            silent.append(misses_speech(captioner.bundle, video))
            long.append(windows and captioner.is_long(video))
            yield video

    predictions = dict(captioner.events(videos(), windows))
    if any(long):
        logger.info("%d of %d videos are long, and were seen in windows", sum(long), len(long))
    # Some videos of any data set have no speech, in training too.
    if silent and all(silent):
        logger.warning("Warning: for all %d videos, %s", len(silent), NO_SPEECH)
    return predictions


def _as_served(captioner: Captioner, video: Video, events: Sequence[Event]) -> Video:
    if not knows_speech(captioner.bundle):
        video = replace(video, speech=())
    return visible_video(video, events, captioner.bundle.recipe.needs_segments)


def swap_features(records: Iterable[Record]) -> Iterator[Record]:
    """Give every video another's features. Its duration, speech and events stay its own."""
    rng, records = np.random.default_rng(0), iter(records)
    group = list(islice(records, _SWAP_GROUP))
    if len(group) < 2:
        raise InputError("swapping features needs at least two videos")
    # A group at a time, to bound memory. A last lone video joins the group before it.
    while group:
        following = list(islice(records, _SWAP_GROUP))
        if len(following) == 1:
            group.append(following.pop())
        cycle = rng.permutation(len(group))
        donor = dict(zip(cycle, np.roll(cycle, 1), strict=True))
        for row, (video, events) in enumerate(group):
            yield replace(video, features=group[donor[row]][0].features), events
        group = following


def terms_by_video(
    captioner: Captioner, records: Iterable[Record], terms: Callable[[Batch], dict[str, LossTerm]]
) -> dict[str, np.ndarray]:
    """Each term's sum and count (videos, 2), for the videos that have a usable event."""
    preparer, table = captioner.preparer, defaultdict(list)
    for video, published in records:
        if events := training_events(published, video.duration):
            video = _as_served(captioner, video, events)
            example = preparer.inputs(video) | preparer.targets(video, events)
            batch = collate([example | {"seed": np.array(0)}], captioner.device)
            with torch.inference_mode():
                for name, term in terms(batch).items():
                    table[name].append((float(term.sum), term.count))
    return {name: np.array(rows) for name, rows in table.items()}


def diagnostics(captioner: Captioner, records: Iterable[Record]) -> dict[str, float]:
    table = terms_by_video(captioner, records, captioner.network.diagnostics)
    totals = {name: rows.sum(axis=0) for name, rows in table.items()}
    return {name: float(total / count) for name, (total, count) in totals.items() if count}


@dataclass(frozen=True)
class LossGap:
    """The caption loss with true and swapped features. A model that uses the picture has a gap."""

    true: float
    swapped: float
    gap: float
    interval: tuple[float, float]
    """95% of a paired bootstrap over videos."""
    videos: int


def caption_loss_gap(captioner: Captioner, shards: Shards, split: str) -> LossGap:
    true, swapped = (
        terms_by_video(captioner, records, captioner.network).get("caption")
        for records in (shards.records(split), swap_features(shards.records(split)))
    )
    if true is None or swapped is None:
        raise InputError(f"the split {split} has no event to compute a caption loss on")
    counts, gaps = true[:, 1], swapped[:, 0] - true[:, 0]
    rng = np.random.default_rng(0)
    draws = (rng.integers(len(gaps), size=len(gaps)) for _ in range(_RESAMPLES))
    low, high = np.percentile([gaps[d].sum() / counts[d].sum() for d in draws], [2.5, 97.5])
    means = (float(sums.sum() / counts.sum()) for sums in (true[:, 0], swapped[:, 0], gaps))
    true_mean, swapped_mean, gap = means
    return LossGap(true_mean, swapped_mean, gap, (float(low), float(high)), len(gaps))
