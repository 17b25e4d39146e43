"""The errors that densecue raises on purpose, and the checks that a user may allow."""

import os
import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches

_PROBLEMS_SHOWN = 20
_SECRET_VARIABLE = re.compile(r"(SECRET_ACCESS_KEY|PASSWORD|TOKEN)$")
# Hiding anything shorter would blank out ordinary words and numbers.
_SHORTEST_SECRET = 6

Allow = str | Collection[str]
"""The name of a check that may not refuse, or several."""


class DensecueError(Exception):
    """A failure whose message is meant for the user. The command line exits with 1."""


class InputError(DensecueError, ValueError):
    """A file, setting or request is wrong. The command line exits with 2."""


class TransientError(DensecueError):
    """A process or a node went away. The same work may succeed if it is started again."""


class HaltError(DensecueError):
    """A fault that every trial would meet, such as a full disk. The job stops, to be continued."""


class DamageError(HaltError, InputError):
    """A file that a job rests on is gone, unreadable or changed. No trial is to blame."""


class CrashError(DensecueError):
    """A failure that no check foresaw: a bug, or a process that keeps dying."""


def without_secrets(text: str) -> str:
    """Libraries quote addresses and settings in their errors, passwords included."""
    for name, value in os.environ.items():
        if _SECRET_VARIABLE.search(name) and len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, "***")
    return re.sub(r"(?<=://)[^/\s]*@|(?<=password=)[^&\s]+", "", text)


def raise_problems(subject: str, problems: Sequence[str]) -> None:
    """Raise one error that lists the problems, so that a user can fix them in one pass."""
    if not problems:
        return
    if len(problems) == 1:
        raise InputError(f"{subject}: {problems[0]}")
    lines = [f"  - {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"  ... and {len(problems) - _PROBLEMS_SHOWN} more")
    raise InputError("\n".join([f"{subject}: {len(problems)} problems", *lines]))


def suggest(word: str, choices: Sequence[str]) -> str:
    """A sentence that offers the closest choice, or all of them when none is close."""
    close = get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."


def allowed(names: Allow, checks: Sequence[str]) -> frozenset[str]:
    """What a user gave as `allow`, which may name only these checks."""
    names = [names] if isinstance(names, str) else names
    if not isinstance(names, Collection):
        raise InputError(f"allow is {names!r}, not a list of names")
    for name in map(str, names):
        if name not in checks:
            raise InputError(f"there is no check {name} to allow. {suggest(name, checks)}")
    return frozenset(names)


def how_to_allow(check: str) -> str:
    return f'To go on, give --allow {check}, or in Python or a request\'s params allow=["{check}"].'


def refuse(check: str, allow: Collection[str], problem: str) -> None:
    """Raise `problem`, a whole sentence, and say how to allow it, unless that has been done."""
    if check not in allow:
        raise InputError(f"{problem} {how_to_allow(check)}")
