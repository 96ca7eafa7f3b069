"""Reading the documents that a command works on. Status lines are logged at level INFO."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from topicmix.errors import InputError, check_choice
from topicmix.io.locations import Location
from topicmix.results.command_history import append_current_command
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions

if TYPE_CHECKING:
    import polars as pl

    from topicmix.analysis.analysis import Analysis
    from topicmix.arrays import Array
    from topicmix.execution.partitioned import Partitioned
    from topicmix.io.dataset import PartitionedDataset
    from topicmix.pipeline.inference import PartitionedInference
    from topicmix.pipeline.model import TopicModel

_MAX_LISTED_INPUTS = 10  # Further files share one status line.

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CommandInput:
    """A command's documents, with its options merged from the command line and the manifest."""

    locations: list[Location]  # empty if any input was standard input
    reading_options: ReadingOptions
    output_options: OutputOptions
    dataset: "PartitionedDataset"
    times: "Partitioned[pl.Series] | None"  # parsed early, so that bad dates fail before the fit
    commands: list[str]  # the model's history, then the running command

    @property
    def files(self) -> list[Path]:
        """Every file that the command reads."""
        return [*self.dataset.files, *filter(None, [self.reading_options.embeddings])]

    def load_embeddings(self) -> "Array | None":
        """Memory-map the file of `--embeddings`, if there is one."""
        import numpy as np

        path = self.reading_options.embeddings
        try:
            return None if path is None else np.load(path, mmap_mode="r")
        except (ValueError, EOFError):
            raise InputError(f"--embeddings {path} is not a valid numeric .npy file.") from None

    def create_analysis(
        self, model: "TopicModel", inference: "PartitionedInference | None" = None
    ) -> "Analysis":
        """Analyze the documents. Pass `inference` if `model` was just fitted to them."""
        from topicmix.analysis.analysis import Analysis

        return Analysis(model, self.dataset, embeddings=self.load_embeddings(), inference=inference)


def read_input(
    reading: ReadingOptions,
    output: OutputOptions,
    run: RunOptions,
    locations: Sequence[Location] = (),
    optional_names: frozenset[str] = frozenset(),
    legacy_detection: bool = False,
) -> CommandInput:
    """Read the documents in `reading.inputs`, or else in `locations`.

    The files may lack the columns, sheet or vocabulary in `optional_names`. The returned options
    omit the missing columns.
    """
    from topicmix.execution.dispatch import choose_executor
    from topicmix.io.dataset import scan
    from topicmix.io.writers import TABLE_FORMATS

    check_choice("--out-format", output.suffix, TABLE_FORMATS)
    if output.period and not output.date:
        raise InputError(f"--period {output.period!r:.80} needs a --date.")
    file_scan = scan(
        *(reading.inputs or locations),
        text=reading.text or (),
        id=reading.id,
        keep=output.columns,
        format=reading.format,
        encoding=reading.encoding,
        sheet=reading.sheet,
        header=reading.header,
        vocabulary=reading.vocabulary,
        metadata=reading.metadata,
        metadata_id=reading.metadata_id,
    )
    executor = choose_executor(None, run.jobs, run.client, streaming=True)
    file_scan = replace(file_scan, optional=optional_names, legacy_detection=legacy_detection)
    dataset = file_scan.open(executor)
    for line in dataset.summary[:_MAX_LISTED_INPUTS]:
        _log.info(f"Read {line}")
    if unlisted := dataset.summary[_MAX_LISTED_INPUTS:]:
        _log.info(f"Read {len(unlisted):,} more files; {len(dataset.ids):,} rows in all")

    if arguments := reading.inputs:
        locations = [] if "-" in arguments else [Location.from_argument(name) for name in arguments]
    output = _drop_missing_columns(output, dataset.kept_columns)
    times, commands = _parse_dates(dataset, output), append_current_command([])
    return CommandInput(list(locations), reading, output, dataset, times, commands)


def _drop_missing_columns(options: OutputOptions, columns: list[str]) -> OutputOptions:
    for name in options.columns:
        if name not in columns:
            _log.info(
                f"These documents lack the fit's column {name!r}, so the results lack it too."
            )
    return replace(
        options,
        keep=[name for name in options.keep or [] if name in columns],
        group=[name for name in options.groups if name in columns],
        date=options.date if options.date in columns else None,
        period=options.period if options.date in columns else None,
        cluster=options.cluster if options.cluster in columns else None,
    )


def _parse_dates(
    dataset: "PartitionedDataset", options: OutputOptions
) -> "Partitioned[pl.Series] | None":
    import polars as pl

    from topicmix.analysis.groups import assign_periods
    from topicmix.io.dates import parse_times

    if not options.date:
        return None
    times = parse_times(dataset.get_column(options.date), options.date_format)
    if not times.map(pl.Series.count).reduce(sum):
        raise InputError(
            f"No value of the --date column {options.date!r} can be parsed as a date. Pass a "
            "--date-format, such as %d.%m.%Y."
        )
    if options.period:
        assign_periods(times, options.period_or_width)  # raises if the period does not apply
    return times
