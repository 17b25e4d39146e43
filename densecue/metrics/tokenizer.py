"""Lower-case a caption, split it as the Penn Treebank does, and drop its punctuation."""

import re

_TOKEN = re.compile(
    r"[a-z]+(?=n't)|n't|'(?:s|m|d|re|ve|ll)\b|\d+(?:[.,:]\d+)+|\w+(?:[-/.]\w+)*|[!?]{2,}|\S"
)
_DROPPED = frozenset("'\"`.?!,:-;")
_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}


def tokenize(caption: str) -> str:
    tokens = _TOKEN.findall(re.sub(r"[^ -~]", " ", caption).lower())
    return " ".join(_BRACKETS.get(token, token) for token in tokens if token not in _DROPPED)
