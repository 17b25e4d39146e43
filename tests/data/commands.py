"""Run commands in this process, on the files of `tests/cases`."""

import json
from pathlib import Path

from densecue.cli import main

CASES = Path(__file__).parents[1] / "cases"


def expected(name):
    return json.loads((CASES / f"{Path(name).stem}.expected.json").read_bytes())


def run(capsys, *arguments):
    """The exit code, standard output and standard error."""
    return main(list(map(str, arguments))), *capsys.readouterr()


def refusal(capsys, *arguments):
    code, output, error = run(capsys, *arguments)
    assert (code, output) == (2, "")
    return error


def columns(**named):
    return [f"--column={role}={name}" for role, name in named.items()]
