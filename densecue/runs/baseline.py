"""What a model should beat: the same spans and caption for every video, and a linear probe."""

import math
from collections import Counter
from itertools import combinations, pairwise
from typing import Any

import numpy as np

from densecue.config.recipe import Recipe
from densecue.data.profile import Labels, published_labels, training_labels
from densecue.data.shards import Shards
from densecue.metrics import Scorer
from densecue.metrics.protocols import THRESHOLDS
from densecue.runs.probe import Probe
from densecue.schema import Event, ScoringTokenizer
from densecue.words import split_words

# Spans are shares of a video's duration, in steps of 5%.
_SPANS = np.array(list(combinations(np.arange(21) / 20, 2)))
_VIDEOS_FOR_SPANS, _VIDEOS_FOR_CAPTION, _CAPTIONS_TRIED = 2000, 300, 12


def baselines(
    shards: Shards, recipe: Recipe, tokenizer: ScoringTokenizer = "auto"
) -> dict[str, Any]:
    """The blind guess and the linear probe, both fitted on the training split, with their scores on
    the splits that the job uses. Without features there is no probe."""
    validation, training = recipe.validation, training_labels(shards)
    # A model that is given the true segments is held against baselines that have them too.
    spans = None if recipe.needs_segments else best_spans(_sample(training, _VIDEOS_FOR_SPANS))
    caption = _best_caption(training, spans, recipe)
    probe = Probe.fit(shards, training) if recipe.dataset.has_features else None
    blind, probed = {}, {}
    for split in dict.fromkeys((validation.selection_split, validation.split)):
        references = shards.references(split)
        with Scorer(references, validation.protocol, validation.computed, tokenizer) as scorer:
            blind[split] = _scores(scorer, _guess(published_labels(shards, split), spans, caption))
            if probe:
                found = {
                    video.id: probe.find_events(video) if spans else probe.describe(video, events)
                    for video, events in shards.records(split)
                }
                probed[split] = _scores(scorer, found)
    return {"caption": caption, "spans": spans or [], "scores": blind, "probe": probed or None}


def _scores(scorer: Scorer, predictions: dict[str, list[Event]]) -> dict[str, float]:
    values = scorer.score(predictions).values
    return {name: value for name, value in values.items() if value is not None}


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
    words = split_words(caption)
    return {*words, *pairwise(words)}
