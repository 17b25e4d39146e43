"""The share of captions that a recipe gets exactly right, on toy sets that differ only in language.

python -m benchmarks.languages mccl-auto train.epochs=20 --sets english hindi

Each true event of the validation split is paired with the predicted one that overlaps it most.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch

from densecue import load
from densecue.config.catalog import parse_overrides
from densecue.data.shards import Shards
from densecue.inference import evaluation
from densecue.schema import Event
from tests.cases.toy_sets import CAPTIONS, write
from tests.local import make_job, train

SETS = {name: {"captions": captions} for name, captions in CAPTIONS.items()}
SETS |= {"clock_column": {"clock": 1000}, "tiny_scale": {"scale": 1e-8}}


def nearest_caption(true: Event, found: list[Event]) -> str | None:
    overlaps = [(min(e.end, true.end) - max(e.start, true.start), e.sentence) for e in found]
    overlap, caption = max(overlaps, default=(0, None))
    return caption if overlap > 0 else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recipe")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(CAPTIONS))
    args = parser.parse_intermixed_args()
    torch.set_num_threads(1)

    for name in args.sets:
        with tempfile.TemporaryDirectory() as scratch:
            started, card = time.process_time(), write(Path(scratch, name), **SETS[name])
            settings = {"dataset": str(card), **parse_overrides(args.settings)}
            job = make_job(args.recipe, Path(scratch, "runs"), settings)
            model, shards = load(train(job)[1], device="cpu"), Shards.open(job.shards)
            found = evaluation.predict(model, shards.records("val"))
            pairs = [
                (true.sentence, nearest_caption(true, found[video.id]))
                for video, events in shards.records("val")
                for true in events
            ]
        wrong = [pair for pair in pairs if pair[0] != pair[1]]
        print(
            f"{args.recipe} on {name}: {len(pairs) - len(wrong)} of {len(pairs)} exactly right, "
            f"in {time.process_time() - started:.0f} CPU seconds. Some mistakes: {wrong[:3]}",
            flush=True,
        )


if __name__ == "__main__":
    main()
