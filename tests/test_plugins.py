"""The example package, as an added family and an added metric."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

import densecue
from densecue import Event, InputError, plugins
from densecue.families import get_family, load_recipe
from densecue.jobs.checks import Preflight
from densecue.training.loop import build_network
from tests.local import SMALL_DEMO, densecue_json, make_job, saved, train

EXAMPLE = Path(__file__).parents[1] / "examples/densecue-windows"


def install(folder, name, entry_points, monkeypatch):
    """What pip would leave. tests/end_to_end/test_plugin.py uses pip itself."""
    info = folder / f"{name}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    groups = (
        f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in points.items())
        for group, points in entry_points.items()
    )
    (info / "entry_points.txt").write_text("".join(groups))
    monkeypatch.syspath_prepend(folder)
    plugins._installed.cache_clear()


@pytest.fixture(autouse=True)
def example(tmp_path, monkeypatch):
    shutil.copytree(EXAMPLE / "densecue_windows", tmp_path / "densecue_windows")
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(tmp_path, "densecue_windows", project["entry-points"], monkeypatch)
    yield
    plugins._installed.cache_clear()


def test_the_example_is_short():
    files = [path for path in EXAMPLE.rglob("*") if path.suffix in (".py", ".yaml", ".toml")]
    assert sum(len(path.read_text().splitlines()) for path in files) < 100


def test_its_family_learns_under_its_own_metric_and_loads(shared_output, tmp_path, capsys):
    reports, bundle = train(make_job("windows-demo", shared_output, name=tmp_path / "run"))
    scores = reports[-1].scores
    assert reports[-1].losses["total"] < reports[0].losses["total"]
    assert reports[-1].objective == pytest.approx(scores["cider"] + scores["count"])
    flags = ["--metrics", "count", "cider", "--no-log", "--output", shared_output]
    result = densecue_json(capsys, "evaluate", bundle, *flags)
    assert result["cider"] == pytest.approx(reports[-1].best_objective - scores["count"])
    assert set(result["baselines"]["blind"]) == {"cider", "count"}
    listed = densecue_json(capsys, "list")
    assert (listed["families"][-1], listed["metrics"][-1]) == ("windows", "count")


def test_its_start_must_have_the_same_assets(shared_output, tmp_path):
    job = make_job("windows-demo", shared_output, SMALL_DEMO)
    start = {"init_from": str(saved(job, build_network(job).weights(), tmp_path / "start"))}
    Preflight(shared_output).check([load_recipe("windows-demo", SMALL_DEMO, start)])
    # As many captions in another order would load without an error.
    width, captions = json.loads((tmp_path / "start/assets/assets.json").read_text())
    (tmp_path / "start/assets/assets.json").write_text(json.dumps([width, captions[::-1]]))
    with pytest.raises(InputError, match=r"fits other assets.*allow=\[other_assets\]"):
        Preflight(shared_output).check([load_recipe("windows-demo", SMALL_DEMO, start)])
    allowed = load_recipe("windows-demo", SMALL_DEMO, start, {"allow": "other_assets"})
    Preflight(shared_output).check([allowed])


def test_an_added_metric_is_averaged_over_videos():
    one, two = [Event(0, 1, "a")], [Event(0, 1, "a"), Event(1, 2, "b")]
    references = {"a": one, "b": two, "c": two, "d": two}
    scores = densecue.score(dict.fromkeys("abcd", one), references, metrics=["count", "f1"])
    assert scores.values["count"] == 25
    assert [video["count"] for video in scores.by_video.values()] == [100, 0, 0, 0]
    assert "count" in scores.format()


@pytest.mark.parametrize("name", ["trap", "trap:FAMILY", "densecue_windows", "..trap"])
def test_a_bundle_cannot_name_a_module(trained_mccl, tmp_path, name):
    (tmp_path / "trap.py").write_text("raise SystemExit('imported')")
    folder = shutil.copytree(trained_mccl[1], tmp_path / "bundle")
    index = json.loads((folder / "bundle.json").read_text())
    for changes in ({"family": name}, {"validation": {"metrics": [name]}}):
        changed = index | {"recipe": index["recipe"] | changes}
        (folder / "bundle.json").write_text(json.dumps(changed))
        with pytest.raises(InputError, match="there is no"):
            densecue.load(folder)


def test_a_broken_package_is_named_and_harms_no_other_family(tmp_path, monkeypatch):
    points = {"absent": "no_such_module:FAMILY", "plain": "json:loads", "mccl": "json:loads"}
    install(tmp_path, "broken", {plugins.FAMILIES: points | {"windows": "json:x"}}, monkeypatch)
    with pytest.raises(InputError, match="cannot load absent from no_such_module:FAMILY"):
        get_family("absent")
    with pytest.raises(InputError, match="must name an instance of"):
        get_family("plain")
    with pytest.raises(InputError, match="both add windows"):
        get_family("windows")
    assert load_recipe("mccl-demo").family == "mccl"
