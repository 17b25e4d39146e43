"""Write the card of a folder of videos, so that nobody has to."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from densecue.config.card import HELD_OUT_SPLIT, TRAIN_SPLIT, Card
from densecue.config.catalog import read_yaml
from densecue.config.file_format import FileFormat
from densecue.config.settings import merge
from densecue.data.extracted import Extraction
from densecue.data.splits import annotation_files
from densecue.errors import InputError
from densecue.files import atomic_file, fingerprint, user_path
from densecue.formats.annotations import read_annotation_sets
from densecue.formats.subtitles import SUBTITLE_SUFFIXES

_HOLDOUT = 0.15
_SPLIT_NAMES = {
    TRAIN_SPLIT: ("train", "training"),
    HELD_OUT_SPLIT: ("val", "validation", "valid", "dev"),
    "test": ("test", "testing"),
}
_TABLES = (".csv", ".tsv", ".xlsx")
_HEADING = "# `densecue prepare FOLDER` wrote this card, and writes it anew each time it is run.\n"


class _Dumper(yaml.SafeDumper):
    """Quotes names such as `1e5` and `089`, which a card would read as numbers."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[\d.eE+-]+$"), "0123456789")


def annotations_within(folder: Path) -> list[str]:
    """The one table that lies among the videos, if there is one."""
    # Excel keeps a `~$NAME` beside each open file.
    files = (file for file in sorted(folder.iterdir()) if not file.name.startswith((".", "~$")))
    tables = [str(file) for file in files if file.suffix.lower() in _TABLES]
    if len(tables) > 1:
        raise InputError(f"{folder} holds {', '.join(tables)}. Choose with --annotations FILE.")
    return tables


class OwnCard:
    """The card `OUTPUT/datasets/NAME/NAME.yaml`. Its features go beside it."""

    def __init__(
        self, videos: Path, annotations: Sequence[str], changes: Mapping[str, Any], output: Path
    ) -> None:
        videos = videos.resolve()
        name = re.sub(r"[^A-Za-z0-9_.-]+", "-", videos.name).strip("-_.") or "videos"
        values = merge({"name": name, "videos": {"path": str(videos)}}, changes)
        splits = values.get("splits", {})
        if not isinstance(splits, dict) or not isinstance(values["videos"], dict):
            raise InputError(
                "with a folder, set dataset.splits.NAME and dataset.videos.NAME singly"
            )
        self.is_annotated = bool(annotations or splits)
        written = values.get("annotation_format", {})
        file_format = FileFormat.parse(
            written if isinstance(written, dict) else {}, "card", "dataset.annotation_format."
        )
        values = merge(_division(annotations, splits, file_format), values)

        # Paths on a command line start at the working directory, and a card's at its own folder.
        given = Card.parse({"root": ".", **values}, "card", prefix="dataset.")
        root = output / "datasets" / given.name
        self.path = root / f"{given.name}.yaml"
        self._values = merge(values, _resolved(given, values))
        self._values.pop("root", None)
        self.card = Card.parse({**self._values, "root": str(root)}, "card", prefix="dataset.")

    def require_free_name(self) -> None:
        assert self.card.videos is not None
        if self.path.is_file():
            videos = read_yaml(self.path).get("videos")
            other = videos.get("path") if isinstance(videos, dict) else videos
            if other != self.card.videos.path and user_path(str(other)).exists():
                raise InputError(
                    f"{self.path} is the card of {other}. Give this folder a dataset.name=NAME."
                )

    def write(self) -> None:
        text = yaml.dump(self._values, Dumper=_Dumper, sort_keys=False, width=1000)
        with atomic_file(self.path) as scratch:
            scratch.write_text(_HEADING + text, encoding="utf-8")


def _division(
    files: Sequence[str], given: Mapping[str, Any], file_format: FileFormat
) -> dict[str, Any]:
    """The given splits, then a lone file's own. What still lacks `val` has it held out."""
    # A card must name some file. Without annotations it is neither read nor written.
    splits: dict[str, Any] = {TRAIN_SPLIT: list(files or ["none"])}
    if len(files) == 1 and _subset(files[0], TRAIN_SPLIT, file_format):
        splits = {
            name: [part] for name in _SPLIT_NAMES if (part := _subset(files[0], name, file_format))
        }
    splits |= given
    if HELD_OUT_SPLIT in splits:
        return {"splits": splits}
    return {"splits": {**splits, HELD_OUT_SPLIT: splits[TRAIN_SPLIT]}, "holdout": _HOLDOUT}


def _subset(file: str, split: str, file_format: FileFormat) -> str | None:
    for name in (form(n) for n in _SPLIT_NAMES[split] for form in (str.lower, str.title)):
        with suppress(InputError):
            read_annotation_sets(user_path(file), name, file_format)
            return f"{file}#{name}"
    return None


def _resolved(card: Card, given: Mapping[str, Any]) -> dict[str, Any]:
    """Absolute paths, and the defaults that a later release must not change under this card."""
    assert card.videos is not None
    features = card.features.model_dump(include={"encoder", "fps", "normalized"})
    # A folder for each encoder, so that trying another loses nothing.
    features["path"] = f"features-{fingerprint(Extraction.of_card(card).of_frames)[:8]}"
    if "path" in given.get("features", {}):
        features["path"] = str(card.path(card.features.path))
    splits = {split: [str(card.path(f)) for f in files] for split, files in card.splits.items()}
    resolved: dict[str, Any] = {
        "splits": splits,
        "videos": card.videos.to_json(),
        "features": features,
    }
    resolved["videos"]["path"] = str(card.path(card.videos.path))
    if "speech" not in given["videos"] and annotated_by_subtitles(card):
        resolved["videos"]["speech"].remove("files")
    return resolved | ({"speech": str(card.path(card.speech))} if card.speech else {})


def annotated_by_subtitles(card: Card) -> bool:
    """Whether annotations lie among the videos as subtitle files, which could pass for speech."""
    assert card.videos is not None
    videos = card.path(card.videos.path).resolve()
    files = (file.resolve() for file in annotation_files(card))
    return any(
        file.is_relative_to(videos) and (file.suffix.lower() in SUBTITLE_SUFFIXES or file.is_dir())
        for file in files
    )
