"""`densecue status`."""

import argparse
import time
from collections import Counter
from datetime import timedelta

from densecue.cli import arguments
from densecue.cli.summaries import number
from densecue.cli.terminal import Result, table
from densecue.jobs.status_job import JobStatus, status

EXAMPLES = """
densecue status
densecue status first --output /shared/runs
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="a job's name (default: list them all)")
    arguments.add_output(parser)


def run(args: argparse.Namespace) -> Result:
    jobs = status(args.name, args.output)
    if args.name:
        return Result(jobs[0], _details(jobs[0]))
    if not jobs:
        return Result({"jobs": []}, f"There is no job in {args.output}.")
    rows = [
        [job["name"], job["command"], job["status"], _progress(job), _best(job), _clock(job)]
        if "runs" in job
        else [job["name"], "-", job["status"], "-", "-", "-"]
        for job in jobs
    ]
    parts = [table(["job", "command", "status", "progress", "best", "time"], rows)]
    parts += [_details(job) for job in jobs if job["status"] == "running"]
    return Result({"jobs": jobs}, "\n\n".join(parts))


def _progress(job: JobStatus) -> str:
    if job["command"] == "train":
        own = next((run for run in job["runs"] if run["kind"] == "run"), None)
        return f"epoch {own['epochs']} of {own['planned_epochs']}" if own else "-"
    counts = Counter(run["status"] for run in job["runs"] if run["kind"] == "trial")
    over = counts["finished"] + counts["pruned"] + counts["failed"]
    planned = job["planned_trials"]
    return f"{over} of {planned} trials" if planned and over <= planned else f"{over} trials"


def _best(job: JobStatus) -> str:
    return "-" if job["best"] is None else f"{job['objective']} {job['best']:.2f}"


def _clock(job: JobStatus) -> str:
    return str(timedelta(seconds=round(job["seconds"])))


def _details(job: JobStatus) -> str:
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
            number(run["best"]),
            run["standing"] or (run["error"] or "").partition("\n")[0][:80],
        ]
        for run in job["runs"]
    ]
    header = ["run", "family", "status", "epochs", f"best {job['objective']}", ""]
    return "\n".join([line, *filter(None, [job["error"]]), table(header, rows)])
