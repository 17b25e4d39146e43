"""Turn a caption into the words that the metrics compare, as pycocoevalcap does with Java."""

import re
from functools import lru_cache

from densecue.metrics.token_rules import RULES

# Bracket tokens are not here: pycocoevalcap lists them in capitals, after it has lowered the case.
_DROPPED = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
# Line breaks would put the Java tokenizer's output out of step with its input.
_BLANKED = re.compile(r"[\n\v\f\r]|[^\x00-\x7f]")
# Most of any caption: words between spaces, which only a few rules could split.
_PLAIN_WORDS = re.compile(
    r"(?:(?!(?i:cannot|gonna|gotta|wanna|gimme|lemme))[A-Za-z]+(?=[ \n])|[ \t]+)+", re.ASCII
)
# Rules look no further ahead, which keeps the time linear in a caption's length.
_LONGEST_TOKEN = 500


@lru_cache(maxsize=1 << 14)
def tokenize(caption: str) -> str:
    """Lower-case tokens, without punctuation, joined by spaces."""
    text = _BLANKED.sub(" ", caption)
    end = len(text)
    text += "\n\n"  # Context for the rules that need some after a token.
    tokens: list[str] = []
    position = 0
    while position < end:
        if plain := _PLAIN_WORDS.match(text, position):
            tokens += plain[0].lower().split()
            position = plain.end()
        else:
            token, position = _next_token(text, position)
            if token:
                tokens.append(token.lower())
    line = " ".join(tokens).rstrip()
    return " ".join([token for token in line.split(" ") if token not in _DROPPED])


def _next_token(text: str, position: int) -> tuple[str, int]:
    matches = (
        (match, rule.spell)
        for rule in RULES
        if (match := rule.pattern.match(text, position, position + _LONGEST_TOKEN))
    )
    match, spell = max(matches, key=lambda found: found[0].end())
    return spell(match[1]), match.end(1)
