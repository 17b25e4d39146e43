import math
import shutil
from contextlib import closing

import pytest
import torch

from densecue import DensecueError, InputError
from densecue.config.recipe import Train
from densecue.inference.bundle import Bundle
from densecue.training.examples import epoch_shares
from densecue.training.job import Monitor
from densecue.training.loop import Loop
from densecue.training.step import rate_factor
from densecue.training.validation import Validator
from tests.local import CPU, SMALL_DEMO, make_job, train

SHORT = {**SMALL_DEMO, "train.epochs": 3, "train.batch_size": 5}


def curve(reports):
    return [report.losses["total"] for report in reports]


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_batches_are_the_same_for_any_number_of_ranks(ranks):
    settings = Train(batch_size=5)
    whole = [share.rows for share in epoch_shares(21, settings, 1, 0, 1)]
    assert sorted(row for batch in whole for row in batch) == list(range(21))
    by_rank = [epoch_shares(21, settings, 1, rank, ranks) for rank in range(ranks)]
    for batch, *shares in zip(whole, *by_rank, strict=True):
        assert all(share.rows for share in shares)
        assert sorted(r for s in shares if not s.is_filler for r in s.rows) == sorted(batch)


def test_the_order_changes_with_the_epoch_and_the_seed():
    orders = [epoch_shares(50, Train(seed=s), e, 0, 1) for s, e in [(0, 1), (0, 2), (1, 1)]]
    assert orders[0] != orders[1] != orders[2] != orders[0]


def test_schedules():
    halving = Train(epochs=30, schedule="halving")
    by_epoch = [rate_factor(halving, 10 * epoch + 9, 10) for epoch in range(15)]
    assert by_epoch == [1] * 8 + [0.5] * 3 + [0.25] * 3 + [0.125]
    cosine = Train(epochs=10, warmup=0.1)
    factors = [rate_factor(cosine, step, 10) for step in (0, 4, 9, 10, 40, 55, 100)]
    assert factors == pytest.approx([0.1, 0.5, 1, 1, 0.75, 0.5, 0])


def test_a_resumed_run_ends_with_the_weights_of_an_uninterrupted_one(shared_output):
    settings = {**SHORT, "model.dropout": 0.1}
    whole = Loop(make_job("mccl-demo", shared_output, settings, "whole"), CPU)
    expected = list(whole.epochs())
    job = make_job("mccl-demo", shared_output, settings, "resumed")
    with closing(Loop(job, CPU).epochs()) as epochs:
        next(epochs)
    resumed = Loop(job, CPU)
    assert [report.epoch for report in resumed.epochs()] == [2, 3]
    assert curve(resumed.history) == curve(expected)
    weights = (loop.stepper.network.weights() for loop in (resumed, whole))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_checkpoint_of_another_vocabulary_is_not_resumed(shared_output, tmp_path):
    settings = {**SHORT, "train.epochs": 2}
    with closing(
        Loop(make_job("mccl-demo", shared_output, settings, tmp_path), CPU).epochs()
    ) as run:
        next(run)
    # The same job's assets differ like this when another release has fitted them.
    job = make_job("mccl-demo", shared_output, settings | {"prepare.min_word_count": 4}, tmp_path)
    loop = Loop(job, CPU)
    assert "vocabulary has changed" in loop.notes[0]
    assert [report.epoch for report in loop.epochs()] == [1, 2]


@pytest.mark.slow
def test_accumulation_keeps_the_loss_curve(shared_output):
    one, _ = train(make_job("mccl-demo", shared_output, SHORT, "one-piece"))
    three, _ = train(make_job("mccl-demo", shared_output, {**SHORT, "train.accumulation": 3}, "3"))
    assert curve(three) == pytest.approx(curve(one), rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_trains(shared_output, precision):
    exact, _ = train(make_job("mccl-demo", shared_output, SHORT, f"beside-{precision}"))
    settings = {**SHORT, "train.precision": precision, "train.epochs": 4}
    mixed, _ = train(make_job("mccl-demo", shared_output, settings, precision))
    assert curve(mixed)[0] != curve(exact)[0]
    assert all(map(math.isfinite, curve(mixed)))
    assert curve(mixed)[-1] < curve(exact)[0] - 1


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, 3),
        ({"validation.select_on_report": True}, 2),
        ({"validation.tuning_share": 0.15}, 2),
        ({"validation.select_on_report": True, "train.epochs": 4, "train.stop_after": 3}, 3),
    ],
)
def test_the_best_epoch_is_kept_only_where_a_split_may_select(
    shared_output, tmp_path, monkeypatch, settings, kept
):
    scores = [{"cider": value} for value in (1.0, 3.0, 2.0)]
    coming = iter(scores)
    monkeypatch.setattr(Validator, "score", lambda *_: next(coming))
    job = make_job("mccl-demo", shared_output, SHORT | settings, tmp_path / "run")
    reports, bundle = train(job)
    assert list(job.folder.glob("model-*")) == [bundle] == [job.folder / f"model-epoch-{kept}"]
    assert Bundle.open(bundle).training["scores"] == scores[kept - 1]
    assert reports[-1].best_objective == scores[kept - 1]["cider"]


def test_a_diverged_run_fails_and_saves_nothing(shared_output):
    job = make_job("mccl-demo", shared_output, {**SHORT, "train.lr": 1e30}, "diverged")
    with pytest.raises(DensecueError, match="the loss became nan in epoch 1"):
        train(job)
    assert not job.folder.exists()


def test_a_run_that_diverges_on_its_last_step_fails_the_same_way(shared_output):
    settings = {**SHORT, "train.lr": 1e30, "train.batch_size": 21}
    with pytest.raises(DensecueError, match=r"predicted times became nan in epoch 1; try a lower"):
        train(make_job("mccl-demo", shared_output, settings, "diverged-late"))


def test_a_start_may_have_another_matching(shared_output, trained_mccl):
    _, bundle = trained_mccl
    job = make_job("mccl-demo", shared_output, {"loss.matching": "location"}, "unsaved", bundle)
    queries = Loop(job, CPU).stepper.network.generator.queries
    assert torch.equal(queries, Bundle.open(bundle).weights()["generator.queries"])


def test_starting_from_a_bundle_is_strict(shared_output, trained_mccl):
    _, bundle = trained_mccl
    loop = Loop(make_job("mccl-demo", shared_output, start=bundle, name="unsaved"), CPU)
    torch.testing.assert_close(loop.stepper.network.weights(), Bundle.open(bundle).weights())
    other = make_job("mccl-demo", shared_output, {"model.queries": 7}, "unsaved", bundle)
    with pytest.raises(InputError, match=r"generator.queries has shape \(6, 128\)"):
        Loop(other, CPU)


def test_a_later_stage_tells_of_a_changed_vocabulary_but_not_of_its_start(shared_output, tmp_path):
    earlier = make_job("mccl-demo", shared_output, SHORT, tmp_path / "run")
    next(Loop(earlier, CPU).epochs())
    settings = SHORT | {"prepare.min_word_count": 4, "init_from": "mccl-demo"}
    start = shutil.copytree(earlier.folder / "model-epoch-1", tmp_path / "start")
    job = make_job("mccl-demo", shared_output, settings, earlier.folder, start)
    assert job.recipe.starts_from_recipe
    (note,) = Loop(job, CPU).notes
    assert "vocabulary has changed" in note


@pytest.mark.parametrize("stopped_at", [3, 7])
def test_a_long_epoch_goes_on_from_the_step_at_which_it_was_saved(shared_output, stopped_at):
    class Steps(Monitor):
        def __init__(self, last=None):
            self.last, self.taken = last, []

        def stepped(self, done, total, report):
            self.taken.append(done)
            if done == self.last:
                raise KeyboardInterrupt

    settings = {**SHORT, "model.dropout": 0.1, "train.save_minutes": 0, "train.log_every": 2}
    whole = Loop(make_job("mccl-demo", shared_output, settings, f"all-{stopped_at}"), CPU)
    expected = list(whole.epochs())
    job = make_job("mccl-demo", shared_output, settings, f"part-{stopped_at}")
    with pytest.raises(KeyboardInterrupt):
        list(Loop(job, CPU, monitor=Steps(stopped_at)).epochs())
    resumed = Loop(job, CPU, monitor=(steps := Steps()))
    list(resumed.epochs())
    # An epoch has five steps, and is saved after its second and its fourth.
    assert steps.taken == list(range({3: 3, 7: 8}[stopped_at], 16))
    assert curve(resumed.history) == pytest.approx(curve(expected), rel=1e-12)
    weights = (loop.stepper.network.weights() for loop in (resumed, whole))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
