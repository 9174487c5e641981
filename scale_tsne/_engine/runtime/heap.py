"""Settings for a process that is the package's own. A caller's process is left as it is."""

import atexit
import ctypes
import gc
import platform

KEPT_BY_A_THREAD = 2**27  # bytes, at most, once freed memory is reused

_HEAP = 2**26  # glibc gives each thread heaps of this size
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # its numbers for mallopt's settings
_ROUNDS_BETWEEN_FULL_COLLECTIONS = 100  # Python's own is 10


def collect_garbage_less_often() -> None:
    """Each full collection walks all libraries: as they are imported, and again at the exit."""
    atexit.register(gc.freeze)
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _ROUNDS_BETWEEN_FULL_COLLECTIONS)


def reuse_freed_memory() -> None:
    """Else glibc returns the arrays of each task to the system, which clears them for the next."""
    libc, _ = platform.libc_ver()
    if libc != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, _HEAP // 2)
    mallopt(_TRIM_THRESHOLD, KEPT_BY_A_THREAD)
    mallopt(_TOP_PAD, _HEAP)
