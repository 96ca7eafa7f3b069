"""New processes that start quickly, because they are forked from one that has done the imports.

That one is multiprocessing's fork server. It runs no query, so Polars still works in its children.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import sys

PRELOADED_MODULES = [
    "topicmix.cli.main",
    "topicmix.results.writer",
    "topicmix.pipeline.model",
    "topicmix.execution.dask_cluster",
    "dask.array",
    "dask.bag",
    "dask.dataframe",
]


def start_fork_server():
    """Start the server unless it is running, and return the context that uses it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    multiprocessing.forkserver.ensure_running()
    return context


def run_script(script, *arguments):
    """Run `script` as `python -c` does. Return the exit code, or minus the fatal signal."""
    child = start_fork_server().Process(target=_run, args=(script, arguments, dict(os.environ)))
    child.start()
    child.join()
    return child.exitcode


def _run(script, arguments, environment):
    os.environ.update(environment)
    sys.argv[1:] = arguments
    exec(script, {})
