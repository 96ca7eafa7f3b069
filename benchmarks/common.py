"""Shared helpers. Import this module first: it limits every library to THREADS (default 1)."""

import os
import subprocess
import sys
import time

THREADS = int(os.environ.get("THREADS", 1))
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "NUMBA_NUM_THREADS",
)
os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(THREADS)))


def time_call(function, *arguments, repeats=1):
    """Return the function's result and its median time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments)
        seconds.append(time.perf_counter() - start)
    return result, sorted(seconds)[repeats // 2]


def measure_process(*arguments):
    """Run Python in a new process. Return its seconds and peak megabytes (on Linux).

    A small intermediate process starts it, because a child's peak RSS starts at its parent's.
    """
    script = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)[2] / 1000)"
    )
    command = [sys.executable, "-c", script, sys.executable, *map(str, arguments)]
    child = subprocess.run(command, capture_output=True, text=True)
    if child.returncode:
        raise RuntimeError(child.stderr)
    return tuple(map(float, child.stdout.split()))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
