"""`caption`: caption videos or feature files, and save the results without replacing any work."""

from __future__ import annotations

import logging
import math
import shutil
import tempfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from densecue import storage
from densecue.config.card import Drafting, SpeechSource
from densecue.data.video_files import VideoFile, Written
from densecue.errors import Allow, InputError, raise_problems
from densecue.files import user_path
from densecue.formats.predictions import (
    file_name,
    require_writable,
    write_events,
    write_predictions,
    write_table,
)
from densecue.inference.inputs import Finder, Input, allowed, videos_only
from densecue.jobs import Result, batches
from densecue.jobs.texts import table
from densecue.schema import Event, event_to_json
from densecue.tracking.fetching import opened_bundle

if TYPE_CHECKING:
    from densecue.inference.captioner import Outcome

logger = logging.getLogger(__name__)

Item = TypeVar("Item", bound=Input)

_FOR_MANY_VIDEOS = ("json", "csv")
_FORMATS = (*_FOR_MANY_VIDEOS, "vtt", "srt")
_FEW_FEATURE_FILES = 500
_NOTES_SHOWN, _VIDEOS_SHOWN = 10, 10


def caption(
    inputs: Sequence[str],
    model: str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    describer: str | None = None,
    prompt: str | None = None,
    to: str | None = None,
    form: str | None = None,
    speech: Sequence[SpeechSource | Literal["none"]] | None = None,
    fps: float | None = None,
    duration: float | None = None,
    windows: bool = True,
    allow: Allow = (),
    device: str | None = None,
    workers: int | None = None,
    output: str = "runs",
) -> Result:
    """`settings` change the model's decoding. With no model, they are those of the drafting."""
    for flag, value in {"--fps": fps, "--duration": duration}.items():
        if value is not None and not (0 < value < math.inf):
            raise InputError(f"{flag} {value:g} is not a positive number")
    flags = {name: v for name, v in {"describer": describer, "prompt": prompt}.items() if v}
    if flags and model:
        raise InputError("--describer and --prompt are for captions with no --model")
    sources = None if speech is None else [source for source in speech if source != "none"]
    storage.require_local(output, "captions")
    paths, allow, settings = [user_path(name) for name in inputs], allowed(allow), settings or {}
    usual = storage.output_path(output) / "captions"
    place, use_gpus = user_path(to) if to else usual, device != "cpu"

    if model is None:
        if fps or duration or not windows:
            raise InputError("--fps, --duration and --no-windows need a --model")
        drafting = Drafting.parse({**settings, **flags}, "--set, with no --model")
        videos = _without_copied_captions(videos_only(paths), usual)
        target = _Target(place, form, videos, drafting.describer, allow)
        logger.info(
            "There is no --model, so %s describes each scene. It is downloaded on first use.",
            drafting.describer,
        )
        from densecue.inference.drafting import Drafter

        # A describer takes gigabytes, so only the user asks for several.
        workers, shared = batches.chosen_workers(workers, True), storage.output_folder(output)
        drafter = partial(Drafter, drafting, device, sources, allow)
        done = _write(batches.work_through(drafter, videos, workers, shared, use_gpus), target, [])
        note = f"These captions are model-labelled, by {drafting.describer}: check them before use."
        return Result(done.summary | {"labelled_by": drafting.describer}, f"{done.text}\n{note}")

    with ExitStack() as stack:
        bundle = stack.enter_context(opened_bundle(model, usual.parent))
        if bundle.recipe.needs_segments:
            raise InputError("this model describes given segments. Give them from Python.")
        bundle.with_decoding(settings)  # Fails now, not in each worker.
        finder = Finder(bundle.features, fps, duration, allow)
        items = _without_copied_captions(finder.find(paths), usual)
        if not items:
            raise_problems("nothing was captioned", finder.problems)
        target = _Target(place, form, items, model, allow)

        from densecue.inference.captioner import FileCaptioner, extraction_of

        if count := sum(isinstance(item, VideoFile) for item in items):
            extraction_of(bundle, sources)  # Fails now, not once for each video.
        is_few = count <= batches.FEW_VIDEOS and len(items) <= _FEW_FEATURE_FILES
        workers, folder = batches.chosen_workers(workers, is_few), bundle.folder
        if workers != 0:
            # A fetched model lies in this machine's temporary folder, which other nodes lack.
            scratch = tempfile.TemporaryDirectory(
                dir=storage.output_folder(output), prefix=".model-"
            )
            folder = shutil.copytree(folder, Path(stack.enter_context(scratch), "bundle"))
        captioner = partial(FileCaptioner, folder, device, sources, windows, settings, allow)
        outcomes = batches.work_through(captioner, items, workers, folder.parent, use_gpus)
        return _write(outcomes, target, finder.problems)


def _without_copied_captions(items: Sequence[Item], usual: Path) -> list[Item]:
    """Captions that were copied from the output folder to a video's side are not its speech."""
    is_ours = Written(usual).holds_captions
    return [
        replace(item, subtitles=tuple(file for file in item.subtitles if not is_ours(file)))
        if isinstance(item, VideoFile)
        else item
        for item in items
    ]


def _write(outcomes: Iterator[Outcome], target: _Target, problems: list[str]) -> Result:
    results, notes, counts = dict[str, list[Event]](), dict[str, list[str]](), Counter[str]()
    is_whole = False
    try:
        for outcome in outcomes:
            if outcome.error:
                problems.append(outcome.error)
                # A run may take hours, and the same cause may stop every video.
                if len(problems) == 1 and len(results) + 1 < len(target.files):
                    logger.warning("Going on without %s: %s", outcome.id, outcome.error)
                continue
            counts.update(outcome.warnings)
            for note in outcome.warnings:
                notes.setdefault(outcome.id, []).append(note)
                if counts[note] <= _NOTES_SHOWN:
                    logger.warning("Warning: %s: %s", outcome.id, note)
            results[outcome.id] = outcome.events
            target.write_one(outcome.id, outcome.events)
        is_whole = not problems
    finally:
        results = {id_: results[id_] for id_ in target.files if id_ in results}
        target.write_all(results, is_whole)
    for note, count in counts.items():
        if count > _NOTES_SHOWN:
            logger.warning("Warning: for %d of %d videos, %s", count, len(results), note)
    done = f"{len(results)} videos were captioned to {target.path}, but not all"
    raise_problems(done if results else "nothing was captioned", problems)
    if len(results) > 2 and len({e.sentence for events in results.values() for e in events}) == 1:
        logger.warning("Warning: every video got the same sentence")
    return _result(results, list(dict.fromkeys(target.files.values())), notes)


def _result(
    results: dict[str, list[Event]], files: list[Path], notes: dict[str, list[str]]
) -> Result:
    rows = [
        [video_id, f"{event.start:.1f}", f"{event.end:.1f}", event.sentence]
        for video_id, events in islice(results.items(), _VIDEOS_SHOWN)
        for event in events
    ]
    text = table(["video", "start", "end", "caption"], rows)
    if len(results) > _VIDEOS_SHOWN:
        text += f"\n... and {len(results) - _VIDEOS_SHOWN} more videos"
    text += f"\n\nCaptions: {files[0] if len(files) == 1 else files[0].parent}"
    as_json = {id_: list(map(event_to_json, events)) for id_, events in results.items()}
    return Result({"results": as_json, "files": list(map(str, files)), "notes": notes}, text)


class _Target:
    """A folder with a file for each video, or one file. It is tried before the work."""

    def __init__(
        self,
        path: Path,
        form: str | None,
        items: Sequence[Input],
        model: str,
        allow: Collection[str],
    ) -> None:
        self._model, self._overwrites = model, "overwrite" in allow
        try:
            self._choose_files(path, form, items)
            require_writable(list(self.files.values()))
        except OSError as error:
            raise InputError(f"cannot write the captions to {path}: {error.strerror}") from None
        for item in items:
            own = item.subtitles if isinstance(item, VideoFile) else ()
            if (file := self.files[item.id]).resolve() in map(Path.resolve, own):
                raise InputError(f"{file} holds the video's subtitles, and is not overwritten")
        self._written = Written(self.files[items[0].id].parent)
        if not self._overwrites:
            self._written.require_replaceable(dict.fromkeys(self.files.values()), "--to")

    def _choose_files(self, path: Path, form: str | None, items: Sequence[Input]) -> None:
        suffix = path.suffix.lower().lstrip(".")
        is_file = suffix in _FORMATS and not path.is_dir()
        self._form = form or (suffix if is_file else "json")
        if not is_file and path.is_file():
            raise InputError(
                f"--to {path} is neither a folder nor a .json, .vtt, .srt or .csv file"
            )
        if is_file and suffix != self._form:
            raise InputError(f"--format {form} does not go with --to {path}")
        if is_file and suffix not in _FOR_MANY_VIDEOS and len(items) > 1:
            raise InputError(f"{path} cannot hold {len(items)} videos. Give --to a folder.")
        if self._form == "csv" and not is_file:
            path, is_file = path / "captions.csv", True
        self.path, self._holds_all = path, is_file and self._form in _FOR_MANY_VIDEOS
        self.files = {i.id: path if is_file else path / file_name(i.id, self._form) for i in items}

    def _still_free(self, file: Path) -> Path:
        """A file that was corrected while the work went on is left alone too."""
        free = file if self._overwrites else self._written.free_name(file)
        if free != file:
            logger.warning("%s was corrected, so the captions go to %s", file, free.name)
        return free

    def write_one(self, video_id: str, events: list[Event]) -> None:
        if not self._holds_all:
            self.files[video_id] = self._still_free(self.files[video_id])
            with self._written.writing(self.files[video_id]) as scratch:
                write_events(scratch, self._form, video_id, events)

    def write_all(self, results: Mapping[str, list[Event]], is_whole: bool) -> None:
        if not (self._holds_all and results):
            return
        if is_whole or not self.path.exists():
            self.path = self._still_free(self.path)
        else:
            part = self._written.free_name(self.path.with_stem(f"{self.path.stem}.partial"))
            logger.warning("%s is kept, and the videos that are done go to %s", self.path, part)
            self.path = part
        self.files = dict.fromkeys(results, self.path)
        with self._written.writing(self.path) as scratch:
            if self._form == "json":
                write_predictions(scratch, results)
            else:
                write_table(scratch, results, self._model)
