"""The tables and sentences in which `train`, `tune` and `evaluate` give their summaries."""

import shlex
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from densecue.progress import printable
from densecue.runs.summary import BASELINES, baseline_scores
from densecue.tracking.location import Location

if TYPE_CHECKING:
    from densecue.report.tables import Table

_SPANS_SHOWN = 4


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Cells are plain text, and are never cut or wrapped."""
    from rich.console import Console
    from rich.rule import Rule
    from rich.table import Table
    from rich.text import Text

    titles, *cells = ([Text(printable(cell)) for cell in row] for row in (header, *rows))
    drawn = Table(box=None, show_header=False, pad_edge=False)
    drawn.add_row(*titles)
    drawn.add_row(*(Rule(characters="-") for _ in titles))
    for row in cells:
        drawn.add_row(*row)
    lines = Console(width=sys.maxsize).render_lines(drawn, pad=False)
    return "\n".join("".join(part.text for part in line).rstrip() for line in lines)


def number(score: float | None) -> str:
    return "-" if score is None else f"{score:.2f}"


def dry_run(plan: dict[str, Any]) -> str:
    text = yaml.safe_dump(plan, sort_keys=False, allow_unicode=True, default_flow_style=False)
    note = "Nothing was trained. The data's shards are written, and the real run will find them."
    return f"{text}# {note}"


def training(summary: dict[str, Any], output: Path) -> str:
    lines = [
        _heading(summary),
        *_decoding(summary),
        "",
        reported_scores(summary, f"epoch {summary['best_epoch']}"),
        "",
        f"Bundle: {summary['bundle']}",
        registration(summary),
        _where_to_compare(summary, output),
    ]
    return "\n".join(lines)


def searches(summaries: list[dict[str, Any]], output: Path) -> str:
    return "\n\n".join([*map(_search, summaries), _where_to_compare(summaries[-1], output)])


def evaluation(summary: dict[str, Any], scores: dict[str, float], output: Path) -> str:
    """What follows the table of the scores themselves. A hidden test set has no `scores`."""
    parts, repeats = [], summary["repetition"]
    if baselines := summary.get("baselines"):
        parts.append(_score_table(summary["protocol"], "model", scores, baselines))
    parts.append(
        f"{repeats['events_per_video']:.1f} events a video, with {repeats['distinct']} different "
        f"captions. {repeats['rate']:.0%} of the events repeat a caption of their video."
    )
    if summary.get("new_sentences") is not None:
        parts[-1] += f" {summary['new_sentences']:.0%} are sentences that no training video has."
    if summary.get("calibration_error") is not None:
        parts[-1] += f" The confidence's calibration error is {summary['calibration_error']:.3f}."
    if "swapped" in summary:
        parts.append(_swapped(summary, scores))
    if "errors" in summary:
        parts += _errors(summary["errors"])
    if summary.get("diagnostics"):
        rows = [[name, f"{value:.4g}"] for name, value in summary["diagnostics"].items()]
        parts.append(table(["diagnostic", "mean"], rows))
    if summary.get("run_id"):
        parts.append(_where_to_compare(summary, output))
    return "\n\n".join([*parts, f"Predictions: {summary['predictions']}"])


def _errors(diagnosis: dict[str, Any]) -> list[str]:
    kinds = [
        [name, str(kind["count"]), *(f"{gain:+.2f}" for gain in kind["gains"].values())]
        for name, kind in diagnosis["errors"].items()
    ]
    groups = [
        [name, str(group["events"]), *(number(group[key]) for key in ("recall", "right", "cider"))]
        for name, group in (diagnosis["by_length"] | diagnosis["by_novelty"]).items()
    ]
    confusions = [[str(c["count"]), c["true"], c["predicted"]] for c in diagnosis["confusions"]]
    return [
        f"{diagnosis['right']} events are right. What mending each kind of error would gain:\n"
        + table(["error", "count", *diagnosis["scores"]], kinds),
        table(["true events", "count", "recall at tIoU 0.5", "right", "cider if found"], groups),
        *([table(["times", "true caption", "confused with"], confusions)] if confusions else []),
    ]


def _heading(summary: dict[str, Any]) -> str:
    selection = summary["selection"]
    data = summary["dataset"] + (" (synthetic)" if summary["synthetic"] else "")
    segments = ", given the true segments" if selection["true_segments"] else ""
    split = selection["split"]
    if selection["tuning_share"]:
        split += f" ({selection['tuning_share']:.0%} of the training videos, held out)"
    is_chosen = selection["tuning_share"] or summary["reporting"]["is_selection_split"]
    choice = f"Selected by {selection['objective']} on {split}" if is_chosen else "The last epoch"
    words = ", with Unicode words" if summary["reporting"]["tokenizer"] == "unicode" else ""
    return (
        f"{summary['name']}: {summary['family']} on {data}. "
        f"{choice}, protocol {selection['protocol']}{words}{segments}."
    )


def _score_table(
    corner: str, label: str, scores: dict[str, float], baselines: dict[str, dict[str, float]]
) -> str:
    named = {label: scores} | {BASELINES[name]: values for name, values in baselines.items()}
    rows = [[name, *(number(values.get(m)) for m in scores)] for name, values in named.items()]
    return table([corner, *scores], rows)


def reported_scores(summary: dict[str, Any], label: str) -> str:
    """The model beside the baselines, on the reporting split."""
    reporting, baseline = summary["reporting"], summary["baseline"]
    split, scores = reporting["split"], reporting["scores"]
    spans = ", ".join(f"{start:.0%} to {end:.0%}" for start, end in baseline["spans"])
    if len(baseline["spans"]) > _SPANS_SHOWN:
        spans = f"the same {len(baseline['spans'])} spans"
    lines = [
        f"Scores on {split}, which also did the selecting (validation.select_on_report), "
        "so they are too high:"
        if reporting["is_selection_split"]
        else f"Scores on {split}, which took no part in any choice:",
        _score_table("", label, scores, baseline_scores(baseline, split)),
        f"The blind guess sees no feature. It says {baseline['caption']!r} "
        f"at {spans or 'each true segment'} of every video.",
    ]
    for name, metrics in summary["loses_to"].items():
        lines.append(f"The model does not beat the {name} in {' or '.join(metrics)}.")
    return "\n".join(lines)


def _decoding(summary: dict[str, Any]) -> list[str]:
    if not summary["fitted_decoding"]:
        return []
    settings = " ".join(f"decoding.{k}={v}" for k, v in summary["fitted_decoding"].items())
    return [f"Fitted on {summary['selection']['split']}: {settings}"]


def registration(summary: dict[str, Any]) -> str:
    model = summary["model"]
    verdict = "It is the champion" if model["is_champion"] else "It is not the champion"
    line = f"Registered {model['uri']}. {verdict}: {model['reason']}."
    if model["is_champion"]:
        return line
    output = summary["folder"].rpartition("/")[0]
    command = shlex.join(["densecue", "promote", model["uri"], "--output", output])
    return f"{line}\nTo make it the champion: {command}"


def _where_to_compare(summary: dict[str, Any], output: Path) -> str:
    location, runs_url = Location.of(output), summary["runs_url"]
    if location.is_server:
        return f"Compare the runs in MLflow's UI: {runs_url}"
    return f"Compare the runs in MLflow's UI: {location.how_to_view()}\nand then open {runs_url}"


def _swapped(summary: dict[str, Any], scores: dict[str, float]) -> str:
    swapped, loss = summary["swapped"], summary["caption_loss"]
    rows = [[name, number(value), number(swapped[name])] for name, value in scores.items()]
    rows.append(["caption loss", f"{loss['true']:.3f}", f"{loss['swapped']:.3f}"])
    low, high = loss["interval"]
    return (
        f"{table([summary['protocol'], 'true features', 'swapped features'], rows)}\n"
        f"Swapping changes the caption loss by {loss['gap']:+.3f} (95% paired bootstrap over "
        f"{loss['videos']} videos: {low:+.3f} to {high:+.3f})."
    )


def _search(summary: dict[str, Any]) -> str:
    parts = [_heading(summary), _grid(summary) if summary["table"] else _trials(summary)]
    if summary["spaces"]:
        parts.append(_spaces(summary))
    if summary["failed"]:
        lines = [f"  {name}: {cause}" for name, cause in summary["failed"].items()]
        title = "These failed, so they could not win. --retry-failed trains them again:"
        parts.append("\n".join([title, *lines]))
    if summary["reruns"]:
        parts.append(_reruns(summary))
    elif not summary["table"]:
        parts.append("No trial was rerun, so the winner's lead may be noise: see search.reruns.")
    parts += _decoding(summary)
    label = f"trial {summary['best_trial']}" + (", on all videos" if summary["refit"] else "")
    parts.append(reported_scores(summary, label))
    retrain = f"To train it on all of the training data: {summary['winner']['command']}"
    ending = registration(summary) if summary["refit"] else f"{registration(summary)}\n{retrain}"
    return "\n\n".join([*parts, ending])


def _grid(summary: dict[str, Any]) -> str:
    from densecue.report.tables import Table

    files = f"{summary['folder']}/table.md, table.csv and table.tex"
    subject = f"On {summary['reporting']['split']}, also in {files}."
    return seeds_table(Table(summary["table"], subject))


def seeds_table(made: "Table") -> str:
    parts = made.sections()
    return "\n\n".join(f"{printable(title)}\n{table(top, rows)}" for title, (top, *rows) in parts)


def _spaces(summary: dict[str, Any]) -> str:
    selection, scores = summary["selection"], summary["reporting"]["scores"]
    shown = [name for name in ("cider", "f1") if name in scores]
    best = f"best {selection['objective']} on {selection['split']}"
    firsts = [f"first trial's {name} on {summary['reporting']['split']}" for name in shown]
    rows = [
        [row["space"], str(row["trials"]), number(row["best_objective"])]
        + [number((row["first_trial_reporting"] or {}).get(name)) for name in shown]
        + ["-" if row["new_sentences"] is None else f"{row['new_sentences']:.0%}"]
        for row in summary["spaces"]
    ]
    winner = f"The best model is {summary['family']}, from trial {summary['best_trial']}."
    kept = [
        f"The best of {row['space']}, from trial {row['kept_trial']}, is kept in {row['bundle']}"
        for row in summary["spaces"]
        if row["bundle"]
    ]
    return "\n".join(
        [table(["space", "trials", best, *firsts, "new sentences"], rows), winner, *kept]
    )


def _reruns(summary: dict[str, Any]) -> str:
    from densecue.metrics.scores import Spread

    reruns = summary["reruns"]
    header = ["trial", f"{summary['selection']['objective']} on {reruns['split']}", "failed"]
    rows = [
        [
            _starred(row["trial"], summary),
            str(Spread.of(row["objectives"])) if row["objectives"] else "-",
            str(row["failed"]),
        ]
        for row in reruns["candidates"]
    ]
    title = f"Mean ± sample deviation over {reruns['seeds']} other seeds:"
    return "\n".join([title, table(header, rows), reruns["verdict"]])


def _trials(summary: dict[str, Any]) -> str:
    trials = summary["trials"]
    # Of several spaces, only the winner's settings get columns.
    settings = list(trials[summary["best_trial"]]["settings"])
    last_words = Counter(name.rpartition(".")[2] for name in settings)
    short = [n if last_words[n.rpartition(".")[2]] > 1 else n.rpartition(".")[2] for n in settings]
    header = ["trial", "chosen by", "status", "epochs", summary["selection"]["objective"], *short]
    rows = [
        [
            _starred(trial["number"], summary),
            trial["chosen_by"],
            trial["status"],
            str(trial["epochs"]),
            number(trial["objective"]),
            *(_brief(trial["settings"].get(name, "-")) for name in settings),
        ]
        for trial in trials
    ]
    return table(header, rows)


def _starred(trial: int, summary: dict[str, Any]) -> str:
    return f"{trial} *" if trial == summary["best_trial"] else str(trial)


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
