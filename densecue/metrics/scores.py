"""The result of scoring, and how it is shown."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from densecue.metrics.averaging import Table, by_video
from densecue.metrics.protocols import PROTOCOLS, THRESHOLDS
from densecue.schema import ScoringProtocol, ScoringTokenizer


@dataclass(frozen=True)
class Coverage:
    reference_videos: int
    predicted_videos: int
    """The reference videos that the predictions list, even with no event."""

    def __str__(self) -> str:
        return f"{self.predicted_videos} of {self.reference_videos} reference videos"


@dataclass(frozen=True)
class Scores:
    """All scores are times 100."""

    protocol: ScoringProtocol
    values: dict[str, float | None]
    """The metrics asked for. One that cannot be computed here is None, and a note says why."""
    coverage: Coverage
    notes: tuple[str, ...]
    by_threshold: dict[str, list[float]]
    """At tIoU 0.3, 0.5, 0.7 and 0.9."""
    by_start_distance: dict[str, list[float]]
    """Of start times within 1, 3, 5, 10, 30 and 60 s. Empty unless the protocol is vid2seq."""
    _by_video: Table = field(repr=False, compare=False)
    tokenizer: ScoringTokenizer = "nltk"
    _videos: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def by_video(self) -> dict[str, dict[str, float]]:
        """The scores that each reference video would have alone. One without predictions has 0."""
        columns = by_video(self._by_video, PROTOCOLS[self.protocol])
        names = [name for name, value in self.values.items() if value is not None]
        return {
            video: {name: float(columns[name][row]) for name in names}
            for row, video in enumerate(self._videos)
        }

    def objective_by_video(self, weights: Mapping[str, float]) -> np.ndarray:
        """A weighted sum of metrics for each video, in one order for all results of a `Scorer`."""
        columns = by_video(self._by_video, PROTOCOLS[self.protocol])
        return np.asarray(sum(weight * columns[name] for name, weight in weights.items()))

    def to_json(self) -> dict[str, Any]:
        content = {
            "protocol": self.protocol,
            "tokenizer": self.tokenizer,
            **self.values,
            "coverage": asdict(self.coverage),
            "thresholds": list(THRESHOLDS),
            "by_threshold": self.by_threshold,
        }
        if self.by_start_distance:
            content["start_distances"] = list(PROTOCOLS[self.protocol].start_distances)
            content["by_start_distance"] = self.by_start_distance
        return {**content, "notes": list(self.notes)}

    def format(self) -> str:
        lines = [
            f"Protocol {self.protocol}, tokenizer {self.tokenizer}, scores times 100. "
            f"Predictions for {self.coverage}.",
            "",
        ]
        lines.append(format_row("", ["score", *(f"tIoU {limit}" for limit in THRESHOLDS)]))
        for name, value in self.values.items():
            cells = ["unavailable"] if value is None else [value, *self.by_threshold.get(name, ())]
            lines.append(format_row(name, cells))
        if self.by_start_distance:
            distances = PROTOCOLS[self.protocol].start_distances
            lines += ["", format_row("start", [f"< {seconds} s" for seconds in distances])]
            lines += [format_row(name, row) for name, row in self.by_start_distance.items()]
        return join_with_notes(lines, self.notes)


def format_row(name: str, cells: Iterable[str | float]) -> str:
    texts = (cell if isinstance(cell, str) else f"{cell:.2f}" for cell in cells)
    return f"{name:<9}" + "".join(f" {text:>11}" for text in texts)


def join_with_notes(lines: Sequence[str], notes: Sequence[str]) -> str:
    return "\n".join([*lines, "", *notes]).rstrip()
