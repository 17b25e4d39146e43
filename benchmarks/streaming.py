"""Time steady training through Ray Data and Ray Train, beside the same loop on arrays in memory.

A machine's speed drifts, so the two take turns, and are compared within each round. The range of
the rounds' ratios shows how far to trust their median. Run it on an idle machine.
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from functools import partial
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


def streamed(settings: dict[str, Any], output: Path) -> list[float]:
    """When each epoch of a real job ended."""
    (run,) = run_job(["train", "mccl-youcook2"], settings, output)
    return [report["ended"] for report in run["reports"]]


def steady_speed(ends: list[float], videos: int) -> float:
    """Videos a second, without the first epoch, which warms up, and the last, which has nothing
    to read ahead."""
    steady_epochs = len(ends) - 2
    return videos * steady_epochs / (ends[-2] - ends[0])


def spread(values: list[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="YouCook2's annotations")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=min(8, os.cpu_count() or 1))
    # Enough to fill the stream's window, so that every timed epoch reads.
    parser.add_argument("--videos", type=int, default=448)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=6, help="an even number balances the order")
    parser.add_argument("--narrow", action="store_true", help="a network that is 64 wide")
    args = parser.parse_args()
    if args.epochs < 3:
        parser.error("--epochs must be at least 3, since the first and the last are not timed")
    memory: list[float] = []
    stream: list[float] = []
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "runs")
        settings = write_dataset(args.folder, args.videos, Path(scratch, "data"))
        settings |= on_device(args.device) | (NARROW if args.narrow else {})
        settings |= {"train.epochs": args.epochs, "resources.cpus_per_worker": args.threads}
        turns = [
            (memory, partial(in_memory, device=args.device, threads=args.threads)),
            (stream, streamed),
        ]
        for number in range(args.rounds):
            # A new seed makes a new job, where the same one would only repeat its result.
            seeded = settings | {"train.seed": number}
            for speeds, train in turns:
                speeds.append(steady_speed(train(seeded, output), args.videos))
            turns.reverse()
            print(f"round {number}: {memory[-1]:.1f} held, {stream[-1]:.1f} streamed", flush=True)
    ratios = [through_ray / held for through_ray, held in zip(stream, memory, strict=True)]
    print(f"Videos a second in epochs of {args.videos}, with synthetic features and checkpoints.")
    print(f"The median and range of {args.rounds} rounds:")
    print(f"In memory               {spread(memory, '.1f')}")
    print(f"Ray Data and Ray Train  {spread(stream, '.1f')}")
    print(f"Ratio within a round    {spread(ratios, '.0%')}")


if __name__ == "__main__":
    main()
