"""What the tags in a name such as `clip.en.sdh.srt` say, and which language a code means."""

import re
from dataclasses import dataclass
from functools import cache

from iso639 import Lang, is_language

_FORCED = frozenset({"forced", "foreign", "signs"})
_FLAGS = _FORCED | {"sdh", "cc", "hi", "default", "full", "auto"}
# YouTube and Whisper use these, which are retired or have no two-letter code.
_OTHER_CODES = {"iw": "he", "jw": "jv", "fil": "tl", "yue": "yue", "haw": "haw"}
_CODE_LIKE = re.compile(r"[a-z]{2,3}(-\w+)?")


@cache
def language_code(tag: str) -> str | None:
    """`de` for `de`, `de-AT`, `ger`, `deu` or `German`. None for `und`, and for other words."""
    word = re.split(r"[-_]", tag)[0].lower()
    name = word if len(word) <= 3 else word.capitalize()
    return _OTHER_CODES.get(word) or (is_language(name) and Lang(name).pt1) or None


@dataclass(frozen=True)
class Tags:
    language: str | None = None
    is_forced: bool = False
    """Forced subtitles hold only signs and foreign lines."""


def readings(stem: str) -> dict[str, Tags]:
    """Each id that a subtitle file may serve, the longest first, and what the rest then says."""
    found, words = {stem: Tags()}, stem.split(".")
    for cut in range(len(words) - 1, 0, -1):
        first, *flags = words[cut:]
        if not _FLAGS.issuperset(flag.lower() for flag in flags):
            break
        # `hi` alone is Hindi. After a language, it marks a file for the hard of hearing.
        language = language_code(first)
        if language or first.lower() in _FLAGS or _CODE_LIKE.fullmatch(first):
            is_forced = not _FORCED.isdisjoint(word.lower() for word in words[cut:])
            found[".".join(words[:cut])] = Tags(language, is_forced)
    return found


def untagged(stem: str) -> str:
    """The id, where no list of videos can tell: only a known language or flag is taken off."""
    ids = (
        video_id
        for video_id, tags in readings(stem).items()
        if tags.language or stem[len(video_id) + 1 :].split(".")[0].lower() in _FLAGS
    )
    return min(ids, key=len, default=stem)
