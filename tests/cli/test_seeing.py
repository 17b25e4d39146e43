"""Progress, `status`, `list`, `--dry-run` and help."""

import io
import logging
import re
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest

from densecue import InputError, progress
from densecue.cli import COMMANDS, _module, _parse, main
from densecue.cli.live import live_progress
from densecue.families import load_recipe
from densecue.runs.driver import Driver
from densecue.runs.ledger import TOP, Entry, Ledger
from densecue.runs.messages import Activity
from densecue.runs.recorder import Recorder
from densecue.training.loop import Loop
from tests.local import CPU, SMALL_DEMO, densecue_json, make_job
from tests.report.pages import Page


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_a_log_gets_plain_lines_with_the_time_left(clock, caplog):
    with caplog.at_level(logging.INFO), progress.shown_by(progress.PlainLines()):
        # Forty were done by an earlier start, and say nothing of the pace.
        for done in range(40, 47):
            progress.advance("trial 1", done, 100, "steps")
            clock.now += 10
    assert caplog.messages == [
        "trial 1: 43 of 100 steps, about 0:09:30 left",
        "trial 1: 46 of 100 steps, about 0:09:00 left",
    ]


def test_a_terminal_gets_bars_below_the_lines(clock, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda self: True})()
    with live_progress(terminal) as handler:
        progress.advance("[trial] 1", 0, 4, "steps")
        clock.now += 5
        progress.advance("[trial] 1", 1, 4, "steps")
        handler.emit(logging.makeLogRecord({"msg": "epoch 1 [/done]\x1b[2J", "name": "densecue"}))
    shown = terminal.getvalue()
    assert re.search(r"epoch 1 \[/done]\\x1b.*\[trial] 1.*━.*about 0:00:15 left", shown, re.DOTALL)
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


@pytest.fixture
def running(tmp_path, shared_output):
    """A job of this process, one epoch into three."""
    folder = tmp_path / "first"
    job = make_job("framewise-demo", shared_output, SMALL_DEMO | {"train.epochs": 3}, folder)
    with Ledger.open(folder, {}) as ledger:
        entry = Entry(key=TOP, name="first", kind="run", settings=job.recipe.to_json())
        recorder = Recorder(ledger, ledger.begin(entry), set())
        recorder.record(Activity(2, 6, "steps"))
        recorder.record(next(Loop(job, CPU).epochs()))
        yield ledger


def test_status_shows_a_running_job_and_notices_a_killed_one(running, tmp_path, capsys):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/state.json").write_text("{")
    assert main(["status", "--output", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert re.search(r"first +train +running +epoch 1 of 3 +cider \d", text)
    assert re.search(r"broken +- +unreadable", text)
    assert "2 of 6 steps" in text

    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        running.state.driver = Driver.this_process().model_copy(update={"pid": ended.pid})
    running.save()
    assert densecue_json(capsys, "status", "first", "--output", tmp_path)["status"] == "interrupted"
    assert main(["status", "frist", "--output", str(tmp_path)]) == 2
    assert "Did you mean first?" in capsys.readouterr().err


def test_a_running_job_has_a_report_on_any_split_beside_another_model(
    running, tmp_path, trained_mccl, capsys
):
    usual = densecue_json(capsys, "report", "first", "--output", tmp_path)
    page = Page(running.folder / "report.html")
    assert (usual["videos"], usual["logged"]) == (7, False)
    assert "not finished" in page.text("")
    assert "training loss" in page.text("curves")

    flags = ["--split", "train", "--against", trained_mccl[1], "--output", tmp_path]
    other = densecue_json(capsys, "report", "first", *flags)
    assert (other["videos"], other["split"]) == (21, "train")
    (path,) = running.folder.glob("report-train-against-*.html")
    page = Page(path)
    cider = next(row for row in page.rows("comparison") if row[0] == "cider")
    assert float(cider[3]) == pytest.approx(float(cider[1]) - float(cider[2]), abs=0.11)
    assert cider[5] == "the other is better"
    assert "Other model" in page.text("best")


def test_a_dry_run_shows_the_plan_and_starts_no_job(tmp_path, capsys):
    small = [f"{name}={value}" for name, value in SMALL_DEMO.items()]
    flags = [*small, "train.batch_size=4", "--dry-run", "--output", tmp_path]
    run = densecue_json(capsys, "train", "sali4vid-demo", *flags)
    assert run["settings"]["train"]["batch_size"] == 4
    assert len(run["plan"]["stages"]) == 2
    assert run["plan"]["stages"][1]["steps_per_epoch"] == 6
    (search,) = densecue_json(capsys, "tune", "auto", "dataset=demo", *flags)["searches"]
    plans = [space["first_trial"]["plan"] for space in search["spaces"]]
    assert [plan["trains_on"] for plan in plans] == ["18 videos of train"] * 3
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "shards"}


def test_list_names_the_users_files_too(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trainers").mkdir()
    (tmp_path / "trainers/mine.yaml").write_text("# Longer. Not shown.\nextends: mccl-demo\n")
    listed = densecue_json(capsys, "list")
    about = {entry["name"]: entry["about"] for entry in listed["recipes"]}
    assert about["mine"] == "Longer"
    assert about["framewise-auto"] == "The quick model, for any data set"
    assert "youcook2" in [entry["name"] for entry in listed["cards"]]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_that_parse(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    shown = capsys.readouterr().out
    examples = _module(command).EXAMPLES.strip().splitlines()
    assert all(example in shown for example in examples)
    assert command in [_parse(shlex.split(example)[1:])[0] for example in examples]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("train.learning_rate", "train.lr"),
        ("learning_rate", "train.lr"),
        ("train.max_epochs", "train.epochs"),
    ],
)
def test_other_libraries_names_lead_to_ours(given, meant):
    with pytest.raises(InputError, match=f"Did you mean {meant}\\?"):
        load_recipe("mccl-demo", {given: 1})
