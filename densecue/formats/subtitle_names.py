"""What the tags in a name such as `clip.en.sdh.srt` say, and which language a code means."""

import re
from functools import cache
from typing import NamedTuple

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


class Tags(NamedTuple):
    language: str | None = None
    is_forced: bool = False
    """Forced subtitles hold only signs and foreign lines."""


def readings(stem: str) -> dict[str, Tags]:
    """Each id that a subtitle file may serve, the longest first, and what the rest then says.

    The tags are flags and at most one language, in any order.
    """
    found, words = {stem: Tags()}, stem.split(".")
    for cut in range(len(words) - 1, 0, -1):
        tags = [word.lower() for word in words[cut:]]
        others = [word for word in words[cut:] if word.lower() not in _FLAGS]
        if len(others) > 1 or not all(language_code(w) or _CODE_LIKE.fullmatch(w) for w in others):
            break
        # `hi` alone is Hindi. Beside a language, it marks a file for the hard of hearing.
        language = language_code(others[0]) if others else "hi" if "hi" in tags else None
        found[".".join(words[:cut])] = Tags(language, not _FORCED.isdisjoint(tags))
    return found


def untagged(stem: str) -> str:
    """The id, where no list of videos can tell: only a known language or flag is taken off."""
    ids = (
        video_id
        for video_id in readings(stem)
        if (first := stem[len(video_id) + 1 :].split(".")[0]).lower() in _FLAGS
        or language_code(first)
    )
    return min(ids, key=len, default=stem)
