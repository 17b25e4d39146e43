"""`status`, `promote` and `ui`: the commands on what an output folder already holds."""

import os
import socket
import sys
import time
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import Any

from densecue import storage
from densecue.errors import InputError, suggest
from densecue.jobs import AnyPath, Result
from densecue.jobs.texts import number, table
from densecue.progress import printable
from densecue.runs.state import STATE, TOP, Entry
from densecue.runs.summary import current_state, leader
from densecue.tracking.location import USER, Location, new_login


def status(name: str | None, output: AnyPath) -> Result:
    """Of the named job, or of all."""
    folder, jobs = storage.output_path(output), []
    visible = (each for each in storage.names(folder) if not each.startswith("."))
    names = sorted(each for each in visible if STATE in storage.names(folder / each))
    if name and name not in names:
        hint = suggest(name, names) if names else "Name its folder with --output."
        raise InputError(f"there is no job {name} in {folder}. {hint}")
    if name:
        job = _job(folder / name)
        return Result(job, _details(job))
    rows = []
    for each in names:
        try:
            job = _job(folder / each)
            clock = str(timedelta(seconds=round(job["seconds"])))
            best = "-" if job["best"] is None else f"{job['objective']} {job['best']:.2f}"
            rows.append([each, job["command"], job["status"], _progress(job), best, clock])
        except InputError as error:
            job = {"name": each, "status": "unreadable", "error": str(error)}
            rows.append([each, "-", job["status"], "-", "-", "-"])
        jobs.append(job)
    parts = [table(["job", "command", "status", "progress", "best", "time"], rows)]
    parts += [_details(job) for job in jobs if job["status"] == "running"]
    return Result({"jobs": jobs}, "\n\n".join(parts) if jobs else f"There is no job in {output}.")


def _job(folder: Path) -> dict[str, Any]:
    """It parses no recipe, so that a job of a family that is not installed shows too."""
    stored = current_state(folder)
    assert stored is not None
    top, best = stored.entries.get(TOP), leader(stored)
    return {
        "name": folder.name,
        "command": "tune" if top and top.kind == "search" else "train",
        "status": top.status if top else "interrupted",
        "error": top.error if top else None,
        "dataset": top.settings["dataset"]["name"] if top else None,
        "objective": top.settings["validation"]["objective"] if top else None,
        "best": best.objective if best else None,
        "planned_trials": top.space.get("trials") if top else None,
        "seconds": stored.seconds,
        "saved": stored.saved,
        "host": stored.driver.host if stored.driver else None,
        "runs": [_run(entry) for entry in stored.entries.values() if entry.kind != "search"],
    }


def _run(entry: Entry) -> dict[str, Any]:
    train = entry.settings["train"]
    return {
        "name": entry.name,
        "kind": entry.kind,
        "family": entry.settings["family"],
        "status": entry.status,
        "epochs": len(entry.reports),
        "planned_epochs": train["stop_after"] or train["epochs"],
        "best": entry.objective if entry.reports else None,
        "standing": entry.standing,
        "error": entry.error,
    }


def _progress(job: dict[str, Any]) -> str:
    if job["command"] == "train":
        own = next((run for run in job["runs"] if run["kind"] == "run"), None)
        return f"epoch {own['epochs']} of {own['planned_epochs']}" if own else "-"
    counts = Counter(run["status"] for run in job["runs"] if run["kind"] == "trial")
    over = counts["finished"] + counts["pruned"] + counts["failed"]
    planned = job["planned_trials"]
    return f"{over} of {planned} trials" if planned and over <= planned else f"{over} trials"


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
            number(run["best"]),
            run["standing"] or (run["error"] or "").partition("\n")[0][:80],
        ]
        for run in job["runs"]
    ]
    header = ["run", "family", "status", "epochs", f"best {job['objective']}", ""]
    return "\n".join([line, *filter(None, [job["error"]]), table(header, rows)])


def promote(uri: str, output: AnyPath) -> Result:
    """No new model takes the alias from it. Only the next promote does."""
    from densecue.tracking import registry

    model, previous = registry.promote(uri, Location.of(storage.output_path(output)))
    text = f"models:/{model.name}@champion is now version {model.version}, until the next promote."
    if previous not in (None, model.version):
        text += f" It was version {previous}."
    return Result({"name": model.name, "version": model.version, "previous": previous}, text)


def ui(output: AnyPath, port: int, login: bool | None) -> Result:
    location = Location.of(storage.output_path(output))
    if location.is_server:
        if login:
            raise InputError(f"--login cannot protect {location.shown}, which is already running")
        return Result({"url": location.shown}, f"MLflow's UI is at {location.shown}")
    location.require_existing()
    _require_free(port)

    from densecue.tracking.tracker import connect, experiment_links

    links = experiment_links(connect(location), location, port)
    environment = location.server_environment()
    has_login = login is not False
    access = "With --no-login, any user of this machine can delete runs and replace models."
    if has_login:
        account = new_login(location.output / f".login-{port}")
        environment |= account.environment
        access = f"Log in as {USER} with {account.shown_password}"
    print(f"MLflow's UI is starting at http://127.0.0.1:{port}. Ctrl-C stops it.")
    print(access)
    for name, link in links.items():
        print(f"The runs on {printable(name)}: {link}")
    sys.stdout.flush()
    # MLflow's server takes this process's place, so signals reach it directly.
    os.execve(sys.executable, location.server_command(port, has_login), environment)


def _require_free(port: int) -> None:
    """A second start on one port would replace the password of the UI that is running there."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno or 0) if isinstance(error, OSError) else "no such port"
        raise InputError(
            f"cannot listen on port {port}: {reason}. Choose another --port."
        ) from None
