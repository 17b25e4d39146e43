"""`status`, a running job's report, `list`, `--dry-run` and help."""

import inspect
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from itertools import islice

import pytest

import densecue
from densecue import InputError
from densecue.cli import _parse, main
from densecue.cli.commands import COMMANDS, job_arguments
from densecue.config import catalog
from densecue.data.prepare import prepare_shards
from densecue.families import load_recipe
from densecue.files import read_json, write_json
from densecue.formats.annotations import annotations_to_json
from densecue.runs.state import TOP, Driver, Entry, JobState
from densecue.runs.summary import model_of
from densecue.runs.supervisor import Recorder
from densecue.schema import Annotation
from densecue.training.job import Activity
from densecue.training.loop import Loop
from tests.local import CPU, SMALL_DEMO, densecue_json, make_job
from tests.report.pages import Page


@pytest.fixture
def running(tmp_path, shared_output):
    """A job of this process, two epochs into three."""
    folder = tmp_path / "first"
    job = make_job("framewise-demo", shared_output, SMALL_DEMO | {"train.epochs": 3}, folder)
    with JobState.open(folder, {}) as state:
        entry = Entry(key=TOP, name="first", kind="run", settings=job.recipe.to_json())
        recorder = Recorder(state, state.begin(entry), set())
        recorder.record(Activity(2, 6, "steps"))
        for report in islice(Loop(job, CPU).epochs(), 2):
            recorder.record(report)
        yield state


def test_status_shows_a_running_job_and_notices_a_killed_one(running, tmp_path, capsys):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/state.json").write_text("{")
    assert main(["status", "--output", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert re.search(r"first +train +running +epoch 2 of 3 +cider \d", text)
    assert re.search(r"broken +- +unreadable", text)
    assert "2 of 6 steps" in text

    with subprocess.Popen([sys.executable, "-c", ""]) as ended:
        running.stored.driver = Driver.this_process().model_copy(update={"pid": ended.pid})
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

    # The other model gives no event, and this one's own events are made the truth.
    mute = shutil.copytree(trained_mccl[1], tmp_path / "mute")
    index = read_json(mute / "bundle.json")
    index["recipe"]["decoding"]["min_confidence"] = 1.0
    write_json(mute / "bundle.json", index)
    with model_of(running.folder) as (_, _, bundle):
        model = densecue.load(bundle)
        shards = prepare_shards(model.bundle.recipe.dataset, tmp_path)
        videos = [video for video, _ in shards.records("train")]
        own = {
            v.id: Annotation(v.duration, e)
            for v, (_, e) in zip(videos, model.events(videos), strict=True)
        }
    write_json(tmp_path / "own.json", annotations_to_json(own))
    data = ["dataset.generator=null", f"dataset.splits.train={tmp_path / 'own.json'}"]
    flags = [*data, "--split", "train", "--against", mute, "--output", tmp_path]
    other = densecue_json(capsys, "report", "first", *flags)
    assert (other["videos"], other["split"]) == (21, "train")
    (path,) = running.folder.glob("report-train-against-*.html")
    page = Page(path)
    rows = {row[0]: row for row in page.rows("comparison")}
    cider, recall = rows["cider"], rows["recall"]
    assert float(cider[3]) == pytest.approx(float(cider[1]) - float(cider[2]), abs=0.11)
    assert recall[1:] == ["100.0", "0.0", "+100.0", "+100.0 to +100.0", "this model is better"]
    assert "This model TRAINED ON 21 OF THESE VIDEOS" in page.text("scores")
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
    assert [plan["trains_on"] for plan in plans] == ["18 videos of train"] * 4
    assert {path.name for path in tmp_path.iterdir()} == {"cache", "shards"}


def test_a_job_reads_an_earlier_stages_recipe_once(shared_output, capsys, monkeypatch):
    read = []
    monkeypatch.setattr(catalog, "read_bytes", lambda path: read.append(path) or path.read_bytes())
    small = [f"{name}={value}" for name, value in SMALL_DEMO.items()]
    densecue_json(capsys, "train", "sali4vid-demo", *small, "--dry-run", "--output", shared_output)
    assert [path.name for path in read].count("sali4vid-demo-stage1.yaml") == 1
    # A later command sees the file as it then is.
    load_recipe("sali4vid-demo-stage1")
    assert [path.name for path in read].count("sali4vid-demo-stage1.yaml") == 2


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
    add_flags, job = COMMANDS[command]
    examples = inspect.getdoc(add_flags).splitlines()[2:]
    assert all(example in shown for example in examples)
    parsed = dict(_parse(shlex.split(example)[1:]) for example in examples)
    assert command in parsed
    # This raises unless the flags are the job's arguments.
    inspect.signature(pkgutil.resolve_name(job)).bind(**job_arguments(parsed[command]))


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
