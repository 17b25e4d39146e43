"""`densecue.score` and `densecue score`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pycocoevalcap
import pytest

import densecue
from densecue import Event, InputError
from densecue.cli import main
from densecue.formats.predictions import write_predictions
from densecue.metrics import unavailable_metrics
from densecue.schema import METRICS

TRUTH = {"v_a": [Event(0, 10, "A man cuts an onion."), Event(20, 30, "He fries it.")]}
GUESS = {"v_a": [Event(0.1, 28 / 3, "a man cuts a leek")]}


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Small files in the working directory, and no Java."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    write_predictions(Path("guess.json"), GUESS)
    write_predictions(Path("perfect.json"), TRUTH)
    entry = {"timestamps": [[0, 10], [20, 30]], "sentences": [e.sentence for e in TRUTH["v_a"]]}
    Path("truth.json").write_text(json.dumps({"v_a": entry}))


def run(capsys, *arguments):
    code = main(["score", "guess.json", "--references", "truth.json", *arguments])
    return code, *capsys.readouterr()


def test_memory_files_and_the_command_agree(files, capsys):
    in_memory = densecue.score(GUESS, TRUTH, "vid2seq")
    assert in_memory.values["recall"] == 50
    assert densecue.score("guess.json", [Path("truth.json")], "vid2seq") == in_memory
    code, output, _ = run(capsys, "--protocol", "vid2seq", "--json")
    assert (code, json.loads(output)) == (0, in_memory.to_json())
    assert {"protocol", "coverage", *METRICS} <= json.loads(output).keys()


def test_the_command_computes_only_the_metrics_asked_for(files, capsys):
    _, output, _ = run(capsys, "--metrics", "f1")
    assert "Protocol activitynet" in output
    assert "66.67" in output
    assert "meteor" not in output


def test_compare_reports_this_minus_the_other(files, capsys):
    _, output, _ = run(capsys, "--compare", "perfect.json", "--json")
    differences = json.loads(output)["comparison"]["differences"]
    assert differences["recall"] == {"difference": -50, "low": -50, "high": -50}
    assert differences["meteor"] is None
    assert "-50.00" in run(capsys, "--compare", "perfect.json")[1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"v_z": TRUTH["v_a"]}, "no video id in common"),
        ({"v_a": [Event(float("nan"), 1, "x")]}, "video v_a: the start of event 1 is nan"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_file(files, capsys, other, message):
    write_predictions(Path("other.json"), other)
    code, output, error = run(capsys, "--compare", "other.json")
    assert (code, output) == (2, "")
    assert "other.json" in error
    assert message in error


@pytest.mark.parametrize("predictions", [{"results": {"v_a": []}}, {"v_a": [(0, 1, "x")]}, None])
def test_the_function_says_what_it_takes(predictions):
    with pytest.raises(InputError, match=r"a list of densecue\.Event"):
        densecue.score(predictions, TRUTH)


@pytest.mark.slow
def test_a_decimal_comma_and_a_read_only_install_change_nothing(real_data, tmp_path):
    if missing := unavailable_metrics(METRICS):
        pytest.skip(missing["meteor"])
    install = tmp_path / "install"
    for package in (densecue, pycocoevalcap):
        shutil.copytree(next(iter(package.__path__)), install / package.__name__)
    paths = [install, *install.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    # Root ignores the permissions, but a file made and removed still changes its folder's time.
    modified = [path.stat().st_mtime_ns for path in paths]
    expected = json.loads((real_data / "scoring/expected.json").read_bytes())[0]
    environment = {
        "PYTHONDONTWRITEBYTECODE": "1",
        "LC_ALL": "de_DE.UTF-8",
        # This one works where the system lacks that locale, and overrides Java's command line.
        "_JAVA_OPTIONS": "-Duser.language=de -Duser.country=DE",
    }
    command = [sys.executable, "-m", "densecue", "score", real_data / expected["predictions"]]
    command += ["--references", real_data / expected["references"][0], "--json"]

    output = subprocess.check_output(command, cwd=install, env=os.environ | environment)

    scores = json.loads(output)
    assert {name: scores[name] for name in METRICS} == pytest.approx(expected["scores"], abs=1e-4)
    assert [path.stat().st_mtime_ns for path in paths] == modified
    for path in paths:
        path.chmod(0o755)
    shutil.rmtree(install)
