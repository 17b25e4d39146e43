"""A search's objective: one metric or a weighted sum, written like `cider + 0.5*f1`."""

import re
from collections.abc import Mapping

from densecue.plugins import in_metric_order, metric_problem

_TERM = re.compile(r"(?:(?P<weight>(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\*)?(?P<metric>[a-z]\w*)")


def objective_weights(objective: str) -> dict[str, float]:
    """The weight of each metric, in a fixed order."""
    weights: dict[str, float] = {}
    for term in "".join(objective.lower().split()).split("+"):
        match = _TERM.fullmatch(term)
        if not match:
            raise ValueError("should be a metric or a weighted sum, such as cider+0.5*f1")
        metric, weight = match["metric"], float(match["weight"] or 1)
        if problem := metric_problem(metric):
            raise ValueError(f"there is no {problem}")
        if weight == 0:
            raise ValueError(f"the weight of {metric} should be above 0")
        weights[metric] = weights.get(metric, 0.0) + weight
    return {metric: weights[metric] for metric in in_metric_order(weights)}


def normalise_objective(objective: str) -> str:
    """One spelling for each objective, so that equal objectives compare equal."""
    weights = objective_weights(objective)
    return "+".join(m if w == 1 else f"{w!r}*{m}" for m, w in weights.items())


def objective_value(objective: str, scores: Mapping[str, float]) -> float:
    return sum(weight * scores[metric] for metric, weight in objective_weights(objective).items())
