import json
import shutil
from pathlib import Path

import pytest

from densecue.cli import main
from densecue.inference.bundle import Bundle
from densecue.schema import METRICS
from tests.local import SMALL_DEMO, densecue_json, make_job, train

QUICK = ["--metrics", "cider", "f1"]
BARE = [*QUICK, "--no-log", "--no-baselines"]


@pytest.mark.slow
def test_evaluate_gives_the_logged_scores_and_what_score_gives(trained_mccl, shared_output, capsys):
    bundle = Bundle.open(trained_mccl[1])
    evaluated = densecue_json(capsys, "evaluate", bundle.folder, "--output", shared_output)
    for name, value in bundle.training["scores"].items():
        assert evaluated[name] == pytest.approx(value)
    assert (evaluated["synthetic"], evaluated["true_segments"]) == (True, False)
    references = bundle.recipe.dataset.path("val.json")
    scored = densecue_json(capsys, "score", evaluated["predictions"], "--references", references)
    for key in (*METRICS, "protocol", "coverage", "by_threshold"):
        assert scored[key] == evaluated[key]


def test_the_demo_model_needs_its_features(trained_mccl, shared_output, capsys):
    arguments = [trained_mccl[1], "--swap-features", "--output", shared_output, *QUICK]
    result = densecue_json(capsys, "evaluate", *arguments)
    # Each is a comparison that a model which ignored its features would lose, with a wide margin.
    assert result["cider"] > 2 * result["baselines"]["blind"]["cider"] > 0
    assert result["cider"] >= 2 * result["swapped"]["cider"]
    loss = result["caption_loss"]
    assert loss["gap"] == pytest.approx(loss["swapped"] - loss["true"])
    assert 0 < loss["interval"][0] < loss["gap"] < loss["interval"][1]


def test_the_diagnostics_account_for_every_true_event(trained_mccl, shared_output, capsys):
    command = ["evaluate", str(trained_mccl[1]), "--diagnostics", *BARE]
    command += ["--output", str(shared_output)]
    result = densecue_json(capsys, *command)
    found, val = result["errors"], Bundle.open(trained_mccl[1]).recipe.dataset.path("val.json")
    events = sum(len(video["sentences"]) for video in json.loads(val.read_text()).values())
    wrong = [found["errors"][kind]["count"] for kind in ("missed", "badly timed", "wrongly worded")]
    assert found["right"] + sum(wrong) == events
    assert sum(group["events"] for group in found["by_novelty"].values()) == events
    assert found["scores"]["cider"] == pytest.approx(result["cider"])
    assert main(command) == 0
    assert "badly timed" in capsys.readouterr().out


def test_predictions_do_not_depend_on_the_labels(trained_mccl, tmp_path, capsys):
    card = Bundle.open(trained_mccl[1]).recipe.dataset
    root = shutil.copytree(card.root, tmp_path / "data")
    (root / "train.json").unlink()  # A model needs none of its training data.
    arguments = ["dataset.generator=null", f"dataset.root={root}", "--output", tmp_path, *QUICK]
    before = densecue_json(capsys, "evaluate", trained_mccl[1], *arguments)
    val = json.loads((root / "val.json").read_text())
    for number, entry in enumerate(val.values()):
        entry.update(timestamps=[[0, 1 + number / 100]], sentences=[f"something else {number}"])
    (root / "val.json").write_text(json.dumps(val))
    after = densecue_json(capsys, "evaluate", trained_mccl[1], *arguments)
    assert after["f1"] < before["f1"]
    assert after["predictions"] != before["predictions"]
    assert Path(after["predictions"]).read_text() == Path(before["predictions"]).read_text()


def test_scores_from_true_segments_say_so(shared_output, capsys):
    settings = {**SMALL_DEMO, "model.true_segments": True, "train.epochs": 1}
    _, bundle = train(make_job("mccl-demo", shared_output, settings, "labelled"))
    arguments = ["evaluate", str(bundle), "--output", str(shared_output), *QUICK]
    assert densecue_json(capsys, *arguments)["true_segments"] is True
    assert main([*arguments, "--protocol", "vid2seq"]) == 0
    printed = capsys.readouterr().out
    assert "demo (synthetic), GIVEN THE TRUE SEGMENTS" in printed
    assert "Protocol vid2seq" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split", "test"], "there is no split test"),
        (["train.lr=1"], "train.lr is fixed by the model"),
        (["dataset.features.fps=2"], "fps is 2.0, but the model was trained on 1.0"),
        (["dataset.features.encoder=i3d"], "encoder is i3d"),
        (["--device", "abacus"], "cannot use the device abacus"),
    ],
)
def test_wrong_requests_are_named(trained_mccl, shared_output, capsys, arguments, message):
    assert main(["evaluate", str(trained_mccl[1]), *arguments, "--output", str(shared_output)]) == 2
    assert message in capsys.readouterr().err


def test_corrected_predictions_are_kept(trained_mccl, tmp_path, capsys):
    small = [f"{name}={value}" for name, value in SMALL_DEMO.items()]
    command = ["evaluate", str(trained_mccl[1]), *small, "--output", str(tmp_path), *BARE]
    for flags in (["--predictions", str(tmp_path / "mine.json")], []):
        first, again = (densecue_json(capsys, *command, *flags)["predictions"] for _ in range(2))
        assert first == again
        Path(first).write_text("corrected")
        assert main([*command, *flags]) == (2 if flags else 0)
        printed = capsys.readouterr()
        assert ("--allow overwrite" if flags else "-2.json") in printed.err
        assert Path(first).read_text() == "corrected"


def test_a_model_is_not_scored_in_silence_on_its_training_videos(trained_mccl, tmp_path, capsys):
    card = Bundle.open(trained_mccl[1]).recipe.dataset
    train, val = (json.loads(card.path(f"{name}.json").read_text()) for name in ("train", "val"))
    mixed = dict([*list(train.items())[:2], *list(val.items())[:3]])
    (tmp_path / "mixed.json").write_text(json.dumps(mixed))
    command = ["evaluate", str(trained_mccl[1]), "dataset.generator=null", *BARE]
    command += ["--output", str(tmp_path)]
    as_val = f"dataset.splits.val={tmp_path / 'mixed.json'}"
    assert main([*command, as_val]) == 2
    assert "trained on 2 of the 5 videos of val" in capsys.readouterr().err
    assert not (tmp_path / "evaluations").exists()
    assert densecue_json(capsys, *command, as_val, "--allow", "seen_videos")["trained_on"] == 2
    assert main([*command, as_val.replace(".val=", ".train="), "--split", "train"]) == 0
    assert "TRAINED ON 2 OF THESE VIDEOS" in capsys.readouterr().out
