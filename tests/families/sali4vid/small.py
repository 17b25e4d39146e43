"""The demo recipe's second stage on a few synthetic videos, from random weights."""

import json

import numpy as np

from densecue.families import get_family
from densecue.training.examples import Examples
from densecue.training.loop import build_network
from tests.local import make_job

TRAINING_ROWS = range(16)
SMALL = {
    "init_from": None,
    "dataset.generator": {"train_videos": len(TRAINING_ROWS), "val_videos": 5},
    # Some of the videos are longer than this, and some shorter.
    "prepare.frames": 32,
    "train.epochs": 1,
}


def small_job(output, settings=None, name="run", start=None):
    return make_job("sali4vid-demo", output, SMALL | (settings or {}), name, start)


def small_network(output, settings=None):
    job = small_job(output, settings)
    return job, build_network(job)


def preparer_of(job):
    return get_family("sali4vid").preparer(job.recipe.preparation(), Examples(job.examples).assets)


def mean_loss(network, batch):
    return sum(t.weight * t.sum.item() / (t.count or 1) for t in network(batch).values())


def spoken_videos(real_data, folder, count, features, events=None):
    """The card of `count` YouCook2 videos with their real captions and transcripts.

    They are those with the most speech, or short ones with just so many `events`. `features()`
    stands in for each one's frames. The val split repeats them under other ids.
    """
    annotations = json.loads((real_data / "youcook2/val.json").read_text())
    speech = json.loads((real_data / "youcook2/val_speech.json").read_text())
    words = {id_: len(" ".join(lines["text"]).split()) for id_, lines in speech.items()}
    if events is None:
        ids = sorted(speech, key=words.get, reverse=True)[:count]
    else:
        fitting = (id_ for id_ in speech if len(annotations[f"v_{id_}"]["sentences"]) == events)
        ids = sorted((id_ for id_ in fitting if words[id_] >= 50), key=words.get)[:count]
    (folder / "features").mkdir(parents=True)
    transcripts = {}
    for split in ("train", "val"):
        named = {f"{split}-{id_}": annotations[f"v_{id_}"] for id_ in ids}
        (folder / f"{split}.json").write_text(json.dumps(named))
        for id_ in ids:
            transcripts[f"{split}-{id_}"] = speech[id_]
            np.save(folder / "features" / f"{split}-{id_}.npy", features())
    (folder / "speech.json").write_text(json.dumps(transcripts))
    card = {"splits": {"train": "train.json", "val": "val.json"}, "speech": "speech.json"}
    (folder / "spoken.yaml").write_text(json.dumps(card))
    return str(folder / "spoken.yaml")
