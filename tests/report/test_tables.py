"""Tables over seeds, their three formats, and `densecue table`."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from densecue.cli import main
from densecue.files import write_json
from densecue.formats.predictions import write_predictions
from densecue.report.tables import Table
from densecue.schema import Event
from tests.local import densecue_json
from tests.report.pages import as_run, summary_of

LABELS = [
    "<script>alert(1)</script> &amp; <b>",
    "![x](http://host/x.png) *a* _b_ `c` ~~d~~ N_K",
    "one\ntwo\r\n| three \\| four",
    *("\t=1+1", "=1+1", "a\t=1+1", "\r@A1", " +1", "a;=1+1", "a\n-1"),
]


def row_with(label):
    scores = {"soda_c": {"mean": -1.0, "sd": None}}
    return [{"row": label, "scores": scores, "seeds": 1, "note": label}]


@pytest.mark.parametrize("label", LABELS)
def test_markdown_shows_a_label_as_its_text(label):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    cells = [
        t.children for t in parser.parse(Table(row_with(label), label).as_markdown()) if t.children
    ]
    assert {token.type for cell in cells for token in cell} == {"text"}
    shown, text = ["".join(t.content for t in cell) for cell in cells], " ".join(label.split())
    assert shown[0] == f"{text} Mean ± sample deviation over seeds."
    assert shown[1:] == ["row", "soda_c", "seeds", "note", text, "-1.00", "1", text]


@pytest.mark.parametrize("label", LABELS)
def test_no_label_is_a_formula_whichever_separator_a_spreadsheet_takes(label):
    _, line = Table(row_with(label)).as_csv().splitlines()
    cells = [cell.strip('" ') for cell in re.split("[,;\t]", line)]
    assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))] == ["-1.0"]


def with_differences(*labels):
    gap = {"soda_c": {"difference": 1.0, "low": -0.5, "high": 2.5}}
    rows = [row_with(label)[0] | {"is_baseline": False, "differences": gap} for label in labels]
    return Table([rows[0] | {"is_baseline": True, "differences": {}}, *rows[1:]], labels[0])


def test_latex_escapes_labels_and_gives_the_differences():
    lines = with_differences("Base", r"[a] 5% & N_K #1 $ \input{x} α | <").as_latex().splitlines()
    label = (
        r"{[a] 5\% \& N\_K \#1 \$ {\textbackslash}input\{x\} \ensuremath{\alpha} \textbar{} "
        r"\ensuremath{<}}"
    )
    assert lines[lines.index(r"\toprule") + 1 : lines.index(r"\bottomrule")] == [
        r"{} & SODA\_c & Seeds \\",
        r"\midrule",
        r"{Base} & $-1.00$ & $1$ \\",
        rf"{label} & $-1.00$ & $1$ \\",
        r"\midrule",
        r"\multicolumn{3}{l}{\emph{Difference from Base, with a paired 95\% interval over videos, "
        r"and over seeds where there are several}} \\",
        rf"{label} & $+1.00$ \\",
        r"{} & $[-0.50, +2.50]$ \\",
    ]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_whatever_the_labels(tmp_path):
    labels = [*LABELS, r"\end{tabular} } % ^ ~", "[1cm]", "*", "α = 10, β ± é"]
    (tmp_path / "table.tex").write_text(with_differences(*labels).as_latex())
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout


STORY = [Event(0, 4, "chop the onion"), Event(5, 9, "fry it slowly")]
QUICK = ["--metrics", "f1", "corpus_cider"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    entry = {"timestamps": [[0, 4], [5, 9]], "sentences": [e.sentence for e in STORY]}
    write_json(Path("val.json"), {video: entry | {"duration": 10} for video in "abcd"})
    for name, events in {"half": STORY[:1], "whole": STORY, "lr=1/whole": STORY}.items():
        write_predictions(Path(f"{name}.json"), dict.fromkeys("abcd", events))


def test_files_with_one_label_are_seeds(files, capsys):
    sources = ["half.json", "k = 2=whole.json", "k = 2=lr=1/whole.json"]
    command = ["table", *sources, "--references", "val.json", *QUICK, "--to", "paper/t.tex"]
    result = densecue_json(capsys, *command)
    assert [(row["row"], row["seeds"]) for row in result["table"]] == [("half", 1), ("k = 2", 2)]
    assert [Path(file).name for file in result["files"]] == ["t.md", "t.csv", "t.tex"]
    _, row = csv.DictReader(Path("paper/t.csv").read_text().splitlines())
    assert [float(row[f"f1_{part}"]) for part in ("mean", "difference", "low")] == pytest.approx(
        [100, 100 / 3, 100 / 3]
    )

    Path("paper/t.tex").write_text("with my changes")
    assert Path(densecue_json(capsys, *command)["files"][-1]).name == "t-2.tex"
    assert Path("paper/t.tex").read_text() == "with my changes"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["half.json"], "need --references"),
        (["half.json", "whole.json", "--baseline", "hole"], "Did you mean whole?"),
        (["whole.json", "lr=1/whole.json"], "both give a row whole"),
        (["A=half.json", "A=half.json"], "as if it were two seeds"),
        (["A=nowhere.json"], "nowhere.json is neither"),
        (["A=grid"], "grid has several rows"),
        (["grid#Hole"], "has no row Hole. Did you mean Whole?"),
        (["grid#Old"], "did not keep the predictions of its row Old"),
    ],
)
def test_wrong_sources_are_named(files, capsys, arguments, message):
    rows = [{"row": n, "seeds": 1, "predictions": [f"{n.lower()}.json"]} for n in ("Half", "Whole")]
    rows += [{"row": "Old", "seeds": 1}] * ("grid#Old" in arguments)
    write_json(Path("runs/grid/summary.json"), summary_of(table=rows))
    for name in ("half.json", "whole.json"):
        shutil.copy(name, "runs/grid")
    assert main(["table", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_run_a_grids_row_and_a_file_share_a_table(trained_mccl, tmp_path, capsys):
    scores = as_run(tmp_path / "run", trained_mccl[1])
    row = {"row": "k = 5", "seeds": 1, "predictions": ["p.json"]}
    as_run(tmp_path / "grid", trained_mccl[1], table=[row])
    evaluation = ["--no-log", "--no-baselines", "--predictions", tmp_path / "grid/p.json", *QUICK]
    densecue_json(capsys, "evaluate", trained_mccl[1], *evaluation, "--output", tmp_path)
    sources = ["run", "Mine=grid#k = 5", tmp_path / "grid/p.json"]
    rows = densecue_json(capsys, "table", *sources, *QUICK, "--output", tmp_path)["table"]
    assert [row["row"] for row in rows] == ["run", "Mine", "p"]
    assert [row["scores"]["f1"]["mean"] for row in rows] == pytest.approx(3 * [scores["f1"]])
    assert [row["note"] for row in rows] == ["synthetic data", "synthetic data", ""]

    other = {"split": "train", "scores": {}}
    as_run(tmp_path / "other", trained_mccl[1], table=[row], reporting=other)
    shutil.copy(tmp_path / "grid/p.json", tmp_path / "other")
    assert main(["table", "A=grid", "B=other", "--output", str(tmp_path)]) == 2
    assert "report on different videos" in capsys.readouterr().err
