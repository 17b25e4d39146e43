"""Caption the files of a library one by one, and remember each video's result."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from densecue.config.card import SpeechSource
from densecue.data.video_files import BadFileError, VideoFile
from densecue.errors import InputError
from densecue.files import fingerprint, fingerprint_path, read_json, write_json
from densecue.inference.bundle import Bundle
from densecue.inference.inputs import Input
from densecue.schema import Event
from densecue.version import __version__


@dataclass(frozen=True)
class Outcome:
    """What became of one input of `caption`."""

    id: str
    events: list[Event] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    duration: float = 0.0
    error: str | None = None


class FileCaptioner:
    """A worker of `caption`. A bad input gives an outcome with its error, so others go on."""

    def __init__(
        self,
        bundle: Path,
        device: str | None,
        speech: Sequence[SpeechSource] | None,
        windows: bool,
        decoding: Mapping[str, Any],
        allow: Collection[str],
    ) -> None:
        from densecue.inference.captioner import Captioner
        from densecue.inference.reader import Reader

        self._windows, self._allow = windows, allow
        self._captioner = Captioner(Bundle.open(bundle).with_decoding(decoding), device)
        self._reader = Reader(self._captioner.bundle, self._captioner.device, speech)

    def __call__(self, item: Input) -> Outcome:
        try:
            given = self._reader.read(item, self._allow)
        except BadFileError as error:
            return Outcome(item.id, error=str(error))
        try:
            events, notes = self._captioner.describe(given, self._windows, self._allow)
        except InputError as error:
            return Outcome(item.id, error=f"{item.path}, video {item.id}: {error}")
        duration = given.duration or len(given.features) / self._captioner.bundle.features["fps"]
        return Outcome(item.id, events, notes, duration)


class Remembered:
    """Outcomes under a hash of a video, its subtitles, and all that decides how it is captioned."""

    def __init__(self, folder: Path, method: Any, items: Sequence[Input]) -> None:
        folder /= fingerprint([__version__, method])
        # Taken before the work, so that a video which changes meanwhile is captioned again.
        keys = {item.id: _key(item) for item in items if isinstance(item, VideoFile)}
        self._files = {id_: folder / f"{key}.json" for id_, key in keys.items() if key}

    def outcomes(self) -> dict[str, Outcome]:
        found = {}
        for video_id, file in self._files.items():
            with suppress(InputError, KeyError, TypeError):  # It is absent or damaged.
                values = read_json(file)
                events = [Event(**event) for event in values["events"]]
                found[video_id] = replace(Outcome(**values), id=video_id, events=events)
        return found

    def add(self, outcome: Outcome) -> Outcome:
        if outcome.id in self._files and not outcome.error:
            with suppress(OSError):  # The captions themselves may go to another disk.
                write_json(self._files[outcome.id], asdict(outcome))
        return outcome


def _key(video: VideoFile) -> str | None:
    """None if a file cannot be read, which its captioning will tell."""
    try:
        subtitles = [(file.name, fingerprint_path(file)) for file in video.subtitles]
    except InputError:
        return None
    return (stamp := video.stamp()) and fingerprint([stamp, subtitles])
