"""What the Python functions return. Each has the command's whole JSON as `summary`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class PreparedData:
    card: str | None
    """The card that was written for a folder of videos."""
    summary: dict[str, Any] = field(repr=False)


@dataclass(frozen=True, repr=False)
class TrainingResult:
    summary: dict[str, Any]

    @property
    def model_uri(self) -> str:
        return str(self.summary["model"]["uri"])

    @property
    def scores(self) -> dict[str, float]:
        """On the reporting split."""
        return dict(self.summary["reporting"]["scores"])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(model_uri={self.model_uri!r}, scores={self.scores})"


class SearchResult(TrainingResult):
    @property
    def trials(self) -> DataFrame:
        """A row for each trial, with its settings and its scores on the split that selects."""
        from pandas import DataFrame

        plain = ("number", "status", "chosen_by", "epochs", "objective")
        rows = [
            {name: trial[name] for name in plain} | trial["settings"] | (trial["scores"] or {})
            for trial in self.summary["trials"]
        ]
        return DataFrame(rows).set_index("number")


@dataclass(frozen=True, repr=False)
class Evaluation:
    summary: dict[str, Any]

    @property
    def predictions(self) -> str:
        """The file."""
        return str(self.summary["predictions"])

    @property
    def scores(self) -> dict[str, float]:
        """Empty for a hidden test set."""
        computed = next(iter(self.summary.get("by_video", {}).values()), ())
        return {name: self.summary[name] for name in computed}

    @property
    def by_video(self) -> DataFrame:
        from pandas import DataFrame

        scores = self.summary.get("by_video", {})
        return DataFrame.from_dict(scores, orient="index").rename_axis("video")

    def __repr__(self) -> str:
        return f"Evaluation(scores={self.scores}, predictions={self.predictions!r})"
