"""The one rule for words in any language: Unicode's word boundaries (UAX #29).

A letter keeps its marks, and scripts without spaces are split by character.
"""

import unicodedata
from collections.abc import Iterable

import regex

# Unicode keeps a run of katakana together, unlike the other scripts of Japanese.
_BOUNDARY = regex.compile(r"\b|(?=[\p{Katakana}ーｰ])", regex.WORD | regex.VERSION1)
# Unicode counts these signs as punctuation, though they carry meaning: C#, 50%.
_NO_WORD = regex.compile(r"[[\s\p{P}\p{Cc}\p{Cf}]--[#%‰&@]]+", regex.VERSION1)
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}ーｰ]"
_SPACE_WITHIN_UNSPACED = regex.compile(f"(?<={_UNSPACED}) (?={_UNSPACED})")
_BREAK_WITHIN_UNSPACED = regex.compile(f"(?<={_UNSPACED}|[、。，])\n(?={_UNSPACED}|[、。，])")
_SIGNS_OF_NUMBERS = ("-", "/")


def segments(text: str) -> list[str]:
    """The text cut into words, spaces and punctuation. Joined, they are the text again."""
    return [segment for segment in _BOUNDARY.split(text) if segment]


def split_words(text: str) -> list[str]:
    """The words by which texts are compared: normalised, case-folded, and without punctuation.

    Signs and emoji are words, so that `+5` differs from `-5`, and `C++` from `C#`.
    """
    folded = unicodedata.normalize("NFKC", text).casefold().replace("’", "'")
    parts = segments(folded)
    return [
        part
        for part, following in zip(parts, [*parts[1:], ""], strict=False)
        if not _NO_WORD.fullmatch(part) or (part in _SIGNS_OF_NUMBERS and following[:1].isdigit())
    ]


def join_words(words: Iterable[str]) -> str:
    """With spaces between them, except within a script that has none."""
    return _SPACE_WITHIN_UNSPACED.sub("", " ".join(words))


def join_lines(lines: Iterable[str]) -> str:
    """With a space at each break, except within a script that has none."""
    return _BREAK_WITHIN_UNSPACED.sub("", "\n".join(lines)).replace("\n", " ")


def say_the_same(first: str, second: str) -> bool:
    """Whether two captions have at least half of their words in common."""
    ours, theirs = set(split_words(first)), set(split_words(second))
    return 4 * len(ours & theirs) >= len(ours) + len(theirs)
