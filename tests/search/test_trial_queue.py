"""What a search starts, prunes and picks, whether or not it was interrupted."""

import json
import math

import pytest
from scipy import stats

from densecue import InputError
from densecue.runs.state import JobState
from densecue.runs.supervisor import tidy
from densecue.search.plan import plan_search
from densecue.search.ranking import Ranking, difference_interval, rerun_summary, verdict
from densecue.training.job import CHECKPOINT, bundle_folder
from tests.search.made_up import advance, opened

SETTINGS = {"search.trials": 10, "train.epochs": 4, "search.pruning.grace_epochs": 1}


def plan_of(**changes):
    return plan_search(
        "mccl-demo", SETTINGS | {k.replace("__", "."): v for k, v in changes.items()}
    )


def by_rate(entry):
    return -abs(math.log(entry.sample["train.lr"] / 2e-3))


def outcome(state):
    return [(e.key, e.origin, e.sample, e.status, e.reports) for e in state.entries.values()]


def test_a_search_that_is_killed_again_and_again_ends_as_an_unbroken_one(tmp_path):
    plan = plan_of(search__reruns__seeds=1)
    with opened(tmp_path / "whole", plan) as whole:
        advance(whole, by_rate)
    assert {trial.status for trial in whole.state.trials} == {"finished", "pruned"}
    starts = 0
    while starts := starts + 1:
        with opened(tmp_path / "broken", plan) as broken:
            if broken.queue.is_done:
                break
            advance(broken, by_rate, epochs=3)
    assert starts > 8
    assert outcome(broken.state) == outcome(whole.state)


def test_trials_can_be_added_later(tmp_path):
    with opened(tmp_path / "whole", plan_of()) as whole:
        advance(whole, by_rate)
    for trials in (4, 10):
        with opened(tmp_path / "grown", plan_of(search__trials=trials)) as grown:
            advance(grown, by_rate)
            assert len(grown.state.trials) == trials
    assert outcome(grown.state) == outcome(whole.state)


def test_the_hours_count_over_all_starts(tmp_path):
    plan = plan_of(search__trials=None, search__hours=2.0)
    with opened(tmp_path / "search", plan) as search:
        advance(search, by_rate, epochs=6)
    started = len(search.state.trials)
    path = tmp_path / "search/state.json"
    state = json.loads(path.read_text())
    assert state["seconds"] > 0
    path.write_text(json.dumps(state | {"seconds": 7200}))
    with opened(tmp_path / "search", plan) as search:
        advance(search, by_rate)
    assert [trial.is_over for trial in search.state.trials] == [True] * started


def test_a_lucky_trial_loses_to_the_best_mean_and_losers_are_removed(tmp_path):
    plan = plan_of(search__pruning__enabled=False, search__reruns={"trials": 2, "seeds": 3})

    def score(entry):
        luck = {3: 9.0, 5: 8.0}.get(entry.number, 0.0) if entry.kind == "trial" else 0.0
        return luck + 2.0 * (entry.number == 5) * (entry.kind == "rerun") + entry.recipe.train.seed

    with opened(tmp_path / "search", plan) as search:
        advance(search, score)
        state, ranking = search.state, Ranking(search.state, plan.space)
        assert [trial.number for trial in ranking.candidates] == [0, 3, 5]
        assert [entry.recipe.train.seed for entry in ranking.reruns(state.trials[3])] == [1, 2, 3]
        assert ranking.winner.number == 5
        for entry in state.entries.values():
            entry.reporting = {"cider": entry.objective}
            for epoch in (3, 4):
                bundle_folder(state.folder / entry.key, epoch).mkdir(parents=True)
            (state.folder / entry.key / CHECKPOINT).touch()
        tidy(state, ranking.wanted)
    left = sorted(str(path.relative_to(state.folder)) for path in state.folder.glob("*/*"))
    assert left == [f"trial-00{number}/model-epoch-4" for number in (0, 3, 5)]
    summary = rerun_summary(state, plan, ranking.winner)
    assert [(row["mean"], row["sd"]) for row in summary["candidates"]] == [(6, 1), (6, 1), (8, 1)]
    assert summary["within_noise"]
    assert "is within noise of the paper's setting" in summary["verdict"]
    assert "cider on val is 8.00 ± 1.00 against 6.00 ± 1.00" in summary["verdict"]


def test_the_interval_is_welchs():
    ours, theirs = [27.1, 28.9, 25.0, 26.2], [22.4, 22.9, 23.0]
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval()
    assert difference_interval(ours, theirs) == pytest.approx(tuple(expected))
    assert "is better than" in verdict(2, ours, theirs, "cider")["verdict"]
    assert "is worse than" in verdict(2, theirs, ours, "cider")["verdict"]
    assert verdict(2, [1.0, 1.0], [1.0, 1.0], "cider")["within_noise"]
    assert verdict(2, ours, theirs[:1], "cider")["within_noise"] is None


def test_the_setting_that_decides_the_score_is_the_most_important(tmp_path):
    with opened(tmp_path / "search", plan_of(search__trials=30, search__random_trials=30)) as s:
        advance(s, by_rate)
        importances = s.queue.study.importances()
    assert max(importances, key=importances.get) == "train.lr"
    assert sum(importances.values()) == pytest.approx(1)


def test_optuna_dashboard_opens_the_study_of_a_continued_search(tmp_path):
    from optuna_dashboard import wsgi
    from optuna_dashboard._storage_url import get_storage
    from werkzeug.test import Client

    for epochs in (9, None):
        with opened(tmp_path / "search", plan_of()) as search:
            advance(search, by_rate, epochs)
    dashboard = Client(wsgi(get_storage(str(tmp_path / "search/optuna.journal"))))
    shown = dashboard.get("/api/studies/0").json["trials"]
    states = {"finished": "Complete", "pruned": "Pruned"}
    assert [t["state"] for t in shown] == [states[t.status] for t in search.state.trials]


def test_two_drivers_cannot_write_to_one_search(tmp_path):
    refused = pytest.raises(InputError, match="another process is writing")
    with JobState.open(tmp_path / "search", {}), refused, JobState.open(tmp_path / "search", {}):
        pass


def test_too_few_tuning_videos_leave_the_first_trial_the_winner(tmp_path):
    plan = plan_of(search__fewest_videos=5)
    assert plan.for_tuning_split(5) is plan
    with opened(tmp_path, plan.for_tuning_split(2)) as search:
        advance(search, by_rate)
    assert [entry.key for entry in search.state.trials] == ["trial-000"]
    # Nor does a better trial win that an earlier start has left.
    with opened(tmp_path / "longer", plan) as longer:
        advance(longer, lambda entry: entry.number)
    spaces = plan.space, plan.for_tuning_split(2).space
    assert [Ranking(longer.state, space).winner.number > 0 for space in spaces] == [True, False]
