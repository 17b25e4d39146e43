"""Dense video captioning: find the events in a long video and describe each.

The names in `__all__` and in `densecue.extend` are public. Everything else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from densecue.errors import DensecueError, InputError
from densecue.schema import Event
from densecue.version import __version__ as __version__

if TYPE_CHECKING:
    from densecue.api import evaluate, load, prepare, train, tune
    from densecue.inference.captioner import Captioner
    from densecue.jobs.score_job import score
    from densecue.metrics import Scores


__all__ = [
    "Captioner",
    "DensecueError",
    "Event",
    "InputError",
    "Scores",
    "evaluate",
    "load",
    "prepare",
    "score",
    "train",
    "tune",
]

# Imported on first use, so that the command line and Ray's workers start quickly.
_LAZY = {
    "Captioner": "densecue.inference.captioner",
    "Scores": "densecue.metrics",
    "score": "densecue.jobs.score_job",
    **dict.fromkeys(("evaluate", "load", "prepare", "train", "tune"), "densecue.api"),
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'densecue' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
