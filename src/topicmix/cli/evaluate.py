"""The commands that evaluate topics: `evaluate`, and `sheets` and `score` for human raters."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topicmix.cli.console import print_line, print_status, print_table, show_progress
from topicmix.cli.options import (
    ModelArgument,
    OutputDirectoryOption,
    OutputTableOption,
    expand_option_groups,
)
from topicmix.errors import InputError
from topicmix.io.atomic import stage_files
from topicmix.results.options import ReadingOptions, RunOptions
from topicmix.results.saved_model import SavedModel, check_output_path
from topicmix.results.writer import write_optional_table

_INTRUSION_FILENAME = "intrusion.csv"
_RELEVANCE_FILENAME = "relevance.csv"
_KEY_FILENAME = "key.csv"


@expand_option_groups
def evaluate(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    label: Annotated[
        str | None, Option(help="A column of labels to compare the topics with.")
    ] = None,
    seeds: Annotated[int, Option(help="Refits for measuring stability; 0 skips it.")] = 3,
    unseen: Annotated[
        bool,
        Option(
            "--unseen",
            help="The documents are new to the model: score it on them, and refit nothing.",
        ),
    ] = False,
    out: OutputTableOption = None,
) -> None:
    """Judge the topics: coherence, diversity, exclusivity, stability, perplexity and labels."""
    import polars as pl

    if unseen and not reading.inputs:
        raise InputError("--unseen needs the new documents as INPUT after MODEL.")
    saved = SavedModel.open(model, run, out)
    command_input = saved.read_columns(reading, [label])
    with show_progress("Scoring topics") as progress:
        analysis = command_input.create_analysis(saved.model)
        table: pl.DataFrame = analysis.quality(baseline=not unseen)
        baseline = table.select(pl.col("^.*_shuffled$"))
        table = table.drop(baseline.columns)
        if seeds and not unseen:
            progress("Refitting", 0.3)
            table = table.with_columns(analysis.stability(seeds)["stability"])
        overall = table.drop("topic", "name").mean().row(0, named=True)
        try:
            overall["held-out perplexity"] = analysis.perplexity(refit=not unseen)
        except InputError as error:
            print_status(f"No perplexity. {error}")
        if label:
            overall |= analysis.agreement(label).drop("documents").row(0, named=True)
    write_optional_table(table.hstack(baseline), out)
    print_table(table)
    print_line("")
    for name, value in overall.items():
        line = f"{name:>19}  {_format_metric(value)}"
        if f"{name}_shuffled" in baseline.columns:
            line += f"  (shuffled words: {_format_metric(baseline[f'{name}_shuffled'][0])})"
        print_line(line)
    if "npmi_shuffled" in baseline.columns:
        _print_baseline_notice(overall["npmi"], baseline["npmi_shuffled"][0])


@expand_option_groups
def sheets(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    out: OutputDirectoryOption,
    questions: Annotated[int, Option(help="Documents on the relevance sheet.")] = 50,
) -> None:
    """Write intrusion.csv and relevance.csv for human raters, and key.csv for scoring them."""
    import polars as pl

    from topicmix.io.writers import write_table

    for filename in _INTRUSION_FILENAME, _RELEVANCE_FILENAME, _KEY_FILENAME:
        if (out / filename).exists():
            raise InputError(f"{out / filename} exists, and may hold answers. Pass another -o.")
    saved = SavedModel.open(model, run)
    analysis = saved.read_columns(reading).create_analysis(saved.model)
    intrusion, relevance = analysis.intrusion_sheet(), analysis.relevance_sheet(questions)
    with stage_files(out) as staging_directory:
        write_table(intrusion.questions, staging_directory / _INTRUSION_FILENAME)
        write_table(relevance.questions, staging_directory / _RELEVANCE_FILENAME)
        write_table(pl.concat([intrusion.key, relevance.key]), staging_directory / _KEY_FILENAME)
    print_status(
        f"Wrote {out}. Raters fill in `answer`: the word that does not belong, or the better list "
        f"(A or B). {_RELEVANCE_FILENAME} quotes documents."
    )


def score(
    key: Annotated[Path, Argument(help="The key.csv that `topicmix sheets` wrote.")],
    answers: Annotated[list[Path], Argument(help="Sheets that raters filled in.")],
    out: OutputTableOption = None,
) -> None:
    """Score raters' answers."""
    import polars as pl

    from topicmix.analysis.rater_sheets import score_sheets
    from topicmix.io.columns import ReadSettings
    from topicmix.io.formats import detect_format_by_name, read_tables
    from topicmix.io.sources import make_file_source

    if out:
        check_output_path(out, [key, *answers])
    sources = [make_file_source(path, str(path)) for path in (key, *answers)]
    settings = ReadSettings(["question"], None, None, True)
    files = (read_tables(source, detect_format_by_name(source), settings) for source in sources)
    frames = (pl.concat((batch.frame for batch in file), how="diagonal") for file in files)
    table = score_sheets(*frames)
    write_optional_table(table, out)
    print_table(table, accuracy=".0%")
    for (task,), task_rows in table.group_by("task", maintain_order=True):
        if n_answered := int(task_rows["answered"].sum()):
            n_correct = float((task_rows["accuracy"] * task_rows["answered"]).sum())
            print_line(f"{task}: {n_correct / n_answered:.0%} of {n_answered:,} answers are right")


def _print_baseline_notice(npmi: float | None, baseline_npmi: float | None) -> None:
    if npmi is None or baseline_npmi is None:
        return
    print_status("In brackets is the same model, fitted to these words dealt out at random.")
    if npmi <= baseline_npmi:
        print_status(
            "Its NPMI is no lower, so coherence is no evidence for these topics. That is common "
            "with few or short texts, where a fit finds words that go together by chance. Judge "
            "the topics by their stability, and by reading their documents."
        )


def _format_metric(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
