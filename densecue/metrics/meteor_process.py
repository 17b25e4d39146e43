"""The Java process that aligns captions for METEOR. It takes seconds to load, so it is kept."""

import os
import queue
import shutil
import subprocess
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress

from densecue.errors import HaltError, TransientError
from densecue.metrics.meteor import COUNTS_PER_ALIGNMENT, Alignment, read_alignment
from densecue.metrics.ngrams import Pair
from densecue.metrics.stanford import GET_JAVA, JAVA_OPTIONS, jar_path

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
