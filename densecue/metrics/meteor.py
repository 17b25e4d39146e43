"""METEOR 1.5 and SODA_c, with the Java process that aligns their words.

The jar can do this arithmetic too, but it would parse every pair's counts again at each threshold,
slowly and in the number format of the user's locale.
"""

import operator
import os
import shutil
import socket
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import IO, Any, NamedTuple

from densecue.errors import HaltError, TransientError
from densecue.metrics.protocols import temporal_iou
from densecue.metrics.text_metrics import Corpus, Pair
from densecue.metrics.tokenizers import GET_JAVA, JAVA_OPTIONS, jar_path
from densecue.schema import Event

_COUNTS_PER_ALIGNMENT = 23
# The jar's parameters for English. Weights are in hundredths, so that sums are exact in any order.
_ALPHA, _BETA, _GAMMA = 0.85, 0.2, 0.6
_CONTENT_WORD, _FUNCTION_WORD = 75, 25
# The stages match words that are the same, share a stem, are synonyms, or are paraphrases.
_STAGES = (100, 60, 80, 60)
_CREDITS = [stage * word for stage in _STAGES for word in (_CONTENT_WORD, _FUNCTION_WORD)]


_JAVA_OPTIONS = ("-Xmx2G", *JAVA_OPTIONS)
# As fast as the default collector in half the memory, which counts when each trial has a process.
_SMALL_HEAP = ("-XX:+UseSerialGC", "-Xms1G", "-Xmn64m")
_OPTION_VARIABLES = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")
# Java exits when its input closes, but it reads none while it loads, and a forked data loader keeps
# the pipe open. So Linux is asked (PR_SET_PDEATHSIG) to kill it when we die, however we die. This
# runs in a fresh interpreter because `preexec_fn` can deadlock in a process with threads.
_DIE_WITH_PARENT = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"
)


class Alignment(NamedTuple):
    """What METEOR needs of a pair. Every field adds up over a corpus."""

    candidate_weight: int
    reference_weight: int
    candidate_credit: int
    reference_credit: int
    matched_words: int
    """On both sides together."""
    chunks: int


Alignments = Mapping[Pair, Alignment]


def _read_alignment(counts: Sequence[int]) -> Alignment:
    """Condense the jar's answer to a SCORE request.

    It holds words and function words; content and function words matched by each of the four
    stages; then chunks, and matched words. All but the chunks come as (candidate, reference).
    """
    weights, credits = [], []
    for side in (0, 1):
        words, function_words, *matched = counts[side:20:2]
        content_words = words - function_words
        weights.append(100 * (_CONTENT_WORD * content_words + _FUNCTION_WORD * function_words))
        credits.append(sum(map(operator.mul, _CREDITS, matched)))
    chunks, matched_words = counts[20], counts[21] + counts[22]
    if chunks == 1 and matched_words == counts[0] + counts[1]:
        chunks = 0  # A full match in order is not fragmented at all.
    return Alignment(weights[0], weights[1], credits[0], credits[1], matched_words, chunks)


def meteor(alignment: Alignment) -> float:
    if not alignment.candidate_credit or not alignment.reference_credit:
        return 0.0
    precision = alignment.candidate_credit / alignment.candidate_weight
    recall = alignment.reference_credit / alignment.reference_weight
    mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = 2 * alignment.chunks / alignment.matched_words
    return mean * (1 - _GAMMA * fragmentation**_BETA)


def corpus_meteor(corpus: Corpus, alignments: Alignments) -> float:
    rows = [alignments[pair] for pair, repeats in corpus.items() for _ in range(repeats)]
    return meteor(Alignment(*map(sum, zip(*rows, strict=True))))


def soda_pairs(predicted: Sequence[Event], references: Sequence[Event]) -> Iterator[Pair]:
    """The pairs that `soda_c` looks up. Events that do not overlap gain nothing anyway."""
    for event in predicted:
        for reference in references:
            if temporal_iou(event, reference):
                yield _swapped(event, reference)


def soda_c(predicted: Sequence[Event], truth: Sequence[Event], alignments: Alignments) -> float:
    if not predicted or not truth:
        return 0.0
    story = sorted(truth, key=lambda event: event.start)
    # best[k] is the highest total from the predictions so far and the first k reference events.
    best = [0.0] * (len(story) + 1)
    for event in sorted(predicted, key=lambda event: event.start):
        previous, best = best, [0.0]
        for index, reference in enumerate(story):
            if gain := temporal_iou(event, reference):
                gain *= meteor(alignments[_swapped(event, reference)])
            best.append(max(best[index], previous[index + 1], previous[index] + gain))
    # The harmonic mean of the total over each side's count.
    return 2 * best[-1] / (len(predicted) + len(truth))


def _swapped(event: Event, reference: Event) -> Pair:
    # The published scorer hands METEOR the prediction as its reference, and METEOR is asymmetric.
    return reference.sentence, event.sentence


def why_unavailable() -> str | None:
    """What keeps METEOR from running here and how to mend it, or None."""
    if not (java := shutil.which("java")):
        return f"Java was not found: {GET_JAVA}"
    # macOS and version managers put a `java` on PATH that only says that there is none.
    command = [java, *_JAVA_OPTIONS, "-version"]
    if subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode:
        return f"`{java} -version` fails: {GET_JAVA}"
    return None


class MeteorProcess:
    """Starts Java on first use, and again if it has died."""

    def __init__(self, patience: float = 300.0) -> None:
        """`patience` is how many seconds Java may stay silent before it counts as dead."""
        self._patience = patience
        self._java: _Java | None = None
        self._last: dict[Pair, Alignment] = {}

    def start(self) -> int:
        """Let Java load in the background unless it is running. Returns its process id."""
        return self._running().process.pid

    def align(self, pairs: Iterable[Pair]) -> dict[Pair, Alignment]:
        distinct = dict.fromkeys(pairs)
        # One epoch repeats many captions of the last. Keeping only those bounds the memory.
        alignments = {pair: self._last[pair] for pair in distinct if pair in self._last}
        alignments.update(self._ask_java([pair for pair in distinct if pair not in alignments]))
        self._last = alignments
        return alignments

    def close(self) -> None:
        if self._java is not None:
            self._java.stop()
            self._java = None

    def _ask_java(self, pairs: Sequence[Pair]) -> dict[Pair, Alignment]:
        answers: list[Alignment] = []
        for _ in range(2):
            java = self._running()
            try:
                answers += java.ask(pairs[len(answers) :])
            finally:
                # Also after Ctrl-C: unread answers would be taken for the next request's.
                if len(answers) < len(pairs):
                    self.close()
            if len(answers) == len(pairs):
                return dict(zip(pairs, answers, strict=True))
        candidate, reference = pairs[len(answers)]
        raise TransientError(
            f"METEOR's Java process failed twice, last at {candidate[:60]!r} against "
            f"{reference[:60]!r}. It may need up to 2 GB of memory; only meteor and soda_c use it. "
            f"Its last output: {' / '.join(java.remarks) or 'none'}"
        )

    def _running(self) -> "_Java":
        if self._java is None or self._java.process.poll() is not None:
            self.close()
            self._java = _Java(self._patience)
        return self._java


class _Java:
    """One life of the process."""

    def __init__(self, patience: float) -> None:
        command, self._patience = _command(), patience
        self.remarks: deque[str] = deque(maxlen=6)
        # To Linux the parent is the launching thread, and this one lasts as long as this object.
        self._thread = ThreadPoolExecutor(max_workers=1)
        # A socket, unlike a pipe, can be read with a time limit.
        ours, its = socket.socketpair()
        ours.settimeout(patience)
        its.setblocking(True)
        with ours, its:
            launch = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=its, stderr=its)
            try:
                self.process: subprocess.Popen[Any] = self._thread.submit(launch, command).result()
            except OSError as error:
                raise HaltError(f"cannot start METEOR: {error}") from None
            self._lines = ours.makefile("rb")
        self.stop = weakref.finalize(self, _kill, self.process, self._lines)

    def ask(self, pairs: Sequence[Pair]) -> Iterator[Alignment]:
        """Yield the pairs' alignments in order, and stop short if Java dies or stalls."""
        requests = "".join(
            f"SCORE ||| {_field(reference)} ||| {_field(candidate)}\n"
            for candidate, reference in pairs
        )
        # All at once, so that Java never waits for us; in the thread, so that we can give up on it.
        # If the writing fails, the reading sees that Java has gone.
        assert self.process.stdin is not None
        self._thread.submit(self.process.stdin.write, requests.encode())
        self._thread.submit(self.process.stdin.flush)
        return islice(self._answers(), len(pairs))

    def _answers(self) -> Iterator[Alignment]:
        try:
            for line in self._lines:
                if counts := _counts(line):
                    yield _read_alignment(counts)
                elif not line.startswith(b"\tat "):  # A warning or an error, less its stack trace.
                    self.remarks.append(line.decode(errors="replace").strip()[:200])
        except TimeoutError:
            self.remarks.append(f"nothing for {self._patience:g} s")


def _command() -> list[str]:
    if not (java := shutil.which("java")):
        raise HaltError(f"cannot start METEOR: {why_unavailable()}")
    # Java refuses to start if the user's own options name a second collector or a smaller heap.
    tuned_by_user = any("-X" in os.environ.get(name, "") for name in _OPTION_VARIABLES)
    options = _JAVA_OPTIONS if tuned_by_user else _JAVA_OPTIONS + _SMALL_HEAP
    jar = jar_path("meteor/meteor-1.5.jar")
    command = [java, *options, "-jar", jar, "-", "-", "-stdio", "-l", "en", "-norm"]
    if sys.platform == "linux":
        return [sys.executable, "-I", "-S", "-c", _DIE_WITH_PARENT, *command]
    return command


def _kill(process: subprocess.Popen[Any], output: IO[bytes]) -> None:
    # Closing Java's input fails if it still holds part of a request.
    with suppress(OSError), process, output:
        process.kill()
        process.wait()


def _field(caption: str) -> str:
    """A caption without the separators of the jar's line protocol."""
    return caption.replace("|||", "").replace("\r", " ").replace("\n", " ")


def _counts(line: bytes) -> list[int] | None:
    try:
        counts = [int(float(field)) for field in line.split()]
    except ValueError:
        return None
    return counts if len(counts) == _COUNTS_PER_ALIGNMENT else None
