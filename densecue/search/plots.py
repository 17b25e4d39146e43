"""A search's history and parameter importances, as pictures for its MLflow run."""

import io
from collections.abc import Mapping, Sequence
from itertools import accumulate

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from densecue.runs.state import Entry


def history_png(trials: Sequence[Entry], measure: str, baseline: float) -> bytes:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    finished = [trial for trial in trials if trial.status == "finished"]
    pruned = [trial for trial in trials if trial.status == "pruned"]
    for group, label, marker in ((finished, "finished", "o"), (pruned, "pruned", "x")):
        if group:
            points = [t.number for t in group], [t.objective for t in group]
            axes.scatter(*points, marker=marker, label=label)
    best = list(accumulate((trial.objective for trial in finished), max))
    numbers = [trial.number for trial in finished]
    axes.step([*numbers, trials[-1].number], [*best, best[-1]], where="post", label="best so far")
    axes.axhline(baseline, color="grey", linestyle="--", label="blind guess")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel=measure)
    axes.legend()
    return _png(figure)


def importances_png(importances: Mapping[str, float], trials: int) -> bytes:
    figure = Figure(figsize=(7, 1.2 + 0.35 * len(importances)), layout="constrained")
    axes = figure.subplots()
    axes.barh(list(importances), list(importances.values()))
    axes.invert_yaxis()
    axes.set(xlabel=f"importance (PED-ANOVA over {trials} trials)")
    return _png(figure)


def _png(figure: Figure) -> bytes:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=120)
    return stream.getvalue()
