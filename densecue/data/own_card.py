"""Write the card of a folder of videos, so that nobody has to."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from densecue.config.card import (
    CPU_ENCODER,
    DEFAULT_ENCODER,
    HELD_OUT_SPLIT,
    TRAIN_SPLIT,
    Card,
    name_from,
)
from densecue.config.catalog import read_yaml
from densecue.config.file_format import FileFormat
from densecue.config.settings import flatten, merge
from densecue.data.extracted import Extraction, FeatureFolder
from densecue.data.splits import annotation_files
from densecue.data.video_files import VideoFile
from densecue.errors import InputError
from densecue.files import atomic_file, fingerprint, read_json, user_path, write_json
from densecue.formats.annotations import read_annotation_sets
from densecue.formats.subtitles import SUBTITLE_SUFFIXES
from densecue.formats.text import read_text

_HOLDOUT = 0.15
_SPLIT_NAMES = {
    TRAIN_SPLIT: ("train", "training"),
    HELD_OUT_SPLIT: ("val", "validation", "valid", "dev"),
    "test": ("test", "testing"),
}
_TABLES = (".csv", ".tsv", ".xlsx")
_HEADING = "# `densecue prepare FOLDER` wrote this card"
_GENERATED = ".generated.json"
"""The card as it was last generated. Whatever differs from it is an edit."""
_NOT_IN_DEFAULT_NAME = re.compile(r"[^\w.\x80-\U0010ffff-]+")
_DECISIVE = ("features.", "annotation_format.")
_FEATURES_FOLDER = re.compile(r"features-[0-9a-f]{8}")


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
    """The card `OUTPUT/datasets/NAME/NAME.yaml`. Its features go beside it.

    The command's settings come first, then the user's edits to the card, and then the defaults.
    """

    def __init__(
        self,
        videos: Path,
        annotations: Sequence[str],
        changes: Mapping[str, Any],
        output: Path,
        has_gpu: Callable[[], bool],
    ) -> None:
        videos = videos.resolve()
        name = name_from(_NOT_IN_DEFAULT_NAME.sub("-", videos.name).strip("-_.")) or "videos"
        given = merge({"name": name, "videos": {"path": str(videos)}}, changes)
        self.is_annotated = bool(annotations or given.get("splits"))
        name = _parsed(_generate(given, annotations, {}), ".").name
        self.path = output / "datasets" / name / f"{name}.yaml"
        self._stored = merge({}, read_yaml(self.path)) if self.path.is_file() else {}
        last = self.path.with_name(_GENERATED)
        self._last: dict[str, Any] = read_json(last) if last.is_file() else {}
        if "features.encoder" not in flatten(given):
            # Once chosen it stays, so that another machine does not extract everything again.
            chosen = flatten(self._last or self._stored).get("features.encoder")
            chosen = chosen or (DEFAULT_ENCODER if has_gpu() else CPU_ENCODER)
            given = merge({"features": {"encoder": chosen}}, given)
        self._generated = _generate(given, annotations, {})

        edits, removed = self._edits(flatten(changes))
        values = flatten(merge(_generate(given, annotations, edits), edits))
        # A validation split of the user's own takes the place of the held-out share.
        if "splits.val" in edits and _files(values, "val") != _files(values, "train"):
            removed.add("holdout")
        self._values = merge({}, {k: v for k, v in values.items() if k not in removed})
        self.card = _parsed(self._values, str(self.path.parent))

    def _edits(self, changes: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
        """The settings that the user changed in the card and those removed, by dotted names."""
        stored, last = flatten(self._stored), flatten(self._last) if self._stored else {}
        overruled = {*changes, "videos", "videos.path"}
        if _FEATURES_FOLDER.fullmatch(str(stored.get("features.path"))):
            overruled.add("features.path")
        # Other annotations on the command line replace those that the card names.
        if self._generated["splits"][TRAIN_SPLIT] != (last or stored).get("splits.train"):
            overruled.add("splits.train")
            if _files(stored, "val") == _files(stored, "train"):
                overruled.add("splits.val")
        edits = {k: v for k, v in stored.items() if k not in last or last[k] != v}
        removed = {*last} - {*stored, *overruled, "name", "features.path"}
        return {k: v for k, v in edits.items() if k not in overruled}, removed

    def require_free_name(self, videos: Mapping[str, VideoFile]) -> None:
        """Another folder of this name must not replace the card or the features of the first."""
        other = flatten(self._stored or self._last).get("videos.path")
        if other is None or (other := self.card.path(other)).resolve() == self.card.videos_folder:
            return
        # A folder that is gone has either moved here, or is on a disk that is unplugged.
        if other.exists() or not _have_moved(videos, self.path.parent):
            raise InputError(
                f"{self.path.parent} is the data set of {other}. Give this folder a "
                "dataset.name=NAME."
            )

    def write(self) -> None:
        """Without annotations there is no card, but the name is taken for this folder."""
        if self.is_annotated and self._values != self._stored:
            text = yaml.dump(
                self._values, Dumper=_Dumper, sort_keys=False, width=1000, allow_unicode=True
            )
            heading = f"{_HEADING}. Your edits stay when it is run again."
            comments = _comments(self.path) if self._stored else []
            with atomic_file(self.path) as scratch:
                scratch.write_text("\n".join([heading, *comments, text]), encoding="utf-8")
        if self.is_annotated or not self._stored:
            write_json(self.path.with_name(_GENERATED), self._generated)


def _files(values: Mapping[str, Any], split: str) -> Any:
    files = values.get(f"splits.{split}")
    return [files] if isinstance(files, str) else files


def _parsed(values: Mapping[str, Any], root: str) -> Card:
    return Card.parse({"root": root, **values}, "card", prefix="dataset.")


def _generate(
    given: Mapping[str, Any], annotations: Sequence[str], edits: Mapping[str, Any]
) -> dict[str, Any]:
    """A card's settings. Those that follow from others follow from the `edits` too."""
    values = merge(given, {k: v for k, v in edits.items() if k.startswith(_DECISIVE)})
    splits = values.get("splits", {})
    if not isinstance(splits, dict) or not isinstance(values["videos"], dict):
        raise InputError("with a folder, set dataset.splits.NAME and dataset.videos.NAME singly")
    written = values.get("annotation_format", {})
    file_format = FileFormat.parse(
        written if isinstance(written, dict) else {}, "card", "dataset.annotation_format."
    )
    values = merge(_division(annotations, splits, file_format), values)
    # Paths on a command line start at the working directory, and a card's at its own folder.
    values = merge(values, _resolved(_parsed(values, "."), values))
    values.pop("root", None)
    return values


def _have_moved(videos: Mapping[str, VideoFile], root: Path) -> bool:
    """Whether any features under `root` are of these videos, or there are none to lose."""
    folders = filter(None, map(FeatureFolder.open, root.glob("*/")))
    return not any(root.glob("*/**/*.npy")) or any(
        record.frames_key == folder.keys(video)[0]
        for folder in folders
        for video in videos.values()
        if (record := folder.record(video.id))
    )


def _comments(path: Path) -> list[str]:
    """The user's own. They are what lies between the tokens of the YAML."""
    text = read_text(path)
    gaps = (text[a.end_mark.index : b.start_mark.index] for a, b in pairwise(yaml.scan(text)))
    found = (comment for gap in gaps for comment in re.findall("#.*", gap))
    return [comment for comment in found if not comment.startswith(_HEADING)]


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
        features["path"] = str(card.features_path)
    splits = {split: [str(card.path(f)) for f in files] for split, files in card.splits.items()}
    videos: dict[str, Any] = card.videos.to_json() | {"path": str(card.videos_folder)}
    if "speech" not in given["videos"] and _annotated_by_subtitles(card):
        videos["speech"].remove("files")
    resolved = {"splits": splits, "videos": videos, "features": features}
    return resolved | ({"speech": str(card.path(card.speech))} if card.speech else {})


def _annotated_by_subtitles(card: Card) -> bool:
    """Whether annotations lie among the videos as subtitle files, whose translations would leak."""
    videos = card.videos_folder.resolve()
    files = (file.resolve() for file in annotation_files(card))
    return any(
        file.is_relative_to(videos) and (file.suffix.lower() in SUBTITLE_SUFFIXES or file.is_dir())
        for file in files
    )
