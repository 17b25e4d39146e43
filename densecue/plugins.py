"""Families and metrics that installed packages add through entry points.

A recipe or a bundle gives only a name, which is looked up here. So no file can choose a module.
"""

from collections.abc import Collection
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from densecue.errors import InputError, suggest
from densecue.schema import ALL_METRICS

FAMILIES = "densecue.families"
ADDED_METRICS = "densecue.metrics"


@cache
def _installed(group: str) -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group=group))


def names(group: str) -> list[str]:
    return sorted({point.name for point in _installed(group)})


def load(group: str, name: str) -> Any:
    points = {point.value: point for point in _installed(group) if point.name == name}
    if len(points) > 1:
        raise InputError(f"{' and '.join(points)} both add {name} to {group}. Uninstall one.")
    (point,) = points.values()
    try:
        return point.load()
    except Exception as error:  # An import runs another's code, which may raise anything.
        raise InputError(f"cannot load {name} from {point.value}: {error!r}") from error


def distributions(group: str, *wanted: str) -> list[str]:
    """The packages that provide these names. densecue's own have none."""
    return [point.dist.name for point in _installed(group) if point.name in wanted and point.dist]


def folders() -> list[Path]:
    """The top folder of each package that adds a family. Finding it imports nothing."""
    specs = (find_spec(point.module.partition(".")[0]) for point in _installed(FAMILIES))
    return [Path(p) for spec in specs if spec for p in spec.submodule_search_locations or ()]


def metric_names() -> list[str]:
    return [*ALL_METRICS, *names(ADDED_METRICS)]


def metric_problem(name: str) -> str | None:
    if name in ALL_METRICS or name in names(ADDED_METRICS):
        return None
    return f"metric {name}. {suggest(name, metric_names())}"


def in_metric_order(metrics: Collection[str]) -> list[str]:
    """Our own in their usual order, then the added ones."""
    return [name for name in ALL_METRICS if name in metrics] + sorted(
        set(metrics) - set(ALL_METRICS)
    )
