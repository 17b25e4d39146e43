import csv
import io

import pytest

from densecue import InputError
from densecue.config.settings import flatten
from densecue.data.prepare import prepare_shards
from densecue.families import stages
from densecue.formats.predictions import write_predictions
from densecue.jobs.table_job import grid_table
from densecue.report.tables import Table
from densecue.search import grid
from densecue.search.plan import plan_search
from tests.local import SMALL_DEMO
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
    assert Table(rows, "Caption.").as_markdown().splitlines() == [
        "Caption. Mean ± sample deviation over seeds.",
        "",
        "| row | cider | seeds | note |",
        "| --- | --- | --- | --- |",
        "| COCO |  | 0 | not run: give search.files.coco=FILE |",
        "| CC3M |  | 0 | not run: give search.files.cc3m=FILE |",
        "| Hierarchical |  | 0 | not run: give search.files.hierarchical=FILE |",
        "| In-domain | 4.00 ± 1.00 | 3 |  |",
    ]
    plan = plan_search("sali4vid-table7", settings | {"search.files.cc3m": "cc3m.tsv"})
    text = Table(table_of(tmp_path / "grid", plan)).as_csv()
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
        ({"search.baseline": "Coco"}, "baseline=Coco is not the label of a row"),
        ({"search.trials": 2}, "a grid takes no budget"),
        ({"search.rows.Extra": {"prepare.retrieval.k": 0}}, "prepare.retrieval.k=0"),
        ({"search.rows.Extra": {"validation.objective": "f1"}}, "the same in every trial"),
    ],
)
def test_wrong_grids_are_named(overrides, message):
    with pytest.raises(InputError) as error:
        plan_search("sali4vid-table7", overrides)
    assert message in str(error.value)


@pytest.mark.parametrize("name", [*TABLES, "sali4vid-sweeps", "mccl-sweeps"])
def test_a_tables_rows_hold_on_a_recipe_that_has_its_parts_off(name):
    plain = "pdvc-activitynet" if name.startswith("mccl") else "sali4vid-youcook2-stage1"
    whole = "mccl-activitynet" if name.startswith("mccl") else "sali4vid-youcook2"
    switches = ("saliency", "retrieval", "concepts", "loss.matching")

    def stated(recipe):
        plan = plan_search(name, {"search.recipe": recipe} | (FILES if name.endswith("7") else {}))
        rows = (flatten(plan.trial_recipe(row.settings).to_json()) for row in plan.rows)
        return [{k: v for k, v in row.items() if any(s in k for s in switches)} for row in rows]

    assert stated(plain) == stated(whole)


@pytest.mark.parametrize(
    ("name", "overrides", "rows"),
    [
        ("sali4vid-table8", {"search.rows.Same": {}}, "'Both' and 'Same'"),
        ("sali4vid-table6", {"prepare.retrieval.enabled": False}, "'k = 5' and 'k = 10'"),
        ("sali4vid-table4", {"prepare.saliency.enabled": False}, "'Start skew' and 'End skew'"),
        ("mccl-table4", {"search.rows.Again": {"loss.mil_weight": 1}}, "'N_K = 10' and 'Again'"),
    ],
)
def test_rows_that_would_train_the_same_model_are_refused(name, overrides, rows):
    with pytest.raises(InputError, match=f"the rows {rows} would train the same model"):
        plan_search(name, overrides)


def test_each_seed_has_its_own_first_stage_which_the_rows_share(tmp_path):
    plan = plan_search("sali4vid-table8", {"search.recipe": "sali4vid-demo"})
    with opened(tmp_path / "grid", plan) as search:
        advance(search, lambda entry: 0.0)
        runs = list(search.state.entries.values())
    assert [run.name for run in runs[3:6]] == ["Both", "Neither rerun 1", "Neither rerun 2"]
    starts = {(run.recipe.train.seed, stages(run.recipe)[0].model_dump_json()) for run in runs}
    assert (len(runs), len(starts)) == (12, 3)
    assert all(stages(run.recipe)[0].train.seed == run.recipe.train.seed for run in runs)


def test_a_grids_table_is_scored_from_each_seeds_predictions(tmp_path):
    settings = {"search.recipe": "sali4vid-demo", "search.baseline": "Retrieval", **SMALL_DEMO}
    plan = plan_search("sali4vid-table8", settings)
    shards = prepare_shards(plan.recipe.dataset, tmp_path)
    (truth,) = shards.references("val")
    with opened(tmp_path / "grid", plan) as search:
        advance(search, lambda entry: 0.0)
        for entry in search.state.entries.values():
            entry.reporting = {"f1": -1.0}
            events = truth if entry.number >= 2 else {video: [] for video in truth}
            if entry.number:
                write_predictions(search.state.folder / entry.predictions, events)
        rows = {row["row"]: row for row in grid_table(plan, search.state, shards).rows}
    assert [row["scores"]["f1"]["mean"] for row in rows.values()] == [-1, 0, 100, 100]
    gain = {"difference": 100, "low": 100, "high": 100}
    assert [row["differences"].get("f1") for row in rows.values()] == [None, None, gain, gain]
    assert [row["note"] for row in rows.values()] == [
        *3 * [""],
        "the same predictions as Reweighting",
    ]
    assert len(rows["Both"]["predictions"]) == 3
