"""Predict a split of a data set, and probe what the model's loss rests on."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from densecue.config.card import TRAIN_SPLIT
from densecue.data.seen import VideoMark
from densecue.data.shards import Record, Shards
from densecue.data.splits import training_events
from densecue.errors import InputError, refuse
from densecue.families.interface import visible_video
from densecue.families.network import Batch, LossTerm, collate
from densecue.inference.captioner import Captioner
from densecue.inference.inputs import knows_speech, require_same_features
from densecue.metrics.scores import bootstrap_interval
from densecue.schema import Event, Video

logger = logging.getLogger(__name__)

_SWAP_GROUP = 256
# Any data set has a few odd videos, and many have silent ones. Its score should include them.
_USUAL_SHARE, _USUALLY_SILENT = 0.25, 0.5


def require_suitable(
    captioner: Captioner, shards: Shards, split: str, allow: Collection[str], windows: bool = True
) -> None:
    """Refuse a split that is unlike the model's training videos."""
    subject, total = f"data set {shards.manifest['name']}", shards.split(split)["videos"]
    trained = captioner.bundle.features
    if (width := shards.feature_recipe["width"]) != trained["width"]:
        raise InputError(f"{subject}: its features' width is {width}, not {trained['width']}")
    require_same_features(subject, shards.feature_recipe, trained, allow)
    counts, examples = Counter[str](), dict[str, str]()
    for video, events in shards.records(split):
        found = captioner.mismatches(_as_served(captioner, video, events), windows)
        counts.update(found.keys())
        examples = {check: f"such as {video.id}, {found[check]}" for check in found} | examples
    # A model that does not record how many of its videos had speech may have had few.
    usually_silent = _USUALLY_SILENT * total if "speech_share" in trained else total - 1
    for check, count in counts.items():
        cause = f"for {count} of the {total} videos of {split}, {examples[check]}"
        usual = usually_silent if check == "no_speech" else _USUAL_SHARE * total
        if count > usual:
            refuse(check, allow, f"{cause}.")
        logger.warning("Warning: %s", cause)


@dataclass(frozen=True)
class Seen:
    """How many of a split's videos a model knew. None if it records no videos."""

    trained_on: int | None = None
    chosen_on: int | None = None

    @property
    def remark(self) -> str:
        if self.trained_on is None:
            return "does not record which videos it trained on"
        if self.trained_on:
            return f"TRAINED ON {self.trained_on} OF THESE VIDEOS, so its scores are too high"
        if self.chosen_on:
            return f"was chosen by its scores on {self.chosen_on} of these videos"
        return ""


def require_unseen(
    captioner: Captioner, shards: Shards, split: str, allow: Collection[str], output: Path
) -> Seen:
    """Refuse videos that the model trained on. Asking for the training split allows them."""
    if not (known := captioner.bundle.seen_in(output / "shards")):
        return Seen()
    marks = {video.id: VideoMark.of_video(video) for video, _ in shards.records(split)}
    ids = [id_ for id_, mark in marks.items() if mark in known.trained_on]
    if ids and split != TRAIN_SPLIT:
        cause = (
            f"{captioner.bundle.recipe.model_name} trained on {len(ids)} of the {len(marks)} "
            f"videos of {split}, such as {ids[0]}, so its scores would be too high."
        )
        refuse("seen_videos", allow, cause)
    return Seen(len(ids), sum(mark in known.chosen_on for mark in marks.values()))


def predict(
    captioner: Captioner, records: Iterable[Record], windows: bool = True
) -> dict[str, list[Event]]:
    """The events that `caption` gives for the same videos."""
    return dict(captioner.events((_as_served(captioner, *record) for record in records), windows))


def _as_served(captioner: Captioner, video: Video, events: Sequence[Event]) -> Video:
    if not knows_speech(captioner.bundle):
        video = replace(video, speech=())
    return visible_video(captioner.scaled(video), events, captioner.bundle.recipe.needs_segments)


def swap_features(records: Iterable[Record]) -> Iterator[Record]:
    """Give every video another's features and frames, but not its duration, speech or events."""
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
            other = group[donor[row]][0]
            yield replace(video, features=other.features, source=other.source), events
        group = following


def _terms_by_video(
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
    table = _terms_by_video(captioner, records, captioner.network.diagnostics)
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
        _terms_by_video(captioner, records, captioner.network).get("caption")
        for records in (shards.records(split), swap_features(shards.records(split)))
    )
    if true is None or swapped is None:
        raise InputError(f"the split {split} has no event to compute a caption loss on")
    counts, gaps = true[:, 1], swapped[:, 0] - true[:, 0]
    low, high = bootstrap_interval(lambda weights: weights @ gaps / (weights @ counts), len(gaps))
    means = (float(sums.sum() / counts.sum()) for sums in (true[:, 0], swapped[:, 0], gaps))
    true_mean, swapped_mean, gap = means
    return LossGap(true_mean, swapped_mean, gap, (float(low), float(high)), len(gaps))
