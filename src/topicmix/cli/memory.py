"""Settings for glibc's allocator that let a command reuse freed memory."""

import ctypes
import os
import platform
import sys

# The parameters of `mallopt`, from glibc's `malloc.h`
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

_CORES_PER_ARENA = 4  # Threads mostly run kernels, so they seldom contend for an arena's lock.
_MMAP_THRESHOLD_BYTES = 2**25  # glibc's maximum. Larger blocks are unmapped when they are freed.
_TRIM_THRESHOLD_BYTES = 2**27  # enough for the temporary arrays of several partitions


def configure_malloc() -> None:
    """Limit glibc's arenas and keep some freed memory, unless the `MALLOC_*` variables are set.

    By default each thread's arena keeps what it frees, so the peak memory of reading adds to the
    solver's. Each partition's temporary arrays would also be unmapped and zeroed again.
    """
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        return
    n_arenas = max(len(os.sched_getaffinity(0)) // _CORES_PER_ARENA, 1)
    for variable, setting, value in [
        ("MALLOC_ARENA_MAX", _M_ARENA_MAX, n_arenas),
        ("MALLOC_MMAP_THRESHOLD_", _M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES),
        ("MALLOC_TRIM_THRESHOLD_", _M_TRIM_THRESHOLD, _TRIM_THRESHOLD_BYTES),
    ]:
        if variable not in os.environ:
            ctypes.CDLL(None).mallopt(setting, value)
