"""Progress callbacks."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the name of the current stage and the completed fraction of the job."""


def ignore_progress(stage: str, fraction: float) -> None:
    """Report nothing. This is the default `Progress`."""


def scale_progress(progress: Progress, start: float, stop: float) -> Progress:
    """Make a callback that maps one step's progress onto [`start`, `stop`] of the job."""
    return lambda stage, fraction: progress(stage, start + fraction * (stop - start))
