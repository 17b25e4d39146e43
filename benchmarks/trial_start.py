"""What it costs to start a trial: a search of one-epoch trials, which train almost nothing.

    python benchmarks/trial_start.py [--beside OTHER_CHECKOUT]

Wall time means something only on an idle machine.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from jobs import as_arguments

SETTINGS = {
    "dataset.generator.train_videos": 24,
    "dataset.generator.val_videos": 8,
    "train.epochs": 1,
    "search.max_concurrent": 1,
    "search.reruns.seeds": 0,
}


@dataclass
class Usage:
    role: str = "starting"
    cpu_seconds: float = 0
    has_torch: bool = False

    def update(self, process: psutil.Process) -> None:
        self.cpu_seconds = sum(process.cpu_times()[:2])
        title = "".join(process.cmdline()[:1])
        if title.startswith("ray::") and not title.startswith("ray::IDLE"):
            self.role = title.removeprefix("ray::").partition(".")[0].strip()
        elif title and not title.startswith("ray::"):
            self.role = process.name()
        self.has_torch = self.has_torch or "libtorch" in _mapped_files(process)


def _mapped_files(process: psutil.Process) -> str:
    return Path(f"/proc/{process.pid}/maps").read_text()


def measure(checkout: Path, space: str, trials: int) -> tuple[float, list[Usage]]:
    """The wall time, and what each process had used when it was last seen."""
    seen: dict[psutil.Process, Usage] = defaultdict(Usage)
    with tempfile.TemporaryDirectory() as output, tempfile.TemporaryFile("w+") as log:
        settings = as_arguments(SETTINGS | {"search.trials": trials})
        command = [sys.executable, "-m", "densecue", "tune", space, *settings, "--output", output]
        started = time.monotonic()
        # Ray's workers would otherwise import the installed checkout.
        variables = os.environ | {"PYTHONPATH": str(checkout.resolve())}
        driver = psutil.Popen(command, cwd=checkout, env=variables, stdout=log, stderr=log)
        while driver.poll() is None:
            for process in (driver, *driver.children(recursive=True)):
                with suppress(psutil.Error, OSError):
                    seen[process].update(process)
            time.sleep(0.5)
        if driver.returncode:
            log.seek(0)
            sys.exit(log.read())
        return time.monotonic() - started, list(seen.values())


def show(checkout: Path, seconds: float, usages: list[Usage]) -> None:
    print(f"\n{checkout}: {seconds:.0f} s\n")
    print("| Role | Processes | With torch | CPU seconds |\n|---|---|---|---|")
    roles = {usage.role: [u for u in usages if u.role == usage.role] for usage in usages}
    for role, group in (roles | {"All": usages}).items():
        with_torch, cpu = sum(u.has_torch for u in group), sum(u.cpu_seconds for u in group)
        print(f"| {role} | {len(group)} | {with_torch} | {cpu:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkout", type=Path, default=Path(__file__).resolve().parents[1])
    parser.add_argument("--beside", type=Path, help="another checkout, to compare with")
    parser.add_argument("--space", default="framewise-demo")
    parser.add_argument("--trials", type=int, default=6)
    args = parser.parse_args()
    times = []
    for checkout in filter(None, (args.checkout, args.beside)):
        seconds, usages = measure(checkout, args.space, args.trials)
        show(checkout, seconds, usages)
        times.append(seconds)
    if args.beside:
        print(f"\nThe search takes {times[0] / times[1]:.2f} of the time of {args.beside}.")


if __name__ == "__main__":
    main()
