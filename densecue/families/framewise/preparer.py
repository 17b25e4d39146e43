"""The framewise arrays for one video."""

from collections.abc import Sequence

import numpy as np

from densecue.families.framewise.assets import Assets
from densecue.families.framewise.settings import Preparation
from densecue.families.interface import Preparer
from densecue.families.pooling import average_into
from densecue.families.standardising import standardise
from densecue.schema import Event, Video


class FramewisePreparer(Preparer):
    def __init__(self, settings: Preparation, assets: Assets) -> None:
        super().__init__()
        self._settings, self._assets = settings, assets

    def _frame_count(self, video: Video) -> int:
        frames = round(video.duration / self._settings.seconds_per_frame)
        return min(max(frames, self._settings.min_frames), self._settings.max_frames)

    def inputs(self, video: Video) -> dict[str, np.ndarray]:
        frames = average_into(video.features, self._frame_count(video))
        example = {
            "frames": standardise(frames, self._assets.statistics),
            "frame_count": np.array(len(frames), np.int64),
            "duration": np.array(video.duration, np.float64),
        }
        return example | self._speech(video) if self._assets.has_speech else example

    def _speech(self, video: Video) -> dict[str, np.ndarray]:
        """Each known word with its time as a share. A line's words are spread evenly over it."""
        ids, times, known = [], [], self._assets.word_ids
        for line in video.speech:
            words = self._assets.split_words(line.sentence)
            for place, word in enumerate(words):
                if word in known:
                    ids.append(known[word])
                    times.append(line.start + (place + 0.5) / len(words) * (line.end - line.start))
        return {
            "speech": np.array(ids, np.int64),
            "speech_times": (np.array(times, np.float32) / video.duration).clip(0, 1),
            "speech_length": np.array(len(ids), np.int64),
        }

    def targets(self, video: Video, events: Sequence[Event]) -> dict[str, np.ndarray]:
        spans = np.array([(event.start, event.end) for event in events]) / video.duration
        lengths = (spans[:, 1] - spans[:, 0]) * self._frame_count(video)
        self.tally["events shorter than half a frame"] += int((lengths < 0.5).sum())
        sentences = [event.sentence for event in events]
        words, weights = self._assets.tf_idf(sentences)
        return {
            "event_count": np.array(len(events), np.int64),
            "spans": spans.astype(np.float32),
            "caption_ids": np.array([*map(self._assets.caption_id, sentences)], np.int64),
            "caption_words": words,
            "caption_weights": weights,
        }
