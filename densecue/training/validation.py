"""Predict the validation split on all ranks, and score it once.

Each video is seen whole, as in training. Where the served model would cut one into windows, a job
predicts its reporting split again at its end.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np
import torch

from densecue.config.decoding import Decoding
from densecue.config.objective import objective_weights
from densecue.config.recipe import Recipe
from densecue.data.profile import training_labels
from densecue.data.shards import Shards
from densecue.devices import predicting, prediction_dtype
from densecue.errors import DensecueError
from densecue.families.consensus import Candidates, Prior, consensus, fit_decoding, videos_to_judge
from densecue.families.network import Batch, Network, collate
from densecue.inference.decoder import decode, finished
from densecue.metrics import Scorer
from densecue.schema import Event
from densecue.training import ranks
from densecue.training.examples import Examples, validation_rows

_SAMPLE_VIDEOS, _SAMPLE_EVENTS = 3, 8

Stream = Iterator[dict[str, np.ndarray]]
Broadcast = Callable[[Any], Any]
"""Gives every rank the value that rank 0 passed."""


class Validator:
    def __init__(
        self,
        recipe: Recipe,
        shards: Shards,
        examples: Examples,
        broadcast: Broadcast = ranks.from_rank_zero,
    ) -> None:
        self._settings, self._broadcast = recipe.validation, broadcast
        self.decoding = recipe.decoding
        self.prior = Prior.fit(training_labels(shards))
        self.rows = validation_rows(examples, ranks.rank(), ranks.count())
        self._own_ids = [examples.ids[row] for row in self.rows]
        self._all_ids = [examples.ids[row] for row in examples.validation_rows]
        self._references = []
        self._scorer = None
        if ranks.rank() == 0:
            self._references = shards.references(self._settings.selection_split)
            self._scorer = Scorer(
                self._references, self._settings.protocol, self._settings.computed
            )

    def predict(
        self, network: Network, stream: Stream, device: torch.device, fit: bool = False
    ) -> dict[str, list[Event]]:
        """All videos' events, on every rank. `stream` gives this rank's `rows` next.

        With `fit`, `decoding` is first chosen on these videos.
        """
        network.eval()
        batches = self._batches(stream, device)
        with predicting(device, prediction_dtype(self._settings.precision, device)):
            if fit:
                return self._fit_and_predict(network, batches)
            found = (decode(network, batch, self.decoding, self.prior) for batch in batches)
            return self._gathered([events for videos in found for events in videos])

    def _batches(self, stream: Stream, device: torch.device) -> Iterator[Batch]:
        examples = islice(stream, len(self.rows))
        while group := list(islice(examples, self._settings.batch_size_on(device.type))):
            yield collate(group, device)

    def _fit_and_predict(
        self, network: Network, batches: Iterator[Batch]
    ) -> dict[str, list[Event]]:
        native: list[list[Event]] = []
        candidates: list[Candidates] = []
        for batch in batches:
            native += network.predict(batch)
            candidates += network.candidates(batch, self.decoding.samples)

        judged = videos_to_judge(self._all_ids)

        def predictions(settings: Decoding, videos: set[str]) -> dict[str, list[Event]]:
            found: list[list[Event]] = [[] for _ in self.rows]
            for place, video in enumerate(self._own_ids):
                if video in videos and settings.method == "native":
                    found[place] = native[place]
                elif video in videos:
                    found[place] = consensus(candidates[place], settings, self.prior)
            return self._gathered([finished(events, settings) for events in found])

        weights = objective_weights(self._settings.objective)
        with ExitStack() as stack:
            scorer = self._scorer and stack.enter_context(
                Scorer(self._references, self._settings.protocol, weights, for_fitting=True)
            )

            def judge(settings: Decoding) -> np.ndarray:
                found = predictions(settings, judged)
                objectives = scorer and scorer.score(found).objective_by_video(weights)
                return np.asarray(self._broadcast(objectives))

            self.decoding = fit_decoding(self.decoding, judge)
        return predictions(self.decoding, set(self._all_ids))

    def _gathered(self, own: list[list[Event]]) -> dict[str, list[Event]]:
        parts = ranks.gathered(list(zip(self._own_ids, own, strict=True)))
        pairs = [pair for part in parts for pair in part]
        if Counter(video for video, _ in pairs) != Counter(self._all_ids):
            raise DensecueError("validation did not predict each video exactly once")
        by_id = dict(pairs)
        return {video: by_id[video] for video in self._all_ids}

    def score(self, predictions: dict[str, list[Event]]) -> dict[str, float]:
        """The scores on every rank, without those that are unavailable."""
        values = self._scorer.score(predictions).values if self._scorer else {}
        return dict(self._broadcast({k: value for k, value in values.items() if value is not None}))

    def skip(self, stream: Stream) -> None:
        """Pass over this rank's `rows`, in an epoch that is not validated."""
        deque(islice(stream, len(self.rows)), maxlen=0)

    def sample_captions(self, predictions: dict[str, list[Event]]) -> str:
        """The same few videos every epoch, each beside its true events."""
        lines = []
        for video, predicted in islice(predictions.items(), _SAMPLE_VIDEOS):
            true = next((file[video] for file in self._references if video in file), ())
            for side, events in (("predicted", predicted), ("true", true)):
                lines.append(f"{video}, {side}: {len(events)} events")
                first = sorted(events, key=lambda event: event.start)[:_SAMPLE_EVENTS]
                lines += [f"  {e.start:7.1f} {e.end:7.1f}  {e.sentence}" for e in first]
            lines.append("")
        return "\n".join(lines)

    def close(self) -> None:
        if self._scorer:
            self._scorer.close()
