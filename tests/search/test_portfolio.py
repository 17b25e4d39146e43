"""One search over all the families."""

from collections import Counter
from pathlib import Path

import pytest

from densecue import InputError
from densecue.runs.supervisor import tidy
from densecue.search.plan import plan_search
from densecue.search.ranking import Ranking, space_summaries
from tests.local import SMALL_DEMO, profiler
from tests.search.made_up import advance, opened
from tests.search.test_trial_queue import outcome

SETTINGS = {"dataset": "demo", **SMALL_DEMO, "train.epochs": 2}


@pytest.fixture
def plan_of(shared_output):
    return lambda changes: plan_search("auto", SETTINGS | changes, profiler(shared_output))


def scored(**by_family):
    return lambda entry: by_family.get(entry.recipe.family, 1)


def trials_by_family(search):
    return Counter(trial.recipe.family for trial in search.state.trials)


def test_the_budget_goes_where_the_scores_are(plan_of, tmp_path):
    with opened(tmp_path / "search", plan_of({"search.trials": 15})) as search:
        advance(search, scored(framewise=88, mccl=98, sali4vid=40))
    assert trials_by_family(search) == {"mccl": 9, "framewise": 4, "sali4vid": 1, "spanwise": 1}
    trials = search.state.trials
    assert [t.origin for t in trials if t.recipe.family == "mccl"][:5] == [
        *("first", "random", "random", "random", "tpe")
    ]
    ranking = Ranking(search.state, search.plan.space)
    assert ranking.winner.recipe.family == "mccl"
    assert [trial.number for trial in ranking.firsts] == [0, 1, 2, 3]
    rows = space_summaries(search.plan, search.state)
    assert [row["best_objective"] for row in rows] == [90, 3, 100, 42]
    assert set(search.queue.study.importances("mccl-auto")) == set(trials[2].sample) - {"space"}


@pytest.mark.parametrize("seeds", [0, 1])
def test_each_familys_best_model_is_kept_and_named(plan_of, tmp_path, seeds):
    plan = plan_of({"search.trials": 8, "search.reruns.seeds": seeds})
    by_family = scored(framewise=90, mccl=98, sali4vid=40)
    with opened(tmp_path / "search", plan) as search:
        state = search.state
        advance(search, lambda entry: by_family(entry) + entry.number / 10)
        for entry in state.entries.values():
            entry.reporting = {"cider": 1.0}
            state.bundle(entry).mkdir(parents=True)
        tidy(state, Ranking(state, plan.space).wanted)
    for row in space_summaries(plan, state):
        own = [trial for trial in state.trials if trial.recipe.family == row["family"]]
        assert row["kept_trial"] == own[-1].number
        assert Path(row["bundle"]).parent == state.folder / own[-1].key
        assert Path(row["bundle"]).is_dir()
    assert sum(entry.has_bundle for entry in state.entries.values()) == 5


def test_every_family_is_tried_however_small_the_budget(plan_of, tmp_path):
    plan = plan_of({"search.trials": 1, "search.hours": 1e-9})
    with opened(tmp_path / "search", plan) as search:
        advance(search, scored(framewise=1, mccl=1, sali4vid=1))
    assert set(trials_by_family(search).values()) == {1}
    assert [t.recipe for t in search.state.trials] == [p.recipe for p in plan.parts.values()]


def test_killed_again_and_again_it_ends_as_an_unbroken_one(plan_of, tmp_path):
    plan = plan_of({"search.trials": 6, "search.reruns.seeds": 1})
    score = scored(framewise=95, mccl=98, sali4vid=90)
    with opened(tmp_path / "whole", plan) as whole:
        advance(whole, score)
    while True:
        with opened(tmp_path / "broken", plan) as broken:
            if broken.queue.is_done:
                break
            advance(broken, score, epochs=3)
    assert outcome(broken.state) == outcome(whole.state)


def test_a_setting_can_go_to_one_space(plan_of):
    parts = plan_of({"mccl-auto.train.epochs": 7}).parts
    assert [part.recipe.train.epochs for part in parts.values()] == [2, 2, 7, 2]
    with pytest.raises(InputError, match=r"validation\.objective must be the same"):
        plan_of({"mccl-auto.validation.objective": "f1"})


def test_a_family_that_needs_features_sits_out_a_card_with_speech_alone(plan_of):
    parts = plan_of({"dataset.features": None}).parts
    assert list(parts) == ["framewise-auto", "spanwise-auto", "sali4vid-auto"]
