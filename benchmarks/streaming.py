"""Time steady training through Ray Data and Ray Train, beside the same loop on arrays in memory.

The loop in memory runs both before and after, since a machine's speed drifts.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

from jobs import on_device, run_job, write_dataset

# A narrow network takes its videos several times faster than the paper's, which tests the stream.
NARROW = {f"model.{name}": 64 for name in ("width", "feedforward", "descriptor_width")}
NARROW |= {"model.queries": 20, "model.encoder_layers": 0, "train.batch_size": 16}


def in_memory(settings: dict[str, Any], output: Path, device: str, threads: int) -> list[float]:
    """When each epoch ended."""
    # As in the workers.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    import torch

    from densecue.data.prepare import prepare_shards
    from densecue.families import load_recipe
    from densecue.training.examples import epoch_rows
    from densecue.training.job import Job
    from densecue.training.loop import Loop
    from densecue.training.preparation import prepare_examples

    torch.set_num_threads(threads)
    recipe = load_recipe("mccl-youcook2", settings)
    shards = prepare_shards(recipe.dataset, output)
    examples = prepare_examples(recipe, shards, output)
    held = list(examples.read(range(len(examples.ids))))

    def read(epochs: range) -> Iterator[Any]:
        for epoch in epochs:
            yield from (held[row] for row in epoch_rows(examples, recipe.train, epoch, 0, 1))

    with tempfile.TemporaryDirectory(dir=output) as folder:
        job = Job(recipe, shards.folder, examples.folder, Path(folder))
        return [report.ended for report in Loop(job, torch.device(device), read).epochs()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="YouCook2's annotations")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=min(8, os.cpu_count() or 1))
    # Enough to fill the stream's window, so that every timed epoch reads.
    parser.add_argument("--videos", type=int, default=448)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--narrow", action="store_true", help="a network that is 64 wide")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "runs")
        settings = write_dataset(args.folder, args.videos, Path(scratch, "data"))
        settings |= on_device(args.device) | (NARROW if args.narrow else {})
        settings |= {"train.epochs": args.epochs, "resources.cpus_per_worker": args.threads}
        before = in_memory(settings, output, args.device, args.threads)
        (run,) = run_job(["train", "mccl-youcook2"], settings, output)
        ends = {
            "in memory, before": before,
            "Ray Data and Ray Train": [report["ended"] for report in run["reports"]],
            "in memory, after": in_memory(settings, output, args.device, args.threads),
        }
    # The first epoch warms up, and in the last there is nothing left to read ahead.
    speeds = {
        label: [args.videos / (end - start) for start, end in pairwise(times[:-1])]
        for label, times in ends.items()
    }
    print(
        f"Videos a second in epochs of {args.videos} with synthetic features, checkpoint included:"
    )
    baseline = median(speeds["in memory, before"] + speeds["in memory, after"])
    for label, values in speeds.items():
        share = median(values) / baseline
        print(
            f"{label:<24}{median(values):6.1f} ({min(values):.1f} to {max(values):.1f}){share:6.0%}"
        )


if __name__ == "__main__":
    main()
