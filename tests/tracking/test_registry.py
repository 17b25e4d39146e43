"""The registry's rules, on a real MLflow store."""

import ast
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import densecue
from densecue import InputError
from densecue.data.shards import Shards
from densecue.inference.bundle import Bundle
from densecue.jobs import texts
from densecue.jobs.checks import check_name
from densecue.runs.champion import Verdict
from densecue.runs.summary import read_summary
from densecue.tracking.location import Location
from densecue.tracking.pyfunc import CaptioningModel
from densecue.tracking.registry import promote, register, requirements
from densecue.tracking.tracker import Tracker
from tests.end_to_end.commands import run

STORED = Path(__file__).parents[1] / "stored/sample-2"
FAMILY_BUNDLES = [
    read_summary(STORED / family).bundle_in(STORED / family)
    for family in ("mccl", "sali4vid", "framewise")
]
BUNDLE = FAMILY_BUNDLES[0]


@pytest.fixture(scope="module")
def tracker(tmp_path_factory):
    output = tmp_path_factory.mktemp("registry") / "my runs #1 100%"
    output.mkdir()
    return Tracker(Location.of(output))


def new_run(tracker, dataset="demo", folder=BUNDLE):
    """The first arguments of `register`, for a stored model under this data set's name."""
    bundle = Bundle.open(folder)
    card = bundle.recipe.dataset.model_copy(update={"name": dataset})
    bundle = replace(bundle, recipe=bundle.recipe.model_copy(update={"dataset": card}))
    return tracker, tracker.start_run("run", bundle.recipe, Shards.open(STORED / "shards")), bundle


def wins(uri, label):
    return Verdict(True, f"it beats {label}")


def loses(uri, label):
    return Verdict(False, f"it is below {label}")


def unasked(uri, label):
    pytest.fail(f"it was compared with {uri}")


def champion(tracker, name):
    return int(tracker.client.get_model_version_by_alias(name, "champion").version)


@pytest.mark.slow
def test_the_alias_follows_the_verdict_and_repeating_a_command_moves_nothing(tracker):
    runs = [new_run(tracker) for _ in range(3)]
    first, second, third = map(register, *zip(*runs, strict=True), [unasked, loses, wins])
    assert (first.is_champion, first.reason) == (True, "no version held it")
    assert (second.is_champion, second.reason) == (False, "it is below version 1")
    assert (third.is_champion, third.reason) == (True, "it beats version 1")
    displaced = replace(first, is_champion=False, reason="version 3 has taken the alias from it")
    assert [register(*each, unasked) for each in runs] == [displaced, second, third]
    assert champion(tracker, "mccl-demo") == 3

    assert "MLFLOW_TRACKING_URI" not in os.environ
    with pytest.raises(InputError, match="cannot fetch models:/mccl-demo/99"):
        densecue.load("models:/mccl-demo/99", output=tracker.location.output)


@pytest.mark.slow
def test_a_promote_holds_until_the_next_one(tracker):
    def promoting_meanwhile(uri, label):
        promote(uri, tracker.location)
        return wins(uri, label)

    register(*new_run(tracker, "held"), unasked)
    for judge in (promoting_meanwhile, unasked):
        late = register(*new_run(tracker, "held"), judge)
        assert (late.is_champion, champion(tracker, "mccl-held")) == (False, 1)
        assert late.reason == "version 1 was promoted, which holds until the next promote"
    assert promote(late.uri, tracker.location)[1] == 1
    assert champion(tracker, "mccl-held") == 3

    tracker.client.set_registered_model_alias("mccl-held", "champion", "2")
    assert "version 2 was promoted" in register(*new_run(tracker, "held"), unasked).reason
    tracker.client.delete_registered_model_alias("mccl-held", "champion")
    assert register(*new_run(tracker, "held"), unasked).is_champion


@pytest.mark.slow
def test_a_comparison_that_failed_is_made_when_the_command_is_repeated(tracker):
    def failing(uri, label):
        raise InputError(f"cannot fetch {uri}")

    register(*new_run(tracker, "outage"), unasked)
    late = new_run(tracker, "outage")
    stayed = register(*late, failing)
    assert not stayed.is_champion
    assert stayed.reason.endswith("with version 1: cannot fetch models:/mccl-outage/1")
    assert register(*late, wins) == replace(stayed, is_champion=True, reason="it beats version 1")


@pytest.mark.slow
def test_any_data_sets_name_registers_and_its_champion_loads_from_a_moved_store(tmp_path):
    names = ["clips.2024", "clips_2024", "my clips (a+b, c&d)", "料理 動画", "प्याज़"]
    (tmp_path / "runs").mkdir()
    tracker = Tracker(Location.of(tmp_path / "runs"))
    for name in names:
        assert register(*new_run(tracker, name), unasked).uri == f"models:/mccl-{name}/1"
    moved = (tmp_path / "runs").rename(tmp_path / "moved")
    for name in names:
        promote(f"models:/mccl-{name}/1", Location.of(moved))
        loaded = densecue.load(f"models:/mccl-{name}@champion", output=moved)
        assert loaded.bundle.training == Bundle.open(BUNDLE).training


def test_the_closing_line_says_why_the_alias_stayed_and_how_to_move_it():
    model = {"uri": "models:/mccl-my clips/2", "is_champion": False, "reason": "it is below"}
    assert texts.registration({"model": model, "folder": "/data/runs/job"}).splitlines() == [
        "Registered models:/mccl-my clips/2. It is not the champion: it is below.",
        "To make it the champion: densecue promote 'models:/mccl-my clips/2' --output /data/runs",
    ]


def test_a_jobs_name_may_be_in_any_script():
    for name in ("first try", "clips.2024", "प्याज़", "料理", "_a-b"):
        check_name(name)
    for name in ("", "..", "../up", "a/b", "-v", "end ", "a\nb", "Cache", "mlflow.db", "長" * 80):
        with pytest.raises(InputError, match="--name"):
            check_name(name)


def installed_with(wanted):
    """The distributions that installing these brings."""
    found, waiting = set(), list(wanted)
    while waiting:
        needed = waiting.pop()
        for extra in {"", *needed.extras}:
            if (key := (canonicalize_name(needed.name), extra)) not in found:
                found.add(key)
                further = map(Requirement, metadata.requires(needed.name) or ())
                waiting += [
                    r for r in further if not r.marker or r.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in found}


def test_a_models_requirements_bring_every_library_that_its_code_imports():
    listed = [Requirement(line) for line in requirements(Bundle.open(BUNDLE).recipe)]
    names = {canonicalize_name(each.name) for each in listed}
    assert {
        "iso639-lang",
        "silero-vad",
        "sentencepiece",
        "regex",
        "pysubs2",
        "torchvision",
    } <= names
    assert not {"ray", "optuna", "pytest", "densecue"} & names
    for each in listed:
        assert str(each.specifier) == f"=={metadata.version(each.name).partition('+')[0]}"

    package, imported = Path(densecue.__file__).parent, set()
    for file in package.rglob("*.py"):
        if file.relative_to(package).parts[0] not in ("distributed", "search"):
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.Import):
                    imported |= {alias.name.partition(".")[0] for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    imported.add(node.module.partition(".")[0])
    providers, present = metadata.packages_distributions(), installed_with(listed)
    for module in imported - {"densecue", "_typeshed", *sys.stdlib_module_names}:
        assert present & set(map(canonicalize_name, providers[module])), module


PREDICT = """
import importlib, importlib.util, json, pkgutil, sys
import mlflow

assert not importlib.util.find_spec("densecue") and not importlib.util.find_spec("ray")
for folder in sys.argv[1:]:
    model = mlflow.pyfunc.load_model(folder)
    (events,) = model.predict([json.load(open("request.json"))])
    print(len(events))
# What a request with a video's content would load.
import densecue.video, sentencepiece, silero_vad

for module in pkgutil.iter_modules(densecue.video.__path__, "densecue.video."):
    importlib.import_module(module.name)
"""


@pytest.mark.long
def test_a_registered_model_predicts_in_a_new_environment_made_from_its_requirements(tmp_path):
    tracker, environment = Tracker(Location.of(tmp_path)), tmp_path / "environment"
    for folder in FAMILY_BUNDLES:
        register(*new_run(tracker, folder=folder), loses)
    models = [file.parent for file in (tmp_path / "artifacts").rglob("MLmodel")]
    python = environment / "bin/python"
    video, _ = next(Shards.open(STORED / "shards").records("val"))
    speech = {"start": [0], "end": [5], "text": ["chop the onion"]}
    request = {"features": video.features.tolist(), "duration": video.duration, "speech": speech}
    (tmp_path / "request.json").write_text(json.dumps(request))
    try:
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        install = ["pip", "install", "-q", "--no-compile", "-r", models[0] / "requirements.txt"]
        subprocess.run([python, "-m", *install], cwd=tmp_path, check=True)
        result = run(
            [python, "-I", "-c", PREDICT, *models], tmp_path, MLFLOW_DISABLE_TELEMETRY="true"
        )
    finally:
        shutil.rmtree(environment, ignore_errors=True)
    assert result.returncode == 0, result.stderr
    assert [int(count) > 0 for count in result.stdout.split()] == [True] * len(FAMILY_BUNDLES)


def test_a_missing_store_is_not_created(tmp_path):
    with pytest.raises(InputError, match=r"no mlflow\.db"):
        densecue.load("models:/mccl-demo@champion", output=tmp_path)
    assert not list(tmp_path.iterdir())


def test_passwords_are_not_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://me:secret@127.0.0.1/db?key=secret")
    with pytest.raises(InputError, match="cannot open the MLflow store nonsense://127") as error:
        Tracker(Location.of(tmp_path))
    assert "secret" not in str(error.value)


def test_the_pyfunc_takes_dicts_or_a_data_frame(trained_mccl):
    import pandas

    features = np.random.default_rng(0).normal(size=(2, 30, 64)) / 8
    rows = [{"features": features[0].tolist(), "duration": 60}, {"features": features[1]}]
    model, captioner = CaptioningModel(trained_mccl[1]), densecue.load(trained_mccl[1])
    found = model.predict(rows)
    assert model.predict(pandas.DataFrame(rows)) == found
    for events, row in zip(found, rows, strict=True):
        expected = captioner.caption(**row)
        assert [event["sentence"] for event in events] == [event.sentence for event in expected]
        assert events[0]["timestamp"] == pytest.approx([expected[0].start, expected[0].end], 1e-3)
    with pytest.raises(InputError, match="each video needs features"):
        model.predict([{"feature": features[0]}])
