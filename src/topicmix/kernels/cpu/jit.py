"""The decorators that compile CPU kernels, and the invalidation of Numba's disk cache."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import is_jitted

# Kernels release the GIL, so that a thread pool can run them. Numba's `prange` would abort the
# process when two threads call it at once. NumPy's error model omits the zero check from each
# division, and omitting the C wrapper saves compile time.
_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

# A fork waits for Numba's lock: if another thread held it, the child could never acquire it.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


@cache
def _hash_sources() -> str:
    """Hash every file from which a CPU kernel may take code or constants."""
    directory, digest = Path(__file__).parent, hashlib.sha256()
    for source in sorted([*directory.glob("[!.]*.py"), *directory.parent.glob("[!.]*.py")]):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@cache
def _remove_stale_files(cache_directory: str) -> None:
    """Delete cache files of other source digests. Each source directory has a separate cache."""
    for path in Path(cache_directory).glob("*.nb[ic]"):
        if _hash_sources() not in path.name:
            with suppress(OSError):  # another process may have deleted it
                path.unlink()


class _BestEffortCache(FunctionCache):
    """Numba's disk cache, in which a corrupt file is a miss and a failed write is ignored."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling a corrupt file can raise any type.
            with suppress(OSError):
                self.flush()  # Saving reads the index, so replace it with an empty one.
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(signature, result)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of this package on first use, and cache it if a directory is writable."""
    # Numba's cache checks only the function's source file, so it misses changes to helpers. Cache
    # files are named after `__qualname__`, which therefore temporarily includes the source digest.
    compiled, name = njit(**_JIT_OPTIONS)(function), function.__qualname__
    if is_jitted(compiled):  # false under NUMBA_DISABLE_JIT
        function.__qualname__ = f"{name}-{_hash_sources()}"
        with suppress(RuntimeError):  # no cache directory is writable
            setattr(compiled, "_cache", _BestEffortCache(function))  # noqa: B010  # as cache=True
            _remove_stale_files(compiled.stats.cache_path)
        function.__qualname__ = name
    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that is inlined into kernels. Python code cannot call it.

    It must not allocate arrays. Numba can then skip the reference counting of its arguments, which
    would cost more than a small function's body.
    """
    return njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_JIT_OPTIONS)(function)
