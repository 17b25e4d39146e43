"""Open the files that a card names, and join them into checked records."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np

from densecue.config.card import TRAIN_SPLIT, Card
from densecue.data.annotations import read_annotations, read_speech
from densecue.data.cleaning import training_events
from densecue.data.features import matching_id, open_features
from densecue.data.shards import Record
from densecue.errors import InputError
from densecue.schema import Annotation, Video

# Half-precision unit vectors are off by about 1e-3.
_UNIT_LENGTH_TOLERANCE = 0.02


def require_files(card: Card) -> None:
    """Fail at once, and say where to get the data, if a file of the card is absent."""
    if card.generator:
        return
    names = [file.partition("#")[0] for files in card.splits.values() for file in files]
    names += [card.features.path, *([card.speech] if card.speech else [])]
    if card.text_encoder.kind == "word_vectors":
        names.append(card.text_encoder.word_vectors)
    absent = [name for name in dict.fromkeys(names) if not card.path(name).exists()]
    if absent:
        raise InputError(
            f"the data set {card.name} lacks {', '.join(absent)} in {card.root}. "
            f"Give its folder as dataset.root=FOLDER.\n{card.source}".rstrip()
        )


class Sources:
    """A card's annotations, features and speech. `problems` grows as records are read."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.features = open_features(card.path(card.features.path))
        self.speech = read_speech(card.path(card.speech)) if card.speech else {}
        self.counts: dict[str, Counter[str]] = {split: Counter() for split in card.splits}
        self.annotations = {split: self._read_split(split) for split in card.splits}
        self.width = card.features.width
        self.unit_length = True
        self.problems = self._overlaps()
        self._width_origin = "dataset.features.width is"
        videos = (id_ for split in card.splits for id_ in self._videos(split))
        if card.speech and not any(matching_id(id_, self.speech) for id_ in videos):
            self.problems.append(f"no id in {card.path(card.speech)} is that of an annotated video")

    def _read_split(self, split: str) -> list[dict[str, Annotation]]:
        parts = (name.partition("#") for name in self.card.splits[split])
        files = [
            read_annotations(self.card.path(name), subset or None) for name, _, subset in parts
        ]
        ids = dict.fromkeys(id_ for file in files for id_ in file)
        kept = set(islice(ids, self.card.max_videos))
        if len(kept) < len(ids):
            self.counts[split]["videos left out by dataset.max_videos"] = len(ids) - len(kept)
        files = [{id_: a for id_, a in file.items() if id_ in kept} for file in files]
        return [file for file in files if file]

    def _videos(self, split: str) -> dict[str, Annotation]:
        """Each video once, as the first file that has it annotates it."""
        videos: dict[str, Annotation] = {}
        for file in self.annotations[split]:
            for video_id, annotation in file.items():
                videos.setdefault(video_id, annotation)
        return videos

    def _overlaps(self) -> list[str]:
        files = self.annotations.get(TRAIN_SPLIT, [])
        training = Counter(id_.removeprefix("v_") for file in files for id_ in file)
        problems = [f"video {id_} is in train twice" for id_, n in training.items() if n > 1]
        for split in self.annotations:
            if split != TRAIN_SPLIT:
                shared = (id_ for id_ in self._videos(split) if matching_id(id_, training))
                problems += [f"video {id_} is in both {TRAIN_SPLIT} and {split}" for id_ in shared]
        return problems

    def records(self, split: str) -> Iterator[Record]:
        counts, absent = self.counts[split], []
        videos = self._videos(split)
        for video_id, annotation in videos.items():
            feature_id = matching_id(video_id, self.features.ids)
            if feature_id is None:
                absent.append(video_id)
                continue
            try:
                video = self._video(video_id, self.features.read(feature_id), annotation, counts)
            except InputError as error:
                self.problems.append(f"video {video_id}: {error}")
                continue
            if split != TRAIN_SPLIT or training_events(annotation.events, video.duration, counts):
                yield video, annotation.events
            else:
                counts["videos dropped: no usable event"] += 1
        if absent and (self.card.missing_features == "error" or len(absent) == len(videos)):
            problem = (
                f"{self.features.path} has no features for {len(absent)} of the {len(videos)} "
                f"videos of {split}: {', '.join(absent[:5])}{', ...' if len(absent) > 5 else ''}"
            )
            if len(absent) < len(videos):
                problem += ". To go on without them, set dataset.missing_features=skip"
            self.problems.append(problem)
        elif absent:
            counts["videos skipped: no features"] = len(absent)

    def _video(
        self, video_id: str, features: np.ndarray, annotation: Annotation, counts: Counter[str]
    ) -> Video:
        self._check_vectors(video_id, features, counts)
        fps, duration = self.card.features.fps, annotation.duration
        if duration is None:
            if fps is None:
                raise InputError("it has no duration, and dataset.features.fps is not set")
            duration = len(features) / fps
            counts["videos whose duration was taken from the features"] += 1
        elif duration <= 0:
            raise InputError(f"its duration is {duration:g}")
        elif fps and abs(len(features) - duration * fps) > max(3, 0.1 * duration * fps):
            counts[f"videos whose frame count does not fit their duration at {fps:g} fps"] += 1
        speech_id = matching_id(video_id, self.speech)
        speech = self.speech[speech_id] if speech_id else ()
        if self.card.speech and not speech:
            counts["videos without speech"] += 1
        return Video(video_id, duration, features, speech)

    def _check_vectors(self, video_id: str, features: np.ndarray, counts: Counter[str]) -> None:
        width = features.shape[1]
        if self.width is None:
            self.width, self._width_origin = width, f"those of {video_id} are"
        if width != self.width:
            raise InputError(
                f"its features are {width} wide, but {self._width_origin} {self.width}"
            )
        lengths = np.linalg.norm(features.astype(np.float32), axis=1)
        if not lengths.any():
            counts["videos whose features are all zero"] += 1
        if np.any(np.abs(lengths[lengths > 0] - 1) > _UNIT_LENGTH_TOLERANCE):
            self.unit_length = False
            if self.card.features.normalized:
                raise InputError(
                    "its frames do not have unit length, but dataset.features.normalized is true"
                )
