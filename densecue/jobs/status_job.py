"""The commands on what an output folder already holds: status and promote."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypedDict

from densecue import storage
from densecue.errors import InputError, suggest
from densecue.runs.state import STATE, TOP, Entry
from densecue.runs.summary import current_state, leader
from densecue.tracking.location import Location


class RunStatus(TypedDict):
    name: str
    kind: str
    family: str
    status: str
    epochs: int
    planned_epochs: int
    best: float | None
    standing: str | None
    error: str | None


class JobStatus(TypedDict, total=False):
    """A job whose state cannot be read has only its name, its status and the error."""

    name: str
    command: str
    status: str
    error: str | None
    dataset: str | None
    objective: str | None
    best: float | None
    planned_trials: int | None
    seconds: float
    saved: float | None
    host: str | None
    runs: list[RunStatus]


def status(name: str | None, output: str | PathLike[str]) -> list[JobStatus]:
    """Of the named job, or of all."""
    folder, jobs = storage.output_path(output), []
    visible = (each for each in storage.names(folder) if not each.startswith("."))
    names = sorted(each for each in visible if STATE in storage.names(folder / each))
    if name and name not in names:
        hint = suggest(name, names) if names else "Name its folder with --output."
        raise InputError(f"there is no job {name} in {folder}. {hint}")
    if name:
        return [_job(folder / name)]
    for each in names:
        try:
            jobs.append(_job(folder / each))
        except InputError as error:
            jobs.append(JobStatus(name=each, status="unreadable", error=str(error)))
    return jobs


def _job(folder: Path) -> JobStatus:
    """It parses no recipe, so that a job of a family that is not installed shows too."""
    stored = current_state(folder)
    assert stored is not None
    top, best = stored.entries.get(TOP), leader(stored)
    return JobStatus(
        name=folder.name,
        command="tune" if top and top.kind == "search" else "train",
        status=top.status if top else "interrupted",
        error=top.error if top else None,
        dataset=top.settings["dataset"]["name"] if top else None,
        objective=top.settings["validation"]["objective"] if top else None,
        best=best.objective if best else None,
        planned_trials=top.space.get("trials") if top else None,
        seconds=stored.seconds,
        saved=stored.saved,
        host=stored.driver.host if stored.driver else None,
        runs=[_run(entry) for entry in stored.entries.values() if entry.kind != "search"],
    )


def _run(entry: Entry) -> RunStatus:
    train = entry.settings["train"]
    return RunStatus(
        name=entry.name,
        kind=entry.kind,
        family=entry.settings["family"],
        status=entry.status,
        epochs=len(entry.reports),
        planned_epochs=train["stop_after"] or train["epochs"],
        best=entry.objective if entry.reports else None,
        standing=entry.standing,
        error=entry.error,
    )


@dataclass(frozen=True)
class Promotion:
    name: str
    version: int
    previous: int | None
    """The version that had the alias."""


def promote(uri: str, output: str | PathLike[str]) -> Promotion:
    """No new model takes the alias from it. Only the next promote does."""
    from densecue.tracking import registry

    model, previous = registry.promote(uri, Location.of(storage.output_path(output)))
    return Promotion(model.name, model.version, previous)
