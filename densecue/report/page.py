"""Fill the page's templates, with its timelines and charts."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from densecue.metrics.diagnosis import RIGHT, outcomes
from densecue.metrics.protocols import temporal_iou
from densecue.plugins import in_metric_order
from densecue.report import geometry
from densecue.report.review import Review
from densecue.report.tables import Table
from densecue.runs.summary import Charts, Curve, Summary, Trial
from densecue.schema import Event, valid_text
from densecue.version import __version__

_BLUE, _ORANGE, _GREY = "#3987d8", "#dd7a1e", "#7d8793"
# Text stays text, in the reader's fonts. The grey can be read on a light page and on a dark one.
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "densecue",
    "text.parse_math": False,
    "font.size": 8,
    **dict.fromkeys(("xtick.color", "ytick.color", "axes.edgecolor"), _GREY),
}
_LOG_RATIO = 20
_LETTERS_ON_AXIS = 36


@dataclass(frozen=True)
class _ScoreRow:
    who: str
    split: str
    scores: Mapping[str, float | None]
    remark: str = ""
    is_model: bool = True


def write_page(
    path: Path, summary: Summary, review: Review, charts: Charts, remarks: Mapping[str, str]
) -> None:
    """`remarks` say, for each model, how it knew the videos."""
    environment = Environment(
        loader=PackageLoader("densecue.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"score": _score, "clock": geometry.clock, "brief": _brief}
    environment.globals |= {
        "geometry": geometry,
        "best_overlap": _best_overlap,
        "errors_of": _errors_of,
        "id": id,
    }
    environment.globals |= {"line_chart": _line_chart, "trial_charts": _trial_charts}
    rows = _score_rows(summary, review)
    scored = {name for row in rows for name, value in row.scores.items() if value is not None}
    featured = (*review.best, *review.worst)
    html = environment.get_template("page.html").render(
        summary=summary,
        review=review,
        score_rows=rows,
        charts={title: own for title, own in charts.items() if any(len(c.points) > 1 for c in own)},
        table=summary.table and Table(summary.table),
        remarks=remarks,
        metrics=in_metric_order(scored),
        panel_notes={panel.title: panel.note for video in featured for panel in video.panels},
        version=__version__,
    )
    path.write_text(valid_text(html), encoding="utf-8")


def _score_rows(summary: Summary, review: Review) -> list[_ScoreRow]:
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
            rows.append(_ScoreRow("Model", split, scores, remark))
        if split == review.split and not _agree(scores, review.scores):
            remark = "differs from the run's record" if scores else "not in the run's record"
            rows.append(_ScoreRow("This page", split, review.scores, remark))
        if blind := summary.baseline and summary.baseline.scores.get(split):
            rows.append(_ScoreRow("Blind guess", split, blind, is_model=False))
        if probe := summary.baseline and (summary.baseline.probe or {}).get(split):
            rows.append(_ScoreRow("Linear probe", split, probe, is_model=False))
    return rows


def _agree(recorded: Mapping[str, float | None], fresh: Mapping[str, float | None]) -> bool:
    pairs = [(value, fresh.get(name)) for name, value in recorded.items()]
    same = [math.isclose(a, b, abs_tol=0.05) for a, b in pairs if a is not None and b is not None]
    return bool(same) and all(same)


def _score(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"


def _best_overlap(event: Event, others: Sequence[Sequence[Event]]) -> float:
    return max((temporal_iou(event, other) for events in others for other in events), default=0.0)


def _errors_of(predicted: Sequence[Event], references: Sequence[Sequence[Event]]) -> dict[int, str]:
    """Each error's kind by its event's `id`, since a duplicate may equal a right event."""
    wrong = (outcome for outcome in outcomes(predicted, references) if outcome.kind != RIGHT)
    return {id(outcome.predicted or outcome.true): outcome.kind for outcome in wrong}


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _line_chart(curves: Sequence[Curve]) -> Markup:
    with _axes(5, 2.2) as axes:
        for curve in sorted(curves, key=lambda curve: curve.is_chosen):
            colour, width = (_ORANGE, 2.5) if curve.is_chosen else (_BLUE, 1)
            axes.plot(*zip(*curve.points, strict=True), ".-", color=colour, linewidth=width)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return _svg(axes)


def _trial_charts(trials: Sequence[Trial], best: int | None) -> dict[str, Markup]:
    """The objective against the trial's number, and against each setting that varies."""
    scored = [trial for trial in trials if trial.objective is not None]
    # The chosen trial comes last, so that no other covers it.
    scored.sort(key=lambda trial: trial.number == best)
    points: dict[str, list[tuple[Trial, Any]]] = {}
    for trial in scored:
        for name, value in {"trial": trial.number, **trial.settings}.items():
            points.setdefault(name, []).append((trial, value))
    varied = {name: own for name, own in points.items() if len({repr(v) for _, v in own}) > 1}
    return {name: _scatter(each, best, name != "trial") for name, each in varied.items()}


def _scatter(points: Sequence[tuple[Trial, Any]], best: int | None, may_be_log: bool) -> Markup:
    places = [value for _, value in points]
    with _axes(3, 1.8) as axes:
        if not all(type(value) in (int, float) and math.isfinite(value) for value in places):
            names = sorted(set(map(_brief, places)))
            places = [names.index(_brief(value)) for value in places]
            room = max(3, _LETTERS_ON_AXIS // len(names))
            axes.set_xticks(range(len(names)), [name[:room] for name in names])
            axes.set_xlim(-0.5, len(names) - 0.5)
        elif may_be_log and 0 < _LOG_RATIO * min(places) <= max(places):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        else:
            is_whole = all(isinstance(place, int) for place in places)
            axes.xaxis.set_major_locator(MaxNLocator(4, integer=is_whole, min_n_ticks=1))
        for (trial, _), place in zip(points, places, strict=True):
            marker, colour = ("D", _ORANGE) if trial.number == best else ("o", _BLUE)
            fill = "full" if trial.status == "finished" else "none"
            axes.plot(place, trial.objective or 0, marker, color=colour, fillstyle=fill)
        return _svg(axes)


@contextmanager
def _axes(width: float, height: float) -> Iterator[Axes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # Matplotlib's own font only measures the text.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height)).add_axes((0.55 / width, 0.14, 1 - 0.7 / width, 0.82))


def _svg(axes: Axes) -> Markup:
    figure, text = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    return Markup("".join(text.getvalue().partition("<svg")[1:]))
