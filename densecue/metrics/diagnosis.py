"""Why a model errs: its errors by kind, and what mending each kind would gain.

The approach is that of DETAD (Alwassel et al. 2018) and TIDE (Bolya et al. 2020) for detectors.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from densecue.metrics.mistakes import EventsByVideo, all_captions
from densecue.metrics.protocols import one_to_one, temporal_iou
from densecue.metrics.scorer import Scorer
from densecue.metrics.text_metrics import Idf, cider, idf_of
from densecue.schema import MATCHED_METRICS, Event, ScoringProtocol, ScoringTokenizer
from densecue.words import say_the_same, split_words

RIGHT = "right"
ERRORS = MISSED, SPURIOUS, DUPLICATE, BADLY_TIMED, WRONGLY_WORDED = (
    *("missed", "spurious", "duplicate", "badly timed", "wrongly worded"),
)
# Above the first tIoU a true event is found. Up to the second, a prediction is not even near it.
_FOUND, _NEAR = 0.5, 0.1
_SECONDS = (0, 5, 15, 30, 60, math.inf)
_MOST_CONFUSIONS = 5
_METRICS = ("cider", "f1", *MATCHED_METRICS)


@dataclass(frozen=True)
class Outcome:
    """A prediction and the true event that it stands for. Each event is in exactly one."""

    kind: str
    predicted: Event | None
    true: Event | None

    def mended(self) -> Event | None:
        """The prediction without this error, and with any other that it has."""
        if self.predicted and self.true and self.kind == BADLY_TIMED:
            return replace(self.true, sentence=self.predicted.sentence)
        if self.predicted and self.true:
            return replace(self.predicted, sentence=self.true.sentence)
        return self.true


def outcomes(predicted: Sequence[Event], references: Sequence[Sequence[Event]]) -> list[Outcome]:
    """Of one video, against that set of its references which the predictions fit best."""
    each = [_outcomes(predicted, true) for true in references]
    return min(each, key=lambda own: sum(o.kind != RIGHT for o in own) / max(len(own), 1))


def _outcomes(predicted: Sequence[Event], true: Sequence[Event]) -> list[Outcome]:
    found, ours, theirs = [], list(predicted), list(true)
    for threshold in (_FOUND, _NEAR):
        pairs = one_to_one([[temporal_iou(p, t) for t in theirs] for p in ours], threshold)
        for row, column in pairs:
            is_worded = say_the_same(ours[row].sentence, theirs[column].sentence)
            kind = BADLY_TIMED if threshold == _NEAR else RIGHT if is_worded else WRONGLY_WORDED
            found.append(Outcome(kind, ours[row], theirs[column]))
        rows, columns = {row for row, _ in pairs}, {column for _, column in pairs}
        ours = [event for row, event in enumerate(ours) if row not in rows]
        theirs = [event for column, event in enumerate(theirs) if column not in columns]
    for event in ours:
        is_near = any(temporal_iou(event, other) > _NEAR for other in true)
        found.append(Outcome(DUPLICATE if is_near else SPURIOUS, event, None))
    return found + [Outcome(MISSED, None, event) for event in theirs]


@dataclass(frozen=True)
class ErrorKind:
    count: int
    gains: dict[str, float]
    """By metric, the change in the score if all errors of this kind were mended, and no others."""


@dataclass(frozen=True)
class Group:
    """Some of the true events. Scores are times 100."""

    events: int
    recall: float
    right: float
    """The share that are found and rightly worded."""
    cider: float | None
    """Of the captions of those that are found, with word weights from all references."""


@dataclass(frozen=True)
class Confusion:
    true: str
    predicted: str
    count: int


@dataclass(frozen=True)
class Diagnosis:
    right: int
    scores: dict[str, float]
    errors: dict[str, ErrorKind]
    by_length: dict[str, Group]
    by_novelty: dict[str, Group]
    """By whether a training video has the true caption. Empty without the training split."""
    confusions: list[Confusion]


def diagnose(
    predictions: EventsByVideo,
    references: Sequence[EventsByVideo],
    protocol: ScoringProtocol,
    is_new: Callable[[str], bool] | None = None,
    tokenizer: ScoringTokenizer = "auto",
) -> Diagnosis:
    """`is_new` says whether no training video has a caption."""
    videos = {
        video: outcomes(predictions.get(video, ()), [f[video] for f in references if video in f])
        for video in dict.fromkeys(video for file in references for video in file)
    }
    everything = [outcome for own in videos.values() for outcome in own]
    counts = Counter(outcome.kind for outcome in everything)
    scorer = Scorer(references, protocol, _METRICS, tokenizer)

    def scores(mended: str | None) -> dict[str, float]:
        values = scorer.score(_with_mended(videos, mended)).values
        return {name: value or 0.0 for name, value in values.items()}

    before, errors = scores(None), {}
    for kind in ERRORS:
        after = scores(kind) if counts[kind] else before
        errors[kind] = ErrorKind(counts[kind], {m: after[m] - before[m] for m in before})

    idf = idf_of(Counter(map(_words, all_captions(references))))
    pairs = [(outcome, outcome.true) for outcome in everything if outcome.true]
    lengths = {
        _length_name(low, high): [o for o, true in pairs if low <= true.end - true.start < high]
        for low, high in pairwise(_SECONDS)
    }
    novelty = {
        name: [outcome for outcome, true in pairs if is_new and is_new(true.sentence) == new]
        for name, new in (("seen in training", False), ("unseen in training", True))
    }
    by_length, by_novelty = (
        {name: _group(own, idf) for name, own in groups.items() if own}
        for groups in (lengths, novelty)
    )
    confused = _caption_pairs(everything, WRONGLY_WORDED).most_common(_MOST_CONFUSIONS)
    confusions = [Confusion(true, predicted, count) for (predicted, true), count in confused]
    return Diagnosis(counts[RIGHT], before, errors, by_length, by_novelty, confusions)


def _with_mended(videos: Mapping[str, Sequence[Outcome]], kind: str | None) -> EventsByVideo:
    return {
        video: list(filter(None, (o.mended() if o.kind == kind else o.predicted for o in own)))
        for video, own in videos.items()
    }


def _length_name(low: float, high: float) -> str:
    if high == math.inf:
        return f"{low} s or more"
    return f"{low} to {high} s" if low else f"under {high} s"


def _words(sentence: str) -> str:
    return " ".join(split_words(sentence))


def _caption_pairs(some: Sequence[Outcome], *kinds: str) -> Counter[tuple[str, str]]:
    """Predicted and true."""
    paired = ((o.predicted, o.true) for o in some if o.kind in kinds)
    return Counter((ours.sentence, true.sentence) for ours, true in paired if ours and true)


def _group(some: Sequence[Outcome], idf: Idf) -> Group:
    pairs = _caption_pairs(some, RIGHT, WRONGLY_WORDED).elements()
    found = Counter((_words(ours), _words(true)) for ours, true in pairs)
    right = sum(outcome.kind == RIGHT for outcome in some)
    words = 100 * cider(found, idf) if found else None
    return Group(len(some), 100 * found.total() / len(some), 100 * right / len(some), words)
