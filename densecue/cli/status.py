"""`densecue status`."""

import argparse
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.cli import arguments
from densecue.cli.result import Result, table
from densecue.errors import InputError, suggest

EXAMPLES = """
densecue status
densecue status first --output /shared/runs
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a job's name (default: list them all)")
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    from densecue.runs.standing import job_names, overview

    output = arguments.output_path(args)
    names, where = job_names(output), storage.address(output)
    if args.name:
        if args.name not in names:
            hint = suggest(args.name, names) if names else "Name its folder with --output."
            raise InputError(f"there is no job {args.name} in {where}. {hint}")
        job = overview(output / args.name)
        return Result(job, _details(job))
    jobs = [_overview_or_damage(output / name) for name in names]
    if not jobs:
        return Result({"jobs": []}, f"There is no job in {where}.")
    rows = [
        [job["name"], job["command"], job["status"], _progress(job), _best(job), _clock(job)]
        if "runs" in job
        else [job["name"], "-", job["status"], "-", "-", "-"]
        for job in jobs
    ]
    parts = [table(["job", "command", "status", "progress", "best", "time"], rows)]
    parts += [_details(job) for job in jobs if job["status"] == "running"]
    return Result({"jobs": jobs}, "\n\n".join(parts))


def _overview_or_damage(folder: Path) -> dict[str, Any]:
    from densecue.runs.standing import overview

    try:
        return overview(folder)
    except InputError as error:
        return {"name": folder.name, "status": "unreadable", "error": str(error)}


def _progress(job: dict[str, Any]) -> str:
    if job["command"] == "train":
        own = next((run for run in job["runs"] if run["kind"] == "run"), None)
        return f"epoch {own['epochs']} of {own['planned_epochs']}" if own else "-"
    counts = Counter(run["status"] for run in job["runs"] if run["kind"] == "trial")
    over = counts["finished"] + counts["pruned"] + counts["failed"]
    planned = job["planned_trials"]
    return f"{over} of {planned} trials" if planned and over <= planned else f"{over} trials"


def _best(job: dict[str, Any]) -> str:
    return "-" if job["best"] is None else f"{job['objective']} {job['best']:.2f}"


def _clock(job: dict[str, Any]) -> str:
    return str(timedelta(seconds=round(job["seconds"])))


def _details(job: dict[str, Any]) -> str:
    line = f"{job['name']} on {job['dataset']}: {job['status']}, {_progress(job)}."
    if job["status"] == "running" and job["saved"]:
        line += f" Last heard from {job['host']} {time.time() - job['saved']:.0f} s ago."
    elif job["status"] == "interrupted":
        line += " The same command continues it."
    rows = [
        [
            run["name"],
            run["family"],
            run["status"],
            f"{run['epochs']} of {run['planned_epochs']}",
            "-" if run["best"] is None else f"{run['best']:.2f}",
            run["standing"] or (run["error"] or "").partition("\n")[0][:80],
        ]
        for run in job["runs"]
    ]
    header = ["run", "family", "status", "epochs", f"best {job['objective']}", ""]
    return "\n".join([line, *filter(None, [job["error"]]), table(header, rows)])
