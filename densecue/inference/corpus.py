"""Caption one file of many, where a bad one must not stop the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from densecue.config.card import SpeechSource
from densecue.data.video_files import BadFileError
from densecue.errors import InputError
from densecue.inference.bundle import Bundle
from densecue.inference.captioner import Captioner
from densecue.inference.inputs import Input
from densecue.inference.reading import Reader
from densecue.schema import Event


@dataclass(frozen=True)
class Outcome:
    id: str
    events: list[Event] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


class FileCaptioner:
    def __init__(
        self,
        bundle: Path,
        device: str | None,
        speech: Sequence[SpeechSource] | None,
        windows: bool,
        decoding: Mapping[str, Any],
        allow: frozenset[str],
    ) -> None:
        self._windows, self._allow = windows, allow
        self._captioner = Captioner(Bundle.open(bundle).with_decoding(decoding), device)
        self._reader = Reader(self._captioner.bundle, self._captioner.device, speech)

    def __call__(self, item: Input) -> Outcome:
        try:
            given = self._reader.read(item, self._allow)
        except BadFileError as error:
            return Outcome(item.id, error=str(error))
        try:
            return Outcome(item.id, *self._captioner.describe(given, self._windows, self._allow))
        except InputError as error:
            return Outcome(item.id, error=f"{item.path}, video {item.id}: {error}")
