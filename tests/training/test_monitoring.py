"""What the loop shows within an epoch, and when it validates and stops."""

from dataclasses import replace

import pytest
import torch

from densecue import DensecueError, InputError
from densecue.families import load_recipe
from densecue.training.job import Monitor, is_complete
from densecue.training.loop import Loop
from tests.local import CPU, SMALL_DEMO, make_job, train

SMALL = {**SMALL_DEMO, "train.batch_size": 3}


class Listener(Monitor):
    def __init__(self):
        self.places, self.reports, self.samples = [], [], []

    def stepped(self, done, total, report):
        self.places.append((done, total))
        self.reports += [report] if report else []

    def validated(self, samples):
        self.samples.append(samples)


def job_of(output, folder, settings):
    return make_job("framewise-demo", output, SMALL | settings, folder)


def test_steps_are_reported_within_epochs_and_change_no_result(shared_output, tmp_path):
    heard = Listener()
    job = job_of(shared_output, tmp_path / "a", {"train.epochs": 2, "train.log_every": 3})
    epochs = list(Loop(job, CPU, monitor=heard).epochs())
    assert heard.places == [(step, 14) for step in range(1, 15)]
    assert [report.step for report in heard.reports] == [3, 6, 7, 10, 13, 14]
    assert all(value > 0 for report in heard.reports for value in report.values.values())
    assert heard.reports[-1].values["learning_rate"] == epochs[-1].learning_rate
    assert [samples.epoch for samples in heard.samples] == [1, 2]
    assert heard.samples[0].text.count(", true: ") == 3

    once = Listener()
    job = job_of(shared_output, tmp_path / "b", {"train.epochs": 2, "train.log_every": 99})
    assert [e.losses for e in Loop(job, CPU, monitor=once).epochs()] == [e.losses for e in epochs]
    losses = [report.values["loss"] for report in once.reports]
    assert losses == [epoch.losses["total"] for epoch in epochs]
    # Each is of its own steps, and not of the epoch so far.
    assert heard.reports[2].values["loss"] != pytest.approx(losses[0])


def test_a_nan_ends_the_run_within_steps(shared_output, tmp_path):
    heard = Listener()
    loop = Loop(job_of(shared_output, tmp_path, {"train.log_every": 2}), CPU, monitor=heard)
    next(loop.stepper.network.parameters()).data.fill_(torch.nan)
    with pytest.raises(DensecueError, match="the loss became nan in epoch 1, by step 2"):
        list(loop.epochs())
    assert len(heard.places) == 1


def test_an_interval_skips_validations_and_changes_no_loss(shared_output, tmp_path):
    each, _ = train(job_of(shared_output, tmp_path / "a", {"train.epochs": 5}))
    settings = {"train.epochs": 5, "validation.every": 3, "validation.select_on_report": True}
    some, bundle = train(job_of(shared_output, tmp_path / "b", settings))
    assert [report.losses for report in some] == [report.losses for report in each]
    validated = {report.epoch: report.scores for report in some if report.scores}
    assert validated == {epoch: each[epoch - 1].scores for epoch in (1, 3, 5)}
    assert some[-1].best_epoch == max(validated, key=lambda epoch: validated[epoch]["cider"])
    assert bundle.is_dir()


def test_patience_counts_validations_and_holds_after_a_restart(shared_output, tmp_path):
    # At this rate no epoch differs from the first.
    settings = {"train.epochs": 20, "train.lr": 1e-30, "train.patience": 2, "validation.every": 2}
    job = job_of(shared_output, tmp_path, settings)
    reports, _ = train(job)
    assert (len(reports), reports[-1].best_epoch) == (4, 1)
    assert list(Loop(job, CPU).epochs()) == []
    assert not is_complete(job.recipe, [*reports[:3], replace(reports[3], best_epoch=4)])


def test_patience_is_refused_where_the_last_epoch_is_kept():
    with pytest.raises(InputError, match=r"train\.patience keeps the best epoch"):
        load_recipe("framewise-demo", {"train.patience": 2, "train.stop_after": 2})
