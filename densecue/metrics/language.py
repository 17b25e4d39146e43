"""Tell whether references are English, which alone the protocols' tokenizers can read."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

import regex

from densecue.metrics.inputs import EventsByVideo, all_captions
from densecue.metrics.tokenizer import plain_text
from densecue.schema import ScoringTokenizer
from densecue.words import split_words

# Letters and digits of other scripts, and emoji, arrows and the like. Not the signs of Latin-1,
# such as ° and ½, which English has too.
_OTHER_SCRIPT = regex.compile(
    r"[[\p{L}\p{Nd}\p{So}\p{Sm}]--[\p{Latin}\x00-\xff™ʼ\ufffd]]", regex.VERSION1
)
_LETTERS = regex.compile(r"[\p{L}\p{M}]{2,}")
# The lexicon's tags for foreign words, and for names and symbols.
_NOT_ENGLISH = (None, "FW", "NNP", "NNPS", "SYM")
# English borrows words such as piñata, so these count less against a caption than unknown ones.
_ACCENTED_WORD_WEIGHT = 1 / 3
# So that a stray caption does not cost a large English data set its comparable figures.
_STRAY_SHARE = 0.01
# Fewer different words than this, all in ASCII, say too little about their language.
_FEWEST_WORDS = 8


def choose_tokenizer(references: Sequence[EventsByVideo]) -> ScoringTokenizer:
    """What `auto` means: `nltk` for English references, and `unicode` for any others."""
    captions = all_captions(references)
    if sum(map(misread_in_ascii(captions).__contains__, captions)) > _STRAY_SHARE * len(captions):
        return "unicode"
    # ASCII loses nothing of Indonesian or of much German, but English rules and METEOR misfit them.
    words = [word for caption in captions for word in _words(caption)]
    return "nltk" if len(set(words)) < _FEWEST_WORDS or _english_share(words) >= 0.45 else "unicode"


def misread_in_ascii(captions: Iterable[str]) -> set[str]:
    """Those that lose more than a borrowed word's accent when only ASCII is read."""
    by_remains: dict[tuple[str, ...], list[str]] = {}
    for caption in {caption for caption in captions if not caption.isascii()}:
        by_remains.setdefault(tuple(split_words(plain_text(caption))), []).append(caption)
    misread: set[str] = set()
    for alike in by_remains.values():
        are_merged = len({tuple(split_words(caption)) for caption in alike}) > 1
        misread.update(alike if are_merged else filter(_is_foreign, alike))
    return misread


def _is_foreign(caption: str) -> bool:
    if _OTHER_SCRIPT.search(caption):
        return True
    words = _words(caption)
    return not all(word.isascii() for word in words) and _english_share(words) <= 0.5


def _words(caption: str) -> list[str]:
    return list(_LETTERS.findall(caption.lower()))


def _english_share(words: Sequence[str]) -> float:
    others = [word for word in words if not _is_english(word)]
    known = len(words) - len(others)
    return known / (known + sum(1 if word.isascii() else _ACCENTED_WORD_WEIGHT for word in others))


@lru_cache(maxsize=1 << 16)
def _is_english(word: str) -> bool:
    from textblob.en import lexicon  # Slow to import.

    bare = regex.sub(r"\p{M}", "", unicodedata.normalize("NFD", word))
    # Without its accents, a short word of any language may spell an English one.
    return (bare == word or len(bare) > 4) and lexicon.get(bare) not in _NOT_ENGLISH
