"""Notice subtitles that read without a fault, and still are not a video's speech."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

from densecue.schema import Event

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_WORD = re.compile(r"[^\W\d_]+")
_FEWEST_READINGS = 3
_FEWEST_LINES = 3
_TELEMETRY_SHARE = 0.8


def is_telemetry(lines: Sequence[Event]) -> bool:
    """Drones and dashcams log readings as subtitles: the same labels around other numbers."""
    readings = (e.sentence for e in lines if len(_NUMBER.findall(e.sentence)) >= _FEWEST_READINGS)
    labels = Counter(tuple(_WORD.findall(text)) for text in readings)
    return max(labels.values(), default=0) >= max(_FEWEST_LINES, _TELEMETRY_SHARE * len(lines))


def warn_of_telemetry(origin: str, lines: Sequence[Event]) -> None:
    logger.warning(
        "Warning: %s is not speech but a camera's telemetry (%r), and is not used",
        *(origin, lines[0].sentence[:40]),
    )


def warn_of_late_lines(origin: str, lines: Sequence[Event], duration: float) -> None:
    late = [line.start for line in lines if line.start >= duration]
    # Credits often run a line or two past the end.
    if 4 * len(late) > len(lines):
        count = (
            f"all {len(late)}" if len(late) == len(lines) else f"{len(late)} of the {len(lines)}"
        )
        logger.warning(
            "Warning: %s lines of %s lie after the end of the %g s video, from %g s on. They may "
            "be timed for another cut, or for a timeline that starts at 1:00:00.",
            *(count, origin, round(duration, 1), min(late)),
        )
