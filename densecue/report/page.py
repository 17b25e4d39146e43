"""Fill the page's templates."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from densecue.files import atomic_file
from densecue.metrics.localisation import temporal_iou
from densecue.plugins import in_metric_order
from densecue.report import geometry
from densecue.report.charts import brief, line_chart, trial_charts
from densecue.report.review import Review, Rival
from densecue.runs.standing import Charts
from densecue.runs.summary_file import Summary
from densecue.schema import Event, valid_text
from densecue.version import __version__


@dataclass(frozen=True)
class ScoreRow:
    who: str
    split: str
    scores: Mapping[str, float | None]
    remark: str = ""
    is_model: bool = True


def write_page(
    path: Path,
    summary: Summary,
    review: Review,
    charts: Charts | None = None,
    rival: Rival | None = None,
    remarks: Mapping[str, str] | None = None,
) -> None:
    """`remarks` say, for each model, how it knew the videos."""
    environment = Environment(
        loader=PackageLoader("densecue.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"score": _score, "clock": geometry.clock, "brief": brief}
    environment.globals |= {"geometry": geometry, "best_overlap": _best_overlap}
    environment.globals |= {"line_chart": line_chart, "trial_charts": trial_charts}
    rows = score_rows(summary, review)
    featured = (*review.best, *review.worst)
    html = environment.get_template("page.html").render(
        summary=summary,
        review=review,
        score_rows=rows,
        charts=charts or {},
        rival=rival,
        remarks=remarks or {},
        metrics=in_metric_order(
            {n for r in rows for n, value in r.scores.items() if value is not None}
        ),
        panel_notes={panel.title: panel.note for video in featured for panel in video.panels},
        version=__version__,
    )
    with atomic_file(path) as scratch:
        scratch.write_text(valid_text(html), encoding="utf-8")


def score_rows(summary: Summary, review: Review) -> list[ScoreRow]:
    """What the run recorded, split by split, and this page's own scores if they are others."""
    recorded = {summary.selection.split: summary.winner.scores or {}}
    if summary.reporting:
        recorded[summary.reporting.split] = summary.reporting.scores
    recorded.setdefault(review.split, {})
    rows = []
    for split, scores in recorded.items():
        is_selection = review.is_chosen and split == summary.selection.split
        remark = "chose the model" if is_selection else "had no part in the choice"
        if scores:
            rows.append(ScoreRow("Model", split, scores, remark))
        if split == review.split and not _agree(scores, review.scores):
            remark = "differs from the run's record" if scores else "not in the run's record"
            rows.append(ScoreRow("This page", split, review.scores, remark))
        if blind := summary.baseline and summary.baseline.scores.get(split):
            rows.append(ScoreRow("Blind guess", split, blind, is_model=False))
        if probe := summary.baseline and (summary.baseline.probe or {}).get(split):
            rows.append(ScoreRow("Linear probe", split, probe, is_model=False))
    return rows


def _agree(recorded: Mapping[str, float | None], fresh: Mapping[str, float | None]) -> bool:
    pairs = [(value, fresh.get(name)) for name, value in recorded.items()]
    same = [math.isclose(a, b, abs_tol=0.05) for a, b in pairs if a is not None and b is not None]
    return bool(same) and all(same)


def _score(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def _best_overlap(event: Event, others: Sequence[Sequence[Event]]) -> float:
    return max((temporal_iou(event, other) for events in others for other in events), default=0.0)
