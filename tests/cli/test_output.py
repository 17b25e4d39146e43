"""Tables, progress, and output that cannot be written."""

import errno
import io
import logging
import os
import re
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from densecue import progress
from densecue.cli import main, showing_log
from densecue.files import atomic_file
from densecue.jobs.texts import table
from tests.data.commands import CASES, run

INSPECT = ["inspect", CASES / "plain.ass", "--json"]
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


def densecue(arguments, stdout):
    command = [sys.executable, "-m", "densecue", *arguments]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    ended = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, env=buffered)
    return ended.returncode, ended.stderr


@pytest.mark.parametrize("arguments", [INSPECT, ["--help"]])
def test_a_closed_pipe_ends_a_command_quietly(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed:
        assert densecue(arguments, closed) == (128 + signal.SIGPIPE, "")


@needs_full_device
def test_full_standard_output_gets_one_line():
    with open("/dev/full", "w") as full:
        code, error = densecue(INSPECT, full)
    cause = os.strerror(errno.ENOSPC)
    assert (code, error) == (1, f"densecue: error: cannot write to standard output: {cause}\n")


def write_to_full_disk(folder):
    with atomic_file(folder / "result.json"):
        Path("/dev/full").write_text("x")


def fill_a_database(folder):
    sqlite3.connect(folder / "a.db").executescript("pragma max_page_count=1; create table t (a)")


@needs_full_device
@pytest.mark.parametrize(
    ("work", "cause"), [(write_to_full_disk, "result.json"), (fill_a_database, "is full")]
)
def test_a_full_disk_gets_one_line(tmp_path, capsys, monkeypatch, work, cause):
    monkeypatch.setattr("densecue.jobs.inspect_job.inspect", lambda **_: work(tmp_path))
    code, _, error = run(capsys, *INSPECT)
    (line,) = error.splitlines()
    assert code == 1
    assert cause in line


def test_a_full_disk_gets_one_line_though_report_has_no_output(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("densecue.jobs.report_job.report", lambda **_: fill_a_database(tmp_path))
    code, _, error = run(capsys, "report", "first")
    assert (code, len(error.splitlines())) == (1, 1)


def test_flags_are_not_abbreviated(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--vers"])


def test_a_table_keeps_text_as_text_and_lines_up_wide_letters():
    long = "x " * 200 + "y"
    lines = table(["[b]id", "caption"], [["ねぎ", "[/b] :dog: \x1b[2J"], ["a", long]]).split("\n")
    assert lines[:2] == ["[b]id  caption", f"-----  {'-' * len(long)}"]
    assert lines[2:] == [r"ねぎ   [/b] :dog: \x1b[2J", f"a      {long}"]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr("rich.console.monotonic", lambda: clock.now)
    progress._bars.cache_clear()
    yield clock
    progress._bars.cache_clear()


def test_a_log_gets_plain_lines_with_the_time_left(clock, caplog):
    with caplog.at_level(logging.INFO):
        # Forty were done by an earlier start, and say nothing of the pace.
        for done in range(40, 47):
            progress.advance("trial 1", done, 100, "steps")
            clock.now += 8 if done == 40 else 16
    assert caplog.messages == [
        "trial 1: 43 of 100 steps, about 0:15:12 left",
        "trial 1: 45 of 100 steps, about 0:14:40 left",
    ]


def test_a_terminal_gets_bars_below_the_lines(clock, monkeypatch):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setattr(sys, "stderr", terminal)
    with progress.on_terminal(), showing_log():
        for done in range(3):
            progress.advance("[trial] 1", done, 6, "steps")
            clock.now += 4
        logging.getLogger("densecue").info("epoch 1 [/done]\x1b[2J")
    shown = terminal.getvalue()
    assert re.search(r"epoch 1 \[/done]\\x1b.*\[trial] 1.*━.*about 0:00:16 left", shown, re.DOTALL)
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
