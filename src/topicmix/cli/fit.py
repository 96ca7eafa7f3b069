"""The commands `fit`, `update` and `transform`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from topicmix.cli.console import (
    print_changes,
    print_coverage,
    print_excerpt_notice,
    print_status,
    print_topics,
    show_progress,
)
from topicmix.cli.model_options import ModelOptions
from topicmix.cli.options import (
    KeepOption,
    ModelArgument,
    OutputDirectoryOption,
    PartitionedOption,
    TopOption,
    expand_option_groups,
    out_option,
)
from topicmix.errors import InputError
from topicmix.io.manifest import MODEL_FILENAME, REPORT_FILENAME
from topicmix.results.directory import ResultsDirectory
from topicmix.results.inputs import CommandInput, read_input
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.results.saved_model import SavedModel
from topicmix.results.saved_options import inherit_excerpt_setting
from topicmix.results.writer import export_predictions, fit_and_write_results

if TYPE_CHECKING:
    from topicmix.pipeline.fitted_model import FittedModel
    from topicmix.pipeline.model import TopicModel

_MISSING_INPUT_MESSAGE = "Missing argument INPUT after MODEL."


@expand_option_groups
def fit(
    reading: ReadingOptions,
    out: OutputDirectoryOption,
    output: OutputOptions,
    model_options: ModelOptions,
    run: RunOptions,
    topics: Annotated[
        str, Option("--topics", "-k", help="The number of topics, or auto.")
    ] = "auto",
) -> None:
    """Find topics. Writes model.topicmix, topics.csv, documents.csv and report.html."""
    n_topics = int(topics) if topics.isdecimal() else topics
    model = model_options.build_model(n_topics, run, has_embeddings=reading.embeddings is not None)
    directory = ResultsDirectory(out)
    with directory.lock_for_writing():
        output = inherit_excerpt_setting(output, directory.read_manifest())
        run_fit(model, read_input(reading, output, run), directory, model_options.files)


@expand_option_groups
def update(
    model: ModelArgument,
    reading: ReadingOptions,
    out: OutputDirectoryOption,
    output: OutputOptions,
    run: RunOptions,
) -> None:
    """Add documents, and topics for new subjects. Writes the model, its changes and its results."""
    if not reading.inputs:
        raise InputError(_MISSING_INPUT_MESSAGE)
    saved = SavedModel.open(model, run)
    if (out / MODEL_FILENAME).exists() and out.samefile(saved.directory.path):
        raise InputError(f"-o {out} holds MODEL's results, which would be lost. Pass another -o.")
    directory = ResultsDirectory(out, permissions_from=saved.directory)
    with directory.lock_for_writing():
        output = inherit_excerpt_setting(output, saved.manifest, directory.read_manifest())
        run_fit(saved.model, saved.read_input(reading, output), directory)


@expand_option_groups
def transform(
    model: ModelArgument,
    reading: ReadingOptions,
    out: Annotated[Path, out_option(help="A .csv, .jsonl or .parquet file.")],
    run: RunOptions,
    keep: KeepOption = None,
    top: TopOption = None,
    partitioned: PartitionedOption = None,
) -> None:
    """Give new documents their topics, with a saved model."""
    from topicmix.io.writers import get_table_format

    get_table_format(out)
    if not reading.inputs:
        raise InputError(_MISSING_INPUT_MESSAGE)
    saved = SavedModel.open(model, run, out)
    command_input = saved.read_input(reading, OutputOptions.from_kept_columns(keep))
    fitted = saved.model.fitted_
    with show_progress("Finding topics") as progress:
        inference = export_predictions(fitted, command_input, out, top, bool(partitioned), progress)
    print_coverage(inference, fitted)
    print_status(f"Wrote {out}")


def run_fit(
    model: "TopicModel",
    command_input: CommandInput,
    directory: ResultsDirectory,
    extra_paths: Sequence[Path] = (),
) -> None:
    """Call `fit_and_write_results` with a progress bar, and print a summary and the topics."""
    from topicmix.pipeline.model import get_fitted_model
    from topicmix.text.cleaning.edits import strip_example

    start_time, previous = time.perf_counter(), get_fitted_model(model)
    with show_progress() as progress:
        analysis = fit_and_write_results(model, command_input, directory, extra_paths, progress)
    for line in model.vectorizer_.removed_:
        print_status(
            strip_example(line) if command_input.output_options.excerpts is False else line
        )
    print_coverage(analysis.partitioned_inference, model.fitted_)
    _print_vocabulary(model, previous)
    if (reason := model.model_reason_) and not previous:
        print_status(f"Chose the model {model.model_}, because {reason}. --model sets another.")
    if model.n_topics == "auto" and not previous:
        n_topics = len(model.shares_)
        print_status(f"A held-out search chose {n_topics} topics. -k sets another number.")
    print_topics(model, analysis.topics())
    if (changes := model.changes_) is not None:
        print_changes(changes)
    print_excerpt_notice(command_input.output_options)
    seconds = time.perf_counter() - start_time
    print_status(f"Done in {seconds:.1f} s. Open {directory.path / REPORT_FILENAME}")


def _print_vocabulary(model: "TopicModel", previous: "FittedModel | None") -> None:
    languages, n_words = model.vectorizer_.languages_, len(model.vectorizer_.words_)
    if len(languages) > 1:
        line = "Languages: " + ", ".join(f"{code} {share:.0%}" for code, share in languages.items())
    else:
        line = f"Language: {next(iter(languages))}"
    line += f"; vocabulary: {n_words:,} words"
    if previous:
        line += f", {n_words - len(previous.vectorizer.words_):,} of them new"
    print_status(line)
