"""Score predictions against fixed references, one video at a time and as often as needed."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Self, get_args

import numpy as np

from densecue import plugins
from densecue.config.objective import objective_weights
from densecue.errors import DensecueError, InputError, suggest
from densecue.metrics.meteor import (
    Alignment,
    MeteorProcess,
    corpus_meteor,
    soda_c,
    soda_pairs,
    why_unavailable,
)
from densecue.metrics.mistakes import (
    EventsByVideo,
    align_predictions,
    align_references,
    all_captions,
    note,
    reference_counts,
)
from densecue.metrics.protocols import (
    PROTOCOLS,
    THRESHOLDS,
    Table,
    headline,
    mean_over_videos,
    overlap_matrix,
    shares_above,
    start_nearness_matrix,
)
from densecue.metrics.scores import Coverage, Scores
from densecue.metrics.text_metrics import Corpus, Idf, Pair, bleu, cider, idf_of, rouge_l
from densecue.metrics.tokenizers import (
    choose_tokenizer,
    misread_in_ascii,
    tokenize,
    tokenize_with_jar,
)
from densecue.schema import JAVA_METRICS, METRICS, Event, ScoringProtocol, ScoringTokenizer
from densecue.words import split_words

_BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")
CAPTION_METRICS = (*_BLEU, "meteor", "rouge_l", "cider")


class VideoMatch:
    """A video's predictions set against its references. All captions are already tokenized."""

    def __init__(
        self, predicted: Sequence[Event], files: Sequence[Sequence[Event] | None], filler: str
    ) -> None:
        """`files` has the video's events in each reference file, or None where it is not listed."""
        self._predicted, self._files = predicted, files
        self._overlaps = [overlap_matrix(predicted, events or ()) for events in files]
        self._corpora = self._pair_captions(filler)

    def meteor_pairs(self, metrics: Collection[str]) -> Iterator[Pair]:
        """The pairs whose alignments `scores` needs."""
        if "meteor" in metrics:
            for corpus in self._corpora:
                yield from corpus
        if "soda_c" in metrics:
            for events in self._files:
                yield from soda_pairs(self._predicted, events or ())

    def scores(
        self,
        metrics: Collection[str],
        start_distances: Sequence[int],
        alignments: Mapping[Pair, Alignment],
        split_idf: Idf | None = None,
    ) -> dict[str, Sequence[float]]:
        """Each metric by threshold; start times by distance; SODA_c by reference file.

        With `split_idf`, the scores are those for fitting: see `Scorer`.
        """
        row: dict[str, Sequence[float]] = {}
        row["precision"], row["recall"] = shares_above(self._overlaps, THRESHOLDS)
        if start_distances:
            near = [start_nearness_matrix(self._predicted, events or ()) for events in self._files]
            limits = [-seconds for seconds in start_distances]
            row["start_precision"], row["start_recall"] = shares_above(near, limits)
        if "soda_c" in metrics:
            row["soda_c"] = [
                math.nan if events is None else soda_c(self._predicted, events, alignments)
                for events in self._files
            ]
        captions = [_caption_scores(c, metrics, alignments, split_idf) for c in self._corpora]
        share = 1.0 if split_idf is None else self._share_attempted()
        for name in CAPTION_METRICS:
            if name in metrics:
                row[name] = [share * scores[name] for scores in captions]
        return row

    def _share_attempted(self) -> float:
        """The number of predictions as a share of the true events, at most 1."""
        counts = [len(events) for events in self._files if events]
        return min(1.0, len(self._predicted) * len(counts) / sum(counts)) if counts else 1.0

    def _pair_captions(self, filler: str) -> list[Corpus]:
        corpora: list[Counter[Pair]] = [Counter() for _ in THRESHOLDS]
        for index, event in enumerate(self._predicted):
            nearby = [
                (overlap, reference.sentence)
                for events, matrix in zip(self._files, self._overlaps, strict=True)
                for reference, overlap in zip(events or (), matrix[index], strict=True)
                if overlap
            ]
            for corpus, threshold in zip(corpora, THRESHOLDS, strict=True):
                partners = [caption for overlap, caption in nearby if overlap >= threshold]
                for caption in partners or [filler]:
                    corpus[event.sentence, caption] += 1
        return list(corpora)


def _caption_scores(
    corpus: Corpus, metrics: Collection[str], alignments: Mapping[Pair, Alignment], idf: Idf | None
) -> dict[str, float]:
    if not corpus:
        return dict.fromkeys(CAPTION_METRICS, 0.0)
    scores: dict[str, float] = {}
    if any(name in metrics for name in _BLEU):
        scores.update(zip(_BLEU, bleu(corpus), strict=True))
    if "meteor" in metrics:
        scores["meteor"] = corpus_meteor(corpus, alignments)
    if "rouge_l" in metrics:
        scores["rouge_l"] = rouge_l(corpus)
    if "cider" in metrics:
        scores["cider"] = cider(corpus, idf)
    return scores


_ENGLISH_ONLY = "METEOR knows only English words, and these references need the unicode tokenizer"


def unavailable_metrics(
    names: Collection[str], tokenizer: ScoringTokenizer = "auto"
) -> dict[str, str]:
    """Those of `names` that cannot be computed here, each with the reason and the remedy."""
    need_meteor = [name for name in JAVA_METRICS if name in names]
    if not need_meteor:
        return {}
    reason = _ENGLISH_ONLY if tokenizer == "unicode" else why_unavailable()
    return dict.fromkeys(need_meteor, reason) if reason else {}


def require_objective(objective: str, references: Sequence[EventsByVideo]) -> None:
    """Refuse an objective that cannot tell a good model from a bad one on these references."""
    names = list(objective_weights(objective))
    if set(names) & set(JAVA_METRICS) and choose_tokenizer(references) == "unicode":
        raise InputError(
            f"validation.objective={objective} has no meaning here: {_ENGLISH_ONLY}. "
            "Set validation.objective=cider+f1."
        )
    if names == ["cider"] and set(reference_counts(references).values()) == {1}:
        raise InputError(
            "validation.objective=cider would choose on nothing: each video has one event, and "
            "there CIDEr gives a perfect prediction 0. Set validation.objective=rouge_l+f1."
        )


class Scorer:
    """Holds the tokenized references and, from the first use of METEOR to `close`, its process."""

    def __init__(
        self,
        references: Sequence[EventsByVideo],
        protocol: ScoringProtocol,
        metrics: Collection[str] = METRICS,
        tokenizer: ScoringTokenizer = "auto",
        *,
        for_fitting: bool = False,
    ) -> None:
        """`references` has one mapping for each reference file.

        `for_fitting` closes two loopholes of the protocols, so that a wrong number of events never
        pays: CIDEr takes its document frequencies from all videos, and the caption metrics count
        a missing event as 0. Such scores are for choosing settings, and never to be reported.
        """
        _require_known("protocol", [protocol], list(PROTOCOLS))
        _require_known("metric", metrics, plugins.metric_names())
        _require_known("tokenizer", [tokenizer], get_args(ScoringTokenizer))
        self._protocol, self._rules = protocol, PROTOCOLS[protocol]
        files, self._notes = align_references(references)
        self._as_written = files
        self._videos = dict.fromkeys(sorted({video for file in files for video in file}))
        self._tokenizer = choose_tokenizer(files) if tokenizer == "auto" else tokenizer

        captions, filler = all_captions(files), self._rules.filler
        tokens = self._tokens([filler, *captions])
        self._files = [{v: _tokenized(file[v], tokens) for v in file} for file in files]
        # Unicode's rule would split the filler into signs that a caption can match.
        self._filler = filler if self._tokenizer == "unicode" else tokens[filler]
        self._idf = idf_of(Counter(tokens[text] for text in captions)) if for_fitting else None

        self._asked = plugins.in_metric_order(metrics)
        missing = unavailable_metrics(self._asked, self._tokenizer)
        self._computed = [name for name in self._asked if name not in missing]
        added = [name for name in self._computed if name not in METRICS]
        self._added = {name: plugins.load(plugins.ADDED_METRICS, name) for name in added}
        self._meteor = MeteorProcess() if set(self._computed) & set(JAVA_METRICS) else None

        self._notes += self._misread_notes("reference", files)
        for reason in set(missing.values()):
            self._notes.append(f"Unavailable: {' and '.join(missing)}. {reason}.")
        if "cider" in metrics and (lone := list(reference_counts(files).values()).count(1)):
            self._notes.append(
                f"Videos with one reference event: {lone} of {len(self._videos)}. CIDEr weighs "
                "words by how they differ among a video's own events, so there even a perfect "
                "prediction scores 0."
            )

    def score(self, predictions: EventsByVideo) -> Scores:
        predicted, notes = align_predictions(predictions, self._videos)
        notes += self._misread_notes("predicted", [predicted])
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
        if self._tokenizer == "unicode":
            return {sentence: " ".join(split_words(sentence)) for sentence in set(sentences)}
        return {sentence: tokenize(sentence) for sentence in sentences}

    def _score_videos(self, predicted: EventsByVideo) -> Table:
        """For each metric, one row a reference video, times 100; NaN where one is left out."""
        if self._meteor is not None:
            self._meteor.start()
        tokens = self._tokens(all_captions([predicted]))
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
            match.scores(self._computed, self._rules.start_distances, alignments, self._idf)
            | self._added_scores(video, predicted[video])
            for video, match in zip(scored, matches.values(), strict=True)
        ]
        table = {}
        for name, first in rows[0].items():
            absent = 0.0 if self._rules.absent_videos_score_zero and name != "soda_c" else np.nan
            table[name] = np.full((len(self._videos), len(first)), absent)
            table[name][list(matches)] = 100 * np.array([row[name] for row in rows])
        return table

    def _added_scores(self, video: str, predicted: Sequence[Event]) -> dict[str, Sequence[float]]:
        """The metrics that installed packages add. Each is a function of one video's events."""
        scores: dict[str, Sequence[float]] = {}
        for name, metric in self._added.items():
            references = [list(file[video]) for file in self._as_written if video in file]
            value = metric(list(predicted), references)
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise DensecueError(f"the metric {name} gave {value!r} for {video}, not a number")
            scores[name] = [float(value)]
        return scores

    def _misread_notes(self, side: str, files: Sequence[EventsByVideo]) -> list[str]:
        misread = set() if self._tokenizer == "unicode" else misread_in_ascii(all_captions(files))
        videos = {v for file in files for v in file if any(e.sentence in misread for e in file[v])}
        text = (
            f"The {self._tokenizer} tokenizer reads only ASCII, as the protocols do, and so loses "
            f"letters or signs that the unicode tokenizer keeps. Such {side} captions are in"
        )
        return note(text, sorted(videos))

    def _absence_notes(self, predicted: Collection[str]) -> list[str]:
        notes = []
        if absent := len(self._videos) - len(predicted):
            fate = "are left out"
            if self._rules.absent_videos_score_zero:
                fate = "score 0, except that soda_c leaves them out"
            notes.append(
                f"Reference videos absent from the predictions: {absent}. "
                f"Under {self._protocol} they {fate}."
            )
        if "soda_c" in self._computed and any(f.keys().isdisjoint(predicted) for f in self._files):
            notes.append("soda_c leaves out a reference file that has no predicted video.")
        return notes


def _require_known(kind: str, names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"unknown {kind} {name!r}. {suggest(str(name), known)}")


def _tokenized(events: Sequence[Event], tokens: Mapping[str, str]) -> list[Event]:
    return [Event(event.start, event.end, tokens[event.sentence]) for event in events]
