"""Predict the validation split on all ranks, and score it once.

Each video is seen whole, as in training. Where the served model would cut one into windows, a job
predicts its reporting split again at its end.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch

from densecue.config.decoding import Decoding
from densecue.config.objective import objective_weights
from densecue.config.recipe import Recipe
from densecue.data.profile import NewSentences, training_labels
from densecue.data.shards import Shards
from densecue.devices import predicting, prediction_dtype
from densecue.errors import DensecueError
from densecue.families.consensus import Prior, consensus, fit_decoding, videos_to_judge
from densecue.families.corpus import TrainingCorpus
from densecue.families.interface import visible_video
from densecue.families.network import Batch, Network, collate
from densecue.inference.confidence import Familiarity, calibrated, fit_calibration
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
        start: Path | None = None,
    ) -> None:
        self._recipe, self._shards, self._cache, self._start = recipe, shards, examples.cache, start
        self.familiarity: Familiarity | None = None
        """Made once the confidence is calibrated, if there are features."""
        self._settings, self._broadcast = recipe.validation, broadcast
        self.decoding = recipe.decoding
        labels = training_labels(shards)
        self.prior, self.new_sentences = Prior.fit(labels), NewSentences(labels)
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

        With `fit`, `decoding` is first chosen on these videos, and the confidence calibrated.
        """
        network.eval()
        batches = self._batches(stream, device)
        with predicting(device, prediction_dtype(self._settings.precision, device)):
            if fit:
                return self._familiar(self._fit_and_predict(network, list(batches)))
            found = (decode(network, batch, self.decoding, self.prior) for batch in batches)
            return self._familiar(self._gathered([events for videos in found for events in videos]))

    def _familiar(self, predictions: dict[str, list[Event]]) -> dict[str, list[Event]]:
        """As the saved model will judge them."""
        recipe = self._recipe
        if not (self.decoding.calibration and recipe.dataset.has_features):
            return predictions
        if self.familiarity is None:
            corpus = TrainingCorpus(recipe.dataset, self._shards, self._cache)
            earlier = Familiarity.load(self._start) if self._start else None
            self.familiarity = Familiarity.fit(corpus.examples(), earlier)
        for video, events in self._shards.records(self._settings.selection_split):
            seen = visible_video(video, events, recipe.needs_segments)
            predictions[video.id] = self.familiarity.judged(
                seen, predictions[video.id], self.decoding
            )
        return predictions

    def _batches(self, stream: Stream, device: torch.device) -> Iterator[Batch]:
        examples = islice(stream, len(self.rows))
        while group := list(islice(examples, self._settings.batch_size_on(device.type))):
            yield collate(group, device)

    def _fit_and_predict(self, network: Network, batches: list[Batch]) -> dict[str, list[Event]]:
        native = [events for batch in batches for events in network.predict(batch)]
        samples = self.decoding.samples
        candidates = [video for batch in batches for video in network.candidates(batch, samples)]

        def decoded(settings: Decoding, place: int) -> list[Event]:
            if settings.method == "native":
                return native[place]
            return consensus(candidates[place], settings, self.prior)

        self.decoding = self._fitted(decoded)
        found: list[list[Event]] = []
        for batch in batches:
            places = range(len(found), len(found) + len(next(iter(batch.values()))))
            found += network.reword(batch, [decoded(self.decoding, place) for place in places])
        predictions = self._gathered(found)

        line = None
        if ranks.rank() == 0:
            uncut = self.decoding.model_copy(update={"min_confidence": 0.0})
            kept = {video: finished(events, uncut) for video, events in predictions.items()}
            line = fit_calibration(kept, self._references)
        settings = self.decoding = self.decoding.model_copy(
            update={"calibration": self._broadcast(line)}
        )
        return {id_: finished(calibrated(e, settings), settings) for id_, e in predictions.items()}

    def _fitted(self, decoded: Callable[[Decoding, int], list[Event]]) -> Decoding:
        """`decoded` gives the events of this rank's nth video."""
        judged = videos_to_judge(self._all_ids)
        weights = objective_weights(self._settings.objective)
        with ExitStack() as stack:
            scorer = self._scorer and stack.enter_context(
                Scorer(self._references, self._settings.protocol, weights, for_fitting=True)
            )

            def judge(settings: Decoding) -> np.ndarray:
                # The limit is meant for calibrated confidences, which these are not yet.
                uncut = settings.model_copy(update={"min_confidence": 0.0})
                found = self._gathered(
                    [
                        finished(decoded(settings, place), uncut) if video in judged else []
                        for place, video in enumerate(self._own_ids)
                    ]
                )
                objectives = scorer and scorer.score(found).objective_by_video(weights)
                return np.asarray(self._broadcast(objectives))

            return fit_decoding(self.decoding, judge)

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
