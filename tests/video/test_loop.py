"""The tutorial's loop on synthetic videos: draft, correct, train, caption the library, publish."""

import json
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from huggingface_hub import snapshot_download

from densecue.formats.annotations import read_annotations
from tests.end_to_end.commands import run_json
from tests.video.films import SCENES, render, story
from tests.video.tiny_models import SMOLVLM

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the programs of FFmpeg"),
]
MODEL = "models:/spanwise-videos@champion"


@pytest.fixture
def describer(tmp_path):
    """SmolVLM2's real weights, shown frames of a sixteenth of the usual area to save time."""
    from transformers import AutoProcessor

    files = snapshot_download(SMOLVLM, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    folder = shutil.copytree(files, tmp_path / "describer")
    processor = AutoProcessor.from_pretrained(folder)
    processor.image_processor.size = processor.image_processor.max_image_size = {
        "longest_edge": 128
    }
    processor.image_seq_len = 4
    processor.save_pretrained(folder)
    return folder


def write_videos(folder, names, rng):
    stories = {}
    for name in names:
        while len(events := story(rng, duration=48)) < 3:
            pass
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        render(folder / f"{name}.mp4", events, rng, rate=2)
        stories[name] = events
    return stories


def submitted(task, truth):
    """The task as Label Studio exports it, after each drafted region was given the true caption."""
    results = task["predictions"][0]["result"]
    for result in results:
        if "text" in (value := result["value"]):
            middle = sum(value["ranges"][0].values()) / 2 / task["data"]["fps"]
            value["text"] = [next(e.sentence for e in truth if middle <= e.end)]
    return task | {"annotations": [{"result": results}], "predictions": [1]}


def test_from_raw_videos_to_chapters_in_an_mp4(tmp_path, describer, resnet):
    def densecue(command):
        return run_json(shlex.split(command), tmp_path)

    rng = np.random.default_rng(0)
    names = [f"{folder}/clip-{number}" for folder in "ab" for number in range(7)]
    stories = write_videos(tmp_path / "videos", names, rng)
    quick = f"--describer {describer} --set judge=null --set max_tokens=8 --set min_seconds=8"
    drafts, _ = densecue(f"caption videos --format label-studio {quick} --set max_seconds=40")
    tasks = json.loads((tmp_path / drafts["files"][0]).read_text())
    export = [submitted(task, stories[task["data"]["video_id"]]) for task in tasks]
    (tmp_path / "export.json").write_text(json.dumps(export))
    assert read_annotations(tmp_path / "export.json").keys() == stories.keys()

    card = densecue(f"prepare videos --annotations export.json dataset.features.encoder={resnet}")
    small = (
        f"prepare.writer={describer} writer.frames=2 writer.beams=1 search.trials=1 train.lr=1e-3"
    )
    densecue(f"tune spanwise-vision dataset={card[0]['card']} {small} writer.pick_weight=0")

    write_videos(tmp_path / "library", ["a/intro", "b/intro"], rng)
    first, _ = densecue(f"caption library --model {MODEL} --format ffmetadata")
    sentences = [event["sentence"] for events in first["results"].values() for event in events]
    # The writer alone chose these words, which it has from the corrections.
    taught = {word for sentence in SCENES for word in sentence.split()}
    assert np.mean([word in taught for word in " ".join(sentences).split()]) > 0.7, sentences
    write_videos(tmp_path / "library", ["b/new", "b/newer"], rng)
    second, progress = densecue(f"caption library --model {MODEL} --to all.parquet --workers 1")
    assert (second["unchanged"], len(second["results"])) == (["a/intro", "b/intro"], 4)
    assert "Ray Data runs" in progress

    chapters = tmp_path / "runs/captions/a/intro.ffmetadata"
    write = f"ffmpeg -i library/a/intro.mp4 -i {chapters} -map_chapters 1 -codec copy intro.mp4"
    subprocess.run(write.split(), cwd=tmp_path, check=True, capture_output=True)
    probe = ["ffprobe", "-show_chapters", "-of", "json", tmp_path / "intro.mp4"]
    found = json.loads(subprocess.run(probe, check=True, capture_output=True).stdout)["chapters"]
    values = [line.partition("=")[::2] for line in chapters.read_text().splitlines()]
    assert [c["tags"]["title"] for c in found] == [v for key, v in values if key == "title"] != []
    starts = [int(value) / 1000 for key, value in values if key == "START"]
    assert [float(chapter["start_time"]) for chapter in found] == pytest.approx(starts)
