"""Score predictions against fixed references, one video at a time and as often as needed."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from numbers import Real
from typing import NamedTuple, Self, get_args

import numpy as np

from densecue import plugins
from densecue.config.objective import objective_weights
from densecue.errors import DensecueError, InputError, suggest
from densecue.metrics import meteor, mistakes, protocols, tokenizers
from densecue.metrics.mistakes import EventsByVideo, all_captions, reference_counts
from densecue.metrics.protocols import PROTOCOLS, THRESHOLDS, Matrix, Table, temporal_iou
from densecue.metrics.scores import Coverage, Scores
from densecue.metrics.text_metrics import Corpus, Idf, Pair, bleu, cider, idf_of, rouge_l
from densecue.schema import (
    ALL_METRICS,
    JAVA_METRICS,
    MATCHED_METRICS,
    METRICS,
    Event,
    ScoringProtocol,
    ScoringTokenizer,
)
from densecue.words import split_words

_BLEU = ("bleu1", "bleu2", "bleu3", "bleu4")
_CAPTION_METRICS = (*_BLEU, "meteor", "rouge_l", "cider")
_ENGLISH_ONLY = "METEOR knows only English words, and these references need the unicode tokenizer"

_Row = dict[str, list[float]]


def unavailable_metrics(
    names: Collection[str], tokenizer: ScoringTokenizer = "auto"
) -> dict[str, str]:
    """Those of `names` that cannot be computed here, each with the reason and the remedy."""
    need_meteor = [name for name in JAVA_METRICS if name in names]
    if not need_meteor:
        return {}
    reason = _ENGLISH_ONLY if tokenizer == "unicode" else meteor.why_unavailable()
    return dict.fromkeys(need_meteor, reason) if reason else {}


def require_objective(objective: str, references: Sequence[EventsByVideo]) -> None:
    """Refuse an objective that cannot tell a good model from a bad one on these references."""
    names = list(objective_weights(objective))
    if set(names) & set(JAVA_METRICS) and tokenizers.choose_tokenizer(references) == "unicode":
        raise InputError(
            f"validation.objective={objective} has no meaning here: {_ENGLISH_ONLY}. "
            "Set validation.objective=cider+f1."
        )
    if names == ["cider"] and set(reference_counts(references).values()) == {1}:
        raise InputError(
            "validation.objective=cider would choose on nothing: each video has one event, and "
            "there CIDEr gives a perfect prediction 0. Set validation.objective=rouge_l+f1."
        )


class _Match(NamedTuple):
    """A video's predictions set against its references, with all captions tokenized."""

    predicted: list[Event]
    references: list[list[Event]]
    """Its events in each reference file. A file that does not list it gives none."""
    overlaps: list[Matrix]
    corpora: list[Counter[Pair]]
    """The captions that are compared at each threshold."""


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
        files, self._notes = mistakes.align_references(references)
        self._as_written = files
        self._videos = {video: row for row, video in enumerate(sorted({*chain(*files)}))}
        self._tokenizer = tokenizers.choose_tokenizer(files) if tokenizer == "auto" else tokenizer

        filler = self._rules.filler
        tokens = self._tokens([filler, *all_captions(files)])
        self._files = [{v: _tokenized(file[v], tokens) for v in file} for file in files]
        # Unicode's rule would split the filler into signs that a caption can match.
        self._filler = filler if self._tokenizer == "unicode" else tokens[filler]
        self._for_fitting = for_fitting

        self._asked = plugins.in_metric_order(metrics)
        missing = unavailable_metrics(self._asked, self._tokenizer)
        self._computed = [name for name in self._asked if name not in missing]
        added = [name for name in self._computed if name not in ALL_METRICS]
        self._added = {name: plugins.load(plugins.ADDED_METRICS, name) for name in added}
        self._meteor = meteor.MeteorProcess()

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
        predicted, notes = mistakes.align_predictions(predictions, self._videos)
        notes += self._misread_notes("predicted", [predicted])
        by_video = self._score_videos(predicted)
        means = protocols.mean_over_videos(by_video, np.ones((1, len(self._videos))))
        figures = protocols.headline(means, self._rules)
        values = {name: float(figures[name][0]) for name in self._computed}
        rows = {name: mean[0].tolist() for name, mean in means.items()}
        return Scores(
            protocol=self._protocol,
            values={name: values.get(name) for name in self._asked},
            coverage=Coverage(len(self._videos), len(predicted)),
            notes=(*self._absence_notes(predicted), *notes, *self._notes),
            by_threshold={n: rows[n] for n in values if n in ALL_METRICS and n != "soda_c"},
            by_start_distance={n: rows[f"start_{n}"] for n in values if f"start_{n}" in rows},
            tokenizer=self._tokenizer,
            _by_video=by_video,
            _videos=tuple(self._videos),
        )

    def close(self) -> None:
        self._meteor.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _corpus_idf(self) -> Idf:
        return idf_of(Counter(all_captions(self._files)))

    @cached_property
    def _mean_events(self) -> float:
        """Of a video, in one reference file."""
        counts = [[len(f[video]) for f in self._files if video in f] for video in self._videos]
        return float(np.mean([np.mean(own) for own in counts]))

    def _tokens(self, sentences: Iterable[str]) -> dict[str, str]:
        if self._tokenizer == "stanford":
            return tokenizers.tokenize_with_jar(sentences)
        if self._tokenizer == "unicode":
            return {sentence: " ".join(split_words(sentence)) for sentence in set(sentences)}
        return {sentence: tokenizers.tokenize(sentence) for sentence in sentences}

    def _score_videos(self, predicted: EventsByVideo) -> Table:
        """For each metric, one row a reference video, times 100; NaN where one is left out."""
        needs_java = not set(self._computed).isdisjoint(JAVA_METRICS)
        if needs_java:
            self._meteor.start()  # It loads while the captions are paired.
        tokens = self._tokens(all_captions([predicted]))
        matches = {v: self._match(v, _tokenized(events, tokens)) for v, events in predicted.items()}
        alignments = self._meteor.align(self._meteor_pairs(matches.values())) if needs_java else {}
        table: dict[str, np.ndarray] = {}
        for video, match in matches.items():
            row = self._scores(video, match, alignments) | self._added_scores(video, predicted)
            for name, scores in row.items():
                if name not in table:
                    is_zero = self._rules.absent_videos_score_zero and name != "soda_c"
                    is_zero |= name in MATCHED_METRICS
                    shape = len(self._videos), len(scores)
                    table[name] = np.full(shape, 0.0 if is_zero else np.nan)
                table[name][self._videos[video]] = scores
        return {name: 100 * rows for name, rows in table.items()}

    def _match(self, video: str, predicted: list[Event]) -> _Match:
        references = [file.get(video, []) for file in self._files]
        overlaps = [[[temporal_iou(p, r) for r in own] for p in predicted] for own in references]
        corpora: list[Counter[Pair]] = [Counter() for _ in THRESHOLDS]
        for index, event in enumerate(predicted):
            nearby = [
                (overlap, reference.sentence)
                for events, matrix in zip(references, overlaps, strict=True)
                for reference, overlap in zip(events, matrix[index], strict=True)
                if overlap
            ]
            for corpus, threshold in zip(corpora, THRESHOLDS, strict=True):
                partners = [caption for overlap, caption in nearby if overlap >= threshold]
                for caption in partners or [self._filler]:
                    corpus[event.sentence, caption] += 1
        return _Match(predicted, references, overlaps, corpora)

    def _meteor_pairs(self, matches: Iterable[_Match]) -> Iterable[Pair]:
        for match in matches:
            if "meteor" in self._computed:
                yield from chain(*match.corpora)
            if "soda_c" in self._computed:
                yield from meteor.soda_pairs(match.predicted, [*chain(*match.references)])

    def _scores(self, video: str, match: _Match, alignments: meteor.Alignments) -> _Row:
        """Each metric by threshold; start times by distance; SODA_c by reference file."""
        predicted, references = match.predicted, match.references
        row: _Row = {}
        row["precision"], row["recall"] = protocols.shares_above(match.overlaps, THRESHOLDS)
        # Distances are negated, so that higher is better, as with overlaps.
        if limits := [-seconds for seconds in self._rules.start_distances]:
            near = [[[-abs(p.start - r.start) for r in rs] for p in predicted] for rs in references]
            row["start_precision"], row["start_recall"] = protocols.shares_above(near, limits)
        if "soda_c" in self._computed:
            row["soda_c"] = [
                meteor.soda_c(predicted, file[video], alignments) if video in file else math.nan
                for file in self._files
            ]
        share = 1.0
        if self._for_fitting and (counts := [len(events) for events in references if events]):
            # For fitting, each event that is not even attempted counts as 0.
            share = min(1.0, len(predicted) * len(counts) / sum(counts))
        for corpus in match.corpora:
            for name, score in self._caption_scores(corpus, alignments).items():
                row.setdefault(name, []).append(share * score)
        if not set(self._computed).isdisjoint(MATCHED_METRICS):
            row |= self._matched_scores(match)
        return row

    def _matched_scores(self, match: _Match) -> _Row:
        """Means over the reference files. Events without a partner, on either side, earn 0."""
        predicted, by_file = match.predicted, []
        for true, overlaps in zip(match.references, match.overlaps, strict=True):
            if not true:
                continue
            f1s, ciders, events = [], [], (len(predicted) + len(true)) / 2
            for threshold in THRESHOLDS:
                pairs = protocols.one_to_one(overlaps, threshold)
                captions = Counter((predicted[p].sentence, true[t].sentence) for p, t in pairs)
                f1s.append(len(pairs) / events)
                # A video weighs as much as it has true events, so the corpus's events count alike.
                weight = len(true) / self._mean_events
                ciders.append(weight * f1s[-1] * cider(captions, self._corpus_idf))
            by_file.append([ciders, f1s])
        means = np.mean(by_file, axis=0) if by_file else np.zeros((2, len(THRESHOLDS)))
        return dict(zip(MATCHED_METRICS, means.tolist(), strict=True))

    def _caption_scores(self, corpus: Corpus, alignments: meteor.Alignments) -> dict[str, float]:
        scores = {name: 0.0 for name in _CAPTION_METRICS if name in self._computed}
        if not corpus:
            return scores
        if not scores.keys().isdisjoint(_BLEU):
            scores |= {n: s for n, s in zip(_BLEU, bleu(corpus), strict=True) if n in scores}
        if "meteor" in scores:
            scores["meteor"] = meteor.corpus_meteor(corpus, alignments)
        if "rouge_l" in scores:
            scores["rouge_l"] = rouge_l(corpus)
        if "cider" in scores:
            scores["cider"] = cider(corpus, self._corpus_idf if self._for_fitting else None)
        return scores

    def _added_scores(self, video: str, predicted: EventsByVideo) -> _Row:
        """The metrics that installed packages add. Each is a function of one video's events."""
        scores = {}
        for name, metric in self._added.items():
            references = [list(file[video]) for file in self._as_written if video in file]
            value = metric(list(predicted[video]), references)
            if not (isinstance(value, Real) and math.isfinite(value)):
                raise DensecueError(f"the metric {name} gave {value!r} for {video}, not a number")
            scores[name] = [float(value)]
        return scores

    def _misread_notes(self, side: str, files: Sequence[EventsByVideo]) -> list[str]:
        if self._tokenizer == "unicode":
            return []
        misread = tokenizers.misread_in_ascii(all_captions(files))
        videos = {v for file in files for v in file if any(e.sentence in misread for e in file[v])}
        text = (
            f"The {self._tokenizer} tokenizer reads only ASCII, as the protocols do, and so loses "
            f"letters or signs that the unicode tokenizer keeps. Such {side} captions are in"
        )
        return mistakes.note(text, sorted(videos))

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
