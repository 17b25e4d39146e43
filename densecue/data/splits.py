"""A card's annotations split by split, and the events that training takes from them."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, islice
from pathlib import Path

from densecue.config.card import HELD_OUT_SPLIT, TRAIN_SPLIT, Card
from densecue.config.recipe import TUNING_SPLIT
from densecue.errors import InputError
from densecue.formats.annotations import path_and_subset, read_annotation_file
from densecue.identifiers import IdIndex, without_video_suffix
from densecue.schema import Annotation, Event

Annotations = dict[str, Annotation]


def annotation_files(card: Card) -> list[Path]:
    names = (name for files in card.splits.values() for name in files)
    return list(dict.fromkeys(path_and_subset(card.path(name))[0] for name in names))


def _bare(video_id: str) -> str:
    return without_video_suffix(video_id).removeprefix("v_")


def held_out(ids: list[str], share: float) -> set[str]:
    """Chosen by a hash of each id, so that more videos or another order move none of them.

    Only where chance would leave one side empty does the nearest video cross over.
    """
    places = {
        id_: int.from_bytes(hashlib.sha256(_bare(id_).encode()).digest()[:8]) / 2**64 for id_ in ids
    }
    ranked = sorted(places, key=places.__getitem__)
    count = sum(place < share for place in places.values())
    return set(ranked[: min(max(count, 1), len(ranked) - 1)])


class Splits:
    """A file that cannot be read goes to `problems`, so that the others are still checked."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self.problems: list[str] = []
        self.columns: list[str] = []
        """A line for each table that says which columns were taken."""
        self.counts: dict[str, Counter[str]] = {split: Counter() for split in card.splits}
        names = dict.fromkeys(name for files in card.splits.values() for name in files)
        sets = {name: self._read(name) for name in names}
        self.annotations = {split: self._gather(split, sets) for split in card.splits}
        """For each split, its sets of references."""
        if TUNING_SPLIT in card.splits:
            self.problems.append(f"the split name {TUNING_SPLIT} is reserved for searches")

    def _read(self, name: str) -> list[Annotations]:
        path, subset = path_and_subset(self._card.path(name))
        try:
            file = read_annotation_file(path, subset, self._card.annotation_format)
        except InputError as error:
            self.problems.append(str(error).replace("\n", "\n    "))
            return []
        self.columns += [line for line in file.columns if line not in self.columns]
        return file.sets

    def _gather(self, split: str, sets: dict[str, list[Annotations]]) -> list[Annotations]:
        card, counts = self._card, self.counts[split]
        files = [sets[name] for name in card.splits[split]]
        ids = list(dict.fromkeys(id_ for file in files for part in file for id_ in part))
        if card.holdout and split in (TRAIN_SPLIT, HELD_OUT_SPLIT):
            if len(ids) == 1 and split == HELD_OUT_SPLIT:
                self.problems.append("only one video is annotated, so none can be held out")
            held = held_out(ids, card.holdout)
            ids = [id_ for id_ in ids if (id_ in held) == (split == HELD_OUT_SPLIT)]
        kept = set(islice(ids, card.max_videos))
        counts["videos left out by dataset.max_videos"] = len(ids) - len(kept)
        if split == TRAIN_SPLIT:
            others = (id_ for file in files for part in file[1:] for id_ in part if id_ in kept)
            counts["annotation sets unused: training takes a video's first"] = len(list(others))
            files = [file[:1] for file in files]
        parts = ({k: a for k, a in part.items() if k in kept} for file in files for part in file)
        return [part for part in parts if part]

    @cached_property
    def ids(self) -> list[str]:
        return list(dict.fromkeys(id_ for split in self.annotations for id_ in self.videos(split)))

    def videos(self, split: str) -> Annotations:
        """Each video once, as the first set that has it annotates it."""
        videos: Annotations = {}
        for part in self.annotations[split]:
            for video_id, annotation in part.items():
                videos.setdefault(video_id, annotation)
        return videos

    def answers(self, video_id: str) -> list[tuple[Event, ...]]:
        """What the video's speech must not repeat: its events in each set that has it."""
        if "speech_repeats_annotations" in self._card.allow:
            return []
        parts = (part for parts in self.annotations.values() for part in parts)
        return [part[video_id].events for part in parts if video_id in part]

    def overlaps(self) -> list[str]:
        parts = self.annotations.get(TRAIN_SPLIT, [])
        training = Counter(_bare(id_) for part in parts for id_ in part)
        problems = [f"video {id_} is in train twice" for id_, n in training.items() if n > 1]
        videos = {split: self.videos(split) for split in self.annotations}
        for first, second in combinations(videos, 2):
            known = IdIndex(videos[first])
            shared = (id_ for id_ in videos[second] if known.candidates(id_))
            problems += [f"video {id_} is in both {first} and {second}" for id_ in shared]
        return problems


def training_events(
    events: Sequence[Event], duration: float, tally: Counter[str] | None = None
) -> tuple[Event, ...]:
    """Usable events, within the video and in order of time. `tally` counts every change."""
    tally = Counter() if tally is None else tally
    kept = []
    for event in events:
        start, end = max(event.start, 0.0), min(event.end, duration)
        sentence = " ".join(event.sentence.split())
        if event.end <= event.start:
            tally["events dropped: empty or reversed span"] += 1
        elif end <= start:
            tally["events dropped: outside the video"] += 1
        elif not sentence:
            tally["events dropped: no caption"] += 1
        else:
            if (start, end) != (event.start, event.end):
                tally["events clipped to the video"] += 1
            kept.append(Event(start, end, sentence))
    return tuple(sorted(kept, key=lambda event: (event.start, event.end)))
