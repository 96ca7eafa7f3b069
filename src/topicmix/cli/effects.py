"""The commands that compare groups of documents: `effects` and `wording`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from topicmix.cli.console import print_status, print_table, show_progress
from topicmix.cli.options import (
    ClusterOption,
    ModelArgument,
    OutputTableOption,
    expand_option_groups,
    number_option,
)
from topicmix.cli.topic_ids import parse_topic_id
from topicmix.errors import InputError
from topicmix.io.manifest import METHODS_FILENAME
from topicmix.results.options import ReadingOptions, RunOptions
from topicmix.results.saved_model import SavedModel
from topicmix.results.writer import write_optional_table

if TYPE_CHECKING:
    import polars as pl


_VALUES_SYNTAX = "COLUMN or COLUMN=VALUE,VALUE"


@expand_option_groups
def effects(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    formula: Annotated[
        str, Option("--formula", "-f", help='The covariates, such as "~ party + bs(year, df=5)".')
    ],
    cluster: ClusterOption = None,
    weights: Annotated[str | None, Option(help="A column of sampling weights.")] = None,
    themes: Annotated[
        int | None, Option(help="Explain this many themes in place of the topics.")
    ] = None,
    at: Annotated[
        list[str] | None,
        Option(help=f"{_VALUES_SYNTAX}: predict the shares there. Repeat it for more."),
    ] = None,
    contrast: Annotated[
        str | None,
        Option(help=f"{_VALUES_SYNTAX}: compare the shares at these values with the first."),
    ] = None,
    seeds: Annotated[
        int | None, Option(help="Refit with this many other seeds, and show each effect's range.")
    ] = None,
    confidence: Annotated[float, Option(help="The level of the intervals.")] = 0.95,
    out: OutputTableOption = None,
) -> None:
    """Estimate how the topics' shares depend on covariates, such as who wrote a text and when."""
    from topicmix.analysis.effects.formula import parse_formula

    if seeds is not None and (at or contrast or themes is not None):
        raise InputError("--seeds cannot be combined with --at, --contrast or --themes.")
    columns, at_values = parse_formula(formula).columns, _parse_values(at or [])
    saved = SavedModel.open(model, run, out)
    command_input = saved.read_columns(reading, [*columns, weights], cluster)
    cluster = command_input.output_options.cluster
    with show_progress("Estimating effects"):
        analysis = command_input.create_analysis(saved.model)
        if seeds is not None:
            table = analysis.robustness(formula, cluster=cluster, weights=weights, n_seeds=seeds)
        else:
            fit = analysis.regression(formula, cluster=cluster, weights=weights, themes=themes)
            if contrast:
                table = fit.contrasts(_parse_values([contrast]), at_values, confidence)
            elif at:
                table = fit.predicted_shares(at_values, confidence)
            else:
                table = fit.effects(confidence)
    write_optional_table(table, out)
    _print_effects(table.drop("independent"))
    _print_independence_notice(cluster)
    if out:
        _record_command(saved)


@expand_option_groups
def wording(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    topic: Annotated[str, Option(help="The topic's id or name.")],
    group: Annotated[
        list[str], Option(help='The column of groups. Repeat it for combinations, such as "a / b".')
    ],
    between: Annotated[
        list[str] | None,
        Option(help="A group to compare with all the others. Give it twice to compare two."),
    ] = None,
    cluster: ClusterOption = None,
    number: Annotated[int, number_option(help="How many words for each group.")] = 10,
    out: OutputTableOption = None,
) -> None:
    """Show the words that set one group's use of a topic apart from another's."""
    saved = SavedModel.open(model, run, out)
    topic_id, columns = parse_topic_id(topic, saved.model.names_), list(dict.fromkeys(group))
    command_input = saved.read_columns(reading, columns, cluster)
    analysis = command_input.create_analysis(saved.model)
    cluster = command_input.output_options.cluster
    table = analysis.wording(topic_id, columns, between or None, cluster=cluster, n_words=number)
    write_optional_table(table, out)
    print_table(table, rate=".2%", other_rate=".2%", ratio=".1f", z=".1f", p=".2g", q=".2g")
    _print_independence_notice(cluster)
    if out:
        _record_command(saved)


def _parse_values(arguments: list[str]) -> dict[str, list[str] | None]:
    """Parse COLUMN and COLUMN=VALUE,VALUE arguments."""
    return {
        column.strip(): [value.strip() for value in values.split(",")] if values else None
        for column, _, values in (argument.partition("=") for argument in arguments)
    }


def _print_effects(table: "pl.DataFrame") -> None:
    """Print the table without its intercepts, which would fill much of the screen."""
    if "term" in table.columns and table["term"].n_unique() > 1 and "Intercept" in table["term"]:
        table = table.filter(table["term"] != "Intercept")
        print_status("The intercepts are not shown. -o writes them too.")
    formats = dict.fromkeys(["estimate", "std_error", "low", "high", "least", "greatest"], ".4f")
    # Covariate columns precede the first result column. Whole values are printed as integers.
    first_result = "estimate" if "estimate" in table.columns else "share"
    for column in table.get_columns()[: table.get_column_index(first_result)]:
        if column.dtype.is_float() and (column % 1 == 0).all():
            formats[column.name] = ".0f"
    print_table(table, share=".4f", p=".2g", q=".2g", df=".1f", **formats)


def _print_independence_notice(cluster: str | None) -> None:
    if cluster:
        print_status(
            f"The values of {cluster!r} are treated as independent, and the topics as fixed."
        )
    else:
        print_status(
            "Documents are treated as independent, and the topics as fixed. If several have one "
            "author or source, name that column with --cluster."
        )


def _record_command(saved: SavedModel) -> None:
    """Add the running command to `methods.md`. A failure is printed, not raised."""
    path = saved.directory.path / METHODS_FILENAME
    try:
        if saved.record_command():
            print_status(f"Wrote this command into {path}")
    except (InputError, OSError) as error:
        print_status(f"This command is not listed in {path}. {error}")
