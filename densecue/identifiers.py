"""The one rule by which two spellings of a video's id are the same video."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from densecue.errors import InputError

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"),
)
# Vid2Seq's release of ViTT puts the number of the annotation set before the YouTube id.
_NUMBERED_SET = re.compile(r"\d_([\w-]{11})", re.ASCII)
# yt-dlp names a download `Title [ID]`, and one that it did not merge `Title [ID].f137`.
_DOWNLOAD = re.compile(r".*\[([^\[\]\s]+)\](?:\.f[\w-]+)?")
# Anything shorter in brackets, such as `HD` or `1080p`, is often shared by different videos.
_SHORTEST_DOWNLOAD_ID = 6


def without_video_suffix(video_id: str) -> str:
    stem, _, suffix = video_id.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in VIDEO_SUFFIXES else video_id


class _Parts(NamedTuple):
    folders: tuple[str, ...]
    """The innermost first."""
    name: str
    suffix: str


def _parts(video_id: str) -> _Parts:
    # macOS stores the accents of a file's name apart from the letters.
    *folders, file = re.split(r"[/\\]", unicodedata.normalize("NFC", video_id))
    name = without_video_suffix(file)
    named = tuple(folder for folder in reversed(folders) if folder.strip("."))
    return _Parts(named, name, file[len(name) :].lower())


def _paths_agree(first: _Parts, second: _Parts) -> bool:
    return all(a == b for a, b in zip(first.folders, second.folders, strict=False))


def in_other_folders(first: str, second: str) -> bool:
    """Whether neither path is the end of the other, as with `monday/a` and `tuesday/a`."""
    return not _paths_agree(_parts(first), _parts(second))


def inner_id(name: str) -> str | None:
    """The id within a name that has a set's number before it, or a title as yt-dlp writes it."""
    found = _NUMBERED_SET.fullmatch(name) or _DOWNLOAD.fullmatch(name)
    return found[1] if found else None


def _other_names(name: str) -> list[str]:
    """The likeliest first."""
    names = [name, inner] if (inner := inner_id(name)) else [name]
    # The prefix is added as well as removed: a YouTube id may itself begin with "v_".
    return list(dict.fromkeys(s for n in names for s in (n, n.removeprefix("v_"), f"v_{n}")))


def core_name(video_id: str) -> str:
    """What all spellings of an id share. Bundles store hashes of it, so it must not change."""
    name = _parts(video_id).name
    inner = inner_id(name) or ""
    return re.sub("^(v_)+", "", inner if len(inner) >= _SHORTEST_DOWNLOAD_ID else name)


def folders_of(video_id: str) -> tuple[str, ...]:
    """The innermost first."""
    return _parts(video_id).folders


class IdIndex:
    """Known ids, found with or without folders, `v_`, a set's number, a title and a suffix."""

    def __init__(self, known: Iterable[str]) -> None:
        self._parts = {known_id: _parts(known_id) for known_id in known}
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_inner_id: dict[str, list[str]] = defaultdict(list)
        for known_id, parts in self._parts.items():
            self._by_name[parts.name].append(known_id)
            if inner := inner_id(parts.name):
                self._by_inner_id[inner].append(known_id)

    def candidates(self, video_id: str, any_suffix: bool = False) -> list[str]:
        """The known ids that fit best. More than one means that the id is ambiguous."""
        if video_id in self._parts:
            return [video_id]
        wanted = _parts(video_id)
        names = _other_names(wanted.name) if wanted.name else []
        groups = [self._by_name.get(name, []) for name in names]
        if not inner_id(wanted.name):
            groups += [self._by_inner_id.get(name, []) for name in names]
        elif _NUMBERED_SET.fullmatch(wanted.name):
            inner = (id_ for name in names for id_ in self._by_inner_id.get(name, []))
            groups.append([id_ for id_ in inner if _DOWNLOAD.fullmatch(self._parts[id_].name)])
        for group in groups:
            by_distance = defaultdict(list)
            for known_id in group:
                known = self._parts[known_id]
                conflict = bool(known.suffix and wanted.suffix) and known.suffix != wanted.suffix
                if _paths_agree(wanted, known) and (any_suffix or not conflict):
                    shared = min(len(wanted.folders), len(known.folders))
                    is_deeper = len(known.folders) > shared
                    distance = -shared, is_deeper, conflict, known.suffix != wanted.suffix
                    by_distance[distance].append(known_id)
            if by_distance:
                return sorted(by_distance[min(by_distance)])
        return []

    def match(self, video_id: str, any_suffix: bool = False) -> str | None:
        """The id as it is known."""
        found = self.candidates(video_id, any_suffix)
        if len(found) > 1:
            raise InputError(f"the id {video_id} could be {' or '.join(found)}; write it in full")
        return found[0] if found else None


def pair_ids(ids: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Each of `ids` that has a counterpart, as `known` spells it.

    `a.mkv` pairs with `a.mp4`, as after a conversion, only if neither has a closer counterpart.
    """
    pairs: dict[str, str] = {}
    for any_suffix in (False, True):
        taken = set(pairs.values())
        index = IdIndex(known_id for known_id in known if known_id not in taken)
        for video_id in ids:
            if video_id not in pairs and (found := index.match(video_id, any_suffix)) is not None:
                pairs[video_id] = found
    return pairs
