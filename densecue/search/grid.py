"""A grid's rows as trials, and its table in Markdown and CSV."""

import csv
import html
import io
import re
from typing import Any

from densecue.runs.state import Entry, JobState
from densecue.search.plan import Row, SearchPlan
from densecue.search.ranking import Ranking, Spread, spreads

_METRICS = ("cider", "meteor", "soda_c", "bleu4", "f1", "recall", "precision")
# An underscore within a word, as in soda_c, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
# Where a cell would begin with a formula's first sign.
_FORMULA = re.compile(r'(?:^|;)(?=[ "]*[=+@-])')


def trial_of(row: Row, plan: SearchPlan, state: JobState) -> Entry | None:
    """Rows with the same settings, such as the paper's in each part of a table, share a trial."""
    if row.missing_files:
        return None
    recipe = plan.trial_recipe(row.settings)
    return next((t for t in state.trials if plan.trial_recipe(t.sample) == recipe), None)


def table_rows(plan: SearchPlan, state: JobState) -> list[dict[str, Any]]:
    ranking, rows = Ranking(state, plan.space), []
    for row in plan.rows:
        trial = trial_of(row, plan, state)
        scored: list[dict[str, float]] = []
        if trial is None:
            note = "not run: give " + " ".join(f"search.files.{n}=FILE" for n in row.missing_files)
        elif trial.status != "finished":
            note = f"failed: {str(trial.error).splitlines()[0]}"
        else:
            scored = [entry.reporting for entry in ranking.seeds(trial) if entry.reporting]
            failures = len(ranking.reruns(trial, "failed"))
            note = f"{failures} more failed" if failures else ""
        rows.append(
            {
                "row": row.label,
                "trial": trial and trial.number,
                "seeds": len(scored),
                "scores": spreads(scored),
                "note": note,
            }
        )
    return rows


def _metrics(rows: list[dict[str, Any]]) -> list[str]:
    present = dict.fromkeys(name for row in rows for name in row["scores"])
    return [name for name in _METRICS if name in present] or list(present)


def as_cells(rows: list[dict[str, Any]]) -> list[list[str]]:
    """The header, then each row, for people to read."""
    metrics = _metrics(rows)
    cells = [["row", *metrics, "seeds", "note"]]
    for row in rows:
        values = [str(Spread(**row["scores"][m])) if m in row["scores"] else "" for m in metrics]
        cells.append([row["row"], *values, str(row["seeds"]), row["note"]])
    return cells


def as_markdown(rows: list[dict[str, Any]], caption: str) -> str:
    header, *body = as_cells(rows)
    lines = [header, ["---"] * len(header), *body]
    table = ("| " + " | ".join(map(_plain_markdown, line)) + " |" for line in lines)
    return "\n".join([_plain_markdown(caption), "", *table, ""])


def _plain_markdown(text: str) -> str:
    """One line that renders as the text itself."""
    return _MARKUP.sub(r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))


def _plain_cell(text: str) -> str:
    """One line that a spreadsheet takes for text, whichever separator it splits at."""
    return _FORMULA.sub(r"\g<0>'", " ".join(text.split()))


def as_csv(rows: list[dict[str, Any]], context: dict[str, Any]) -> str:
    """`context` is repeated in every line, so that no score travels without its protocol."""
    columns = [(metric, part) for metric in _metrics(rows) for part in ("mean", "sd")]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["row", *map("_".join, columns), "seeds", *context, "note"])
    for row in rows:
        values = [row["scores"].get(metric, {}).get(part) for metric, part in columns]
        cells = [row["row"], *values, row["seeds"], *context.values(), row["note"]]
        writer.writerow([_plain_cell(cell) if isinstance(cell, str) else cell for cell in cells])
    return text.getvalue()
