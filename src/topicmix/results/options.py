"""The options for reading documents, writing results and running a command.

Each field is a command-line option, with its help in `cli/options.py`. The fields of
`ReadingOptions` and `OutputOptions` are also keys of the manifest.
"""

import logging
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from topicmix.errors import InputError, make_missing_extra_error
from topicmix.execution.executor import DaskClient

_MAX_THREADS = 1024
_CONNECT_TIMEOUT_SECONDS = 10


@dataclass
class ReadingOptions:
    """Which documents to read, and how. None means that the option was not passed."""

    inputs: list[str] | None = None
    text: list[str] | None = None
    id: str | None = None
    format: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    vocabulary: Path | None = None
    embeddings: Path | None = None
    metadata: Path | None = None
    metadata_id: str | None = None


@dataclass
class OutputOptions:
    """The contents and format of the results. None means that the option was not passed."""

    date: str | None = None
    date_format: str | None = None
    period: str | None = None
    group: list[str] | None = None
    cluster: str | None = None
    keep: list[str] | None = None
    title: str | None = None
    note: str | None = None
    excerpts: bool | None = None
    out_format: str | None = None
    top: int | None = None
    partitioned: bool | None = None

    @classmethod
    def from_kept_columns(cls, keep: list[str] | None) -> Self:
        """Create options that disable the fit's date, group and cluster columns."""
        return cls(keep=keep, date="", group=[""], cluster="")

    @property
    def columns(self) -> list[str]:
        """The columns that must be read besides the text."""
        names = [*(self.keep or []), self.date, *(self.group or []), self.cluster]
        return list(dict.fromkeys(name for name in names if name))

    @property
    def groups(self) -> list[str]:
        """The group columns. An empty name disables those of the fit."""
        return list(dict.fromkeys(name for name in self.group or [] if name))

    @property
    def period_or_width(self) -> str | float:
        """The `period` argument of `Analysis.over_time`."""
        try:
            return float(self.period or "auto")
        except ValueError:
            return (self.period or "auto").lower()

    @property
    def suffix(self) -> str:
        """The tables' file extension, without the dot."""
        return self.out_format or "csv"


@dataclass
class RunOptions:
    """Where a command runs: threads, a GPU or a cluster."""

    jobs: int | None = None
    device: str = "cpu"
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and 0 < self.jobs <= _MAX_THREADS:
            os.environ.setdefault("POLARS_MAX_THREADS", str(self.jobs))  # Polars reads it on import

    @cached_property
    def client(self) -> DaskClient | None:
        """The connection to the scheduler, which is made on first use."""
        if self.scheduler is None:
            return None
        try:
            from distributed import Client
        except ImportError:
            raise make_missing_extra_error("A cluster", "dask") from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs tracebacks.
        try:
            return Client(self.scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot connect to --scheduler {self.scheduler}: {error}") from None

    @property
    def model_kwargs(self) -> dict[str, Any]:
        """These options as keyword arguments of `TopicModel` or `load`."""
        return {"n_jobs": self.jobs, "device": self.device, "client": self.client}

    def close(self) -> None:
        """Close the connection to the scheduler, if one was made."""
        if client := vars(self).get("client"):
            client.close()
