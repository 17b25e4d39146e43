"""Find videos and their subtitles, and tell the files that densecue wrote from a user's."""

import hashlib
import json
import os
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count, filterfalse
from pathlib import Path

from densecue.errors import InputError, raise_problems
from densecue.files import fingerprint_path, read_bytes
from densecue.formats.subtitles import (
    SUBTITLE_SUFFIXES,
    UNREAD_SUBTITLE_SUFFIXES,
    Tags,
    language_code,
    readings,
)
from densecue.identifiers import VIDEO_SUFFIXES, inner_id

_SAMPLE_BYTES = 2**16
# In order of preference. ASS rounds its times and adds signs, so it comes after the plain formats.
_SIDECARS = (*SUBTITLE_SUFFIXES, *UNREAD_SUBTITLE_SUFFIXES)
RECORD = ".densecue-written"
"""In a folder of results. It has a line of JSON for each file that was written there."""
_SUBTITLES = (".srt", ".vtt")
# A correction leaves a cue's times or its text, and other subtitles have neither.
_SHARED_LINES = 1 / 3


class BadFileError(InputError):
    """One video's file cannot be used. The others may be fine."""


@dataclass(frozen=True)
class VideoFile:
    path: Path
    subtitles: tuple[Path, ...] = ()
    """`NAME.srt` or `NAME.vtt` first, and then those with tags, such as `NAME.en.srt`."""
    folder: str = ""
    """Its folder within the one that the user gave, such as `week1/`."""
    has_namesake: bool = False

    @property
    def id(self) -> str:
        """The file's name without its suffix, after its folder if another video has that name."""
        return self.folder + self.path.stem if self.has_namesake else self.path.stem

    def subtitle_files(self, language: str | None) -> dict[Path, str | None]:
        """Each with the language in its name, those in `language` first. Never forced subtitles."""
        wanted = language and (language_code(language) or language)
        tags = {file: self._tags(file) for file in self.subtitles}
        files = {file: each.language for file, each in tags.items() if not each.is_forced}

        def rank(file: Path) -> tuple[bool, ...]:
            # Between `pt-BR` and `pt-PT`, the name as it was given decides.
            return files[file] != wanted, bool(files[file]) and f".{language}" not in file.stem

        return {file: files[file] for file in sorted(files, key=rank)} if wanted else files

    def _tags(self, file: Path) -> Tags:
        found = readings(file.stem).items()
        names = _names(self.path)
        return next(
            tags for name, tags in found if name in names or inner_id(name) == self.path.stem
        )

    def stamp(self) -> str | None:
        """A hash of the size and three samples, or None if the file cannot be read.

        Unlike the file's time, it survives a copy.
        """
        try:
            size = self.path.stat().st_size
            digest = hashlib.sha256(str(size).encode())
            with self.path.open("rb") as stream:
                for start in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
                    stream.seek(start)
                    digest.update(stream.read(_SAMPLE_BYTES))
        except OSError:
            return None
        return digest.hexdigest()[:16]


def files_under(folder: Path) -> Iterator[Path]:
    """In order, without hidden ones such as the `._NAME` that macOS leaves beside each."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        # Reading a pipe would never end. A broken link is kept, to be named as a bad file.
        yield from (file for file in files if os.path.isfile(file) or not os.path.exists(file))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def folders_within(files: Mapping[Path, Path]) -> dict[Path, str]:
    """Each file's folder, from the root that it was found under, as in `a/b/`.

    Where that leaves two files in one place, it starts at the folder that holds them both.
    """
    places = defaultdict(list)
    for file, root in files.items():
        places[file.parent.relative_to(root), file.stem].append(file)
    folders = {}
    for (folder, _), rivals in places.items():
        roots = [Path(os.path.abspath(files[file])) for file in rivals]
        common = os.path.commonpath(roots)
        for file, root in zip(rivals, roots, strict=True):
            parts = (root.relative_to(common) / folder).parts
            folders[file] = "".join(f"{part}/" for part in parts)
    return folders


def video_files(files: Mapping[Path, Path]) -> list[VideoFile]:
    """`files` gives the root that each was found under."""
    folders, names = folders_within(files), Counter(file.stem for file in files)
    return [
        replace(video, folder=folders[video.path], has_namesake=names[video.id] > 1)
        for video in with_subtitles(files)
    ]


def with_subtitles(paths: Iterable[Path]) -> list[VideoFile]:
    paths = list(paths)
    beside = {folder: _subtitles_in(folder) for folder in {path.parent for path in paths}}
    videos = []
    for path in paths:
        by_name, by_inner_id = beside[path.parent]
        files = [file for name in _names(path) for file in by_name.get(name, ())]
        videos.append(VideoFile(path, (*files, *by_inner_id.get(path.stem, ()))))
    return videos


def _names(video: Path) -> list[str]:
    """What a video's subtitle files may be called, before their tags."""
    # Some transcribers keep the video's suffix, as in `clip.mp4.srt`.
    names = [video.stem, video.name]
    return [*names, inner] if (inner := inner_id(video.stem)) else names


def _subtitles_in(folder: Path) -> tuple[dict[str, list[Path]], dict[str, list[Path]]]:
    """By each id that they may serve, and by the ID of those named `Title [ID]`.

    Those that `caption` wrote are a model's output, and no speech.
    """
    try:
        files = sorted(f for f in folder.iterdir() if f.suffix.lower() in _SIDECARS)
    except OSError:
        return {}, {}
    found, titled = defaultdict(list), defaultdict(list)
    files.sort(key=lambda file: (file.stem.count("."), _SIDECARS.index(file.suffix.lower())))
    for file in filterfalse(Written(folder).holds_captions, files):
        for video_id in readings(file.stem):
            found[video_id].append(file)
            if inner := inner_id(video_id):
                titled[inner].append(file)
    return found, titled


def find_videos(folder: Path) -> dict[str, VideoFile]:
    """The videos in a folder and its subfolders, by id."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of videos")
    videos: dict[str, VideoFile] = {}
    problems = []
    for video in video_files(dict.fromkeys(filter(is_video, files_under(folder)), folder)):
        first = videos.setdefault(video.id, video)
        if first is not video:
            problems.append(f"{first.path} and {video.path} have the same id, {video.id}")
    raise_problems(str(folder), problems)
    return videos


def require_videos(folder: Path) -> dict[str, VideoFile]:
    videos = find_videos(folder)
    if not videos:
        raise InputError(f"{folder} holds no video ({' '.join(VIDEO_SUFFIXES)})")
    return videos


class Written:
    """The files that densecue wrote in a folder, as its hidden record lists them."""

    def __init__(self, folder: Path) -> None:
        self._record = folder / RECORD
        self._hashes: set[str] = set()
        self._lines: dict[str, list[set[int]]] = defaultdict(list)
        with suppress(InputError):
            for entry in read_bytes(self._record).splitlines():
                with suppress(ValueError, TypeError):  # A kill may cut an entry short.
                    self._add(*json.loads(entry))

    def _add(self, name: str, content: str, lines: Iterable[int]) -> None:
        self._hashes.add(content)
        self._lines[name].append(set(lines))

    def is_replaceable(self, file: Path) -> bool:
        """Whether writing it loses nothing of a user's."""
        return not file.is_file() or fingerprint_path(file) in self._hashes

    def was_corrected(self, file: Path) -> bool:
        return file.name in self._lines and not self.is_replaceable(file)

    def free_name(self, file: Path) -> Path:
        """The file if it is replaceable, or else the first such of NAME-2, NAME-3 and so on."""
        names = (file.with_stem(f"{file.stem}-{n}") if n > 1 else file for n in count(1))
        return next(filter(self.is_replaceable, names))

    def holds_captions(self, subtitles: Path) -> bool:
        """Whether `caption` wrote this subtitle file, even if it was corrected since."""
        if not self._hashes:
            return False
        try:
            content, lines = fingerprint_path(subtitles), _line_hashes(subtitles)
        except InputError:
            return False
        return content in self._hashes or any(
            len(lines & ours) > _SHARED_LINES * len(ours) for ours in self._lines[subtitles.name]
        )

    @contextmanager
    def writing(self, file: Path) -> Iterator[Path]:
        """Yield a path to write, which then becomes `file`.

        The entry comes first, so that a kill leaves no file off the record.
        """
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".partial-") as folder:
            yield (scratch := Path(folder, file.name))
            lines = sorted(_line_hashes(scratch)) if file.suffix.lower() in _SUBTITLES else []
            entry = file.name, fingerprint_path(scratch), lines
            if entry[1] not in self._hashes or file.name not in self._lines:
                with self._record.open("a", encoding="utf-8") as record:
                    record.write(f"\n{json.dumps(entry)}")
                self._add(*entry)
            # A file that would stay the same keeps its time, so that nothing publishes it again.
            if not (file.is_file() and fingerprint_path(file) == entry[1]):
                scratch.replace(file)


def require_replaceable(files: Iterable[Path], flag: str) -> None:
    written = cache(Written)
    raise_problems(
        f"nothing was overwritten. Give {flag} another place, or go on with --allow overwrite",
        [
            f"{file} was corrected, or is not on record as densecue's own"
            for file in files
            if not written(file.parent).is_replaceable(file)
        ],
    )


def _line_hashes(subtitles: Path) -> set[int]:
    lines = map(bytes.strip, read_bytes(subtitles).splitlines())
    return {zlib.crc32(line) for line in lines if line and not line.isdigit() and line != b"WEBVTT"}
