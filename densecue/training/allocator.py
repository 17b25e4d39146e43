"""Have glibc keep the memory that one training step frees for the next."""

import ctypes
import platform

# malloc.h's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, the last at its highest value.
_OPTIONS = {-1: 2**30, -2: 2**26, -3: 2**25}


def keep_freed_memory() -> None:
    """By default it goes back to the system, and every step faults its tensors' pages in anew.

    That is worse off the main thread, where Ray Train runs the loop. It holds for the process.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)
