"""Have glibc keep the memory that one training step frees for the next."""

import ctypes
import sys

# malloc.h's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, the last at its highest value.
_OPTIONS = {-1: 2**30, -2: 2**26, -3: 2**25}


def keep_freed_memory() -> None:
    """By default it goes back to the system, and every step faults its tensors' pages in anew.

    That is worse off the main thread, where Ray Train runs the loop. It holds for the process.
    """
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        for option, value in _OPTIONS.items():
            libc.mallopt(option, value)
