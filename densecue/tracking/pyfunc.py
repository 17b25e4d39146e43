"""The registered model as MLflow loads it. Saved models name this module, so it cannot move."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from mlflow.pyfunc import PyFuncModel

from densecue.config.settings import flatten
from densecue.errors import InputError
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.inference.inputs import allowed
from densecue.inference.reader import Given
from densecue.schema import Event, event_to_json
from densecue.tracking import keep_mlflow_quiet

_CONTENT = ("features", "video")
_OPTIONAL = ("duration", "speech", "segments", "id")
# Samples, beams and tokens take memory, and one request must not take the server's.
_LARGEST_COUNT = 1024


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


class _Request(NamedTuple):
    data: Any
    params: Any


class CaptioningModel:
    """Takes videos as a list of dicts or a DataFrame; gives each video's list of events.

    A request may come from anyone, so it holds content and never names a path or a URL.
    """

    def __init__(self, bundle: Path) -> None:
        self._captioner = Captioner(Bundle.open(bundle))

    def predict(self, model_input: Any, params: Any = None) -> list[list[dict[str, Any]]]:
        """`params` holds decoding settings, `windows` and `allow`."""
        if isinstance(model_input, _Request):
            model_input, params = model_input
        try:
            if not isinstance(params, Mapping | None):
                raise InputError("params must be a dict of names and values")
            settings = flatten(params or {})
            allow, windows = allowed(settings.pop("allow", ())), settings.pop("windows", True)
            if not isinstance(windows, bool):
                raise InputError(f"windows is {windows!r}, not true or false")
            for name, value in settings.items():
                if isinstance(value, int) and value > _LARGEST_COUNT:
                    raise InputError(f"{name} is over {_LARGEST_COUNT}, a request's limit")
            captioner = self._captioner.with_decoding(settings)
            videos = (self._video(row, allow) for row in _rows(model_input))
            return [_answer(*captioner.describe(video, windows, allow)) for video in videos]
        except InputError as error:
            raise RequestError(str(error)) from None

    def _video(self, row: Any, allow: frozenset[str]) -> Given:
        row = _given(row) if isinstance(row, Mapping) else {}
        counts = (1,) if self._captioner.bundle.recipe.dataset.has_features else (0, 1)
        if len(set(row) & set(_CONTENT)) not in counts or set(row) - {*_CONTENT, *_OPTIONAL}:
            raise InputError(
                "each video needs features, or video with a file's content, and may have "
                + ", ".join(_OPTIONAL)
            )
        segments: Any = row.get("segments")
        if not isinstance(row.get("segments", ()), list | tuple | np.ndarray):
            raise InputError("segments must be a list of [start, end]")
        speech = _speech(row["speech"]) if "speech" in row else None
        given = Given(row.get("features"), None, speech)
        if "video" in row:
            given = self._captioner.reader.read(_file(row["video"]), allow, speech)
        return given._replace(duration=row.get("duration", given.duration), segments=segments)


def _answer(events: list[Event], notes: list[str]) -> list[dict[str, Any]]:
    """A video's answer is a plain list, so each of its events carries the notes."""
    return [event_to_json(event) | ({"notes": notes} if notes else {}) for event in events]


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


_mlflow_predict = PyFuncModel.predict


def _predict_with_params(model: PyFuncModel, data: Any, params: Any = None) -> Any:
    """MLflow drops in silence each param that a signature does not name, a misspelt one too.

    It has no setting against that, so the params of densecue's models travel with the data, which
    MLflow passes on as it is. Other models are left alone.
    """
    if model.loader_module == __name__:
        data, params = _Request(data, params), None
    return _mlflow_predict(model, data, params)


def _load_pyfunc(data_path: str) -> CaptioningModel:
    keep_mlflow_quiet()
    PyFuncModel.predict = _predict_with_params  # type: ignore[assignment]
    return CaptioningModel(Path(data_path))
