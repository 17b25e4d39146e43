"""Find video files, and the subtitle files beside them."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from densecue.errors import InputError, raise_problems
from densecue.formats.subtitle_names import Tags, language_code, readings
from densecue.formats.subtitles import SUBTITLE_SUFFIXES
from densecue.identifiers import VIDEO_SUFFIXES

_SAMPLE_BYTES = 2**16


@dataclass(frozen=True)
class VideoFile:
    path: Path
    subtitles: tuple[Path, ...] = ()
    """`NAME.srt` or `NAME.vtt` first, and then those with tags, such as `NAME.en.srt`."""

    @property
    def id(self) -> str:
        return self.path.stem

    def subtitle_file(self, language: str | None) -> Path | None:
        """One in the language, or else one that names none. Never forced subtitles."""
        wanted = language and (language_code(language) or language)
        fitting = {
            file: tags.language
            for file, tags in self.subtitle_tags.items()
            if not tags.is_forced and (not wanted or tags.language in (wanted, None))
        }
        # Between `pt-BR` and `pt-PT`, the name as it was given decides.
        named = (file for file in fitting if file.stem.startswith(f"{self.id}.{language}"))
        same = (file for file, code in fitting.items() if wanted and code)
        return next(chain(named, same, fitting), None)

    @property
    def subtitle_tags(self) -> dict[Path, Tags]:
        found = {file: readings(file.stem) for file in self.subtitles}
        return {
            file: tags.get(self.path.name) or tags.get(self.id, Tags())
            for file, tags in found.items()
        }

    def stamp(self) -> str:
        """A hash of the size and three samples. Unlike the file's time, it survives a copy."""
        try:
            size = self.path.stat().st_size
            digest = hashlib.sha256(str(size).encode())
            with self.path.open("rb") as stream:
                for start in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
                    stream.seek(start)
                    digest.update(stream.read(_SAMPLE_BYTES))
        except OSError as error:
            return f"unreadable: {error.strerror}"
        return digest.hexdigest()[:16]


def files_under(folder: Path) -> Iterator[Path]:
    """In order, without hidden ones such as the `._NAME` that macOS leaves beside each."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        # Reading a pipe would never end. A broken link is kept, to be named as a bad file.
        yield from (file for file in files if file.is_file() or not file.exists())


class BadFileError(InputError):
    """One video's file cannot be used. The others may be fine."""


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def with_subtitles(paths: Iterable[Path]) -> list[VideoFile]:
    paths = list(paths)
    beside = {folder: _subtitles_in(folder) for folder in {path.parent for path in paths}}
    # Some transcribers keep the video's suffix, as in `clip.mp4.srt`.
    own = ([*beside[p.parent].get(p.stem, ()), *beside[p.parent].get(p.name, ())] for p in paths)
    return [VideoFile(path, tuple(files)) for path, files in zip(paths, own, strict=True)]


def _subtitles_in(folder: Path) -> dict[str, list[Path]]:
    try:
        files = sorted(f for f in folder.iterdir() if f.suffix.lower() in SUBTITLE_SUFFIXES)
    except OSError:
        return {}
    found = defaultdict(list)
    for file in sorted(files, key=lambda file: file.stem.count(".")):
        for video_id in readings(file.stem):
            found[video_id].append(file)
    return found


def find_videos(folder: Path) -> dict[str, VideoFile]:
    """The videos in a folder and its subfolders, by id: the file's name without its suffix."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of videos")
    videos: dict[str, VideoFile] = {}
    problems = []
    for video in with_subtitles(filter(is_video, files_under(folder))):
        first = videos.setdefault(video.id, video)
        if first is not video:
            problems.append(f"{first.path} and {video.path} have the same id, {video.id}")
    raise_problems(str(folder), problems)
    return videos
