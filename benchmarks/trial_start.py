"""Time one-worker trials from their start to the report of their first step."""

import argparse
import tempfile
from pathlib import Path

from jobs import on_device, run_job

NAIVE_SECONDS = 31


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    args = parser.parse_args()
    # An epoch of one step. Every trial has its own k, and so must prepare its own examples.
    settings = {
        **on_device(args.device),
        "dataset.generator.train_videos": 16,
        "dataset.generator.val_videos": 2,
        "train.epochs": 1,
        "init_from": None,
        "search.trials": 3,
        "search.max_concurrent": 1,
        "search.parameters": {"prepare.retrieval.k": {"low": 1, "high": 30, "integer": True}},
    }
    print(f"Synthetic demo data on {args.device}. A naive two-worker trial: {NAIVE_SECONDS} s.")
    for family in ("mccl", "sali4vid"):
        with tempfile.TemporaryDirectory() as output:
            runs = run_job(["tune", f"{family}-demo"], settings, Path(output))
        for trial in (run for run in runs if run["kind"] == "trial"):
            report = trial["reports"][0]
            seconds = report["ended"] - report["validation_seconds"] - trial["started"]
            print(f"{family:<9}{trial['name']}{seconds:7.1f} s{NAIVE_SECONDS / seconds:7.1f}x")


if __name__ == "__main__":
    main()
