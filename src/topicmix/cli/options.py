"""The arguments and options that several commands share."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions

_reading_option = partial(Option, rich_help_panel="Reading")
_output_option = partial(Option, rich_help_panel="Results")
_run_option = partial(Option, rich_help_panel="Running")
out_option = partial(Option, "--out", "-o")
number_option = partial(Option, "--number", "-n")

_READING_FIELDS = {
    "inputs": Argument(
        help="Files, directories or patterns; - is standard input. After a model, those of its "
        "fit by default."
    ),
    "text": _reading_option(help="The text column. Repeat it to join several."),
    "id": _reading_option(help="The id column; by default, one named id."),
    "format": _reading_option(
        help="Such as csv, json, lines or document, where a file's name does not tell. "
        "An unknown name lists them all."
    ),
    "encoding": _reading_option(help="Such as utf-8 or cp1252; detected by default."),
    "header": _reading_option("--header/--no-header", help="Whether a table has one."),
    "sheet": _reading_option(help="The sheet of a workbook."),
    "vocabulary": _reading_option(help="The words of a file of counts, one a line."),
    "embeddings": _reading_option(help="Ready vectors: a .npy file with a row for each document."),
    "metadata": _reading_option(help="A table of further columns, with a row for each document."),
    "metadata_id": _reading_option(
        help="Its column of the documents' ids, or row to join it in order."
    ),
}
_OUTPUT_FIELDS = {
    "date": _output_option(help="A column of dates or numbers, for trends."),
    "date_format": _output_option(help="Such as %d/%m/%Y, where dates are ambiguous."),
    "period": _output_option(
        help="day, week, month, quarter, year or decade; or for numbers, a width."
    ),
    "group": _output_option(help="A column of groups to compare. Repeat it for more."),
    "cluster": _output_option(
        help="A column such as the author, whose documents are not independent of one another. "
        "Intervals allow for it."
    ),
    "keep": Option(help="A column to carry to the output. Repeat it for more."),
    "title": _output_option(help="The report's title."),
    "note": _output_option(help="A line below the title."),
    "excerpts": _output_option(
        "--excerpts/--no-excerpts", help="Whether the report and the log quote documents."
    ),
    "out_format": _output_option(help="csv (the default), jsonl or parquet."),
    "top": _output_option(min=1, help="Write only each document's largest topics, this many."),
    "partitioned": _output_option(
        "--partitioned/--no-partitioned",
        help="Write the documents' table as a directory of files, which a cluster's workers write "
        "themselves.",
    ),
}
_RUN_FIELDS = {
    "jobs": _run_option(help="Threads; all cores by default. It never changes the result."),
    "device": _run_option(help="cpu, or cuda for a GPU."),
    "scheduler": _run_option(help="The address of a Dask scheduler, to work on its cluster."),
}
# Typer's metadata for the option groups of `results`. The groups of `cli` annotate their fields.
_FIELD_METADATA = {
    ReadingOptions: _READING_FIELDS,
    OutputOptions: _OUTPUT_FIELDS,
    RunOptions: _RUN_FIELDS,
}

ModelArgument = Annotated[
    Path, Argument(help="A model.topicmix file, or the directory that holds it.")
]
OutputDirectoryOption = Annotated[Path, out_option(help="The directory for the results.")]
OutputTableOption = Annotated[
    Path | None, out_option(help="Also write a .csv, .jsonl or .parquet file.")
]
ClusterOption = Annotated[str | None, _OUTPUT_FIELDS["cluster"]]
KeepOption = Annotated[list[str] | None, _OUTPUT_FIELDS["keep"]]
TopOption = Annotated[int | None, _OUTPUT_FIELDS["top"]]
PartitionedOption = Annotated[bool | None, _OUTPUT_FIELDS["partitioned"]]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of a command's dataclass parameters as its options, which Typer cannot do.

    The wrapper rebuilds the dataclasses, calls `command`, and closes its `RunOptions`.
    """
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += _iter_field_parameters(groups[name])
        else:
            parameters.append(parameter)

    @wraps(command)
    def run_command(**values: Any) -> None:
        for name, group in groups.items():
            fields = dataclasses.fields(group)
            values[name] = group(**{field.name: values.pop(field.name) for field in fields})
        try:
            command(**values)
        finally:
            for value in values.values():
                if isinstance(value, RunOptions):
                    value.close()

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _iter_field_parameters(group: type) -> Iterator[inspect.Parameter]:
    for name, parameter in inspect.signature(group).parameters.items():
        if group in _FIELD_METADATA:
            metadata = _FIELD_METADATA[group][name]
            parameter = parameter.replace(annotation=Annotated[parameter.annotation, metadata])
        yield parameter
