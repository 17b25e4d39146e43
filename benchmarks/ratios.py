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
        parser.add_argument("folder", help="YouCook2's annotations: see docs/results.md")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--videos", type=int, default=videos)
    parser.add_argument("--repeats", type=int, default=repeats)
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    return parser


def short_name(dtype: torch.dtype) -> str:
    return {torch.float32: "fp32", torch.bfloat16: "bf16"}[dtype]


def seconds_a_video(
    contestants: Mapping[str, Callable[[], object]], args: argparse.Namespace
) -> dict[str, float]:
    """The median of each contestant's runs, which they take in turns."""
    clock = time.process_time if args.cpu_time else time.perf_counter
    times: dict[str, list[float]] = {label: [] for label in contestants}
    for _ in range(args.repeats):
        for label, work in contestants.items():
            times[label].append(timed(work, args.device, clock) / args.videos)
    return {label: median(runs) for label, runs in times.items()}


def timed(
    work: Callable[[], object], device: torch.device, clock: Callable[[], float] = time.perf_counter
) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return clock()

    started = now()
    work()
    return now() - started


def compare(contestants: Mapping[str, Callable[[], object]], args: argparse.Namespace) -> None:
    """Time the contestants, and print the speed of each relative to the first."""
    times = seconds_a_video(contestants, args)
    kind = "CPU time" if args.cpu_time else "wall time"
    print(
        f"{args.videos} videos on {args.device}, --threads {args.threads}; "
        f"{kind}, median of {args.repeats}."
    )
    baseline = next(iter(times.values()))
    for label, seconds in times.items():
        print(f"{label:<44}{1000 * seconds:9.1f} ms a video{baseline / seconds:7.2f}x")
