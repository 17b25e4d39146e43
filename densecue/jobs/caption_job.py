"""`caption`: caption the videos or feature files that need it, and save the results."""

import logging
import math
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from densecue import storage
from densecue.config.card import Drafting, SpeechSource
from densecue.config.settings import flatten
from densecue.data.video_files import VideoFile, Written
from densecue.distributed.cluster import on_cluster
from densecue.errors import Allow, InputError, raise_problems
from densecue.files import fingerprint_path, user_path
from densecue.formats.subtitles import language_name
from densecue.inference.bundle import Bundle
from densecue.inference.inputs import Finder, Input, allowed, videos_only
from densecue.inference.library import FileCaptioner, Outcome, Remembered
from densecue.jobs import Result, batches
from densecue.jobs.caption_files import Target
from densecue.jobs.texts import table
from densecue.schema import event_to_json
from densecue.tracking.fetching import opened_bundle

logger = logging.getLogger(__name__)

_FEW_FEATURE_FILES = 500
_NOTES_SHOWN, _VIDEOS_SHOWN = 10, 10


def caption(
    inputs: Sequence[str],
    model: str | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    describer: str | None = None,
    prompt: str | None = None,
    language: str | None = None,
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
    """`settings` change the model's decoding and the drafting, whichever take part."""
    for flag, value in {"--fps": fps, "--duration": duration}.items():
        if value is not None and not (0 < value < math.inf):
            raise InputError(f"{flag} {value:g} is not a positive number")
    if not model and (fps or duration or not windows):
        raise InputError("--fps, --duration and --no-windows need a --model")
    flags = {"describer": describer, "prompt": prompt, "language": language}
    drafting, decoding = _divided(settings or {}, {k: v for k, v in flags.items() if v}, model)
    sources = None if speech is None else [source for source in speech if source != "none"]
    storage.require_local(output, "captions")
    paths, allow = [user_path(name) for name in inputs], allowed(allow)
    usual = storage.output_path(output) / "captions"

    with ExitStack() as stack:
        bundle = stack.enter_context(opened_bundle(model, usual.parent)) if model else None
        if bundle and bundle.recipe.needs_segments:
            raise InputError("this model describes given segments. Give them from Python.")
        if bundle:
            bundle.with_decoding(decoding)  # Fails now, not in each worker.
        finder = Finder(bundle.features, fps, duration, allow) if bundle and not drafting else None
        items = _without_copied_captions(
            finder.find(paths) if finder else videos_only(paths), usual
        )
        problems = finder.problems if finder else []
        if not items:
            raise_problems("nothing was captioned", problems)

        method = _Method(bundle, decoding, drafting, sources, windows, allow, device)
        remembered = Remembered(usual.parent / "cache" / "captions", method.key(), items)
        earlier, author = remembered.outcomes(), drafting.describer if drafting else str(model)
        target = Target(user_path(to) if to else usual, form, items, author, allow, earlier)
        if earlier:
            logger.info("%d of the %d videos are as they were last time", len(earlier), len(items))
        new = method.outcomes([item for item in items if item.id not in earlier], workers, output)
        done = _write(chain(earlier.values(), map(remembered.add, new)), target, problems)
    summary = done.summary | {"unchanged": list(earlier)}
    if not drafting:
        return Result(summary, done.text)
    note = f"These captions are model-labelled, by {author}: check them before use."
    return Result(summary | {"labelled_by": author}, f"{done.text}\n{note}")


@dataclass(frozen=True)
class _Method:
    """How the inputs are captioned: by a trained model, by a describer, or by both in turn."""

    bundle: Bundle | None
    decoding: Mapping[str, Any]
    drafting: Drafting | None
    speech: Sequence[SpeechSource] | None
    windows: bool
    allow: frozenset[str]
    device: str | None

    def key(self) -> list[Any]:
        """All that may change a video's events."""
        key: list[Any] = [self.speech, self.windows, sorted(self.allow - {"overwrite"})]
        if self.bundle:
            key += [fingerprint_path(self.bundle.folder), flatten(self.decoding)]
        if self.drafting:
            folder = Path(self.drafting.describer)
            key += [self.drafting.to_json(), folder.is_dir() and fingerprint_path(folder)]
        return key

    def outcomes(
        self, items: Sequence[Input], workers: int | None, output: str
    ) -> Iterator[Outcome]:
        if not items:
            return
        videos = sum(isinstance(item, VideoFile) for item in items)
        is_few = videos <= batches.FEW_VIDEOS and len(items) <= _FEW_FEATURE_FILES
        # A describer takes gigabytes, so it has several actors only on request or on a cluster.
        stays_here = not on_cluster() if self.drafting else is_few
        workers = batches.chosen_workers(workers, stays_here)
        shared = storage.output_path(output) if workers == 0 else storage.output_folder(output)
        with ExitStack() as stack:
            worker: Any = None
            if self.bundle:
                from densecue.inference.reader import extraction_of

                if videos:
                    extraction_of(self.bundle, self.speech)  # Fails now, not once for each video.
                folder = self.bundle.folder
                if workers != 0:
                    # A fetched model lies in this machine's temporary folder, which others lack.
                    scratch = stack.enter_context(TemporaryDirectory(dir=shared, prefix=".model-"))
                    folder = shutil.copytree(folder, Path(scratch, "bundle"))
                settings = self.speech, self.windows, self.decoding, self.allow
                worker = partial(FileCaptioner, folder, self.device, *settings)
            if self.drafting:
                logger.info(
                    "%s describes each span. It is downloaded on first use.",
                    self.drafting.describer,
                )
                from densecue.inference.drafting import Drafter

                worker = partial(
                    Drafter, self.drafting, self.device, self.speech, self.allow, worker
                )
            yield from batches.work_through(worker, items, workers, shared, self.device != "cpu")


def _divided(
    settings: Mapping[str, Any], flags: Mapping[str, str], model: str | None
) -> tuple[Drafting | None, dict[str, Any]]:
    """The settings of the describer, if one writes, and those of the model."""
    if model and "describer" not in flags:
        if flags:
            raise InputError(
                f"--{next(iter(flags))} is for a --describer, or for captions with no --model. A "
                "trained model writes as its training captions do."
            )
        return None, dict(settings)
    own = {k: v for k, v in settings.items() if not model or k in Drafting.model_fields}
    drafting = Drafting.parse({**own, **flags}, "--set" if model else "--set, with no --model")
    if drafting.language:
        language_name(drafting.language)  # Fails now, not after the download.
    return drafting, {name: value for name, value in settings.items() if name not in own}


def _without_copied_captions(items: Sequence[Input], usual: Path) -> list[Input]:
    """Captions that were copied from the output folder to a video's side are not its speech."""
    written = cache(Written)

    def own_subtitles(video: VideoFile) -> tuple[Path, ...]:
        records = [written(usual / video.folder), written(usual)]
        return tuple(f for f in video.subtitles if not any(r.holds_captions(f) for r in records))

    return [
        replace(i, subtitles=own_subtitles(i)) if isinstance(i, VideoFile) else i for i in items
    ]


def _write(outcomes: Iterable[Outcome], target: Target, problems: list[str]) -> Result:
    results, counts = dict[str, Outcome](), Counter[str]()
    is_whole = False
    try:
        for outcome in outcomes:
            if error := outcome.error or _write_one(outcome, target):
                problems.append(error)
                # A run may take hours, and the same cause may stop every video.
                if len(problems) == 1 and len(results) + 1 < len(target.files):
                    logger.warning("Going on without %s: %s", outcome.id, error)
                continue
            counts.update(outcome.warnings)
            for note in outcome.warnings:
                if counts[note] <= _NOTES_SHOWN:
                    logger.warning("Warning: %s: %s", outcome.id, note)
            results[outcome.id] = outcome
        is_whole = not problems
    finally:
        results = {id_: results[id_] for id_ in target.files if id_ in results}
        target.write_all(results, is_whole)
    for note, count in counts.items():
        if count > _NOTES_SHOWN:
            logger.warning("Warning: for %d of %d videos, %s", count, len(results), note)
    done = f"{len(results)} videos were captioned to {target.path}, but not all"
    raise_problems(done if results else "nothing was captioned", problems)
    if len(results) > 2 and len({e.sentence for o in results.values() for e in o.events}) == 1:
        logger.warning("Warning: every video got the same sentence")
    return _result(results, target)


def _write_one(outcome: Outcome, target: Target) -> str | None:
    """Why the format cannot hold these events, if it cannot."""
    try:
        target.write_one(outcome)
    except InputError as error:
        return f"video {outcome.id}: {error}"
    return None


def _result(results: Mapping[str, Outcome], target: Target) -> Result:
    rows = [
        [outcome.id, f"{event.start:.1f}", f"{event.end:.1f}", event.sentence]
        for outcome in islice(results.values(), _VIDEOS_SHOWN)
        for event in outcome.events
    ]
    text = table(["video", "start", "end", "caption"], rows)
    if len(results) > _VIDEOS_SHOWN:
        text += f"\n... and {len(results) - _VIDEOS_SHOWN} more videos"
    files = list(dict.fromkeys(target.files.values()))
    text += f"\n\nCaptions: {files[0] if len(files) == 1 else target.path}{target.advice()}"
    if target.corrected:
        text += f"\n{len(target.corrected)} files that you corrected were left as they are."
    summary = {
        "results": {id_: list(map(event_to_json, o.events)) for id_, o in results.items()},
        "files": list(map(str, files)),
        "notes": {id_: outcome.warnings for id_, outcome in results.items() if outcome.warnings},
    }
    return Result(summary, text)
