"""Extraction in real Ray Data actors."""

import logging
import time

import psutil
import pytest

from densecue.jobs.batches import work_through
from tests.end_to_end.commands import DENSECUE, finish, run_json, start
from tests.video.films import write_collection


@pytest.mark.long
def test_a_lost_actor_ends_the_run_and_the_next_goes_on(tmp_path, resnet):
    write_collection(tmp_path, 12)
    (tmp_path / "videos" / "clip-11.mp4").write_text("damaged")
    arguments = ["prepare", "videos", "--annotations", "captions.csv"]
    arguments += [f"dataset.features.encoder={resnet}", "dataset.missing_features=skip"]
    process = start([*DENSECUE, *arguments, "--workers", "1"], tmp_path)
    while process.poll() is None and not list(tmp_path.glob("runs/datasets/*/*/records/*.json")):
        time.sleep(0.05)
    for child in psutil.Process(process.pid).children(recursive=True):
        if "MapWorker" in " ".join(child.cmdline()):
            child.kill()
    stopped = finish(process, timeout=120)
    assert stopped.returncode == 1
    assert "a Ray Data actor failed" in stopped.stderr
    done = len(list(tmp_path.glob("runs/datasets/*/*/records/*.json")))

    result, progress = run_json([*arguments, "--workers", "2"], tmp_path)
    assert f"Extracting {12 - done} videos" in progress
    assert "Ray Data runs 2 workers" in progress
    assert "clip-11.mp4 is damaged" in progress
    assert sum(split["videos"] for split in result["splits"].values()) == 11


class Grumbler:
    def __call__(self, item):
        logging.getLogger("densecue.video").warning("Warning: %s is odd", item)
        return item.upper()


@pytest.mark.slow
def test_an_actors_warnings_reach_the_user(tmp_path, caplog):
    assert sorted(work_through(Grumbler, ["a", "b"], 1, tmp_path)) == ["A", "B"]
    warned = sorted(message for message in caplog.messages if "odd" in message)
    assert warned == ["Warning: a is odd", "Warning: b is odd"]
