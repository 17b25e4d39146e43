"""Time densecue's scorer beside pycocoevalcap's wrappers, used as the reference scorers use them.

python benchmarks/scoring.py PREDICTIONS REFERENCES
"""

import argparse
import json
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from densecue.formats.annotations import read_annotations
from densecue.formats.predictions import read_predictions
from densecue.metrics import Scorer
from densecue.metrics.protocols import PROTOCOLS, THRESHOLDS, temporal_iou
from densecue.metrics.tokenizers import tokenize
from densecue.schema import JAVA_METRICS, METRICS, Event

Videos = Mapping[str, Sequence[Event]]
T = TypeVar("T")
REPEATS = 3


def java_tokenize(captions: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    return PTBTokenizer().tokenize(
        {
            video: [{"caption": "".join(c if c.isascii() else " " for c in text)} for text in texts]
            for video, texts in captions.items()
        }
    )


def as_corpus(captions: Sequence[str]) -> dict[int, list[str]]:
    return {index: [caption] for index, caption in enumerate(captions)}


def baseline_captions(predicted: Videos, references: Videos) -> dict[str, float]:
    """Both sides go through Java's tokenizer for each threshold and metric; then a call a video."""
    wrappers: dict[str, Any] = {
        "meteor": Meteor(),
        "bleu4": Bleu(4),
        "rouge_l": Rouge(),
        "cider": Cider(),
    }
    totals = dict.fromkeys(wrappers, 0.0)
    for threshold in THRESHOLDS:
        candidates: dict[str, list[str]] = defaultdict(list)
        truths: dict[str, list[str]] = defaultdict(list)
        for video, events in predicted.items():
            for event in events:
                partners = [
                    r.sentence for r in references[video] if temporal_iou(event, r) >= threshold
                ] or [PROTOCOLS["activitynet"].filler]
                candidates[video] += [event.sentence] * len(partners)
                truths[video] += partners
        for name, wrapper in wrappers.items():
            ours, theirs = java_tokenize(candidates), java_tokenize(truths)
            for video in predicted:
                value, _ = wrapper.compute_score(as_corpus(theirs[video]), as_corpus(ours[video]))
                totals[name] += np.ravel(value)[-1]
    return {name: 100 * total / len(THRESHOLDS) / len(references) for name, total in totals.items()}


def baseline_soda(predicted: Videos, references: Videos) -> dict[str, float]:
    """A METEOR process of its own, asked about every pair of events in a video."""
    sides = [
        {video: sorted(side[video], key=lambda event: event.start) for video in predicted}
        for side in (predicted, references)
    ]
    ours, theirs = (
        java_tokenize({video: [e.sentence for e in events] for video, events in side.items()})
        for side in sides
    )
    wrapper, total = Meteor(), 0.0
    for video, events in sides[0].items():
        best = np.zeros(len(events) + 1)
        for reference, caption in zip(sides[1][video], theirs[video], strict=True):
            repeated = as_corpus([caption] * len(events))
            _, similarity = wrapper.compute_score(as_corpus(ours[video]), repeated)
            gains = np.multiply(similarity, [temporal_iou(event, reference) for event in events])
            best[1:] = np.maximum.accumulate(np.maximum(best[1:], best[:-1] + gains))
        total += 2 * best[-1] / (len(events) + len(theirs[video]))
    return {"soda_c": 100 * total / len(predicted)}


def timed(work: Callable[[], T]) -> tuple[float, T]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def warm_seconds(predicted: Videos, references: Videos, metrics: Collection[str]) -> float:
    """An epoch's cost: Java is loaded, but nothing is remembered of these predictions."""
    times = []
    with Scorer([references], "activitynet", metrics) as scorer:
        for _ in range(REPEATS):
            scorer.score(references)
            tokenize.cache_clear()
            times.append(timed(lambda: scorer.score(predicted))[0])
    return median(times)


def cold_command(*arguments: str | Path) -> tuple[float, dict[str, Any]]:
    command = [sys.executable, "-m", "densecue", "score", "--json", *arguments]
    runs = [timed(lambda: subprocess.check_output(command)) for _ in range(REPEATS)]
    return median(seconds for seconds, _ in runs), json.loads(runs[0][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("references", type=Path)
    args = parser.parse_args()
    references = {id_: entry.events for id_, entry in read_annotations(args.references).items()}
    predicted = {
        video: events
        for video, events in read_predictions(args.predictions).items()
        if events and video in references
    }
    without_java = [name for name in METRICS if name not in JAVA_METRICS]
    files = (args.predictions, "--references", args.references)

    with redirect_stdout(StringIO()):  # The BLEU wrapper prints at every call.
        captions_time, expected = timed(lambda: baseline_captions(predicted, references))
        soda_time, soda = timed(lambda: baseline_soda(predicted, references))
    cold_time, scores = cold_command(*files)
    baseline = captions_time + soda_time
    rows = {
        "baseline, all metrics": baseline,
        "all metrics, warm": warm_seconds(predicted, references, METRICS),
        "all metrics, cold command": cold_time,
        "without Java, warm": warm_seconds(predicted, references, without_java),
        "without Java, cold command": cold_command(*files, "--metrics", *without_java)[0],
    }

    print(f"{len(predicted)} videos. The baseline ran once; the rest are medians of {REPEATS}.")
    for label, seconds in rows.items():
        print(f"{label:<28}{seconds:7.2f} s{baseline / seconds:7.1f}x")
    print(f"SODA_c took {soda_time:.2f} s of the baseline.")
    gap = max(abs(scores[name] - value) for name, value in (expected | soda).items())
    print(f"Largest difference from the baseline's scores: {gap:.1e}")


if __name__ == "__main__":
    main()
