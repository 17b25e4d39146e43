"""What the models' benchmarks share: their flags, their clock and their table."""

import argparse
import time
from collections.abc import Callable, Mapping
from statistics import median

import torch


def arguments(
    description: str | None, videos: int, repeats: int, reads_youcook2: bool = True
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if reads_youcook2:
        parser.add_argument("folder", help="YouCook2's annotations: see docs/performance.md")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--videos", type=int, default=videos)
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    return parser


def compare(contestants: Mapping[str, Callable[[], object]], args: argparse.Namespace) -> None:
    """Time each piece of work, in turns, and print its speed relative to the first."""
    clock = time.process_time if args.cpu_time else time.perf_counter

    def now() -> float:
        if args.device.type == "cuda":
            torch.cuda.synchronize(args.device)
        return clock()

    times: dict[str, list[float]] = {label: [] for label in contestants}
    for _ in range(args.repeats):
        for label, work in contestants.items():
            started = now()
            work()
            times[label].append((now() - started) / args.videos)

    kind = "CPU time" if args.cpu_time else "wall time"
    print(
        f"{args.videos} videos on {args.device}, --threads {args.threads}; "
        f"{kind}, median of {args.repeats}."
    )
    baseline = median(next(iter(times.values())))
    for label, runs in times.items():
        seconds = median(runs)
        print(f"{label:<44}{1000 * seconds:9.1f} ms a video{baseline / seconds:7.2f}x")
