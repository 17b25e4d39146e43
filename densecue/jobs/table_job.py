"""`table`: runs and files of predictions in one table. A grid's own table is made here too."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from densecue import storage
from densecue.data.prepare import prepare_shards
from densecue.data.shards import Shards
from densecue.data.video_files import Written
from densecue.errors import Allow, InputError, suggest
from densecue.files import fingerprint, user_path
from densecue.formats.predictions import read_predictions
from densecue.inference.bundle import Bundle
from densecue.jobs import AnyPath, Result, texts
from densecue.jobs.evaluate_job import split_card
from densecue.jobs.score_job import Source, score_each
from densecue.metrics import Scorer
from densecue.report.tables import Row, Table, compared
from densecue.runs.champion import scored_predictions
from densecue.runs.state import JobState
from densecue.runs.summary import SUMMARY, Summary, find_job, read_summary
from densecue.schema import ALL_METRICS, ScoringProtocol, ScoringTokenizer
from densecue.search.grid import table_rows
from densecue.search.plan import SearchPlan

logger = logging.getLogger(__name__)


def grid_table(plan: SearchPlan, state: JobState, shards: Shards) -> Table:
    """Scored anew from each seed's predictions, with every metric that can be computed here."""
    rows, validation, data = table_rows(plan, state), plan.recipe.validation, plan.recipe.dataset
    metrics, runs, first_with = {*ALL_METRICS, *validation.computed}, {}, dict[str, Row]()
    with Scorer(shards.references(validation.split), validation.protocol, metrics) as scorer:
        for row in filter(lambda row: row["predictions"], rows):
            predictions = [read_predictions(state.folder / name) for name in row["predictions"]]
            runs[row["row"]] = [scorer.score(events) for events in predictions]
            # Only the data shows this, as when two numbers of concepts both exceed its words.
            twin = first_with.setdefault(repr(predictions), row)
            if twin["trial"] != row["trial"]:
                same = f"the same predictions as {twin['row']}"
                row["note"] = "; ".join(filter(None, [row["note"], same]))
    subject = (
        f"{plan.name} on {plan.space.recipe}: {validation.split} of {data.label}, protocol "
        f"{validation.protocol}. Each run's choices were made on {validation.selection_split}."
    )
    context = {"dataset": data.label, "split": validation.split, "protocol": validation.protocol}
    return Table(compared(rows, runs, plan.space.baseline or rows[0]["row"]), subject, context)


@dataclass(frozen=True)
class _Job:
    folder: Path
    summary: Summary
    output: Path

    @property
    def split(self) -> str:
        return (self.summary.reporting or self.summary.selection).split

    @cached_property
    def _bundle(self) -> Bundle:
        return Bundle.open(self.summary.bundle_in(self.folder))

    @cached_property
    def shards(self) -> Shards:
        return prepare_shards(split_card(self._bundle.recipe.dataset, self.split), self.output)

    @property
    def notes(self) -> list[str]:
        selection, reporting = self.summary.selection, self.summary.reporting
        facts = {
            "given the true segments": selection.true_segments,
            "chosen on these videos": reporting and reporting.is_selection_split,
            "synthetic data": self.summary.synthetic,
        }
        return [note for note, holds in facts.items() if holds]

    def runs(self, wanted: str) -> Iterator[tuple[str, Source]]:
        """Each seed's predictions, with their label. In a grid, `wanted` may name one row."""
        name, rows = self.folder.name, {row["row"]: row for row in self.summary.table or ()}
        if wanted and wanted not in rows:
            raise InputError(f"{name} has no row {wanted}. {suggest(wanted, list(rows))}")
        for label in [wanted] if wanted else rows:
            if rows[label]["seeds"] and not rows[label].get("predictions"):
                raise InputError(f"{name} did not keep the predictions of its row {label}")
            for file in rows[label].get("predictions", ()):
                yield label, storage.require(self.folder / file)
        if rows:
            return
        if self.summary.predictions and storage.fetch(self.folder / self.summary.predictions):
            yield name, self.folder / self.summary.predictions
        else:
            logger.info("Predicting %s with the model of %s", self.split, name)
            yield name, scored_predictions([self._bundle.folder], self.shards, self.split)[0][1]


def table(
    sources: Sequence[str],
    *,
    references: Sequence[str] = (),
    baseline: str | None = None,
    protocol: ScoringProtocol | None = None,
    metrics: Sequence[str] = (),
    tokenizer: ScoringTokenizer = "auto",
    to: AnyPath | None = None,
    allow: Allow = (),
    output: AnyPath = "runs",
) -> Result:
    """A source is `[LABEL=]FILE` or `[LABEL=]JOB[#ROW]`. Those with one label are a row's seeds."""
    home = storage.output_path(output)
    seeds, notes, jobs = _gathered(sources, home)
    if (baseline := baseline or next(iter(seeds))) not in seeds:
        raise InputError(f"--baseline {baseline} is no row. {suggest(baseline, list(seeds))}")
    protocol = protocol or _protocol(jobs)
    truth: Sequence[Source] = references or _references(jobs)
    predictions = [source for own in seeds.values() for source in own]
    scored = score_each(predictions, truth, protocol, metrics or ALL_METRICS, tokenizer, allow)
    in_turn = iter(scored)
    runs = {label: [next(in_turn) for _ in own] for label, own in seeds.items()}

    rows = []
    for label, own in runs.items():
        partial = [run.coverage for run in own if not run.coverage.is_whole]
        remarks = [*notes[label], *(f"predictions for {coverage}" for coverage in partial)]
        rows.append({"row": label, "note": "; ".join(dict.fromkeys(remarks))})
    data = ", ".join(Path(name).name for name in references)
    data = data or f"{jobs[0].split} of {jobs[0].summary.dataset}"
    context = {"references": data, "protocol": protocol}
    made = Table(compared(rows, runs, baseline), f"{data}, protocol {protocol}.", context, metrics)

    name = f"table-{fingerprint([list(sources), context, baseline, list(metrics)])[:8]}"
    files = _write(made, user_path(to) if to else home / "evaluations" / name)
    remarks = list(dict.fromkeys(note for scores in scored for note in scores.notes))
    text = "\n\n".join([texts.seeds_table(made), *remarks, "Written: " + ", ".join(files)])
    return Result({"table": made.rows, "protocol": protocol, "files": files}, text, remarks)


def _gathered(
    sources: Sequence[str], output: Path
) -> tuple[dict[str, list[Source]], dict[str, list[str]], list[_Job]]:
    """Each row's predictions and notes by its label, and the jobs among the sources."""
    seeds: dict[str, list[Source]] = defaultdict(list)
    notes: dict[str, list[str]] = defaultdict(list)
    jobs, unlabelled = [], dict[str, str]()
    for source in sources:
        label, place = _label_and_place(source)
        name, _, row = place.partition("#")
        runs: list[tuple[str, Source]] = [(Path(place).stem, user_path(place))]
        job = None
        if not user_path(place).is_file():
            folder = find_job(name, output)
            if not storage.fetch(folder / SUMMARY):
                raise InputError(f"{folder.name} has not finished")
            jobs.append(job := _Job(folder, read_summary(folder), output))
            runs = list(job.runs(row))
        if label and len({own for own, _ in runs}) > 1:
            raise InputError(f"{name} has several rows. Label one, as in '{label}={name}#ROW'.")
        for own, predictions in runs:
            if not label and unlabelled.setdefault(own, place) != place:
                raise InputError(
                    f"{unlabelled[own]} and {place} both give a row {own}. Label them as "
                    "LABEL=SOURCE, with one label if they are seeds of one model."
                )
            if predictions in seeds[label or own]:
                raise InputError(
                    f"{place} is given twice for {label or own}, as if it were two seeds"
                )
            seeds[label or own].append(predictions)
            notes[label or own] += job.notes if job else []
    if not seeds:
        raise InputError("none of these rows has a finished run")
    return seeds, notes, jobs


def _label_and_place(source: str) -> tuple[str, str]:
    """A label, a file's name and a grid's row may all hold an equals sign."""
    cuts = [-1, *(at for at, sign in enumerate(source) if sign == "=")]
    cut = next((at for at in cuts if user_path(source[at + 1 :]).is_file()), None)
    if cut is None:
        cut = source.rpartition("#")[0].rfind("=") if "#" in source else source.rfind("=")
    return source[: max(cut, 0)], source[cut + 1 :]


def _protocol(jobs: Sequence[_Job]) -> ScoringProtocol:
    protocols = {job.summary.selection.protocol for job in jobs}
    if len(protocols) > 1:
        raise InputError("these jobs were scored under different protocols. Give --protocol.")
    return "vid2seq" if protocols == {"vid2seq"} else "activitynet"


def _references(jobs: Sequence[_Job]) -> Sequence[Source]:
    if not jobs:
        raise InputError("files of predictions need --references, or a job beside them")
    first, *others = (job.shards.references(job.split) for job in jobs)
    for job, theirs in zip(jobs[1:], others, strict=True):
        if theirs != first:
            raise InputError(
                f"{jobs[0].folder.name} and {job.folder.name} report on different videos or "
                "annotations, so their scores do not compare. --references scores both on one file."
            )
    return first


def _write(made: Table, stem: Path) -> list[str]:
    """A file that the user has edited is kept, and ours gets another name."""
    written, addresses, files = Written(stem.parent), [], made.files()
    name = stem.stem if stem.suffix in files else stem.name
    for suffix, text in files.items():
        with written.writing(path := written.free_name(stem.with_name(name + suffix))) as scratch:
            scratch.write_text(text, encoding="utf-8")
        storage.publish(path)
        addresses.append(storage.address(path))
    return addresses
