"""Open the files that a card names, and join them into checked records."""

import logging
import math
import os
import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from densecue.config.card import TRAIN_SPLIT, Card
from densecue.data import input_checks as checks
from densecue.data.extracted import Extracted, Footage, read_manifest
from densecue.data.features import BlankFeatures, open_features, require_width, without_padding
from densecue.data.shards import Record
from densecue.data.splits import Splits, annotation_files, training_events
from densecue.data.video_files import BadFileError
from densecue.errors import InputError
from densecue.formats.annotations import read_speech, with_duration
from densecue.formats.text import NAME_UNIT
from densecue.formats.times import require_inside
from densecue.identifiers import in_other_folders, pair_ids, without_video_suffix
from densecue.schema import Annotation, Event, Video

logger = logging.getLogger(__name__)

# The mean of unit vectors is somewhat shorter than they are, and raw features are far off.
_NEAR_UNIT_LENGTH = (0.5, 2)
_FEWEST_FRAMES = 4
_SHARE_AT_ONE_RATE = 0.6
# Published events often overrun their video a little.
_OVERRUN_FACTOR, _OVERRUN_SECONDS = 1.25, 3
_SKIP = "To go on without them, set dataset.missing_features=skip"
_ANY_FRAME_COUNT = "To take the frames as evenly spaced over it, set dataset.allow=[frame_count]."


def require_files(card: Card, before_extraction: bool = False) -> None:
    """Fail at once, and say where to get the data, if a file of the card is absent."""
    if card.generator:
        return
    names = [card.speech] if card.speech else []
    if card.videos is None:
        names += [card.features.path] if card.has_features else []
    elif before_extraction and not card.features_path.exists():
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
    if card.videos and not before_extraction and read_manifest(card.features_path) is None:
        raise InputError(f"the videos of {card.name} have no features yet. {_to_extract(card)}")


def _to_extract(card: Card) -> str:
    path = Path(card.root, f"{card.name}.yaml")
    name = shlex.quote(str(path)) if path.is_file() else "CARD"
    return f"Extract them with `densecue prepare {name}` and the same dataset settings as here."


def first_few(ids: list[str]) -> str:
    return ", ".join(ids[:5]) + (", ..." if len(ids) > 5 else "")


def lacking(absent: list[str], total: int, split: str | None = None) -> str:
    """The end of a message that some videos have no file."""
    whose, advice = f" of {split}" if split else "", f". {_SKIP}" if len(absent) < total else ""
    return f"for {len(absent)} of the {total} videos{whose}: {first_few(absent)}{advice}"


class Sources:
    """A card's annotations, features and speech. `problems` grows as records are read."""

    def __init__(self, card: Card) -> None:
        self.card, self.splits, self.footage = card, Splits(card), Footage(card)
        self.features = (
            open_features(card.features_path, card.features.suffix, bool(self.footage.recipe))
            if card.has_features
            else BlankFeatures(card.features_path, self.splits.ids)
        )
        self.width = card.features.width
        self.unit_length = card.has_features
        self.durations: dict[str, dict[str, float]] = {split: {} for split in card.splits}
        self.languages: dict[str, list[str | None]] = {}
        """By split, that of each video with speech, or None where it cannot be told."""
        self._fps = card.features.fps or (self.footage.recipe.fps if self.footage.recipe else None)
        self._sizes: dict[str, tuple[int, float]] = {}
        """The frames and the annotated duration, where no frame rate is known."""
        self._by_unit_length: dict[bool, str] = {}
        """A video whose frames have unit length, and one whose frames are far from it."""
        self._width_origin = "dataset.features.width is"
        self._file_problems = [*self.splits.problems, *self.footage.differences()]
        self._video_problems = self.splits.overlaps()
        self._feature_ids = self._paired(self._current_feature_ids(), card.features_path)
        self.features.require_layout(self._feature_ids.values(), has_rate=bool(self._fps))
        self._speech = self._read_speech()

    @property
    def problems(self) -> list[str]:
        """Those of whole files first, so that a thousand bad videos cannot hide them."""
        across = (*self._short_videos(), *self._mixed_lengths(), *self._foreign_splits())
        return [*self._file_problems, *across, *self._video_problems]

    def _short_videos(self) -> Iterator[str]:
        """Without a frame rate on the card, the rate that most videos share stands in."""
        if not self._sizes:
            return
        rate = float(np.median([frames / duration for frames, duration in self._sizes.values()]))
        off = {id_: s for id_, s in self._sizes.items() if checks.misfits(*s, rate)}
        # Features are often resampled to one number of frames, or to at most so many.
        most = max(frames for frames, _ in self._sizes.values())
        short = [id_ for id_, (n, length) in off.items() if n < min(most, 0.7 * rate * length)]
        if short and len(off) < (1 - _SHARE_AT_ONE_RATE) * len(self._sizes):
            frames, duration = off[short[0]]
            yield (
                f"the features of {first_few(short)} are cut short: most videos have {rate:.3g} "
                f"frames a second, but {short[0]} has {frames} for its duration of {duration:g} s. "
                + _ANY_FRAME_COUNT
            )

    def _mixed_lengths(self) -> Iterator[str]:
        if len(self._by_unit_length) == 2 and self.card.features.normalized is None:
            unit, other = self._by_unit_length[True], self._by_unit_length[False]
            yield (
                f"the frames of {unit} have unit length, and those of {other} do not. Set "
                "dataset.features.normalized=true to scale them all to it, or false to take them "
                "as they are."
            )

    def _foreign_splits(self) -> Iterator[str]:
        trained = self.languages.get(TRAIN_SPLIT, [])
        if not any(trained) or "speech_language" in self.card.allow:
            return
        for split, languages in self.languages.items():
            foreign = [code for code in languages if code and code not in trained]
            # Real collections have a few such videos, and are scored with them.
            if 2 * len(foreign) > len(languages):
                found, usual = (", ".join(checks.main_languages(c)) for c in (foreign, trained))
                yield (
                    f"the speech of {split} is in {found}, but that of {TRAIN_SPLIT} is in "
                    f"{usual}. To go on, set dataset.allow=[speech_language]."
                )

    def _current_feature_ids(self) -> list[str]:
        """A video's id changes when a namesake comes or goes, and its earlier features remain."""
        files, known = self.footage.files, self.features.ids
        names = {files[id_].path.stem for id_ in files if id_ in known}
        return [id_ for id_ in known if id_ in files or id_.rpartition("/")[2] not in names]

    def _paired(self, known: Collection[str], path: Path) -> dict[str, str]:
        """Each annotated video's id as `path` spells it."""
        pairs = pair_ids(self.splits.ids, known)
        owners: dict[str, str] = {}
        for video_id, known_id in pairs.items():
            # Several ids may share a video, as ViTT's sets do, but not two different paths.
            first = owners.setdefault(known_id, video_id)
            if first != video_id and in_other_folders(first, video_id):
                problem = f"{first} and {video_id} both mean {known_id} in {path}"
                self._video_problems.append(problem)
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
            self._file_problems.append(str(error))
            return {}
        # `evaluate` and `report` see one split, and the speech may be of the others.
        if self.splits.ids and not pairs and len(self.card.splits) > 1:
            self._file_problems.append(f"no id in {path} is that of an annotated video")
        return {video_id: speech[speech_id] for video_id, speech_id in pairs.items()}

    def records(self, split: str) -> Iterator[Record]:
        counts, videos = self.splits.counts[split], self.splits.videos(split)
        absent, waiting, failed, timed = [], [], [], {}
        languages = []
        brief: dict[str, Event] = {}
        for video_id, annotation in videos.items():
            extracted, file = self.footage.record(video_id), self.footage.file(video_id)
            if extracted is None and file:
                waiting.append(video_id)
            elif extracted and extracted.error:
                failed.append(extracted.error)
            elif video_id not in self._feature_ids:
                absent.append(video_id)
            else:
                try:
                    features, duration = self._frames(video_id, annotation, extracted, counts)
                    events = with_duration(annotation, duration).events
                    timed[video_id] = Annotation(duration, events)
                    self._require_covered(video_id, len(features), duration, annotation)
                    speech, language = self._speech_of(video_id, duration, extracted, counts)
                except InputError as error:
                    # Only a bad file may be skipped.
                    into = failed if isinstance(error, BadFileError) else self._video_problems
                    into.append(f"video {video_id}: {error}")
                    continue
                if split == TRAIN_SPLIT and not training_events(events, duration, counts):
                    counts["videos dropped: no usable event"] += 1
                    continue
                self.durations[split][video_id] = duration
                if speech:
                    languages.append(language)
                    brief |= {} if language else {line.sentence: line for line in speech}
                source = file.path if file else None
                yield Video(video_id, duration, features, speech, source=source), events
        # Transcripts that are each too brief to tell their language may tell it together.
        together = checks.detect_language(list(brief.values()))
        self.languages[split] = [language or together for language in languages]
        try:
            require_inside(split, timed, NAME_UNIT)
        except InputError as error:
            self._file_problems.append(str(error))
        if waiting:
            self._file_problems.append(
                f"{len(waiting)} videos of {split} are new or changed ({first_few(waiting)}). "
                + _to_extract(self.card)
            )
        self._note_missing(split, len(videos), absent, failed)

    def _note_missing(self, split: str, total: int, absent: list[str], failed: list[str]) -> None:
        if self.card.missing_features == "skip" and len(absent) + len(failed) < total:
            self.splits.counts[split]["videos skipped: no features"] += len(absent)
            self.splits.counts[split]["videos skipped: bad file"] += len(failed)
            if failed:
                logger.info("Skipped in %s, among %d: %s", split, len(failed), failed[0])
            return
        if absent:
            which = lacking(absent, total, split)
            if self.card.videos:
                self._file_problems.append(f"{self.card.videos_folder} has no file {which}")
            else:
                advice = self._suffix_advice(absent[0]) + self.features.unread_advice()
                self._file_problems.append(f"{self.features.path} has no features {which}{advice}")
        if failed:
            count = f"{len(failed)} of the {total} videos of {split}"
            self._file_problems.append(f"{count} are bad files. {_SKIP}")
            self._video_problems += failed

    def _suffix_advice(self, video_id: str) -> str:
        name = without_video_suffix(video_id)
        ends = sorted(id_[len(name) :] for id_ in self.features.ids if id_.startswith(name))
        ends = [end for end in ends if end.startswith(("_", "-", "."))]
        if not ends or not self.features.path.is_dir():
            return ""
        return (
            f". It has files named {name} and then {first_few(ends)}: say which hold the features, "
            f"as in dataset.features.suffix={ends[0]}"
        )

    def _frames(
        self,
        video_id: str,
        annotation: Annotation,
        extracted: Extracted | None,
        counts: Counter[str],
    ) -> tuple[np.ndarray, float]:
        """The checked features, and the duration."""
        features, duration = self.features.read(self._feature_ids[video_id]), annotation.duration
        if self.width is None or not self.card.has_features:
            self.width, self._width_origin = features.shape[1], f"those of {video_id} are"
        require_width(features, self.width, self._width_origin)
        if duration is not None and duration <= 0:
            raise InputError(f"its duration is {duration:g}")
        if not self.card.has_features:
            if duration is None:
                raise InputError("it has no duration, and the card has no features to give one")
            return features, duration
        unpadded = features if extracted else without_padding(features, duration, self._fps)
        counts["videos whose padding of zeros was removed"] += len(unpadded) < len(features)
        duration = duration or (extracted.duration if extracted else None)
        if duration is None:
            if self._fps is None:
                raise InputError("it has no duration, and dataset.features.fps is not set")
            duration = len(unpadded) / self._fps
            counts["videos whose duration was taken from the features"] += 1
        return self._scaled(video_id, unpadded, counts), duration

    def _require_covered(
        self, video_id: str, frames: int, duration: float, annotation: Annotation
    ) -> None:
        """Features of a part of the video would put every event at the wrong frames."""
        if not self.card.has_features or "frame_count" in self.card.allow:
            return
        if annotation.duration is None:
            ends = (e.end if math.isfinite(e.end) else e.start for e in annotation.events)
            last = max(ends, default=0)
            if last > max(_OVERRUN_FACTOR * duration, duration + _OVERRUN_SECONDS):
                raise BadFileError(
                    f"its features cover {duration:g} s, but its events go on to {last:g} s. "
                    "Check the times, the file and dataset.features.fps. To clip the events, set "
                    "dataset.allow=[frame_count]."
                )
        elif (fps := self._fps) is None:
            self._sizes[video_id] = frames, duration
        elif checks.misfits(frames, duration, fps):
            raise BadFileError(
                f"its {frames} frames cover {frames / fps:g} s at dataset.features.fps={fps:g}, "
                f"but its annotated duration is {duration:g} s. {_ANY_FRAME_COUNT}"
            )

    def _speech_of(
        self, video_id: str, duration: float, extracted: Extracted | None, counts: Counter[str]
    ) -> tuple[tuple[Event, ...], str | None]:
        """The lines, and their language."""
        card = self.card
        # The record of a video that is not at hand may be from a source that is now switched off.
        source = extracted and extracted.speech_source
        is_off = source and card.videos and source not in card.videos.speech
        if card.speech or extracted is None or is_off:
            extracted = Extracted(speech=self._speech.get(video_id, ()))
        answers = self.splits.answers(video_id)
        is_copy = any(checks.repeats_annotations(extracted.speech, each) for each in answers)
        if is_copy or extracted.repeated_annotations:
            counts["videos whose subtitles repeat their annotations, and are not speech"] += 1
        lines = () if is_copy else extracted.speech
        if card.speech:
            counts["videos without speech"] += not lines
            origin = f"its speech in {card.speech}"
            lines = checks.checked_speech(origin, lines, duration, card.allow)
        elif lines:
            counts[f"videos with speech from: {extracted.speech_source}"] += 1
        return lines, extracted.speech_language or checks.detect_language(lines)

    def _scaled(self, video_id: str, features: np.ndarray, counts: Counter[str]) -> np.ndarray:
        """At unit length if the card says so."""
        if not features.any():
            if "zero_features" not in self.card.allow:
                raise BadFileError(
                    "its features are all zero, as those of a video that could not be read. To "
                    "take them, set dataset.allow=[zero_features]."
                )
            counts["videos whose features are all zero"] += 1
        elif checks.has_unit_length(features):
            # A few narrow frames may have it by chance.
            if len(features) >= _FEWEST_FRAMES:
                self._by_unit_length.setdefault(True, video_id)
        elif self.card.features.normalized:
            counts["videos whose frames were scaled to unit length"] += 1
            return checks.to_unit_length(features)
        else:
            self.unit_length = False
            length = np.median(np.linalg.norm(features.astype(np.float32), axis=1))
            if not _NEAR_UNIT_LENGTH[0] < length < _NEAR_UNIT_LENGTH[1]:
                self._by_unit_length.setdefault(False, video_id)
        return features
