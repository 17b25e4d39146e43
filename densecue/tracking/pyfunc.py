"""The registered model as MLflow loads it. Saved models name this module, so it cannot move."""

import base64
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE

from densecue.errors import InputError
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.inference.reading import Reader
from densecue.schema import Event, Video, event_to_json
from densecue.tracking import keep_mlflow_quiet

logger = logging.getLogger(__name__)

_CONTENT = ("features", "video")
_OPTIONAL = ("duration", "speech", "segments", "id")


class RequestError(MlflowException, InputError):
    """MLflow's server answers any other kind of error with a traceback in place of the cause."""

    def __init__(self, cause: str) -> None:
        self._cause = cause
        super().__init__(cause, INVALID_PARAMETER_VALUE)

    @property
    def message(self) -> str:
        return self._cause

    @message.setter
    def message(self, _: str) -> None:
        """The server would put the whole request, video and all, before the cause."""


class CaptioningModel:
    """Takes videos as a list of dicts or a DataFrame; gives each video's list of events.

    A request may come from anyone, so it holds content and never names a path or a URL.
    """

    def __init__(self, bundle: Path) -> None:
        self._captioner = Captioner(Bundle.open(bundle))
        self._reader = Reader(self._captioner.bundle, self._captioner.device)

    def predict(self, model_input: Any, params: Any = None) -> list[list[dict[str, Any]]]:
        try:
            return [self._events(self._video(row)) for row in _rows(model_input)]
        except InputError as error:
            raise RequestError(str(error)) from None

    def _events(self, video: Video) -> list[dict[str, Any]]:
        events, warnings = self._captioner.describe(video)
        for warning in warnings:
            logger.warning("Warning: %s", warning)
        return [event_to_json(event) for event in events]

    def _video(self, row: Any) -> Video:
        row = _given(row) if isinstance(row, Mapping) else {}
        allowed = (1,) if self._captioner.bundle.recipe.dataset.has_features else (0, 1)
        if len(set(row) & set(_CONTENT)) not in allowed or set(row) - {*_CONTENT, *_OPTIONAL}:
            raise InputError(
                "each video needs features, or video with a file's content, and may have "
                + ", ".join(_OPTIONAL)
            )
        features, duration, speech = (
            self._reader.read(_file(row["video"]), "speech" not in row)
            if "video" in row
            else (row.get("features"), None, ())
        )
        segments = row.get("segments")
        if segments is not None and not isinstance(segments, list | tuple | np.ndarray):
            raise InputError("segments must be a list of [start, end]")
        return self._captioner.video(
            str(row.get("id", "")),
            features,
            row.get("duration", duration),
            _speech(row["speech"]) if "speech" in row else speech,
            None if segments is None else list(segments),
        )


def _rows(model_input: Any) -> list[Any]:
    if hasattr(model_input, "to_dict"):
        return list(model_input.to_dict(orient="records"))
    if isinstance(model_input, list | tuple):
        return list(model_input)
    if not isinstance(model_input, Mapping):
        return [model_input]
    # The server turns `instances` into one array for each field, with a row for each video.
    dimensions = [getattr(model_input.get(name), "ndim", None) for name in _CONTENT]
    if dimensions[0] == 3 or dimensions[1] == 1:
        return [
            dict(zip(model_input, row, strict=True))
            for row in zip(*model_input.values(), strict=True)
        ]
    return [model_input]


def _given(row: Mapping[str, Any]) -> dict[str, Any]:
    """The server wraps each value in an array, and a DataFrame fills absent ones with NaN."""
    plain = {
        name: value.item() if isinstance(value, np.ndarray) and not value.ndim else value
        for name, value in row.items()
    }
    return {
        name: value
        for name, value in plain.items()
        if value is not None and not (isinstance(value, float) and np.isnan(value))
    }


def _file(video: Any) -> bytes:
    try:
        if isinstance(video, bytes):
            return video
        return base64.b64decode("".join(video.split()), validate=True)
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "video must be the file's content in base64. Paths and URLs are not opened."
        ) from None


def _speech(speech: Any) -> list[Event]:
    try:
        lines = zip(speech["start"], speech["end"], speech["text"], strict=True) if speech else ()
        return [Event(*line) for line in lines]
    except (IndexError, KeyError, TypeError, ValueError):
        raise InputError("speech must be {start, end, text}: three lists of one length") from None


def _load_pyfunc(data_path: str) -> CaptioningModel:
    keep_mlflow_quiet()
    return CaptioningModel(Path(data_path))
