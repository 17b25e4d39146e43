"""A card's video files, and what has been extracted from them so far."""

import os
from typing import Any

from densecue.config.card import Card
from densecue.data.extracted import Extracted, Extraction, FeatureFolder, differences, read_manifest
from densecue.data.video_files import find_videos
from densecue.identifiers import IdIndex


class Footage:
    """Also serves a card without videos, whose features densecue may or may not have extracted."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self.recipe = read_manifest(card.features_path)
        """That of the features on disk."""
        wanted = Extraction.of_card(card) if card.videos else self.recipe
        self._folder = FeatureFolder(card.features_path, wanted) if wanted else None
        # Once extracted, the videos themselves need not be at hand.
        has_files = card.videos and os.path.isdir(card.videos_folder)
        self.files = find_videos(card.videos_folder) if has_files else {}
        self._records = self._folder.record_files() if self._folder else []
        self._file_ids = IdIndex(self.files)
        self._recorded_ids = IdIndex(file.stem for file in self._records)

    def differences(self) -> list[str]:
        given = self.recipe.of_frames if self.recipe else {}
        found = differences(given, self._card.features.to_json(), "the card has")
        return [f"{self._card.features_path}: {problem}" for problem in found]

    def record(self, video_id: str) -> Extracted | None:
        """That of the video as it is, or the last one if the video is not at hand."""
        if self._folder and (name := self._file_ids.match(video_id)):
            return self._folder.current(self.files[name])
        if self._folder and (name := self._recorded_ids.match(video_id)):
            return self._folder.record(name) or self._folder.failure(name)
        return None

    def has_file(self, video_id: str) -> bool:
        return self._file_ids.match(video_id) is not None

    def stamp(self) -> list[Any]:
        """Tells that a video, its subtitles or its record changed, without reading them."""
        sources = (f for video in self.files.values() for f in (video.path, *video.subtitles))
        files = filter(os.path.exists, (*sources, *self._records))
        states = [(str(f), (status := f.stat()).st_size, status.st_mtime_ns) for f in files]
        return [self.recipe and self.recipe.to_json(), states]
