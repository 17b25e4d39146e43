"""The page's charts, drawn by Matplotlib as SVG that goes inside it."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from densecue.runs.standing import Curve
from densecue.runs.summary_file import Trial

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


def brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def line_chart(curves: Sequence[Curve]) -> Markup:
    with _axes(5, 2.2) as axes:
        for curve in sorted(curves, key=lambda curve: curve.is_chosen):
            colour, width = (_ORANGE, 2.5) if curve.is_chosen else (_BLUE, 1)
            axes.plot(*zip(*curve.points, strict=True), ".-", color=colour, linewidth=width)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        return _svg(axes)


def trial_charts(trials: Sequence[Trial], best: int | None) -> dict[str, Markup]:
    """The objective against the trial's number, and against each setting."""
    scored = [trial for trial in trials if trial.objective is not None]
    # The chosen trial comes last, so that no other covers it.
    scored.sort(key=lambda trial: trial.number == best)
    points: dict[str, list[tuple[Trial, Any]]] = {}
    for trial in scored:
        for name, value in {"trial": trial.number, **trial.settings}.items():
            points.setdefault(name, []).append((trial, value))
    return {name: _scatter(each, best, name != "trial") for name, each in points.items()}


def _scatter(points: Sequence[tuple[Trial, Any]], best: int | None, may_be_log: bool) -> Markup:
    places = [value for _, value in points]
    with _axes(3, 1.8) as axes:
        if not all(type(value) in (int, float) and math.isfinite(value) for value in places):
            names = sorted(set(map(brief, places)))
            places = [names.index(brief(value)) for value in places]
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
