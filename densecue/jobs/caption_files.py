"""Where `caption` puts its results, without replacing any of the user's work."""

import logging
import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from pathlib import Path

from densecue.config.file_format import CAPTION_SUFFIXES
from densecue.data.video_files import VideoFile, Written, require_replaceable
from densecue.errors import InputError
from densecue.files import write_json
from densecue.formats import label_studio
from densecue.formats.predictions import (
    file_name,
    require_writable,
    write_events,
    write_parquet,
    write_predictions,
    write_table,
)
from densecue.inference.inputs import Input
from densecue.inference.library import Outcome

logger = logging.getLogger(__name__)

_ALWAYS_ONE_FILE = {
    "csv": "captions.csv",
    "parquet": "captions.parquet",
    "label-studio": "tasks.json",
}


class Target:
    """A folder that mirrors the inputs', or one file. It is tried before the work."""

    def __init__(
        self,
        path: Path,
        form: str | None,
        items: Sequence[Input],
        model: str,
        allow: Collection[str],
        done: Collection[str],
    ) -> None:
        """`done` are the videos that have not changed since they were last captioned."""
        self._model, self._overwrites = model, "overwrite" in allow
        self._sources, self._written_in = {i.id: i.path for i in items}, cache(Written)
        try:
            self._choose_files(path, form, items)
            require_writable(list(self.files.values()))
        except OSError as error:
            raise InputError(f"cannot write the captions to {path}: {error.strerror}") from None
        for item in items:
            own = item.subtitles if isinstance(item, VideoFile) else ()
            if (file := self.files[item.id]).resolve() in map(Path.resolve, own):
                raise InputError(f"{file} holds the video's subtitles, and is not overwritten")
            if self._form == "label-studio" and not isinstance(item, VideoFile):
                raise InputError(f"Label Studio shows videos, and {item.path} holds features")
        self.corrected: set[str] = set()
        """The videos among `done` whose files the user has corrected, which stay as they are."""
        if not self._overwrites:
            if not self._holds_all:
                own_files = ((id_, self.files[id_]) for id_ in done)
                self.corrected = {i for i, f in own_files if self._written(f).was_corrected(f)}
            files = dict.fromkeys(f for id_, f in self.files.items() if id_ not in self.corrected)
            require_replaceable(files, "--to")

    def _choose_files(self, path: Path, form: str | None, items: Sequence[Input]) -> None:
        suffix = path.suffix.lower().lstrip(".")
        forms = [] if path.is_dir() else [f for f, own in CAPTION_SUFFIXES.items() if own == suffix]
        self._form, is_file = form or next(iter(forms), "json"), bool(forms)
        if not is_file and path.is_file():
            known = ", .".join(dict.fromkeys(CAPTION_SUFFIXES.values()))
            raise InputError(f"--to {path} is neither a folder nor a file that ends in .{known}")
        if is_file and self._form not in forms:
            raise InputError(f"--format {form} does not go with --to {path}")
        if self._form in _ALWAYS_ONE_FILE and not is_file:
            path, is_file = path / _ALWAYS_ONE_FILE[self._form], True
        self.path, self._holds_all = path, is_file and self._form in ("json", *_ALWAYS_ONE_FILE)
        if is_file and not self._holds_all and len(items) > 1:
            raise InputError(f"{path} cannot hold {len(items)} videos. Give --to a folder.")
        self.files = {item.id: path if is_file else self._own_file(item) for item in items}

    def _own_file(self, item: Input) -> Path:
        name = file_name(item.id.removeprefix(item.folder), CAPTION_SUFFIXES[self._form])
        return self.path / item.folder / name

    def _written(self, file: Path) -> Written:
        return self._written_in(file.parent)

    def _still_free(self, file: Path) -> Path:
        """A file that was corrected while the work went on is left alone too."""
        free = file if self._overwrites else self._written(file).free_name(file)
        if free != file:
            logger.warning("%s was corrected, so the captions go to %s", file, free.name)
        return free

    def write_one(self, outcome: Outcome) -> None:
        if not self._holds_all and outcome.id not in self.corrected:
            file = self.files[outcome.id] = self._still_free(self.files[outcome.id])
            with self._written(file).writing(file) as scratch:
                write_events(scratch, self._form, outcome.id, outcome.events, outcome.duration)

    def write_all(self, outcomes: Mapping[str, Outcome], is_whole: bool) -> None:
        if not (self._holds_all and outcomes):
            return
        written = self._written(self.path)
        if is_whole or not self.path.exists():
            self.path = self._still_free(self.path)
        else:
            part = written.free_name(self.path.with_stem(f"{self.path.stem}.partial"))
            logger.warning("%s is kept, and the videos that are done go to %s", self.path, part)
            self.path = part
        self.files = dict.fromkeys(outcomes, self.path)
        events = {id_: outcome.events for id_, outcome in outcomes.items()}
        with written.writing(self.path) as scratch:
            if self._form == "json":
                write_predictions(scratch, events)
            elif self._form == "csv":
                write_table(scratch, events, self._model)
            elif self._form == "parquet":
                write_parquet(scratch, events, self._sources, self._model)
            else:
                self._write_tasks(scratch, outcomes.values())

    def _write_tasks(self, file: Path, outcomes: Collection[Outcome]) -> None:
        drafts = [
            label_studio.Draft(o.id, self._sources[o.id], o.duration, o.events) for o in outcomes
        ]
        write_json(file, label_studio.tasks(drafts, self._videos_folder, self._model))
        if not (configuration := self.path.with_suffix(".xml")).exists():
            configuration.write_text(label_studio.CONFIGURATION, encoding="utf-8")

    @property
    def _videos_folder(self) -> Path:
        return label_studio.videos_folder(list(self._sources.values()))

    def advice(self) -> str:
        """What to do next with the files."""
        if self._form != "label-studio":
            return ""
        root = shlex.quote(str(self._videos_folder.parent))
        return (
            "\nStart Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root}.\nGive a new project the labeling "
            f"interface in {self.path.with_suffix('.xml')}, add {self._videos_folder} as its local "
            "source storage without syncing, and import the tasks."
        )
