"""Store a sample of every format as this code writes it: `python -m tests.stored.write_sample N`.

Run it once for each release that changes a format. Never write an old sample again.
"""

import json
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import numpy as np

import densecue
from densecue.data.extracted import Extracted, Extraction, FeatureFolder
from densecue.data.shards import Shards
from densecue.runs.summary import read_summary
from densecue.schema import Event
from tests.end_to_end.commands import as_arguments, run_json
from tests.local import make_job, train

DATA = {"dataset.generator.train_videos": 14, "dataset.generator.val_videos": 2}
SMALL = {
    "framewise": {
        **{"model.width": 16, "model.layers": 1, "validation.tuning_share": 0.2},
        **{"decoding.fit": True, "decoding.repeat_penalty": 0.5},
    },
    "mccl": {
        **{"model.width": 64, "model.levels": 1, "model.heads": 1, "model.decoder_layers": 1},
        **{"model.encoder_layers": 0, "model.feedforward": 4, "model.descriptor_width": 4},
    },
    "sali4vid": {
        "prepare.text.scratch": {"layers": 1, "heads": 1, "width": 16, "mlp_width": 8},
        "model.temporal": {"layers": 1, "heads": 1, "width": 16, "mlp_width": 8},
        "model.decoding.min_events": 1,
        "init_from": None,
    },
}
SMALL["spanwise"] = SMALL["framewise"]
SEARCH = {"search.trials": 2, "search.reruns.seeds": 0, "search.reruns.trials": 1}


def settings_of(family):
    return DATA | SMALL[family] | {"train.epochs": 2, "train.seed": 0}


def captions(search, shards):
    model = densecue.load(read_summary(search).bundle_in(search))
    videos = (video for video, _ in shards.records("val"))
    found = (model.caption(v.features, v.duration, allow="no_speech") for v in videos)
    return [asdict(event) for events in found for event in events]


def write(sample, scratch):
    for family in SMALL:
        # Spanwise has no demo space of its own.
        space = f"{family.replace('spanwise', 'framewise')}-demo"
        settings = settings_of(family) | SEARCH | {"search.recipe": f"{family}-demo"}
        run_json(["tune", space, *as_arguments(settings), "--name", family], scratch)
        shutil.copytree(scratch / "runs" / family, sample / family, ignore=_derived)
    job = make_job("sali4vid-demo", scratch / "runs", settings_of("sali4vid"))
    train(job)
    shutil.copy(job.folder / "checkpoint.pt", sample)
    shards = Shards.open(shutil.copytree(job.shards, sample / "shards"))
    expected = {family: captions(sample / family, shards) for family in SMALL}
    (sample / "captions.json").write_text(json.dumps(expected))

    extracted = FeatureFolder(
        sample / "features", Extraction(encoder="synthetic", fps=1, normalized=False)
    )
    extracted.claim()
    extracted.write_features("clip", np.eye(3, dtype=np.float16))
    extracted.write_record("clip", Extracted("a", "b", 3.0, (Event(0, 1, "hello"),), "clip.srt"))
    for file in [*sample.rglob("*.json"), *sample.rglob("*.yaml")]:
        file.write_text(file.read_text().replace(str(scratch), "/data"))


def _derived(folder, names):
    return [name for name in names if name.endswith((".png", ".journal", ".lock"))]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(__file__).parent / f"sample-{sys.argv[1]}", Path(scratch).resolve())
