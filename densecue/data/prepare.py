"""Write a card's data as shards, once for each state of its files."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from densecue import progress, storage
from densecue.config.card import GENERATED, TRAIN_SPLIT, Card
from densecue.data import demo, shards
from densecue.data.extracted import Footage
from densecue.data.features import open_features
from densecue.data.input_checks import main_languages, traits
from densecue.data.shards import Record, Shards
from densecue.data.sources import Sources, require_files
from densecue.data.splits import annotation_files
from densecue.errors import raise_problems
from densecue.files import fingerprint, fingerprint_path, write_json
from densecue.formats.annotations import (
    READER_VERSION,
    TRANSCRIPT_SUFFIXES,
    annotations_to_json,
    with_duration,
)
from densecue.schema import Annotation

logger = logging.getLogger(__name__)

_CHECKS_VERSION = 2
"""Raise it when shards that were written earlier might not pass the checks, or lack a column."""
_SHARD_VIDEOS = 256
_SHARD_BYTES = 64 * 2**20


def locate(card: Card, output: Path) -> Card:
    """The card with its files in place: generated data is written under `output` first."""
    if card.generator is None:
        require_files(card)
        return card
    folder = output / "cache" / GENERATED / fingerprint([demo.VERSION, card.generator.to_json()])
    storage.cached(folder, partial(demo.generate, card.generator))
    return card.model_copy(update={"root": str(folder)})


def prepare_shards(card: Card, output: Path) -> Shards:
    card = locate(card, output)
    # Ray Data and buckets read a path as a URI. The key tells apart names that this shortens.
    name = re.sub(r"[^\w.-]+", "-", card.name, flags=re.ASCII).strip("-.") or "data"
    folder = output / "shards" / f"{name[:100]}-{_source_key(card)}"
    return Shards.open(storage.cached(folder, partial(_write, card)))


def _source_key(card: Card) -> str:
    texts = [*annotation_files(card), *([card.path(card.speech)] if card.speech else [])]
    return fingerprint(
        [
            shards.FORMAT_VERSION,
            READER_VERSION,
            _CHECKS_VERSION,
            card.model_dump(mode="json", exclude={"source", "text_encoder"}),
            [_text_key(path) for path in texts],
            card.has_features and open_features(card.features_path).stamp(),
            Footage(card).stamp(),
        ]
    )


def _text_key(path: Path) -> Any:
    if not path.is_dir():
        return fingerprint_path(path)
    # A folder of subtitles may hold the videos too.
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in TRANSCRIPT_SUFFIXES)
    return [(file.name, fingerprint_path(file)) for file in files]


def _write(card: Card, folder: Path) -> None:
    logger.info("Checking %s and writing its shards", card.label)
    sources = Sources(card)
    splits = {split: _write_split(sources, split, folder) for split in card.splits}
    empty = [
        ", ".join([f"{name} has no usable video", *(f"{n} {w}" for w, n in part["counts"].items())])
        for name, part in splits.items()
        if not part["videos"]
    ]
    raise_problems(f"data set {card.name}", sources.problems or empty)
    manifest = {
        "format_version": shards.FORMAT_VERSION,
        "name": card.name,
        "synthetic": card.synthetic,
        "fingerprint": fingerprint({name: split["fingerprint"] for name, split in splits.items()}),
        "features": _feature_recipe(sources, folder, splits),
        "columns": sources.splits.columns,
        "splits": splits,
    }
    write_json(folder / shards.MANIFEST, manifest)


def _feature_recipe(sources: Sources, folder: Path, splits: dict[str, Any]) -> dict[str, Any]:
    """What a bundle must know to treat a new video as the training ones were."""
    described, extraction = sources.card.features, sources.footage.recipe
    recipe: dict[str, Any] = {
        "encoder": extraction.encoder if extraction else described.encoder,
        "width": sources.width,
        "fps": extraction.fps if extraction else described.fps,
        "normalized": sources.unit_length,
    }
    if extraction:
        recipe["extraction"] = extraction.to_json()
    if train := splits.get(TRAIN_SPLIT):
        videos = (v for name in train["shards"] for v, _ in shards.read_shard(folder / name))
        recipe |= traits(videos, recipe["fps"]) | {"speech_languages": train["speech_languages"]}
    return recipe


def _write_split(sources: Sources, split: str, folder: Path) -> dict[str, Any]:
    digest = hashlib.sha256()
    names: list[str] = []
    ids, events = [], 0
    task, listed = f"shards of {split}", len(sources.splits.videos(split))
    for group in _shard_sized(sources.records(split)):
        names.append(f"{split}-{len(names):05}.parquet")
        shards.write_shard(folder / names[-1], group)
        for record in group:
            digest.update(shards.content_bytes(record))
            ids.append(record[0].id)
            events += len(record[1])
        progress.advance(task, len(ids), listed, "videos")
    progress.end(task)

    # After the videos, since an event that runs to the end needs its video's duration.
    durations = sources.durations[split]
    references = {
        f"{split}-references-{number}.json": annotations_to_json(
            {id_: _closed(annotation, durations.get(id_)) for id_, annotation in part.items()}
        )
        for number, part in enumerate(sources.splits.annotations[split])
    }
    for name, content in references.items():
        write_json(folder / name, content)
    # The order of the reference files does not change a score.
    references_fingerprint = fingerprint(sorted(map(fingerprint, references.values())))
    digest.update(references_fingerprint.encode())
    languages = sources.languages[split]
    return {
        "videos": len(ids),
        "events": events,
        "videos_with_speech": len(languages),
        "speech_languages": main_languages(languages),
        "counts": dict(sorted((+sources.splits.counts[split]).items())),
        "fingerprint": digest.hexdigest()[:16],
        "shards": names,
        "references": list(references),
        # Scores compare only over the same videos, and some may have been skipped.
        "references_fingerprint": fingerprint([references_fingerprint, sorted(ids)]),
    }


def _closed(annotation: Annotation, duration: float | None) -> Annotation:
    """Of a skipped video, no more is known than that it lasts until its last event starts."""
    starts = (event.start for event in annotation.events)
    return with_duration(annotation, duration or max(starts, default=0.0))


def _shard_sized(records: Iterable[Record]) -> Iterator[list[Record]]:
    group: list[Record] = []
    size = 0
    for record in records:
        group.append(record)
        size += record[0].features.nbytes
        if len(group) == _SHARD_VIDEOS or size >= _SHARD_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
