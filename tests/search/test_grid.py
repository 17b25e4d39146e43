import csv
import io
import re

import pytest
from markdown_it import MarkdownIt

from densecue import InputError
from densecue.families import stages
from densecue.search import grid
from densecue.search.plan import plan_search
from tests.search.made_up import advance, opened

# The rows of each table in its paper, and how many distinct settings they have.
TABLES = {
    "sali4vid-table3": (7, 7),
    "sali4vid-table4": (5, 5),
    "sali4vid-table5": (6, 6),
    "sali4vid-table6": (4, 4),
    "sali4vid-table7": (4, 4),
    "sali4vid-table8": (4, 4),
    # These two have one more, for the loss as printed.
    "mccl-table3": (4, 4),
    "mccl-table5": (7, 7),
    "mccl-table4": (18, 16),
}
FILES = {f"search.files.{name}": f"{name}.txt" for name in ("coco", "cc3m", "hierarchical")}


@pytest.mark.parametrize("name", TABLES)
def test_each_table_has_the_papers_rows_and_one_first_stage(name):
    plan = plan_search(name, FILES if name.endswith("7") else {})
    chains = [stages(plan.trial_recipe(row.settings)) for row in plan.rows]
    distinct = {chain[-1].model_dump_json() for chain in chains}
    assert (len(chains), len(distinct)) == TABLES[name]
    assert all(chain[:-1] == chains[0][:-1] for chain in chains)


def table_of(folder, plan):
    with opened(folder, plan) as search:
        advance(search, lambda entry: 10.0 * entry.number + entry.recipe.train.seed)
        for entry in search.state.entries.values():
            entry.reporting = entry.best.scores
        return grid.table_rows(plan, search.state)


def test_a_row_waits_for_its_outside_store(tmp_path):
    settings = {"search.recipe": "sali4vid-demo"}
    rows = table_of(tmp_path / "grid", plan_search("sali4vid-table7", settings))
    assert grid.as_markdown(rows, "Caption").splitlines() == [
        "Caption",
        "",
        "| row | cider | seeds | note |",
        "| --- | --- | --- | --- |",
        "| COCO |  | 0 | not run: give search.files.coco=FILE |",
        "| CC3M |  | 0 | not run: give search.files.cc3m=FILE |",
        "| Hierarchical |  | 0 | not run: give search.files.hierarchical=FILE |",
        "| In-domain | 4.00 ± 1.00 | 3 |  |",
    ]
    plan = plan_search("sali4vid-table7", settings | {"search.files.cc3m": "cc3m.tsv"})
    text = grid.as_csv(table_of(tmp_path / "grid", plan), {"split": "val"})
    lines = [(r["row"], r["cider_mean"], r["cider_sd"]) for r in csv.DictReader(io.StringIO(text))]
    assert lines[1::2] == [("CC3M", "14.0", "1.0"), ("In-domain", "4.0", "1.0")]


def test_rows_with_the_same_settings_share_their_runs(tmp_path):
    plan = plan_search("mccl-table4", {"train.epochs": 1, "search.reruns.seeds": 0})
    trials = {row["row"]: row["trial"] for row in table_of(tmp_path / "grid", plan)}
    assert trials["N_K = 10"] == trials["N_C = 500"] == trials["N_S = 10"]
    assert len(set(trials.values())) == 16


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"search.files.cocoa": "x.txt"}, "no row uses the file cocoa. Did you mean coco?"),
        ({"search.trials": 2}, "a grid takes no budget"),
        ({"search.rows.Extra": {"prepare.retrieval.k": 0}}, "prepare.retrieval.k=0"),
        ({"search.rows.Extra": {"validation.objective": "f1"}}, "the same in every trial"),
    ],
)
def test_wrong_grids_are_named(overrides, message):
    with pytest.raises(InputError) as error:
        plan_search("sali4vid-table7", overrides)
    assert message in str(error.value)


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
        t.children for t in parser.parse(grid.as_markdown(row_with(label), label)) if t.children
    ]
    assert {token.type for cell in cells for token in cell} == {"text"}
    shown, text = ["".join(t.content for t in cell) for cell in cells], " ".join(label.split())
    assert shown == [text, "row", "soda_c", "seeds", "note", text, "-1.00", "1", text]


@pytest.mark.parametrize("label", LABELS)
def test_no_label_is_a_formula_whichever_separator_a_spreadsheet_takes(label):
    _, line = grid.as_csv(row_with(label), {}).splitlines()
    cells = [cell.strip('" ') for cell in re.split("[,;\t]", line)]
    assert [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))] == ["-1.0"]
