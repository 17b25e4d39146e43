"""METEOR 1.5 and SODA_c, with the Java process that aligns their words.

The jar can do this arithmetic too, but it would parse every pair's counts again at each threshold,
slowly and in the number format of the user's locale.
"""

import os
import queue
import shutil
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from densecue.errors import HaltError, TransientError
from densecue.metrics.protocols import temporal_iou
from densecue.metrics.text_metrics import Corpus, Pair
from densecue.metrics.tokenizers import GET_JAVA, JAVA_OPTIONS, jar_path
from densecue.schema import Event

COUNTS_PER_ALIGNMENT = 23

# The jar's parameters for English. Weights are in hundredths, so that sums are exact in any order.
_ALPHA, _BETA, _GAMMA = 0.85, 0.2, 0.6
_CONTENT_WORD, _FUNCTION_WORD = 75, 25
_EXACT_STEM_SYNONYM_PARAPHRASE = (100, 60, 80, 60)


class Alignment(NamedTuple):
    """What METEOR needs of a pair. Every field adds up over a corpus."""

    candidate_weight: int
    reference_weight: int
    candidate_credit: int
    reference_credit: int
    matched_words: int
    """On both sides together."""
    chunks: int


def read_alignment(counts: Sequence[int]) -> Alignment:
    """Condense the jar's answer to a SCORE request.

    It holds words and function words; content and function words matched by each of the four
    stages; then chunks, and matched words. All but the chunks come as (candidate, reference).
    """
    weight, credit = [], []
    for side in (0, 1):
        words, function_words = counts[side], counts[2 + side]
        weight.append(
            100 * (_CONTENT_WORD * (words - function_words) + _FUNCTION_WORD * function_words)
        )
        stages = zip(
            _EXACT_STEM_SYNONYM_PARAPHRASE,
            counts[4 + side : 20 : 4],
            counts[6 + side : 20 : 4],
            strict=True,
        )
        credit.append(
            sum(
                stage * (_CONTENT_WORD * content + _FUNCTION_WORD * function)
                for stage, content, function in stages
            )
        )
    chunks, matched_words = counts[20], counts[21] + counts[22]
    if chunks == 1 and matched_words == counts[0] + counts[1]:
        chunks = 0  # A full match in order is not fragmented at all.
    return Alignment(weight[0], weight[1], credit[0], credit[1], matched_words, chunks)


def meteor(alignment: Alignment) -> float:
    if not alignment.candidate_credit or not alignment.reference_credit:
        return 0.0
    precision = alignment.candidate_credit / alignment.candidate_weight
    recall = alignment.reference_credit / alignment.reference_weight
    mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
    fragmentation = 2 * alignment.chunks / alignment.matched_words
    return mean * (1 - _GAMMA * fragmentation**_BETA)


def corpus_meteor(corpus: Corpus, alignments: Mapping[Pair, Alignment]) -> float:
    rows = [alignments[pair] for pair, repeats in corpus.items() for _ in range(repeats)]
    return meteor(Alignment(*map(sum, zip(*rows, strict=True))))


def soda_pairs(predicted: Sequence[Event], references: Sequence[Event]) -> Iterator[Pair]:
    """The pairs that `soda_c` looks up. Events that do not overlap gain nothing anyway."""
    for event in predicted:
        for reference in references:
            if temporal_iou(event, reference):
                yield _swapped(event, reference)


def soda_c(
    predicted: Sequence[Event], references: Sequence[Event], alignments: Mapping[Pair, Alignment]
) -> float:
    if not predicted or not references:
        return 0.0
    story = sorted(references, key=lambda event: event.start)
    # best[k] is the highest total from the predictions so far and the first k reference events.
    best = [0.0] * (len(story) + 1)
    for event in sorted(predicted, key=lambda event: event.start):
        previous, best = best, [0.0]
        for index, reference in enumerate(story):
            if gain := temporal_iou(event, reference):
                gain *= meteor(alignments[_swapped(event, reference)])
            best.append(max(best[index], previous[index + 1], previous[index] + gain))
    # The harmonic mean of the total over each side's count.
    return 2 * best[-1] / (len(predicted) + len(references))


def _swapped(event: Event, reference: Event) -> Pair:
    # The published scorer hands METEOR the prediction as its reference, and METEOR is asymmetric.
    return reference.sentence, event.sentence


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
                answers += java.ask(pairs[len(answers) :], self._patience)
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
            self._java = _Java()
        return self._java


class _Java:
    """One life of the process."""

    def __init__(self) -> None:
        self.remarks: deque[str] = deque(maxlen=6)
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        started: Future[subprocess.Popen[bytes]] = Future()
        threading.Thread(
            target=_launch_and_read, args=(_command(), started, self._lines), daemon=True
        ).start()
        self.process = started.result()
        self.stop = weakref.finalize(self, _kill, self.process)

    def ask(self, pairs: Sequence[Pair], patience: float) -> Iterator[Alignment]:
        """Yield the pairs' alignments in order, and stop short if Java dies or stalls."""
        requests = "".join(
            f"SCORE ||| {_field(reference)} ||| {_field(candidate)}\n"
            for candidate, reference in pairs
        )
        # All at once, so that Java never waits for us; in a thread, so that we can give up on it.
        threading.Thread(target=_send, args=(self.process, requests.encode()), daemon=True).start()
        answered = 0
        while answered < len(pairs):
            try:
                line = self._lines.get(timeout=patience)
            except queue.Empty:
                self.remarks.append(f"nothing for {patience:g} s")
                return
            if not line:
                return
            if counts := _counts(line):
                answered += 1
                yield read_alignment(counts)
            elif not line.startswith(b"\tat "):  # A warning or an error, less its stack trace.
                self.remarks.append(line.decode(errors="replace").strip()[:200])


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


def _launch_and_read(
    command: list[str], started: Future[subprocess.Popen[bytes]], lines: queue.SimpleQueue[bytes]
) -> None:
    # To Linux the parent is the launching thread, and this one lasts as long as Java does.
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except Exception as error:
        started.set_exception(HaltError(f"cannot start METEOR: {error}"))
        return
    started.set_result(process)
    assert process.stdout is not None
    with process.stdout:
        for line in process.stdout:
            lines.put(line)
    lines.put(b"")


def _send(process: subprocess.Popen[bytes], requests: bytes) -> None:
    assert process.stdin is not None
    with suppress(OSError, ValueError):  # The reader sees that Java has gone.
        process.stdin.write(requests)
        process.stdin.flush()


def _kill(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    assert process.stdin is not None
    with suppress(OSError):
        process.stdin.close()


def _field(caption: str) -> str:
    """A caption without the separators of the jar's line protocol."""
    return caption.replace("|||", "").replace("\r", " ").replace("\n", " ")


def _counts(line: bytes) -> list[int] | None:
    try:
        counts = [int(float(field)) for field in line.split()]
    except ValueError:
        return None
    return counts if len(counts) == COUNTS_PER_ALIGNMENT else None
