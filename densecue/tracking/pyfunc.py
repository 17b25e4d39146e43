"""The registered model as MLflow loads it. Saved models name this module, so it cannot move."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from densecue.errors import InputError
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.schema import Event, Video

_FIELDS = ("features", "duration", "speech", "segments", "id")


class CaptioningModel:
    """Takes videos as a list of dicts or a DataFrame; gives each video's list of events."""

    def __init__(self, bundle: Path) -> None:
        self._captioner = Captioner(Bundle.open(bundle))

    def predict(self, model_input: Any, params: Any = None) -> list[list[dict[str, Any]]]:
        if hasattr(model_input, "to_dict"):
            model_input = model_input.to_dict(orient="records")
        rows = [model_input] if isinstance(model_input, Mapping) else model_input
        return [
            [{"timestamp": [e.start, e.end], "sentence": e.sentence} for e in events]
            for _, events in self._captioner.predict(map(self._video, rows))
        ]

    def _video(self, row: Any) -> Video:
        if not isinstance(row, Mapping) or "features" not in row or set(row) - set(_FIELDS):
            raise InputError(f"each video needs features, and may have {', '.join(_FIELDS[1:])}")
        # A DataFrame fills the fields that some rows lack with NaN.
        row = {k: v for k, v in row.items() if not (isinstance(v, float) and np.isnan(v))}
        speech = row.get("speech") or {"start": [], "end": [], "text": []}
        try:
            lines = zip(speech["start"], speech["end"], speech["text"], strict=True)
            events = [Event(*line) for line in lines]
        except (KeyError, TypeError, ValueError):
            raise InputError(
                "speech must be {start, end, text}: three lists of one length"
            ) from None
        return self._captioner.video(
            str(row.get("id", "")),
            row.get("features"),
            row.get("duration"),
            events,
            row.get("segments"),
        )


def _load_pyfunc(data_path: str) -> CaptioningModel:
    return CaptioningModel(Path(data_path))
