"""A blind guess: the same spans and caption for every video. A model should beat it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from densecue.config.card import TRAIN_SPLIT
from densecue.config.recipe import Recipe
from densecue.data.cleaning import training_events
from densecue.data.shards import Shards, read_rows
from densecue.metrics import Scorer
from densecue.metrics.protocols import THRESHOLDS
from densecue.schema import Event

# Spans are shares of a video's duration, in steps of 5%.
_SPANS = np.array(list(combinations(np.arange(21) / 20, 2)))
_VIDEOS_FOR_SPANS, _VIDEOS_FOR_CAPTION, _CAPTIONS_TRIED = 2000, 300, 12

Labels = Mapping[str, tuple[float, Sequence[Event]]]
"""Each video's duration and events."""


def blind_baseline(shards: Shards, recipe: Recipe) -> dict[str, Any]:
    """The guess, chosen on the training split, and its scores on the splits that the job uses."""
    validation = recipe.validation
    training = {
        id_: (duration, training_events(events, duration))
        for id_, (duration, events) in _labels(shards, TRAIN_SPLIT).items()
    }
    # A model that is given the true segments is held against a guess that has them too.
    spans = None if recipe.needs_segments else best_spans(_sample(training, _VIDEOS_FOR_SPANS))
    caption = _best_caption(training, spans, recipe)
    scores = {}
    for split in dict.fromkeys((validation.selection_split, validation.split)):
        with Scorer(shards.references(split), validation.protocol, validation.computed) as scorer:
            values = scorer.score(_guess(_labels(shards, split), spans, caption)).values
        scores[split] = {name: value for name, value in values.items() if value is not None}
    return {"caption": caption, "spans": spans or [], "scores": scores}


def _labels(shards: Shards, split: str) -> Labels:
    """The features' column is never read."""
    return {
        row["id"]: (row["duration"], [Event(**event) for event in row["events"]])
        for file in shards.files(split)
        for row in read_rows(file, ["id", "duration", "events"])
    }


def _sample(labels: Labels, size: int) -> Labels:
    return dict(list(labels.items())[:: math.ceil(len(labels) / size)])


def _guess(labels: Labels, spans: list[list[float]] | None, caption: str) -> dict[str, list[Event]]:
    return {
        id_: [Event(event.start, event.end, caption) for event in events]
        if spans is None
        else [Event(start * duration, end * duration, caption) for start, end in spans]
        for id_, (duration, events) in labels.items()
    }


def best_spans(labels: Labels) -> list[list[float]]:
    """Add the span that raises F1 most, choose each earlier one again, and go on while it pays.

    There are no more spans than the mean video has events.
    """
    rows = [
        (video, e.start / duration, e.end / duration, 1 / len(events))
        for video, (duration, events) in enumerate(labels.values())
        for e in events
    ]
    videos, starts, ends, weights = np.array(rows).T
    first, last = _SPANS[:, :1], _SPANS[:, 1:]
    overlap = np.minimum(last, ends) - np.maximum(first, starts)
    iou = overlap / (np.maximum(last, ends) - np.minimum(first, starts))
    # How many thresholds each span passes with each event.
    levels = np.searchsorted(THRESHOLDS, iou).astype(np.int8)
    by_video = np.maximum.reduceat(levels, np.flatnonzero(np.diff(videos, prepend=-1)), axis=1)
    precision = by_video.mean(axis=1)

    def best_addition(chosen: list[int]) -> tuple[float, int]:
        found = np.maximum(levels, levels[chosen].max(axis=0, initial=0))
        recall = found @ weights / len(labels)
        mean = (precision[chosen].sum() + precision) / (len(chosen) + 1)
        f1 = 2 * mean * recall / np.maximum(mean + recall, 1e-9)
        f1[chosen] = -1
        return float(f1.max()), int(f1.argmax())

    chosen: list[int] = []
    score = -1.0
    while len(chosen) < math.ceil(len(rows) / len(labels)):
        longer = [*chosen, best_addition(chosen)[1]]
        for _ in range(len(longer)):
            new_score, span = best_addition(longer[1:])
            longer = [*longer[1:], span]
        if new_score <= score:
            break
        chosen, score = longer, new_score
    return list(_SPANS[sorted(chosen)].tolist())


def _best_caption(training: Labels, spans: list[list[float]] | None, recipe: Recipe) -> str:
    """Of the most typical training captions, the one with the highest CIDEr."""
    captions = [event.sentence for _, events in training.values() for event in events]
    frequency = Counter(term for caption in captions for term in _terms(caption))

    def typicality(caption: str) -> float:
        terms = _terms(caption)
        return sum(frequency[term] for term in terms) / math.sqrt(len(terms) or 1)

    typical = sorted(set(captions), key=lambda caption: (-typicality(caption), caption))
    sample = _sample(training, _VIDEOS_FOR_CAPTION)
    references = {id_: events for id_, (_, events) in sample.items()}
    with Scorer([references], recipe.validation.protocol, ["cider"]) as scorer:
        return max(
            typical[:_CAPTIONS_TRIED],
            key=lambda text: scorer.score(_guess(sample, spans, text)).values["cider"] or 0.0,
        )


def _terms(caption: str) -> set[str | tuple[str, str]]:
    words = caption.lower().replace(".", " ").split()
    return {*words, *pairwise(words)}
