"""Tables of models over seeds, with their differences from a baseline: Markdown, CSV and LaTeX."""

import csv
import html
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from densecue.metrics import Scores
from densecue.metrics.scores import Difference, Spread, difference_over_seeds, spreads
from densecue.plugins import in_metric_order
from densecue.schema import valid_text

Row = dict[str, Any]
"""As a summary's `table` has it: `row`, `seeds`, `scores`, `differences`, `is_baseline`, `note`."""
Cells = list[list[str]]
"""A header, then rows."""

_ONLY_IN_CSV = ("bleu1", "bleu2", "bleu3", "rouge_l", "precision", "recall")
_IN_PAPERS = {
    **{f"bleu{order}": f"BLEU{order}" for order in range(1, 5)},
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr",
    "soda_c": "SODA_c",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "corpus_cider": "Corpus CIDEr",
    "matched_f1": "Matched F1",
}
# An underscore within a word, as in soda_c, is no markup.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")
# Where a cell would begin with a formula's first sign.
_FORMULA = re.compile(r'(?:^|;)(?=[ "]*[=+@-])')


def compared(rows: Sequence[Row], runs: Mapping[str, Sequence[Scores]], baseline: str) -> list[Row]:
    """The rows with the scores of their `runs`, by label, which all come from one `Scorer`."""
    result = []
    for row in rows:
        label = row["row"]
        changes: Row = {"is_baseline": label == baseline, "differences": {}}
        if own := runs.get(label):
            values = [{m: v for m, v in run.values.items() if v is not None} for run in own]
            changes |= {"seeds": len(own), "scores": spreads(values)}
            if label != baseline and runs.get(baseline):
                gaps = difference_over_seeds(own, runs[baseline])
                changes["differences"] = {name: asdict(gap) for name, gap in gaps.items()}
        result.append(row | changes)
    return result


@dataclass(frozen=True)
class Table:
    rows: Sequence[Row]
    subject: str = ""
    """Opens the caption."""
    context: Mapping[str, str] = field(default_factory=dict)
    """Repeated in every line of the CSV, so that no score travels without its protocol."""
    chosen: Sequence[str] = ()
    """The metrics to show, if not the usual ones."""

    @property
    def _metrics(self) -> list[str]:
        return in_metric_order({name for row in self.rows for name in row["scores"]})

    @property
    def _shown(self) -> list[str]:
        if self.chosen:
            return [name for name in self.chosen if name in self._metrics]
        return [name for name in self._metrics if name not in _ONLY_IN_CSV] or self._metrics

    @property
    def caption(self) -> str:
        return f"{self.subject} Mean ± sample deviation over seeds.".strip()

    def scores(self) -> Cells:
        cells = [["row", *self._shown, "seeds", "note"]]
        for row in self.rows:
            own = row["scores"]
            values = [str(Spread(**own[name])) if name in own else "" for name in self._shown]
            cells.append([row["row"], *values, str(row["seeds"]), row["note"]])
        return cells

    def differences(self) -> tuple[str, Cells] | None:
        """Their title and their cells, if any row has them."""
        if not (rows := [row for row in self.rows if row.get("differences")]):
            return None
        baseline = next(row for row in self.rows if row["is_baseline"])
        has_seeds = all(row["seeds"] > 1 for row in (baseline, *rows))
        noise = (
            "seeds and videos" if has_seeds else "videos, and over seeds where there are several"
        )
        cells = [["row", *self._shown]]
        for row in rows:
            gaps = (Difference(**row["differences"][name]) for name in self._shown)
            cells.append([row["row"], *map(str, gaps)])
        return f"Difference from {baseline['row']}, with a paired 95% interval over {noise}", cells

    def sections(self) -> list[tuple[str, Cells]]:
        """The scores and any differences, each with its title."""
        return list(filter(None, [(self.caption, self.scores()), self.differences()]))

    def files(self) -> dict[str, str]:
        """By suffix."""
        texts = {".md": self.as_markdown(), ".csv": self.as_csv(), ".tex": self.as_latex()}
        return {suffix: valid_text(text) for suffix, text in texts.items()}

    def as_markdown(self) -> str:
        parts = []
        for title, (header, *body) in self.sections():
            lines = [header, ["---"] * len(header), *body]
            table = ("| " + " | ".join(map(_plain_markdown, line)) + " |" for line in lines)
            parts += [_plain_markdown(title), "", *table, ""]
        return "\n".join(parts)

    def as_csv(self) -> str:
        columns = [("scores", m, part) for m in self._metrics for part in ("mean", "sd")]
        gaps = [("differences", m, p) for m in self._metrics for p in ("difference", "low", "high")]
        names = [[f"{metric}_{part}" for _, metric, part in own] for own in (columns, gaps)]
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["row", *names[0], "seeds", *self.context, "note", *names[1]])
        for row in self.rows:
            means, differences = (
                [row.get(kind, {}).get(metric, {}).get(part) for kind, metric, part in own]
                for own in (columns, gaps)
            )
            facts = [row["seeds"], *self.context.values(), row["note"]]
            cells = [row["row"], *means, *facts, *differences]
            writer.writerow(
                [_plain_cell(cell) if isinstance(cell, str) else cell for cell in cells]
            )
        return text.getvalue()

    def as_latex(self) -> str:
        def line(label: str, cells: Sequence[str]) -> str:
            # In braces, a label's first sign is never an argument of the line break before it.
            return " & ".join([f"{{{_plain_latex(label)}}}", *cells]) + r" \\"

        def numbers(cells: Sequence[str]) -> list[str]:
            return [cell and f"${cell}$".replace("±", r"\pm") for cell in cells]

        header = [_plain_latex(_IN_PAPERS.get(name, name)) for name in self._shown]
        body = [line(label, numbers(cells)) for label, *cells, _ in self.scores()[1:]]
        if differences := self.differences():
            title, (_, *gaps) = differences
            heading = (
                rf"\multicolumn{{{len(header) + 2}}}{{l}}{{\emph{{{_plain_latex(title)}}}}} \\"
            )
            body += [r"\midrule", heading]
            # Each interval stands under its difference, which keeps the columns narrow.
            for label, *cells in gaps:
                means, intervals = zip(*(cell.split(" ", 1) for cell in cells), strict=True)
                body += [line(label, numbers(means)), line("", numbers(intervals))]
        notes = [f"{row['row']}: {row['note']}." for row in self.rows if row["note"]]
        lines = [
            r"% Needs \usepackage{booktabs,graphicx}.",
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{_plain_latex(' '.join([self.caption, *notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * (len(header) + 1)}}}",
            r"\toprule",
            line("", [*header, "Seeds"]),
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
        return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _plain_markdown(text: str) -> str:
    """One line that renders as the text itself."""
    return _MARKUP.sub(r"\\\g<0>", html.escape(_one_line(text), quote=False))


def _plain_cell(text: str) -> str:
    """One line that a spreadsheet takes for text, whichever separator it splits at."""
    return _FORMULA.sub(r"\g<0>'", _one_line(text))


def _plain_latex(text: str) -> str:
    """Scripts for which LaTeX has no commands stay as they are, and need XeLaTeX or LuaLaTeX."""
    from pylatexenc.latexencode import unicode_to_latex

    escaped: str = unicode_to_latex(_one_line(text), unknown_char_warning=False)
    # LaTeX's default fonts have a dash in the place of this sign.
    return escaped.replace("|", r"\textbar{}")
