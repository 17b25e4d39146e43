"""Train, validate and save a checkpoint, epoch by epoch."""

import math
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densecue.config.objective import objective_value
from densecue.data.seen import SeenVideos, VideoSet
from densecue.data.shards import Shards
from densecue.errors import DensecueError
from densecue.families import get_family
from densecue.families.network import Network, prefetched
from densecue.inference.bundle import ASSETS, Bundle, seen_by
from densecue.training import ranks
from densecue.training.checkpoints import EpochParts, Snapshot, copied_to_host, read_checkpoint
from densecue.training.examples import (
    Examples,
    Share,
    derived_seed,
    epoch_rows,
    epoch_shares,
    steps_per_epoch,
)
from densecue.training.fine_tuning import network_from
from densecue.training.job import (
    CHECKPOINT,
    EpochReport,
    Job,
    Monitor,
    Samples,
    StepReport,
    bundle_folder,
    is_complete,
)
from densecue.training.step import Stepper, rate_factor
from densecue.training.validation import Broadcast, Stream, Validator

_DROPOUT_SEEDS, _VIDEO_SEEDS = 1, 2

Reader = Callable[[range], Stream]
"""Gives this rank's examples for some epochs, in the order of `epoch_rows`."""


def build_network(job: Job, say: Callable[[str], None] = lambda text: None) -> Network:
    """`say` is told what the network keeps of a trained model that it starts from."""
    torch.manual_seed(job.recipe.train.seed)
    assets = Examples(job.examples).assets
    if job.start and job.start.is_dir():
        network, kept = network_from(Bundle.open(job.start), job.recipe, assets)
        # An earlier stage is part of the recipe, and no news to the user.
        if not job.recipe.starts_from_recipe:
            say(kept)
        return network
    network = get_family(job.recipe.family).network(job.recipe, assets, job.start is None)
    if job.start:
        network.import_checkpoint(job.start)
    return network


class Loop:
    """Every rank runs one, with the job's files on its node. It resumes from their checkpoint."""

    def __init__(
        self,
        job: Job,
        device: torch.device,
        read: Reader | None = None,
        monitor: Monitor | None = None,
        broadcast: Broadcast = ranks.from_rank_zero,
    ) -> None:
        self._job, self._device, self._monitor = job, device, monitor or Monitor()
        self._read, self._broadcast = read or self._read_here, broadcast
        self._settings = job.recipe.train
        self._shards, self._examples = Shards.open(job.shards), Examples(job.examples)
        self._steps = steps_per_epoch(len(self._examples.training_rows), self._settings)
        self.notes: list[str] = []
        network = build_network(job, self.notes.append)
        self.stepper = Stepper(network.to(device), self._settings, device)
        self._parts = EpochParts(job.folder, self._examples.assets, self.stepper, device)
        self.history: list[EpochReport] = []
        if (job.folder / CHECKPOINT).exists():
            self._resume(job.folder / CHECKPOINT)

    def _resume(self, checkpoint: Path) -> None:
        state = read_checkpoint(checkpoint)
        history = [EpochReport(**report) for report in state["history"]]
        # Another release may fit another vocabulary, in which the saved rows mean other words.
        bundle = bundle_folder(self._job.folder, history[-1].best_epoch)
        rows = get_family(self._job.recipe.family).labelled_rows
        if bundle.exists() and rows(bundle / ASSETS) != rows(self._examples.assets):
            self.notes.append("its vocabulary has changed since its checkpoint, so it starts again")
            return
        self.stepper.restore(state, str(checkpoint))
        self.history = history

    def epochs(self, save: bool = True) -> Generator[EpochReport, None, None]:
        """Train the remaining epochs. With `save`, each is on disk before its report is given."""
        remaining = range(len(self.history) + 1, self._settings.last_epoch + 1)
        self._validator = Validator(
            self._job.recipe, self._shards, self._examples, self._broadcast, self._job.start
        )
        with closing(self._validator):
            # The whole run has one stream, so that it reads ahead across epochs.
            stream = self._read(remaining)
            for epoch in remaining:
                if is_complete(self._job.recipe, self.history):
                    break
                self.history.append(self._run_epoch(epoch, stream))
                if save and ranks.rank() == 0:
                    self.snapshot().save()
                yield self.history[-1]

    def _read_here(self, epochs: range) -> Stream:
        for epoch in epochs:
            rows = epoch_rows(self._examples, self._settings, epoch, ranks.rank(), ranks.count())
            yield from self._examples.read(rows)

    def _run_epoch(self, epoch: int, stream: Stream) -> EpochReport:
        started = time.perf_counter()
        losses = self._train(epoch, stream)
        trained = time.perf_counter()
        if self._job.recipe.validates(epoch):
            scores, new_sentences = self._validate(epoch, stream)
            objective = objective_value(self._job.recipe.validation.objective, scores)
        else:
            self._validator.skip(stream)
            scores, new_sentences, objective = {}, None, self.history[-1].objective
        best_epoch, best_objective = epoch, objective
        last = self.history[-1] if self.history else None
        if self._job.recipe.keeps_best_epoch and last and last.best_objective >= objective:
            best_epoch, best_objective = last.best_epoch, last.best_objective
        last_factor = rate_factor(self._settings, epoch * self._steps - 1, self._steps)
        return EpochReport(
            epoch=epoch,
            losses=losses,
            scores=scores,
            objective=objective,
            best_epoch=best_epoch,
            best_objective=best_objective,
            learning_rate=self._settings.lr * last_factor,
            training_seconds=trained - started,
            validation_seconds=time.perf_counter() - trained,
            ended=time.time(),
            new_sentences=new_sentences,
        )

    def _validate(self, epoch: int, stream: Stream) -> tuple[dict[str, float], float]:
        """The scores, and the share of new sentences."""
        fit = self._job.recipe.decoding.fit and epoch == self._settings.last_epoch
        predictions = self._validator.predict(self.stepper.network, stream, self._device, fit)
        # The last step can ruin the weights after the last loss was taken.
        times = sum(e.start + e.end for events in predictions.values() for e in events)
        _require_finite("the predicted times", times, f"epoch {epoch}")
        self._monitor.validated(Samples(epoch, self._validator.sample_captions(predictions)))
        return self._validator.score(predictions), self._validator.new_sentences(predictions)

    def _train(self, epoch: int, stream: Stream) -> dict[str, float]:
        seed = self._settings.seed
        torch.manual_seed(derived_seed(_DROPOUT_SEEDS, seed, epoch, ranks.rank()))
        self.stepper.network.train()
        count, lengths = len(self._examples.training_rows), self._examples.lengths
        shares = epoch_shares(count, self._settings, epoch, ranks.rank(), ranks.count(), lengths)
        done, saved_at = self._parts.restore(epoch), time.monotonic()
        deque(islice(stream, sum(len(share.rows) for share in shares[:done])), maxlen=0)
        shares = shares[done:]
        examples = (self._seeded_examples(share, epoch, stream) for share in shares)
        batches = prefetched(examples, self._settings.accumulation, self._device)
        before, logged_at = (epoch - 1) * self._steps, time.perf_counter()
        logged_videos = done * self._settings.batch_size
        for step, (share, micro_batches) in enumerate(zip(shares, batches, strict=True), done + 1):
            self.stepper.backward(micro_batches, share.is_filler)
            factor = rate_factor(self._settings, before + step - 1, self._steps)
            self.stepper.update(factor)
            report = None
            if step % self._settings.log_every == 0 or step == self._steps:
                loss = self.stepper.recent_loss()
                _require_finite("the loss", loss, f"epoch {epoch}, by step {step}")
                # An epoch's last batch may be short.
                videos = min(step * self._settings.batch_size, count)
                now = time.perf_counter()
                values = {
                    "loss": loss,
                    "gradient_norm": float(self.stepper.gradient_norm),
                    "learning_rate": self._settings.lr * factor,
                    "videos_per_second": (videos - logged_videos) / (now - logged_at),
                }
                logged_videos, logged_at = videos, now
                report = StepReport(before + step, values, time.time())
                # The ranks' clocks differ, so the first one's decides.
                is_due = time.monotonic() - saved_at > 60 * self._settings.save_minutes
                if step < self._steps and ranks.from_rank_zero(is_due):
                    self._parts.save(epoch, step)
                    saved_at = time.monotonic()
            self._monitor.stepped(before + step, self._settings.last_epoch * self._steps, report)
        return self.stepper.take_losses()

    def _seeded_examples(self, share: Share, epoch: int, stream: Stream) -> list[dict[str, Any]]:
        seed = self._settings.seed
        return [
            example | {"seed": np.array(derived_seed(_VIDEO_SEEDS, seed, epoch, row))}
            for row, example in zip(share.rows, islice(stream, len(share.rows)), strict=True)
        ]

    def snapshot(self) -> Snapshot:
        """The state after the epoch that `epochs` has just reported."""
        report = self.history[-1]
        bundle = self._bundle(report) if report.best_epoch == report.epoch else None
        state = copied_to_host(self.stepper.state())
        return Snapshot(self._job.folder, state, list(self.history), bundle, self._examples.assets)

    def _bundle(self, report: EpochReport) -> Bundle:
        split = self._shards.split(self._job.recipe.validation.selection_split)
        training = {
            "epoch": report.epoch,
            "earlier_epochs": self._earlier_epochs(),
            "objective": report.objective,
            "scores": report.scores,
            "data_fingerprint": self._shards.fingerprint,
            "references_fingerprint": split["references_fingerprint"],
            "prior": asdict(self._validator.prior),
        }
        recipe = self._job.recipe.model_copy(update={"decoding": self._validator.decoding})
        folder = bundle_folder(self._job.folder, report.epoch)
        features, videos = self._shards.feature_recipe, self._seen_videos
        return Bundle(folder, recipe, features, training, videos, self._validator.familiarity)

    @cached_property
    def _seen_videos(self) -> SeenVideos:
        marks, trained = self._examples.marks, len(self._examples.training_rows)
        chosen_on = marks[trained:] if self._job.recipe.validation.selects else []
        own = SeenVideos(VideoSet(marks[:trained]), VideoSet(chosen_on))
        return own | seen_by(self._job.start, self._job.shards.parent)

    def _earlier_epochs(self) -> list[int]:
        """The epoch that each earlier stage was taken at."""
        if not (self._job.start and self._job.recipe.starts_from_recipe):
            return []
        earlier = Bundle.open(self._job.start).training
        return [*earlier["earlier_epochs"], earlier["epoch"]]


def _require_finite(what: str, value: float, when: str) -> None:
    if not math.isfinite(value):
        raise DensecueError(f"{what} became {value} in {when}; try a lower train.lr")
