"""Printing: results to standard output, and status and progress to standard error."""

import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from topicmix.execution.progress import Progress
from topicmix.results.options import OutputOptions

if TYPE_CHECKING:
    import polars as pl
    import scipy.sparse as sp

    from topicmix.arrays import Array
    from topicmix.pipeline.fitted_model import FittedModel
    from topicmix.pipeline.inference import PartitionedInference
    from topicmix.pipeline.model import TopicModel


_MAX_TOPICS_SHOWN, _MAX_CHANGES_SHOWN = 40, 20  # about one screen
_MAX_NEGATIVE_WORDS_SHOWN = 3  # A second full list of words would double the table's width.


def print_status(message: str) -> None:
    """Print one line to standard error."""
    print(_sanitize_text(message), file=sys.stderr, flush=True)


def print_line(line: str) -> None:
    """Print one line to standard output."""
    print(_sanitize_text(line), flush=True)


def configure_logging() -> None:
    """Print each distinct warning of the library once, and every status line of `results`."""
    logging.getLogger("topicmix").handlers = [_PrintHandler(cache(print_status), logging.WARNING)]
    status_logger = logging.getLogger("topicmix.results")
    status_logger.handlers = [_PrintHandler(print_status, logging.INFO)]
    status_logger.setLevel(logging.INFO)
    status_logger.propagate = False


def print_table(table: "pl.DataFrame", /, **formats: str) -> None:
    """Print a table to standard output. `formats` has format specs, such as ``share=".1%"``."""
    from rich import box
    from rich.console import Console, JustifyMethod
    from rich.table import Table
    from rich.text import Text

    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    specs = []
    for column in table:
        justify: JustifyMethod = "right" if column.dtype.is_numeric() else "left"
        style = "dim" if column.name == "against" else None
        header = Text(_sanitize_text(column.name))
        rich_table.add_column(header, justify=justify, style=style, overflow="fold")
        specs.append(formats.get(column.name, ".3f" if column.dtype.is_float() else ""))
    for row in table.iter_rows():
        pairs = zip(row, specs, strict=True)
        cells = ("" if value is None else format(value, spec) for value, spec in pairs)
        rich_table.add_row(*(Text(_sanitize_text(cell)) for cell in cells))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(rich_table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def print_topics(model: "TopicModel", table: "pl.DataFrame", show_all: bool = False) -> None:
    """Print any themes and then the topics, which a large model omits unless `show_all`."""
    topics = model.fitted_.topics
    if topics.shows_themes:
        print_table(topics.get_themes().build_table(table["share"].to_numpy()), share=".1%")
        if len(topics) > _MAX_TOPICS_SHOWN and not show_all:
            print_status(
                f"These themes hold {len(topics):,} topics. `topicmix topics --all` lists them."
            )
            return
        print_line("")
        table = table.sort("theme", "topic")
        table = table.select("theme", *table.drop("theme", "theme_name").columns)
    if "against" in table.columns:
        negative_words = table["against"].str.split(", ").list.head(_MAX_NEGATIVE_WORDS_SHOWN)
        table = table.with_columns(negative_words.list.join(", "))
    # Omit the names if they only repeat the top words.
    has_names = any(topics.custom_names) or any(phrase.name for phrase in topics.component_phrases)
    print_table(table if has_names else table.drop("name"), share=".1%")


def print_changes(changes: "pl.DataFrame") -> None:
    """Print the new, changed and drifted topics in `TopicModel.changes_`."""
    changed = changes.filter(changes["change"].is_not_null() | changes["drifted"])
    print_line("")
    print_line("This batch, compared with all the earlier documents together, not the last batch:")
    if changed.is_empty():
        print_line("No subject is new, no share has moved beyond chance, and no topic has drifted.")
        return
    is_new = changed["change"].eq_missing("new")
    share_change = changed["share_now"] - changed["share_before"]
    keys = is_new, changed["drifted"], share_change.abs()
    changed = changed.sort(keys, descending=True, maintain_order=True)
    n_shown = max(_MAX_CHANGES_SHOWN, int(is_new.sum()))
    drift_labels = changed["drifted"].replace_strict({True: "yes", False: ""})
    shown = changed.with_columns(drift_labels).head(n_shown)
    print_table(shown, share_before=".1%", share_now=".1%")
    if len(changed) > n_shown:
        print_status(f"The table of changes has {len(changed) - n_shown:,} more.")


def print_coverage(inference: "PartitionedInference", model: "FittedModel") -> None:
    """Print how many documents and tokens the model used, and how many documents fit no topic."""
    coverage, n_wordless = inference.coverage, 0
    if not model.featurizer.columns_are_words:
        n_wordless = inference.counts.map(_count_wordless, inference.is_nonempty).reduce(sum)
    # The split between empty and wordless documents depends on the topics, so print their sum.
    n_documents, n_empty = coverage.n_documents, coverage.n_empty + n_wordless
    description = "without a known word" if n_wordless else "empty"
    line = f"{n_documents:,} documents, {n_empty:,} of them {description}; "
    line += f"{coverage.n_tokens:,.0f} tokens"
    if coverage.n_ignored:
        line += f", and {coverage.n_ignored:,.0f} unknown ones ignored"
    print_status(line)
    if n_wordless:
        print_status(
            f"The model goes by meaning, so it still uses {n_wordless:,} of those. A fit's "
            "--stop-words hides words from it."
        )
    if n_outliers := inference.count_unassigned(model.labeler):
        print_status(
            f"Documents that fit no topic: {n_outliers:,} ({n_outliers / n_documents:.1%}). "
            "Their topic and name are blank."
        )


@contextmanager
def show_progress(first_stage: str | None = None) -> Iterator[Progress]:
    """Yield a callback that draws a bar on a terminal, and otherwise prints each stage once."""
    from numba.core import event
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    print_once = cache(print_status)

    class CompileListener(event.Listener):
        def on_start(self, _: object) -> None:
            print_once("Compiling for this machine. It takes a few seconds, on the first run only.")

        def on_end(self, _: object) -> None:
            pass

    console = Console(stderr=True)
    columns = TextColumn("{task.description:<20}"), BarColumn(), TimeElapsedColumn()
    bar = Bar(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task("Starting", total=1)

    def report_progress(stage: str, fraction: float) -> None:
        bar.update(task, description=stage, completed=fraction)
        if not console.is_terminal:
            print_once(f"{stage}...")

    with bar, event.install_listener("numba:compile", CompileListener()):
        if first_stage:
            report_progress(first_stage, 0)
        yield report_progress


def print_excerpt_notice(output_options: OutputOptions) -> None:
    """Print whether the report quotes documents, so that the user knows before sharing it."""
    if output_options.excerpts is False:
        print_status("The report quotes no document. --excerpts would add some.")
    else:
        print_status(
            "The report quotes documents, with e-mail addresses and long numbers masked. "
            "--no-excerpts leaves them out."
        )


class _PrintHandler(logging.Handler):
    def __init__(self, print_message: Callable[[str], None], level: int) -> None:
        super().__init__(level)
        self._print_message = print_message

    def emit(self, record: logging.LogRecord) -> None:
        self._print_message(record.getMessage())


def _sanitize_text(text: str) -> str:
    """Replace control characters, so that escape sequences in user text do not reach a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _count_wordless(counts: "sp.csr_matrix", is_nonempty: "Array") -> int:
    return int((is_nonempty & (counts.getnnz(1) == 0)).sum())
