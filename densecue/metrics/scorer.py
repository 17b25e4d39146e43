"""Score predictions against fixed references, as often as needed."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self, get_args

import numpy as np

from densecue import plugins
from densecue.errors import InputError, suggest
from densecue.metrics.added import added_scores
from densecue.metrics.averaging import Table, headline, mean_over_videos
from densecue.metrics.inputs import align_predictions, align_references
from densecue.metrics.meteor_process import MeteorProcess, why_unavailable
from densecue.metrics.protocols import PROTOCOLS
from densecue.metrics.scores import Coverage, Scores
from densecue.metrics.stanford import tokenize_with_jar
from densecue.metrics.tokenizer import tokenize
from densecue.metrics.video import VideoMatch
from densecue.schema import JAVA_METRICS, METRICS, Event, ScoringProtocol, ScoringTokenizer


def unavailable_metrics(names: Collection[str]) -> dict[str, str]:
    """Those of `names` that cannot be computed here, each with the reason and the remedy."""
    need_java = [name for name in JAVA_METRICS if name in names]
    reason = why_unavailable() if need_java else None
    return dict.fromkeys(need_java, reason) if reason else {}


class Scorer:
    """Holds the tokenized references and, from the first use of METEOR to `close`, its process."""

    def __init__(
        self,
        references: Sequence[Mapping[str, Sequence[Event]]],
        protocol: ScoringProtocol,
        metrics: Collection[str] = METRICS,
        tokenizer: ScoringTokenizer = "nltk",
    ) -> None:
        """`references` has one mapping for each reference file."""
        if protocol not in PROTOCOLS:
            raise InputError(f"unknown protocol {protocol!r}. {suggest(protocol, list(PROTOCOLS))}")
        for name in metrics:
            if plugins.metric_problem(name):
                every = plugins.metric_names()
                raise InputError(f"unknown metric {name!r}. {suggest(name, every)}")
        if tokenizer not in (known := get_args(ScoringTokenizer)):
            raise InputError(f"unknown tokenizer {tokenizer!r}. {suggest(str(tokenizer), known)}")
        self._protocol, self._rules, self._tokenizer = protocol, PROTOCOLS[protocol], tokenizer
        files, self._notes = align_references(references)
        tokens = self._tokens([self._rules.filler, *_sentences(files)])
        self._filler = tokens[self._rules.filler]
        self._files = [
            {video: _tokenized(events, tokens) for video, events in file.items()} for file in files
        ]
        self._videos = dict.fromkeys(sorted({video for file in files for video in file}))

        self._asked = plugins.in_metric_order(metrics)
        self._as_written = files
        missing = unavailable_metrics(self._asked)
        self._computed = [name for name in self._asked if name not in missing]
        for reason in set(missing.values()):
            self._notes.append(f"Unavailable: {' and '.join(missing)}. {reason}.")
        self._meteor = MeteorProcess() if set(self._computed) & set(JAVA_METRICS) else None

    def score(self, predictions: Mapping[str, Sequence[Event]]) -> Scores:
        predicted, notes = align_predictions(predictions, self._videos)
        by_video = self._score_videos(predicted)
        means = mean_over_videos(by_video, np.ones((1, len(self._videos))))
        figures = headline(means, self._rules)
        return Scores(
            protocol=self._protocol,
            values={
                name: float(figures[name][0]) if name in self._computed else None
                for name in self._asked
            },
            coverage=Coverage(len(self._videos), len(predicted)),
            notes=(*self._absence_notes(predicted), *notes, *self._notes),
            by_threshold={
                name: means[name][0].tolist()
                for name in self._computed
                if name in METRICS and name != "soda_c"
            },
            by_start_distance={
                name: means[f"start_{name}"][0].tolist()
                for name in self._computed
                if f"start_{name}" in means
            },
            _by_video=by_video,
            tokenizer=self._tokenizer,
            _videos=tuple(self._videos),
        )

    def close(self) -> None:
        if self._meteor is not None:
            self._meteor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _tokens(self, sentences: Iterable[str]) -> dict[str, str]:
        if self._tokenizer == "stanford":
            return tokenize_with_jar(sentences)
        return {sentence: tokenize(sentence) for sentence in sentences}

    def _score_videos(self, predicted: Mapping[str, Sequence[Event]]) -> Table:
        """For each metric, one row a reference video, times 100; NaN where one is left out."""
        if self._meteor is not None:
            self._meteor.start()
        tokens = self._tokens(_sentences([predicted]))
        matches = {
            index: VideoMatch(
                _tokenized(predicted[video], tokens),
                [file.get(video) for file in self._files],
                self._filler,
            )
            for index, video in enumerate(self._videos)
            if video in predicted
        }
        pairs = (pair for match in matches.values() for pair in match.meteor_pairs(self._computed))
        alignments = {} if self._meteor is None else self._meteor.align(pairs)
        scored = [video for video in self._videos if video in predicted]
        rows = [
            match.scores(self._computed, self._rules.start_distances, alignments)
            | added_scores(self._computed, video, predicted[video], self._as_written)
            for video, match in zip(scored, matches.values(), strict=True)
        ]
        table = {}
        for name, first in rows[0].items():
            absent = 0.0 if self._rules.absent_videos_score_zero and name != "soda_c" else np.nan
            table[name] = np.full((len(self._videos), len(first)), absent)
            table[name][list(matches)] = 100 * np.array([row[name] for row in rows])
        return table

    def _absence_notes(self, predicted: Collection[str]) -> list[str]:
        notes = []
        if absent := len(self._videos) - len(predicted):
            fate = "are left out"
            if self._rules.absent_videos_score_zero:
                fate = "score 0, except that soda_c leaves them out"
            notes.append(
                f"Warning: reference videos absent from the predictions: {absent}. "
                f"Under {self._protocol} they {fate}."
            )
        if "soda_c" in self._computed and any(f.keys().isdisjoint(predicted) for f in self._files):
            notes.append("Warning: soda_c leaves out a reference file that has no predicted video.")
        return notes


def _sentences(files: Iterable[Mapping[str, Sequence[Event]]]) -> list[str]:
    return [event.sentence for file in files for events in file.values() for event in events]


def _tokenized(events: Sequence[Event], tokens: Mapping[str, str]) -> list[Event]:
    return [Event(event.start, event.end, tokens[event.sentence]) for event in events]
