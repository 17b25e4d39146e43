"""Predict the validation split on all ranks, and score it once.

Each video is seen whole, as in training. Where the served model would cut one into windows, a job
predicts its reporting split again at its end.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch

from densecue.config.recipe import Validation
from densecue.data.shards import Shards
from densecue.errors import DensecueError
from densecue.families.network import Network, collate
from densecue.metrics import Scorer
from densecue.schema import Event
from densecue.training import ranks
from densecue.training.examples import Examples


class Validator:
    def __init__(self, settings: Validation, shards: Shards, examples: Examples) -> None:
        self._settings, self._examples = settings, examples
        by_length = sorted(examples.validation_rows, key=examples.lengths.__getitem__)
        # Split by hand: Ray Train would drop the videos that do not divide among the ranks.
        self.rows = by_length[ranks.rank() :: ranks.count()]
        self._scorer = None
        if ranks.rank() == 0:
            references = shards.references(settings.selection_split)
            self._scorer = Scorer(references, settings.protocol, settings.computed)

    def predict(
        self, network: Network, stream: Iterator[dict[str, np.ndarray]], device: torch.device
    ) -> dict[str, list[Event]]:
        """All videos' events, on every rank. `stream` gives this rank's `rows` next."""
        network.eval()
        own: list[list[Event]] = []
        examples = islice(stream, len(self.rows))
        # Full precision, so that the saved model earns the same score wherever it is loaded.
        with torch.inference_mode():
            while group := list(islice(examples, self._settings.batch_size)):
                own += network.predict(collate(group, device))
        ids = self._examples.ids
        parts = ranks.gathered([(ids[row], e) for row, e in zip(self.rows, own, strict=True)])
        pairs = [pair for part in parts for pair in part]
        expected = [ids[row] for row in self._examples.validation_rows]
        if Counter(video_id for video_id, _ in pairs) != Counter(expected):
            raise DensecueError("validation did not predict each video exactly once")
        by_id = dict(pairs)
        return {video_id: by_id[video_id] for video_id in expected}

    def score(self, predictions: dict[str, list[Event]]) -> dict[str, float]:
        """The scores on every rank, without those that are unavailable."""
        values = self._scorer.score(predictions).values if self._scorer else {}
        return ranks.gathered({k: value for k, value in values.items() if value is not None})[0]

    def close(self) -> None:
        if self._scorer:
            self._scorer.close()
