"""`densecue report` on real models and a real MLflow store."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from densecue.cli import main
from densecue.files import write_json
from densecue.inference.bundle import Bundle
from densecue.tracking.location import Location
from densecue.tracking.tracker import connect
from tests.families.sali4vid.small import small_job
from tests.local import densecue_json, train
from tests.report.pages import Page, as_run, summary_of


def test_the_page_is_written_and_logged(trained_mccl, tmp_path, capsys):
    client = connect(Location.of(tmp_path))
    experiment = client.create_experiment("demo", (tmp_path / "artifacts").as_uri())
    run_id = client.create_run(experiment).info.run_id
    scores = as_run(tmp_path / "run", trained_mccl[1], run_id=run_id)
    path = tmp_path / "run" / "report.html"
    result = densecue_json(capsys, "report", "run", "--output", tmp_path)
    assert result == {"report": str(path), "split": "val", "videos": 61, "logged": True}
    assert Path(client.download_artifacts(run_id, path.name)).read_bytes() == path.read_bytes()
    page = Page(path)
    assert "synthetic data" in page.text("")
    # One row: the page's own predictions give the recorded scores.
    header, row = page.rows("scores")
    assert row[header.index("cider")] == f"{scores['cider']:.1f}"
    assert page.text("all").count("synthetic-val-") == 61
    assert page.text("worst").count("Concepts") == 5

    # By its folder alone, the store beside it is found. A run that it lacks is only a warning.
    write_json(path.with_name("summary.json"), summary_of(bundle="/elsewhere/run/model"))
    assert main(["report", str(path.parent)]) == 0
    assert f"{tmp_path}/mlflow.db did not take report.html" in capsys.readouterr().err


def test_moved_data_and_no_mlflow(shared_output, tmp_path, capsys, monkeypatch):
    job = small_job(shared_output, {"model.decoding.max_tokens": 8}, "reported")
    as_run(tmp_path / "run", train(job)[1], family="sali4vid")
    root = shutil.copytree(job.recipe.dataset.root, tmp_path / "data")
    (root / "train.json").unlink()
    arguments = ["report", "run", "dataset.generator=null", f"dataset.root={root}"]
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 0
    assert "not logged to MLflow: there is no mlflow.db" in capsys.readouterr().err
    assert not list(tmp_path.rglob("mlflow.db"))
    worst = Page(tmp_path / "run" / "report.html").text("worst")
    assert (worst.count("Saliency weights"), worst.count("rank")) == (2, 2)

    # A port of our own, on which nothing listens.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert densecue_json(capsys, *arguments)["logged"] is False


@pytest.mark.parametrize(
    ("arguments", "summary", "message"),
    [
        (["rnu"], {}, "Did you mean run?"),
        (["run", "--output", "other"], {}, "Name the folder of your runs with --output"),
        (["runs"], {}, "is a folder of runs. Name one: run."),
        (["run"], None, "has no summary.json"),
        (["run", "train.lr=1"], {}, "train.lr is fixed by the run"),
        (["run"], {}, "names no model"),
        (["runs/run/summary.json"], {"bundle": "/elsewhere/run/model"}, "model is gone"),
        (["run"], {"format_version": 99}, "Upgrade densecue"),
        (["run"], {"selection": {"split": "val"}}, "selection.protocol: Field required"),
    ],
)
def test_wrong_requests_are_named(tmp_path, monkeypatch, capsys, arguments, summary, message):
    monkeypatch.chdir(tmp_path)
    Path("runs/run").mkdir(parents=True)
    if summary is not None:
        Path("runs/run/summary.json").write_text(json.dumps(summary_of(**summary)))
    assert main(["report", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_an_edited_page_is_kept_and_training_videos_are_refused(trained_mccl, tmp_path, capsys):
    as_run(tmp_path / "run", trained_mccl[1])
    card = Bundle.open(trained_mccl[1]).recipe.dataset
    videos = json.loads(card.path("train.json").read_text())
    write_json(tmp_path / "seen.json", dict(list(videos.items())[:2]))
    command = ["report", "run", "dataset.generator=null", "--output", str(tmp_path)]
    command.append(f"dataset.splits.val={tmp_path / 'seen.json'}")
    assert main(command) == 2
    assert "--allow seen_videos" in capsys.readouterr().err

    command += ["--allow", "seen_videos"]
    first, again = (Path(densecue_json(capsys, *command)["report"]) for _ in range(2))
    assert first == again
    assert "TRAINED ON 2 OF THESE VIDEOS" in Page(first).text("scores")
    first.write_text("with my notes")
    assert Path(densecue_json(capsys, *command)["report"]).name == "report-2.html"
    assert first.read_text() == "with my notes"
