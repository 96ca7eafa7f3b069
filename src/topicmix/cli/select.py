"""The command `select`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from topicmix.cli.console import print_line, print_status, print_table, show_progress
from topicmix.cli.model_options import ModelOptions
from topicmix.cli.options import expand_option_groups, out_option
from topicmix.errors import InputError
from topicmix.io.manifest import SELECTION_PLOT_FILENAME, SELECTION_TABLE_FILENAME
from topicmix.results.directory import ResultsDirectory
from topicmix.results.inputs import read_input
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.results.writer import write_selection

if TYPE_CHECKING:
    import polars as pl

_MAX_BAR_WIDTH = 40  # characters


@expand_option_groups
def select(
    reading: ReadingOptions,
    model_options: ModelOptions,
    run: RunOptions,
    topics: Annotated[
        str | None, Option("--topics", "-k", help="Numbers to compare, such as 5,10,20.")
    ] = None,
    out: Annotated[
        Path | None, out_option(help="A directory for selection.csv and its plot.")
    ] = None,
) -> None:
    """Find how many topics can be told apart or, from a list, how few will do."""
    from topicmix.pipeline.selection import get_recommended_n_topics

    candidates = None if topics is None else _parse_topic_counts(topics)
    model = model_options.build_model("auto", run, has_embeddings=reading.embeddings is not None)
    command_input = read_input(reading, OutputOptions(), run)
    if out:
        filenames = SELECTION_TABLE_FILENAME, SELECTION_PLOT_FILENAME
        input_paths = *command_input.files, *model_options.files
        ResultsDirectory(out).check_replaceable(filenames, input_paths)
    with show_progress() as progress:
        dataset, embeddings = command_input.dataset, command_input.load_embeddings()
        table = model.select(dataset, candidates, embeddings=embeddings, progress=progress)
    if out:
        write_selection(table, ResultsDirectory(out))
        print_status(f"Wrote {out / SELECTION_PLOT_FILENAME}")
    if candidates is None:
        _print_with_bars(table)
        print_status(
            "This search asks how many topics can be told apart. A fit without -k does the same."
        )
        print_status("It keeps each topic that helps to predict held-out text, if only a little.")
        print_status(
            "With -k, select asks how few of your numbers will do, and may answer otherwise."
        )
    else:
        print_table(table.drop("recommended"), perplexity=",.1f", perplexity_error=",.1f")
        print_status(
            "This asks how few will do: the fewest within a standard error, or 2%, of the best."
        )
        if len(table) > 1 and _is_within_standard_error(table):
            print_status(
                "The perplexities do not tell these numbers apart, so choose by reading topics."
            )
        print_status(
            "Without -k, select asks how many topics can be told apart, and may answer otherwise."
        )
    print_line(f"Recommended: -k {get_recommended_n_topics(table)}")


def _parse_topic_counts(text: str) -> list[int]:
    try:
        return [int(number) for number in text.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"-k must be integers such as 5,10,20, got {text!r:.80}.") from None


def _is_within_standard_error(table: "pl.DataFrame") -> bool:
    best = table.sort("perplexity").row(0, named=True)
    return max(table["perplexity"]) <= best["perplexity"] + best["perplexity_error"]


def _print_with_bars(table: "pl.DataFrame") -> None:
    import polars as pl

    max_perplexity, bars = max(table["perplexity"]), []
    for _, perplexity, is_recommended in table.iter_rows():
        bar = "█" * round(_MAX_BAR_WIDTH * perplexity / max_perplexity)
        bars.append(f"{bar} ◀" if is_recommended else bar)
    print_table(table.drop("recommended").with_columns(plot=pl.Series(bars)), perplexity=",.1f")
