"""The protocols' tokenizers for English, and how to tell that references need the Unicode rule.

The rules added here come from comparing outputs with pycocoevalcap's jar, run as a black box.
`benchmarks/tokenizer_agreement.py` repeats that comparison.
"""

import re
import shutil
import subprocess
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from importlib.resources import files

import regex

from densecue.errors import DensecueError
from densecue.metrics.mistakes import EventsByVideo, all_captions
from densecue.schema import ScoringTokenizer
from densecue.words import split_words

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

GET_JAVA = (
    "install a Java runtime and put `java` on PATH "
    "(Debian and Ubuntu: `apt install default-jre-headless`; conda: `conda install openjdk`)"
)
JAVA_OPTIONS = (
    "-XX:-UsePerfData",  # A killed JVM would leave this file behind.
    "-Dfile.encoding=UTF-8",
    "-Duser.language=en",  # The locale decides how Java lower-cases.
    "-Duser.country=US",
)
_PROGRAM = ("edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase")
# The jar looks past the end of a line, so a neutral one shields each caption from the next.
_SEPARATOR = "zz"
_REMEDY = f"Use the nltk tokenizer, or {GET_JAVA}"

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


def _ascii_only(sentence: str) -> str:
    """With a space for each non-ASCII character, as in the protocols, and for each line break."""
    return re.sub(r"[^\x00-\x7f]|[\n\r\v\f]", " ", sentence)


def _without_punctuation(tokens: Iterable[str]) -> str:
    return " ".join(token for token in tokens if token not in _PUNCTUATION)


@lru_cache(maxsize=1 << 16)
def tokenize(sentence: str) -> str:
    """The lower-cased tokens of a caption, without punctuation, joined by spaces."""
    tokens: list[str] = []
    for index, part in enumerate(_WHOLE.split(_ascii_only(sentence))):
        if index % 2:
            tokens.append(part.lower().replace(" ", "\N{NO-BREAK SPACE}"))
        else:
            for word in _APART.sub(r" \g<0> ", part.lower()).split():
                tokens += _split_word(word)
    return _without_punctuation(tokens)


@lru_cache(maxsize=1 << 16)
def _split_word(word: str) -> tuple[str, ...]:
    from nltk.tokenize import TreebankWordTokenizer  # Slow to import.

    # Word by word, because NLTK takes the full stop only off the end of its input.
    tokens = TreebankWordTokenizer().tokenize(word, convert_parentheses=True)
    return tuple(token.lower() for token in tokens)


def jar_path(name: str) -> str:
    return str(files("pycocoevalcap") / name)


def jar_command() -> list[str]:
    """The command that runs Stanford's tokenizer. Raises if Java is missing."""
    if not (java := shutil.which("java")):
        raise DensecueError(f"the stanford tokenizer needs `java` on PATH. {_REMEDY}")
    return [java, *JAVA_OPTIONS, "-cp", jar_path("tokenizer/stanford-corenlp-3.4.1.jar"), *_PROGRAM]


def tokenize_with_jar(sentences: Iterable[str]) -> dict[str, str]:
    """Each distinct sentence's tokens, from one run of Java that touches no file."""
    distinct = list(dict.fromkeys(sentences))
    text = "".join(f"{_ascii_only(sentence)}\n{_SEPARATOR}\n" for sentence in distinct)
    run = subprocess.run(jar_command(), input=text.encode(), capture_output=True, check=False)
    if run.returncode:
        output = (run.stderr or run.stdout).decode(errors="replace").strip()[:300]
        raise DensecueError(f"the stanford tokenizer's Java failed ({output}). {_REMEDY}")
    lines = run.stdout.decode(errors="replace").splitlines()
    if len(lines) != 2 * len(distinct) or any(line != _SEPARATOR for line in lines[1::2]):
        raise DensecueError("the stanford tokenizer did not return one line for each caption")
    return {
        sentence: _without_punctuation(line.rstrip().split(" "))
        for sentence, line in zip(distinct, lines[::2], strict=True)
    }


def choose_tokenizer(references: Sequence[EventsByVideo]) -> ScoringTokenizer:
    """What `auto` means: `nltk` for English references, and `unicode` for any others."""
    captions = all_captions(references)
    if sum(map(misread_in_ascii(captions).__contains__, captions)) > _STRAY_SHARE * len(captions):
        return "unicode"
    # ASCII loses nothing of Indonesian or of much German, but English rules and METEOR misfit them.
    words = [word for caption in captions for word in _LETTERS.findall(caption.lower())]
    return "nltk" if len(set(words)) < _FEWEST_WORDS or _english_share(words) >= 0.45 else "unicode"


def misread_in_ascii(captions: Iterable[str]) -> set[str]:
    """Those that lose more than a borrowed word's accent when only ASCII is read."""
    by_remains: dict[tuple[str, ...], list[str]] = {}
    for caption in {caption for caption in captions if not caption.isascii()}:
        by_remains.setdefault(tuple(split_words(_ascii_only(caption))), []).append(caption)
    misread: set[str] = set()
    for alike in by_remains.values():
        are_merged = len({tuple(split_words(caption)) for caption in alike}) > 1
        misread.update(alike if are_merged else filter(_is_foreign, alike))
    return misread


def _is_foreign(caption: str) -> bool:
    if _OTHER_SCRIPT.search(caption):
        return True
    words = _LETTERS.findall(caption.lower())
    return not all(word.isascii() for word in words) and _english_share(words) <= 0.5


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
