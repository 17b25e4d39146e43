"""Choose the spans with the most expected hits, and the captions with the most expected overlap.

Shapes: K voting spans, C captions, N chosen spans.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from densecue.config.decoding import Decoding
from densecue.decoding.candidates import Candidates, span_iou
from densecue.decoding.prior import Prior
from densecue.errors import DensecueError
from densecue.metrics.protocols import THRESHOLDS
from densecue.schema import Event


def consensus(candidates: Candidates, settings: Decoding, prior: Prior | None) -> list[Event]:
    """The video's events in order of time. `prior` is needed where the settings lean on it."""
    if not len(candidates.spans):
        return []
    if not np.isfinite(candidates.votes).all():
        raise DensecueError("the model's output is not finite; train it with a lower train.lr")
    spans, votes = candidates.spans, candidates.votes
    count = max(float(votes.sum()), 1e-9)
    shares = votes / count
    if prior and settings.span_prior:
        usual = np.array(prior.spans)
        spans = np.concatenate([spans, usual[:, :2]])
        own = 1 - settings.span_prior
        shares = np.concatenate([own * shares, settings.span_prior * usual[:, 2]])
    if prior:
        count += settings.count_prior * (prior.count(candidates.duration) - count)
    wanted = max(settings.min_events, round(settings.count_scale * count))
    rows, hits = zip(*islice(_best_spans(spans, shares, settings), wanted), strict=True)
    chosen = spans[list(rows)]
    events = [
        Event(start, end, caption, min(1.0, count * hit))
        for (start, end), caption, hit in zip(
            (chosen * candidates.duration).tolist(),
            _best_captions(candidates, chosen, settings, prior),
            hits,
            strict=True,
        )
    ]
    return sorted(events, key=lambda event: (event.start, event.end))


def _best_spans(
    spans: np.ndarray, shares: np.ndarray, settings: Decoding
) -> Iterator[tuple[int, float]]:
    """Greedily by the vote that each newly hits. Gives its row, and all the vote that it hits."""
    spans, shares = spans.astype(np.float32), (shares / len(THRESHOLDS)).astype(np.float32)
    iou_KK = span_iou(spans, spans)
    passed_KK = np.zeros(iou_KK.shape, np.int8)
    for threshold in THRESHOLDS:
        passed_KK += iou_KK > threshold
    hits_K = shares @ passed_KK
    gain_K = (1 + settings.precision_weight) * hits_K.astype(np.float64)
    covered_K = np.zeros(len(spans), np.int8)
    while np.isfinite(gain_K).any():
        best = int(gain_K.argmax())
        yield best, float(hits_K[best])
        newly = np.flatnonzero(passed_KK[best] > covered_K)
        before, after = covered_K[newly, None], passed_KK[best, newly, None]
        gain_K -= shares[newly] @ (passed_KK[newly].clip(before, after) - before)
        covered_K[newly] = after[:, 0]
        gain_K[iou_KK[best] > settings.max_overlap] = gain_K[best] = -np.inf


def _best_captions(
    candidates: Candidates, spans: np.ndarray, settings: Decoding, prior: Prior | None
) -> list[str]:
    table = candidates.table
    worth_NC = candidates.caption_probabilities(spans, settings.temperature)
    if prior and settings.caption_prior:
        table, usual = table.extended(tuple(prior.captions))
        added = len(table.captions) - worth_NC.shape[1]
        worth_NC = np.pad((1 - settings.caption_prior) * worth_NC, ((0, 0), (0, added)))
        worth_NC[:, usual] += settings.caption_prior * np.array([*prior.captions.values()])
    places = np.arange(len(table.captions))
    if settings.captions == "consensus":
        places, worth_NC = table.expected_overlap(worth_NC, settings.version)
    columns = np.zeros(len(spans), int)
    # The surest span has the first pick, which matters only under a repeat penalty.
    for _ in spans:
        row, column = np.unravel_index(worth_NC.argmax(), worth_NC.shape)
        columns[row] = column
        worth_NC[:, column] *= np.where(worth_NC[:, column] < 0, 1, 1 - settings.repeat_penalty)
        worth_NC[row] = -1
    return [table.captions[place] for place in places[columns]]
