"""A card's video files, and what has been extracted from them so far."""

import shlex
from functools import cached_property
from pathlib import Path
from typing import Any

from densecue.config.card import Card
from densecue.data.extracted import Extracted, Extraction, FeatureFolder, differences, read_manifest
from densecue.data.video_files import VideoFile, find_videos
from densecue.errors import InputError
from densecue.identifiers import IdIndex


def _advice(card: Card) -> str:
    path = Path(card.root, f"{card.name}.yaml")
    name = shlex.quote(str(path)) if path.is_file() else "CARD"
    return f"Extract them with `densecue prepare {name}` and the same dataset settings as here."


def require_extracted(card: Card) -> None:
    if read_manifest(card.path(card.features.path)) is None:
        raise InputError(f"the videos of {card.name} have no features yet. {_advice(card)}")


class Footage:
    """Also serves a card without videos, whose features densecue may or may not have extracted."""

    def __init__(self, card: Card) -> None:
        self._card, self._path = card, card.path(card.features.path)
        self.advice = _advice(card)
        self.recipe = read_manifest(self._path)
        """That of the features on disk."""
        self.fps = self.recipe.fps if self.recipe else None

    @cached_property
    def _folder(self) -> FeatureFolder | None:
        recipe = Extraction.of_card(self._card) if self._card.videos else self.recipe
        return FeatureFolder(self._path, recipe) if recipe else None

    @cached_property
    def _files(self) -> dict[str, VideoFile]:
        videos = self._card.videos
        # Once extracted, the videos themselves need not be at hand.
        if videos is None or not self._card.path(videos.path).is_dir():
            return {}
        return find_videos(self._card.path(videos.path))

    def differences(self) -> list[str]:
        if self.recipe is None:
            return []
        found = differences(self.recipe.of_frames, self._card.features.to_json(), "the card has")
        return [f"{self._path}: {problem}" for problem in found]

    def record(self, video_id: str) -> Extracted | None:
        name = self._recorded_ids.match(video_id)
        return self._folder.record(name) if name and self._folder else None

    @cached_property
    def _recorded(self) -> dict[str, Path]:
        return self._folder.record_files() if self._folder else {}

    @cached_property
    def _recorded_ids(self) -> IdIndex:
        return IdIndex(self._recorded)

    @cached_property
    def _file_ids(self) -> IdIndex:
        return IdIndex(self._files)

    def awaits_extraction(self, video_id: str) -> bool:
        name = self._file_ids.match(video_id)
        return bool(name and self._folder and not self._folder.current(self._files[name]))

    def stamp(self) -> list[Any]:
        """Tells that a video, its subtitles or its record changed, without reading them."""
        sources = (f for video in self._files.values() for f in (video.path, *video.subtitles))
        files = (file for file in (*sources, *self._recorded.values()) if file.exists())
        states = [(str(f), (status := f.stat()).st_size, status.st_mtime_ns) for f in files]
        return [self.recipe and self.recipe.to_json(), states]
