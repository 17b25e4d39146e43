"""What training framewise and fitting its decoding cost, at ten times the distinct captions.

python -m benchmarks.decoding $DENSECUE_TEST_DATA/activitynet/train.json

The captions are the file's, six to a video, and the features are synthetic noise. A narrow network
trains for one epoch, and the fit includes predicting the tuning split and building its tables.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from densecue.config.catalog import parse_overrides
from densecue.formats.annotations import read_annotations
from densecue.training.loop import Loop
from densecue.training.validation import Validator
from tests.local import CPU, make_job

_EVENTS, _FRAMES, _WIDTH = 6, 36, 16
_SMALL = {"model.width": 32, "model.layers": 1, "train.epochs": 1, "train.batch_size": 32}


def write_dataset(captions: list[str], folder: Path) -> Path:
    spans = [[6 * n, 6 * n + 5] for n in range(_EVENTS)]
    groups = [captions[first : first + _EVENTS] for first in range(0, len(captions), _EVENTS)]
    noise, features = np.random.default_rng(0), {}
    for split, own in (("train", groups), ("val", groups[:2])):
        entries = {
            f"{split}{n}": {"duration": _FRAMES, "timestamps": spans, "sentences": sentences}
            for n, sentences in enumerate(own)
        }
        (folder / f"{split}.json").write_text(json.dumps(entries))
        features |= {id_: noise.standard_normal((_FRAMES, _WIDTH), np.float32) for id_ in entries}
    np.savez(folder / "features.npz", **features)
    card = {
        "name": "captions",
        "synthetic": True,
        "splits": {"train": "train.json", "val": "val.json"},
        "features": {"path": "features.npz", "encoder": "noise"},
    }
    (folder / "card.yaml").write_text(json.dumps(card))
    return folder / "card.yaml"


def cpu_seconds(captions: list[str], changes: dict[str, Any]) -> tuple[float, float]:
    """Of an epoch's training, and of fitting the decoding after it."""
    predict, fitting = Validator.predict, []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        started = time.process_time()
        events = predict(*arguments, **keywords)
        fitting.append(time.process_time() - started)
        return events

    with tempfile.TemporaryDirectory() as scratch, patch.object(Validator, "predict", timed):
        card = write_dataset(captions[: len(captions) // _EVENTS * _EVENTS], Path(scratch))
        settings = {"dataset": str(card), **_SMALL, **changes}
        loop = Loop(make_job("framewise-auto", Path(scratch, "runs"), settings), CPU)
        started = time.process_time()
        list(loop.epochs())
        return time.process_time() - started - sum(fitting), sum(fitting)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("annotations", type=Path)
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--captions", type=int, default=3000, help="the smaller size")
    args = parser.parse_intermixed_args()
    torch.set_num_threads(1)
    videos, changes = read_annotations(args.annotations).values(), parse_overrides(args.settings)
    distinct = list(dict.fromkeys(e.sentence.strip() for video in videos for e in video.events))

    cpu_seconds(distinct[:300], changes)  # So that no size pays for the imports.
    sizes = args.captions, 10 * args.captions
    small, large = (cpu_seconds(distinct[:size], changes) for size in sizes)
    print(f"{'CPU seconds, by captions':<28}{sizes[0]:>9}{sizes[1]:>9}")
    for label, before, after in zip(("an epoch", "the fit"), small, large, strict=True):
        print(f"{label:<28}{before:9.1f}{after:9.1f}{after / before:7.1f}x")


if __name__ == "__main__":
    main()
