import platform
import subprocess
import sys

import pytest

# In a process of its own, since the setting cannot be taken back.
STEPS = """
import resource, sys, threading
from densecue.training.allocator import keep_freed_memory

def steps():
    for _ in range(20):
        held = [b"x" * 2**22 for _ in range(12)]
        del held
    print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt)

if sys.argv[1] == "keep":
    keep_freed_memory()
threading.Thread(target=steps).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_later_steps_reuse_the_pages_of_the_first():
    faults = {
        mode: int(subprocess.check_output([sys.executable, "-c", STEPS, mode]))
        for mode in ("default", "keep")
    }
    assert faults["keep"] < faults["default"] / 5
