"""One video's id, as different files spell it."""

import re
import unicodedata
from collections.abc import Container

from densecue.errors import InputError

VIDEO_SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4"),
    *(".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"),
)
_EITHER_CASE = (*VIDEO_SUFFIXES, *(suffix.upper() for suffix in VIDEO_SUFFIXES))
# Vid2Seq's release of ViTT puts the number of the annotation set before the YouTube id.
_NUMBERED_SET = re.compile(r"\d_([\w-]{11})", re.ASCII)


def without_video_suffix(video_id: str) -> str:
    stem, _, suffix = video_id.rpartition(".")
    return stem if stem and f".{suffix.lower()}" in VIDEO_SUFFIXES else video_id


def matching_id(video_id: str, known: Container[str]) -> str | None:
    """The id as `known` spells it: with or without the prefix `v_` and a video file's suffix."""
    if video_id in known:
        return video_id
    if not video_id:
        return None
    stem = without_video_suffix(video_id)
    names = [video_id, stem]
    if numbered := _NUMBERED_SET.fullmatch(stem):
        names.append(numbered[1])
    if not video_id.isascii():  # macOS stores the accents of a file's name apart from the letters.
        names += [unicodedata.normalize(form, name) for name in names for form in ("NFC", "NFD")]
    spellings = dict.fromkeys(s for n in names for s in (n, n.removeprefix("v_"), f"v_{n}"))
    for spelling in spellings:
        if spelling in known:
            return spelling
    if stem != video_id:
        return None
    files = [name + end for name in spellings for end in _EITHER_CASE if name + end in known]
    if len(files) > 1:
        raise InputError(f"the id {video_id} could be {' or '.join(files)}; write it in full")
    return files[0] if files else None
