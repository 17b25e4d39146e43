"""Open the files that a card names, and join them into checked records."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from densecue.config.card import TRAIN_SPLIT, Card
from densecue.data.cleaning import training_events
from densecue.data.extracted import read_manifest
from densecue.data.features import BlankFeatures, open_features
from densecue.data.footage import Footage, require_extracted
from densecue.data.shards import Record
from densecue.data.speech_checks import warn_of_late_lines
from densecue.data.splits import Splits, annotation_files
from densecue.errors import InputError
from densecue.formats.advice import NAME_UNIT
from densecue.formats.annotations import read_speech, with_duration
from densecue.formats.plausibility import mostly_outside, require_inside
from densecue.identifiers import in_other_folders, pair_ids, without_video_suffix
from densecue.schema import Annotation, Event, Video

logger = logging.getLogger(__name__)

# Half-precision unit vectors are off by about 1e-3.
_UNIT_LENGTH_TOLERANCE = 0.02
_WARNINGS_OF_A_KIND = 5
_MISPLACED_SPEECH = "videos whose speech lies mostly outside them"
_SKIP = "To go on without them, set dataset.missing_features=skip"


def require_files(card: Card, before_extraction: bool = False) -> None:
    """Fail at once, and say where to get the data, if a file of the card is absent."""
    if card.generator:
        return
    names = [card.speech] if card.speech else []
    if card.videos is None:
        names += [card.features.path] if card.has_features else []
    elif before_extraction:
        names.append(card.videos.path)
    if card.text_encoder.kind == "word_vectors":
        names.append(card.text_encoder.word_vectors)
    paths = dict.fromkeys([*annotation_files(card), *map(card.path, names)])
    absent = [str(path).removeprefix(card.root + os.sep) for path in paths if not path.exists()]
    if absent:
        raise InputError(
            f"the data set {card.name} lacks {', '.join(absent)} in {card.root}. "
            f"Give its folder as dataset.root=FOLDER.\n{card.source}".rstrip()
        )
    if card.videos and not before_extraction:
        require_extracted(card)
    warn_of_mismatches(card)


def warn_of_mismatches(card: Card) -> None:
    extraction = None if card.videos else read_manifest(card.path(card.features.path))
    for mismatch in card.mismatches(extraction.encoder if extraction else None):
        logger.warning("Warning: %s", mismatch)


def has_unit_length(features: np.ndarray) -> bool:
    lengths = np.linalg.norm(features.astype(np.float32), axis=1)
    return not np.any(np.abs(lengths[lengths > 0] - 1) > _UNIT_LENGTH_TOLERANCE)


def first_few(ids: list[str]) -> str:
    return ", ".join(ids[:5]) + (", ..." if len(ids) > 5 else "")


class Sources:
    """A card's annotations, features and speech. `problems` grows as records are read."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.splits = Splits(card)
        path = card.path(card.features.path)
        self.features = (
            open_features(path, card.features.suffix)
            if card.has_features
            else BlankFeatures(path, self.splits.ids)
        )
        self.footage = Footage(card)
        self.width = card.features.width
        self.unit_length = True
        self.columns = self.splits.columns
        self.durations: dict[str, dict[str, float]] = {split: {} for split in card.splits}
        self.spoken: set[str] = set()
        """The splits in which some video has speech."""
        self._width_origin = "dataset.features.width is"
        self._of_files = [*self.splits.problems, *self.footage.differences()]
        self._of_videos = self.splits.overlaps()
        self._feature_ids = self._paired(self.features.ids, path)
        self._speech = self._read_speech()

    @property
    def problems(self) -> list[str]:
        """Those of whole files first, so that a thousand bad videos cannot hide them."""
        return self._of_files + self._of_videos

    def _paired(self, known: Collection[str], path: Path) -> dict[str, str]:
        """Each annotated video's id as `path` spells it."""
        pairs = pair_ids(self.splits.ids, known)
        owners: dict[str, str] = {}
        for video_id, known_id in pairs.items():
            # Several ids may share a video, as ViTT's sets do, but not two different paths.
            first = owners.setdefault(known_id, video_id)
            if first != video_id and in_other_folders(first, video_id):
                self._of_videos.append(f"{first} and {video_id} both mean {known_id} in {path}")
        return pairs

    def _read_speech(self) -> dict[str, tuple[Event, ...]]:
        """Under the annotations' ids."""
        if not self.card.speech:
            return {}
        path = self.card.path(self.card.speech)
        try:
            speech = read_speech(path, self.card.speech_format)
            pairs = self._paired(speech, path)
        except InputError as error:
            self._of_files.append(str(error))
            return {}
        if self.splits.ids and not pairs:
            problem = f"no id in {path} is that of an annotated video"
            # `evaluate` and `report` see one split, and the speech may be of the others.
            if len(self.card.splits) == 1:
                logger.warning("Warning: %s of %s.", problem, *self.card.splits)
            else:
                self._of_files.append(problem)
        return {video_id: speech[speech_id] for video_id, speech_id in pairs.items()}

    def records(self, split: str) -> Iterator[Record]:
        counts, videos = self.splits.counts[split], self.splits.videos(split)
        absent, waiting, failed, timed = [], [], [], {}
        for video_id, annotation in videos.items():
            extracted = self.footage.record(video_id)
            feature_id = self._feature_ids.get(video_id)
            if self.footage.awaits_extraction(video_id):
                waiting.append(video_id)
            elif extracted and extracted.error:
                failed.append(extracted.error)
            elif feature_id is None:
                absent.append(video_id)
            elif video := self._checked_video(video_id, feature_id, annotation, counts):
                events = with_duration(annotation, video.duration).events
                timed[video_id] = Annotation(video.duration, events)
                if split != TRAIN_SPLIT or training_events(events, video.duration, counts):
                    self.durations[split][video_id] = video.duration
                    self.spoken.update([split] if video.speech else [])
                    yield video, events
                else:
                    counts["videos dropped: no usable event"] += 1
        try:
            require_inside(split, timed, NAME_UNIT)
        except InputError as error:
            self._of_files.append(str(error))
        if waiting:
            self._of_files.append(
                f"{len(waiting)} videos of {split} are new or changed ({first_few(waiting)}). "
                + self.footage.advice
            )
        if self.card.missing_features == "skip" and len(absent) + len(failed) < len(videos):
            counts.update({"videos skipped: no features": len(absent)})
            counts.update({"videos skipped: bad file": len(failed)})
            return
        if absent:
            where = f"{self.features.path} has no features"
            if self.card.videos:
                where = f"{self.card.path(self.card.videos.path)} has no file"
            self._of_files.append(
                f"{where} for {len(absent)} of the {len(videos)} videos of {split}: "
                f"{first_few(absent)}{f'. {_SKIP}' if len(absent) < len(videos) else ''}"
                + self._suffix_advice(absent[0])
            )
        if failed:
            self._of_files.append(
                f"{len(failed)} of the {len(videos)} videos of {split} are bad files. {_SKIP}"
            )
            self._of_videos += failed

    def _suffix_advice(self, video_id: str) -> str:
        name = without_video_suffix(video_id)
        ends = sorted(id_[len(name) :] for id_ in self.features.ids if id_.startswith(name))
        ends = [end for end in ends if end.startswith(("_", "-", "."))]
        if not ends or self.card.videos or not self.features.path.is_dir():
            return ""
        return (
            f". It has files named {name} and then {first_few(ends)}: say which hold the features, "
            f"as in dataset.features.suffix={ends[0]}"
        )

    def _checked_video(
        self, video_id: str, feature_id: str, annotation: Annotation, counts: Counter[str]
    ) -> Video | None:
        try:
            return self._video(video_id, self.features.read(feature_id), annotation, counts)
        except InputError as error:
            self._of_videos.append(f"video {video_id}: {error}")
            return None

    def _video(
        self, video_id: str, features: np.ndarray, annotation: Annotation, counts: Counter[str]
    ) -> Video:
        if self.card.has_features:
            self._check_vectors(video_id, features, counts)
        elif annotation.duration is None:
            raise InputError("it has no duration, and the card has no features to take one from")
        else:
            self.width, self.unit_length = features.shape[1], False
        extracted = self.footage.record(video_id)
        fps, duration = self.card.features.fps or self.footage.fps, annotation.duration
        if duration is None and extracted and extracted.duration:
            duration = extracted.duration
        elif duration is None:
            if fps is None:
                raise InputError("it has no duration, and dataset.features.fps is not set")
            duration = len(features) / fps
            counts["videos whose duration was taken from the features"] += 1
        elif duration <= 0:
            raise InputError(f"its duration is {duration:g}")
        elif fps and abs(len(features) - duration * fps) > max(3, 0.1 * duration * fps):
            counts[f"videos whose frame count does not fit their duration at {fps:g} fps"] += 1
        speech: tuple[Event, ...] = ()
        if self.card.speech:
            speech = self._speech.get(video_id, ())
            counts["videos without speech"] += not speech
            self._check_speech(video_id, speech, duration, counts)
        elif extracted and extracted.speech:
            speech = extracted.speech
            counts[f"videos with speech from: {extracted.speech_source}"] += 1
        return Video(video_id, duration, features, speech)

    def _check_speech(
        self, video_id: str, speech: tuple[Event, ...], duration: float, counts: Counter[str]
    ) -> None:
        if mostly_outside(speech, duration):
            counts[_MISPLACED_SPEECH] += 1
            if counts[_MISPLACED_SPEECH] <= _WARNINGS_OF_A_KIND:
                name = str(self.card.speech)
                origin = name if Path(name).stem == video_id else f"{video_id} in {name}"
                warn_of_late_lines(origin, speech, duration)

    def _check_vectors(self, video_id: str, features: np.ndarray, counts: Counter[str]) -> None:
        width = features.shape[1]
        if self.width is None:
            self.width, self._width_origin = width, f"those of {video_id} are"
        if width != self.width:
            raise InputError(
                f"its features are {width} wide, but {self._width_origin} {self.width}"
            )
        if not features.any():
            counts["videos whose features are all zero"] += 1
        if not has_unit_length(features):
            self.unit_length = False
            if self.card.features.normalized:
                raise InputError(
                    "its frames do not have unit length, but dataset.features.normalized is true"
                )
