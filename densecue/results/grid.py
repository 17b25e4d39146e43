"""A grid's rows as trials, and its table in Markdown and CSV."""

import csv
import io
from typing import Any

from densecue.families.trials import Row, SearchPlan
from densecue.results.ledger import Entry, Ledger
from densecue.results.ranking import Ranking, Spread, spreads

_METRICS = ("cider", "meteor", "soda_c", "bleu4", "f1", "recall", "precision")


def trial_of(row: Row, plan: SearchPlan, ledger: Ledger) -> Entry | None:
    """Rows with the same settings, such as the paper's in each part of a table, share a trial."""
    if row.missing_files:
        return None
    recipe = plan.trial_recipe(row.settings)
    return next((t for t in ledger.trials if plan.trial_recipe(t.sample) == recipe), None)


def table_rows(plan: SearchPlan, ledger: Ledger) -> list[dict[str, Any]]:
    ranking, rows = Ranking(ledger, plan.space), []
    for row in plan.rows:
        trial = trial_of(row, plan, ledger)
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
    table = ("| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines)
    return "\n".join([caption, "", *table, ""])


def as_csv(rows: list[dict[str, Any]], context: dict[str, Any]) -> str:
    """`context` is repeated in every line, so that no score travels without its protocol."""
    columns = [(metric, part) for metric in _metrics(rows) for part in ("mean", "sd")]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["row", *map("_".join, columns), "seeds", *context, "note"])
    for row in rows:
        values = [row["scores"].get(metric, {}).get(part) for metric, part in columns]
        # A spreadsheet would take such a label for a formula.
        label = "'" * row["row"].startswith(("=", "+", "-", "@")) + row["row"]
        writer.writerow([label, *values, row["seeds"], *context.values(), row["note"]])
    return text.getvalue()
