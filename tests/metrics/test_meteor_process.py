import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from densecue.errors import DensecueError
from densecue.metrics import Scorer
from densecue.metrics.meteor import MeteorProcess, meteor
from densecue.schema import Event

pytestmark = pytest.mark.slow


def has_ended(pid, within=0.0):
    deadline = time.monotonic() + within
    try:
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
    except psutil.NoSuchProcess:
        pass
    return True


def test_one_process_serves_every_epoch(warm_meteor):
    scorer = Scorer([{"a": [Event(0, 1, "a dog barks")]}], "activitynet")
    pid = warm_meteor.start()
    epochs = [scorer.score({"a": [Event(0, 1, text)]}) for text in ("a cat", "a dog barks")]
    assert epochs[0].values["meteor"] < epochs[1].values["meteor"] == 100
    assert warm_meteor.start() == pid


def test_separators_in_a_caption_do_not_shift_the_answers(meteor_process):
    odd = ["a ||| b", "|||", "a\rb", "a\nb", "", " ", "|", "a ||||"]
    pairs = []
    for number, text in enumerate(odd):
        pairs += [(text, "a b"), ("a b", text), (text, text), (f"dog {number}",) * 2]
    alignments = meteor_process.align(pairs)
    assert [meteor(alignments[pair]) for pair in pairs[3::4]] == [1.0] * len(odd)


def test_java_killed_in_the_middle_of_a_request_is_replaced(meteor_process):
    meteor_process.align([("wait until", "loaded")])
    pid = meteor_process.start()
    pairs = [(f"a dog {n}", f"a dog {n}" if n % 3 else "zebra") for n in range(3000)]
    os.kill(pid, signal.SIGSTOP)  # So that the request is surely open when it dies.
    threading.Timer(0.3, os.kill, (pid, signal.SIGKILL)).start()

    alignments = meteor_process.align(pairs)

    assert [meteor(alignments[pair]) for pair in pairs] == [float(n % 3 > 0) for n in range(3000)]
    assert meteor_process.start() != pid


def test_java_that_died_between_requests_is_replaced_and_close_ends_it(java):
    process = MeteorProcess()
    first = process.start()
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    second = process.start()
    assert second != first
    assert not has_ended(second)
    process.close()
    assert has_ended(second)


def test_silence_ends_in_an_error(java):
    with pytest.raises(DensecueError, match=r"failed twice.*nothing for 0\.2 s"):
        MeteorProcess(patience=0.2).align([("loading takes", "longer")])


def test_a_crash_is_reported_with_javas_own_words(java, monkeypatch):
    monkeypatch.setenv("_JAVA_OPTIONS", "-Xmx8m")
    with pytest.raises(DensecueError, match=r"failed twice.*OutOfMemoryError"):
        MeteorProcess().align([("a", "b")])


def test_java_survives_the_thread_that_asked_for_it(java):
    process, pids = MeteorProcess(), []
    thread = threading.Thread(target=lambda: (pids.append(process.start()), time.sleep(0.5)))
    thread.start()
    thread.join()
    assert not has_ended(pids[0], within=0.3)
    process.close()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Java first finishes loading")
@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_java_does_not_outlive_python(java, ending):
    script = (
        "import os, time; from densecue.metrics.meteor import MeteorProcess\n"
        f"process = MeteorProcess(); print(process.start(), flush=True); time.sleep(0.5); {ending}"
    )
    pid = int(subprocess.run([sys.executable, "-c", script], capture_output=True).stdout)
    assert has_ended(pid, within=2)
