"""The papers' spaces at their full model size: real annotations, synthetic features."""

import pytest

from densecue.config.card import load_card
from tests.data.folders import write_generated_features
from tests.end_to_end.commands import as_arguments, run_json

VIDEOS = 9


@pytest.mark.long
@pytest.mark.parametrize("name", ["youcook2", "activitynet"])
def test_an_mccl_space_runs_briefly(real_data, sentence_model, tmp_path, name):
    root = real_data / name
    files = [root / file for files in load_card(name).splits.values() for file in files]
    settings = {
        "dataset.root": str(root),
        "dataset.max_videos": VIDEOS,
        "dataset.synthetic": True,
        "dataset.features.path": str(
            write_generated_features(tmp_path / "f.pth", files, 768, VIDEOS)
        ),
        "dataset.text_encoder.kind": "aligned",
        "dataset.text_encoder.sentence_model": sentence_model,
        "validation.metrics": ["bleu4", "cider", "f1"],
        "train.epochs": 1,
        "search.trials": 2,
        "search.reruns.seeds": 0,
    }
    result, _ = run_json(["tune", f"mccl-{name}", *as_arguments(settings)], tmp_path)
    (summary,) = result["searches"]
    assert [trial["status"] for trial in summary["trials"]] == ["finished"] * 2
    assert len(summary["trials"][1]["settings"]) == 13
    assert summary["model"]["uri"] == f"models:/mccl-{name}/1"
