"""What the host works out for a training step, so that the device is never asked for a size.

Shapes: Y decoder layers, B videos, N queries, G true events (padded), E matched pairs of all
layers and videos.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from densecue.families.mccl.descriptor import PackedWords, pack_words
from densecue.families.mccl.words import END
from densecue.families.network import Batch, bucket, padded_to, to_device

# Few videos have more events and few captions more words, so those axes seldom change.
_SMALLEST_BUCKET = 32
_BY_EVENT = ("spans", "caption_embeddings", "segment_seconds")


class Targets(NamedTuple):
    matchings: Tensor
    """(1 or 2, Y, B, N, G): see `loss`."""
    query: Tensor
    """(E,): the queries that get the caption loss, among all Y·B·N. Each layer has as many."""
    event: Tensor
    """(E,): their events, among the video's own."""
    words: PackedWords


def with_events_bucketed(batch: Batch) -> Batch:
    """The batch with G padded to a bucket."""
    return {
        name: padded_to(part, bucket(part.shape[1], _SMALLEST_BUCKET))
        if name in _BY_EVENT
        else part
        for name, part in batch.items()
    }


def matched_targets(
    matchings: np.ndarray,
    describing: int,
    host: Batch,
    max_words: int,
    bucketed: bool,
    device: torch.device,
) -> Targets:
    """The matchings on the device, with the true captions of the one numbered `describing`."""
    layers, videos, queries, _ = matchings.shape[1:]
    by_event = np.nonzero(matchings[describing].swapaxes(2, 3))
    layer, video, event, query = (index.reshape(layers, -1) for index in by_event)
    lengths = host["caption_lengths"].numpy()[video, event]
    words = host["words"].numpy()[video, event]
    query = (layer * videos + video) * queries + query
    if bucketed:
        # A spare pair has a caption of no words, and so no loss.
        _, pairs, longest = words.shape
        spare_pairs = (0, bucket(pairs, _SMALLEST_BUCKET) - pairs)
        spare_words = (0, min(bucket(longest, _SMALLEST_BUCKET), max_words + 1) - longest)
        query, event, lengths = (np.pad(x, ((0, 0), spare_pairs)) for x in (query, event, lengths))
        words = np.pad(words, ((0, 0), spare_pairs, spare_words), constant_values=END)
    arrays = {"matchings": matchings, "query": query.flatten(), "event": event.flatten()}
    moved = to_device({name: torch.from_numpy(array) for name, array in arrays.items()}, device)
    packed = pack_words(words.reshape(-1, words.shape[2]), lengths.flatten(), bucketed, device)
    return Targets(**moved, words=packed)
