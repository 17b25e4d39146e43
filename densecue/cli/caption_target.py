"""Where `densecue caption` writes."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from densecue.cli import arguments
from densecue.errors import InputError
from densecue.files import user_path
from densecue.schema import Event

if TYPE_CHECKING:
    from densecue.inference.inputs import Input

FORMATS = ("json", "vtt", "srt", "csv")
_FOR_MANY_VIDEOS = ("json", "csv")


class Target:
    """A folder with a file for each video, or one file."""

    def __init__(self, args: argparse.Namespace, inputs: Sequence[Input], model: str) -> None:
        from densecue.data.video_files import VideoFile
        from densecue.formats.writers import require_writable

        self.path = user_path(args.to) if args.to else arguments.output_path(args) / "captions"
        suffix = self.path.suffix.lower().lstrip(".")
        self._is_file = suffix in FORMATS and not self.path.is_dir()
        self._format = args.format or (suffix if self._is_file else "json")
        self._model = model
        if self._format == "csv" and not self._is_file and not self.path.is_file():
            self.path, suffix, self._is_file = self.path / "captions.csv", "csv", True
        if self._is_file and suffix != self._format:
            raise InputError(f"--format {self._format} does not go with --to {args.to}")
        if self._is_file and suffix not in _FOR_MANY_VIDEOS and len(inputs) > 1:
            raise InputError(f"{args.to} cannot hold {len(inputs)} videos. Give --to a folder.")
        if not self._is_file and self.path.is_file():
            raise InputError(
                f"--to {args.to} is neither a folder nor a .json, .vtt, .srt or .csv file"
            )
        if self._format == "csv" and self.path.exists():
            raise InputError(
                f"{self.path} may hold corrections, and is not overwritten. Give --to another file."
            )
        for item in inputs:
            own = item.subtitles if isinstance(item, VideoFile) else ()
            if self.file(item.id).resolve() in (file.resolve() for file in own):
                raise InputError(
                    f"{self.file(item.id)} holds the video's subtitles, and is not overwritten"
                )
        require_writable([self.file(item.id) for item in inputs])

    def file(self, video_id: str) -> Path:
        from densecue.formats.writers import file_name

        return self.path if self._is_file else self.path / file_name(video_id, self._format)

    def write_one(self, video_id: str, events: list[Event]) -> None:
        from densecue.formats.writers import write_events

        if not (self._is_file and self._format in _FOR_MANY_VIDEOS):
            write_events(self.file(video_id), self._format, video_id, events)

    def write_all(self, results: dict[str, list[Event]]) -> None:
        from densecue.formats.predictions import write_predictions
        from densecue.formats.writers import write_table

        if results and self._is_file and self._format == "json":
            write_predictions(self.path, results)
        elif results and self._format == "csv":
            write_table(self.path, results, self._model)
