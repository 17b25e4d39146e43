"""When failures stop a search, and which runs are trained again."""

import shutil
from pathlib import Path

import pytest

from densecue.errors import CrashError, DensecueError, HaltError
from densecue.runs import supervisor
from densecue.runs.supervisor import tidy
from densecue.search.plan import plan_search
from densecue.search.ranking import Ranking
from tests.search.made_up import advance, opened, report

BUNDLE = Path(__file__).parents[1] / "stored/sample-1/mccl/trial-000/model-epoch-1"
BUG = CrashError("a worker failed with IndexError: index 7 is out of range\nTraceback")
NAN = DensecueError("the loss became nan in epoch 1; try a lower train.lr")


def plan_of(trials):
    return plan_search("mccl-demo", {"search.trials": trials, "train.epochs": 1})


def end_trials(search, outcomes):
    """Each trial fails with its outcome, or finishes with its number for a score."""
    for count, error in enumerate(outcomes, 1):
        entry = search.queue.start_next()
        entry.reports += [] if error else [report(1, entry.number)]
        entry.end("failed" if error else "finished", error and str(error))
        tidy(search.state, Ranking(search.state, search.plan.space).wanted)
        if error:
            supervisor.halt_if_failing_alike(search.state, outcomes[:count])


@pytest.mark.parametrize(
    "outcomes",
    [
        [BUG, CrashError("a worker failed with IndexError: index 12 is out of range"), BUG],
        [NAN] * 3,
        [None, NAN, BUG, BUG, BUG],
    ],
)
def test_three_failures_alike_stop_a_search(tmp_path, outcomes):
    with opened(tmp_path / "search", plan_of(40)) as search:
        with pytest.raises(HaltError, match=r"3 trials in a row failed alike.*--retry-failed"):
            end_trials(search, outcomes)
        assert len(search.state.trials) == len(outcomes)


@pytest.mark.parametrize(
    "outcomes", [[NAN, BUG, NAN], [None, NAN, NAN, NAN], [BUG, BUG, None, BUG, BUG]]
)
def test_other_failures_do_not(tmp_path, outcomes):
    with opened(tmp_path / "search", plan_of(40)) as search:
        end_trials(search, outcomes)
        assert search.queue.start_next().number == len(outcomes)


def test_a_failed_trial_is_tried_again_on_request_and_can_win(tmp_path):
    plan = plan_of(2)
    with opened(tmp_path / "search", plan) as search:
        end_trials(search, [None, BUG])
        sample = search.state.trials[1].sample
    with opened(tmp_path / "search", plan) as search:
        assert search.queue.is_done
        assert supervisor.failed_runs(search.state) == {"trial 1": str(BUG).splitlines()[0]}
        supervisor.reopen_failed(search.state)
    with opened(tmp_path / "search", plan) as search:
        advance(search, lambda entry: entry.number)
        winner = Ranking(search.state, plan.space).winner
    assert (winner.number, winner.sample, winner.error) == (1, sample, None)


def run_all(search, outcome):
    """Two at a time, as the tuner would. Gives the names of those that ran together."""
    turns = []
    while started := list(filter(None, (search.queue.start_next() for _ in range(2)))):
        turns.append([entry.name for entry in started])
        for entry in started:
            error = outcome(entry, len(started))
            entry.reports += [] if error else [report(1, entry.number)]
            entry.end("failed" if error else "finished", error and str(error))
            search.queue.tell(entry, error)
    assert search.queue.is_done
    return turns


def test_a_trial_that_crashed_beside_another_is_tried_alone_and_can_win(tmp_path):
    def outcome(entry, together):
        return {1: NAN, 2: BUG, 3: BUG if together > 1 else None}.get(entry.number)

    with opened(tmp_path / "search", plan_of(4)) as search:
        turns = run_all(search, outcome)
    assert turns[2:] == [["trial 2"], ["trial 3"]]
    assert Ranking(search.state, search.plan.space).winner.number == 3
    assert list(supervisor.failed_runs(search.state)) == ["trial 1", "trial 2"]


def test_a_rerun_that_crashed_once_does_not_cost_its_trial_the_win(tmp_path):
    plan = plan_search("mccl-demo", {"search.trials": 2, "search.reruns.seeds": 2})

    def outcome(entry, together):
        return BUG if entry.name == "trial 1 rerun 1" and together > 1 else None

    with opened(tmp_path / "search", plan) as search:
        assert run_all(search, outcome)[-1] == ["trial 1 rerun 1"]
    assert Ranking(search.state, plan.space).winner.number == 1


def test_a_trial_whose_kept_model_is_damaged_is_trained_again(tmp_path):
    with opened(tmp_path / "search", plan_of(2)) as search:
        state = search.state
        advance(search, lambda entry: entry.number)
        sound, damaged = (shutil.copytree(BUNDLE, state.bundle(t)) for t in state.trials)
        (damaged / "assets/words.json").write_text('{"wor')
        supervisor.reopen_damaged(state)
    assert [(t.status, len(t.reports)) for t in state.trials] == [
        ("finished", 1),
        ("interrupted", 0),
    ]
    assert (sound.exists(), damaged.exists()) == (True, False)
