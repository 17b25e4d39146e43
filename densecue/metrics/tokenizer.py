"""NLTK's Treebank tokenizer, brought close to the one that the reference scorers use.

The rules added here come from comparing outputs with pycocoevalcap's jar, run as a black box.
`benchmarks/tokenizer_agreement.py` repeats that comparison.
"""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

# pycocoevalcap's list also names the brackets, but in upper case, so they are never dropped.
_PUNCTUATION = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])

# What the jar keeps in one piece and NLTK would split.
_WHOLE = re.compile(
    r"""(
      (?<![\w./-]) \d+ [ ] \d+/\d+                        # 1 1/2
    | (?<![\w.'-]) (?:[a-z]\.)+ (?![a-z])                 # J. and U.S.
    | \b (?:etc|mrs?|dr|st|co|corp|inc) \. (?![a-z])      # etc.
    | \b (?-i: [A-Z]+ & [A-Z]+ )                          # R&B
    | (?<!\w) '(?:cause|em|n'|\d\ds)(?!\w) | \by'(?=all)  # 'cause and y'all
    | </? [a-z][\w-]* >                                   # <unk>
    | (?<![^\s"(]) \w [^\s"(@]* @ [^\s"().,]+ (?:\.\w+)*  # me@example.com, and the filler
    | [@\#] [a-z]\w*                                      # @name and #topic
    | [?!]{2,} | \*+ | \#+
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# What the jar sets apart and NLTK would leave on a word.
_APART = re.compile(
    r"""
      [+=|~^\\`] | --
    | (?<!\w) (?:/|-(?!\d)) | [-/] (?!\w)      # a hyphen or slash that joins nothing
    | \. (?=\.) | (?<=\.) \.                   # each of several dots
    | (?<!\w) ' (?!(?:s|m|d|ll|re|ve)\b)       # an opening quote
    | (?<=\d) ' (?=\d)                         # 6'2
    | (?<![\w.,:-]) \d+ [.,:] \d+ (?=[a-z])    # 1.5cm
    """,
    re.VERBOSE,
)


def plain_text(sentence: str) -> str:
    """The protocols read non-ASCII characters as spaces. So are line breaks here."""
    return re.sub(r"[^\x00-\x7f]|[\n\r\v\f]", " ", sentence)


def without_punctuation(tokens: Iterable[str]) -> str:
    return " ".join(token for token in tokens if token not in _PUNCTUATION)


@lru_cache(maxsize=1 << 16)
def tokenize(sentence: str) -> str:
    """The lower-cased tokens of a caption, without punctuation, joined by spaces."""
    tokens: list[str] = []
    for index, part in enumerate(_WHOLE.split(plain_text(sentence))):
        if index % 2:
            tokens.append(part.lower().replace(" ", "\N{NO-BREAK SPACE}"))
        else:
            for word in _APART.sub(r" \g<0> ", part.lower()).split():
                tokens += _split_word(word)
    return without_punctuation(tokens)


@lru_cache(maxsize=1 << 16)
def _split_word(word: str) -> tuple[str, ...]:
    # Word by word, because NLTK takes the full stop only off the end of its input.
    return tuple(token.lower() for token in _treebank().tokenize(word, convert_parentheses=True))


@cache
def _treebank() -> Any:
    from nltk.tokenize import TreebankWordTokenizer  # Slow to import.

    return TreebankWordTokenizer()
