"""The writer of a command's results: `topics.csv`, the other tables, the report and the methods."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from topicmix.execution.progress import Progress, scale_progress
from topicmix.io.atomic import write_text
from topicmix.io.manifest import (
    CHECKPOINT_FILENAME,
    MANIFEST_FILENAME,
    METHODS_FILENAME,
    MODEL_FILENAME,
    REPORT_FILENAME,
    SELECTION_PLOT_FILENAME,
    SELECTION_TABLE_FILENAME,
    Manifest,
    compute_digest,
)
from topicmix.results.directory import ResultsDirectory
from topicmix.results.inputs import CommandInput
from topicmix.results.options import OutputOptions

if TYPE_CHECKING:
    import polars as pl

    from topicmix.analysis.analysis import Analysis
    from topicmix.pipeline.fitted_model import FittedModel
    from topicmix.pipeline.inference import PartitionedInference
    from topicmix.pipeline.model import TopicModel

_FIT_PROGRESS_FRACTION = 0.7  # The remainder of the progress bar is for writing.


def fit_and_write_results(
    model: "TopicModel",
    command_input: CommandInput,
    directory: ResultsDirectory,
    extra_paths: Sequence[Path],
    progress: Progress,
) -> "Analysis":
    """Fit `model`, or update it if it is fitted, and replace the results in the locked `directory`.

    `extra_paths` are other inputs, such as stop word lists, which no result may replace.
    """
    from topicmix.models.checkpoint import open_checkpoint

    filenames = list_result_filenames(command_input.output_options, _list_optional_tables(model))
    directory.check_replaceable(filenames, [*command_input.files, *extra_paths])
    # The checkpoint is removed only after every result is written.
    with open_checkpoint(directory.path / CHECKPOINT_FILENAME) as checkpoint:
        inference = model.fit_partitioned(
            command_input.dataset,
            update=True,
            persist=True,
            embeddings=command_input.load_embeddings(),
            progress=scale_progress(progress, 0, _FIT_PROGRESS_FRACTION),
            checkpoint=checkpoint,
        )
        progress("Writing", _FIT_PROGRESS_FRACTION)
        inference = inference.cache_assignments(model.fitted_.labeler)
        manifest = build_manifest(command_input, model, extra_paths)
        # A directory's first model is committed separately, so that a failed export keeps it.
        is_first = directory.read_manifest() is None
        if is_first:
            with directory.stage_results(manifest) as staging_directory:
                model.save(staging_directory / MODEL_FILENAME)
        with directory.stage_results(manifest, keep_existing=is_first) as staging_directory:
            if not is_first:
                model.save(staging_directory / MODEL_FILENAME)
            analysis = command_input.create_analysis(model, inference)
            write_results(command_input, analysis, staging_directory)
    return analysis


def write_results(command_input: CommandInput, analysis: "Analysis", directory: Path) -> None:
    """Write `topics.csv`, `documents.csv`, the other tables, the report and `methods.md`."""
    from topicmix.io.writers import write_table

    options, suffix = command_input.output_options, command_input.output_options.suffix
    topic_table = analysis.topics()
    write_table(topic_table, directory / f"topics.{suffix}")
    topics, changes = analysis.model.fitted_.topics, analysis.model.changes_
    if topics.shows_themes:
        themes = topics.get_themes().build_table(topic_table["share"].to_numpy())
        write_table(themes, directory / f"themes.{suffix}")
    if changes is not None:
        write_table(changes, directory / f"changes.{suffix}")
    documents_path = directory / f"documents.{suffix}"
    analysis.export(documents_path, top=options.top, partitioned=bool(options.partitioned))
    for name, table in _compute_share_tables(command_input, analysis).items():
        write_table(table, directory / f"{name}.{suffix}")
    write_html_report(command_input, analysis, directory / REPORT_FILENAME)
    _write_methods(command_input, analysis, directory / METHODS_FILENAME)


def write_html_report(command_input: CommandInput, analysis: "Analysis", path: Path) -> None:
    """Write the HTML report with the command's output options."""
    from topicmix.report.page import write_report

    options = command_input.output_options
    write_report(
        analysis,
        path,
        title=options.title or "Topics",
        note=options.note or "",
        groups=options.groups or None,
        dates=command_input.times,
        period=options.period_or_width,
        cluster=options.cluster,
        excerpts=options.excerpts is not False,
    )


def export_predictions(
    model: "FittedModel",
    command_input: CommandInput,
    path: Path,
    top: int | None,
    partitioned: bool,
    progress: Progress,
) -> "PartitionedInference":
    """Write the table of `TopicModel.export`, and return the persisted inference."""
    from topicmix.io.writers import write_partitioned
    from topicmix.pipeline.predict import predict_documents
    from topicmix.pipeline.preprocessing import get_documents

    dataset, embeddings = command_input.dataset, command_input.load_embeddings()
    inference = predict_documents(model, get_documents(dataset), embeddings, progress)
    inference = inference.persist(len(model.topics)).cache_assignments(model.labeler)
    tables = inference.make_export_tables(dataset.ids, dataset.columns, model.labeler, top)
    write_partitioned(tables, path, partitioned)
    return inference


def write_pyldavis_data(analysis: "Analysis", path: Path) -> None:
    """Write the arguments of `pyLDAvis.prepare` as JSON."""
    data = analysis.to_pyldavis()
    data.pop("mds", None)  # a function, which is not serializable
    write_text(json.dumps(data, default=lambda array: array.tolist()), path)


def write_selection(table: "pl.DataFrame", directory: ResultsDirectory) -> None:
    """Add the table of `TopicModel.select` and its plot to `directory`."""
    from topicmix.io.writers import write_table
    from topicmix.report.charts.model_charts import write_selection_plot

    with (
        directory.lock_for_writing(),
        directory.stage_results(directory.read_manifest(), keep_existing=True) as staging_directory,
    ):
        write_table(table, staging_directory / SELECTION_TABLE_FILENAME)
        write_selection_plot(table, staging_directory / SELECTION_PLOT_FILENAME)


def write_optional_table(table: "pl.DataFrame", path: Path | None) -> None:
    """Write `table`, unless `path` is None."""
    from topicmix.io.writers import write_table

    if path:
        write_table(table, path)


def list_result_filenames(options: OutputOptions, extra_tables: Sequence[str] = ()) -> list[str]:
    """List the files of a fit, update or edit. `extra_tables` are stems such as "themes"."""
    tables = ["topics", "documents", *extra_tables]
    if options.groups:
        tables.append("groups")
    if options.date:
        tables.append("trends")
    if options.groups and options.date:
        tables.append("group_trends")
    filenames = [f"{table}.{options.suffix}" for table in tables]
    return [MODEL_FILENAME, MANIFEST_FILENAME, REPORT_FILENAME, METHODS_FILENAME, *filenames]


def build_manifest(
    command_input: CommandInput, model: "TopicModel", extra_paths: Sequence[Path]
) -> Manifest:
    """Build the manifest, without `files`. `extra_paths` are inputs besides the documents."""
    from topicmix.features.encoders import resolve_encoder_source
    from topicmix.io.writers import TABLE_FORMATS
    from topicmix.text.partitions import compute_checksum

    reading = dict(vars(command_input.reading_options))
    del reading["inputs"]
    side_files = {name: reading.pop(name) for name in ("vocabulary", "embeddings", "metadata")}
    encoder, embeddings = model.fitted_.settings.encoder, side_files["embeddings"]
    if encoder is not None and Path(str(resolve_encoder_source(encoder))).is_absolute():
        side_files["encoder"] = Path(str(encoder))
    suffixes = {f".{suffix}" for suffix in (*TABLE_FORMATS, "json")}
    input_paths = *command_input.files, *extra_paths
    table_paths = {path.resolve() for path in input_paths if path.suffix.lower() in suffixes}
    return Manifest(
        inputs=command_input.locations,
        reading_options=reading,
        output_options=vars(command_input.output_options),
        side_files={name: path for name, path in side_files.items() if path},
        text_columns=command_input.dataset.text_columns,
        checksum=compute_checksum(command_input.dataset.documents),
        embeddings_digest=None if embeddings is None else compute_digest(embeddings),
        protected_paths=sorted(table_paths),
        commands=command_input.commands,
    )


def _list_optional_tables(model: "TopicModel") -> list[str]:
    """An update, or a search for the number of topics, may yield enough topics for themes."""
    from topicmix.pipeline.model import get_fitted_model
    from topicmix.topics.hierarchy import MIN_TOPICS_FOR_THEMES

    if get_fitted_model(model):
        return ["themes", "changes"]
    has_few_topics = isinstance(model.n_topics, int) and model.n_topics < MIN_TOPICS_FOR_THEMES
    return [] if has_few_topics else ["themes"]


def _compute_share_tables(
    command_input: CommandInput, analysis: "Analysis"
) -> dict[str, "pl.DataFrame"]:
    """Compute the shares by group, by period and by both, keyed by file stem."""
    import polars as pl

    options, times, tables = command_input.output_options, command_input.times, {}
    groups, cluster, period = options.groups, options.cluster, options.period_or_width
    if groups:
        compute_shares = partial(analysis.by_group, cluster=cluster, counts=True)
        tables["groups"] = _stack_groups(groups, compute_shares)
    if times is not None:
        compute_trends = partial(analysis.over_time, times, period, cluster=cluster, counts=True)
        tables["trends"] = compute_trends()
        if groups:
            tables["group_trends"] = _stack_groups(groups, lambda name: compute_trends(groups=name))
    independent = pl.lit(cluster or "documents")
    return {name: table.with_columns(independent=independent) for name, table in tables.items()}


def _stack_groups(names: list[str], compute: Callable[[str], "pl.DataFrame"]) -> "pl.DataFrame":
    """Compute a table for each group column. Several are stacked, with the name in `column`."""
    import polars as pl

    if len(names) == 1:
        return compute(names[0])
    return pl.concat(compute(name).select(pl.lit(name).alias("column"), pl.all()) for name in names)


def _write_methods(command_input: CommandInput, analysis: "Analysis", path: Path) -> None:
    from topicmix.analysis.methods import build_methods_page
    from topicmix.text.documents import Counts

    options = command_input.output_options
    page = build_methods_page(
        analysis.model.fitted_,
        analysis.partitioned_inference.coverage,
        is_count_input=isinstance(command_input.dataset.documents.take_empty(), Counts),
        group_columns=[*options.groups, *filter(None, [options.date])],
        cluster=options.cluster,
        commands=command_input.commands,
    )
    path.write_text(page, "utf-8", errors="replace")
