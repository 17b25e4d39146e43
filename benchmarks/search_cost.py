"""Count the epochs that a 16-trial Sali4Vid search trains, beside 16 full two-stage runs."""

import argparse
import tempfile
from pathlib import Path

from jobs import on_device, run_job

TRIALS, EPOCHS_A_STAGE = 16, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seed", type=int, default=0, help="the sampler's")
    args = parser.parse_args()
    # The paper's space, schedule and pruning, on the demo's small model and synthetic data.
    settings = {
        **on_device(args.device),
        "resources.cpus_per_worker": 1,
        "search.recipe": "sali4vid-demo",
        "search.trials": TRIALS,
        "search.seed": args.seed,
        "search.reruns.seeds": 0,
        "train.epochs": EPOCHS_A_STAGE,
        "init_settings.train.epochs": EPOCHS_A_STAGE,
    }
    with tempfile.TemporaryDirectory() as output:
        runs = run_job(["tune", "sali4vid-youcook2"], settings, Path(output))
    first = sum(len(run["reports"]) for run in runs if run["kind"] == "stage")
    second = [len(run["reports"]) for run in runs if run["kind"] == "trial"]
    trained, full = first + sum(second), TRIALS * 2 * EPOCHS_A_STAGE
    print(f"Stage 1: {first} epochs. Stage 2, by trial: {second}.")
    objectives = [run["reports"][-1]["best_objective"] for run in runs if run["kind"] == "trial"]
    print(f"CIDEr of the first trial: {objectives[0]:.1f}. Of the best: {max(objectives):.1f}.")
    print(f"{trained} epochs against {full}: {trained / full:.3f}")


if __name__ == "__main__":
    main()
