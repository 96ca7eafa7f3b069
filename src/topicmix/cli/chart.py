"""The command `chart`."""

from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from topicmix.cli.console import print_status
from topicmix.cli.options import (
    ClusterOption,
    ModelArgument,
    expand_option_groups,
    number_option,
    out_option,
)
from topicmix.cli.topic_ids import parse_topic_id
from topicmix.errors import InputError
from topicmix.results.inputs import CommandInput
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.results.saved_model import SavedModel

if TYPE_CHECKING:
    from topicmix.pipeline.model import TopicModel
    from topicmix.report.charts.chart import Chart


class _ChartKind(StrEnum):
    """The methods of `Charts`."""

    words = auto()
    shares = auto()
    tree = auto()
    map = auto()
    trends = auto()
    groups = auto()
    effects = auto()
    correlations = auto()
    selection = auto()


_OPTIONS_BY_KIND = {
    _ChartKind.words: {"topic", "number"},
    _ChartKind.shares: {"number"},
    _ChartKind.trends: {"topic", "date", "period", "cluster"},
    _ChartKind.groups: {"topic", "group", "cluster"},
    _ChartKind.effects: {"formula", "term", "cluster"},
    _ChartKind.correlations: {"number"},
}
_KINDS_NEEDING_COLUMNS = _ChartKind.trends, _ChartKind.groups, _ChartKind.effects
_KINDS_NEEDING_DOCUMENTS = *_KINDS_NEEDING_COLUMNS, _ChartKind.correlations


@dataclass
class _ChartOptions:
    """What a chart shows. None means that the option was not passed."""

    topic: Annotated[
        list[str] | None,
        Option(help="For words, trends and groups: an id or a name. Repeat it for more trends."),
    ] = None
    number: Annotated[int | None, number_option(min=1, help="How many words, topics or pairs.")] = (
        None
    )
    date: Annotated[str | None, Option(help="For trends; by default, the fit's column.")] = None
    period: Annotated[str | None, Option(help="For trends, such as month.")] = None
    group: Annotated[str | None, Option(help="For groups; by default, the fit's column.")] = None
    formula: Annotated[
        str | None, Option("--formula", "-f", help='For effects, such as "~ party + year".')
    ] = None
    term: Annotated[str | None, Option(help="For effects: which term, if there are several.")] = (
        None
    )
    cluster: ClusterOption = None


@expand_option_groups
def chart(
    model: ModelArgument,
    kind: Annotated[_ChartKind, Argument(help="Which chart.")],
    reading: ReadingOptions,
    options: _ChartOptions,
    run: RunOptions,
    out: Annotated[Path, out_option(help="An .svg, .png or .pdf file, or .csv for the numbers.")],
    width: Annotated[int | None, Option(help="In points. Text keeps its size.")] = None,
) -> None:
    """Save a chart as a picture, or its numbers as a table."""
    from topicmix.report.charts.chart import get_chart_format

    get_chart_format(out)
    for name, value in vars(options).items():
        if value is not None and name not in _OPTIONS_BY_KIND.get(kind, ()):
            raise InputError(f"Chart '{kind}' takes no --{name}.")
    saved = SavedModel.open(model, run, out)
    topics = [parse_topic_id(argument, saved.model.names_) for argument in options.topic or []]
    if len(topics) > 1 and kind != _ChartKind.trends:
        raise InputError(f"Chart '{kind}' takes one --topic, got {len(topics)}.")
    command_input = None
    if kind in _KINDS_NEEDING_DOCUMENTS or reading.inputs:
        command_input = saved.read_input(reading, _build_output_options(kind, options))
    _build_chart(kind, saved.model, command_input, topics, options).save(out, width)
    print_status(f"Wrote {out}")


def _build_output_options(kind: _ChartKind, options: _ChartOptions) -> OutputOptions:
    from topicmix.analysis.effects.formula import parse_formula

    if kind == _ChartKind.effects and options.formula is None:
        raise InputError("Chart 'effects' needs a --formula, such as \"~ party + year\".")
    return OutputOptions(
        date=options.date,
        period=options.period,
        group=[options.group] if options.group else None,
        cluster=options.cluster,
        keep=list(parse_formula(options.formula).columns) if options.formula else None,
    )


def _build_chart(
    kind: _ChartKind,
    model: "TopicModel",
    command_input: CommandInput | None,
    topics: list[int],
    options: _ChartOptions,
) -> "Chart":
    from topicmix.report.charts.labels import MIN_ANONYMOUS_GROUP_SIZE
    from topicmix.report.charts.model_charts import Charts

    analysis = command_input.create_analysis(model) if command_input else None
    charts = Charts(analysis or model)
    if kind == _ChartKind.words:
        if not topics:
            raise InputError("Chart 'words' needs a --topic.")
        topic, n_words = topics[0], options.number
        return charts.words(topic, n_words) if n_words else charts.words(topic)
    if not command_input or not analysis or kind not in _KINDS_NEEDING_COLUMNS:
        draw_chart = getattr(charts, kind)
        return draw_chart(options.number) if options.number else draw_chart()

    output, cluster = command_input.output_options, command_input.output_options.cluster
    if kind == _ChartKind.effects:
        table = analysis.effects(options.formula or "", cluster=cluster)
        return charts.effects(table, options.term)
    if kind == _ChartKind.trends:
        if (times := command_input.times) is None:
            raise InputError("Chart 'trends' needs a --date.")
        return charts.trends(times, topics or None, output.period_or_width, cluster=cluster)
    if len(output.groups) != 1:
        raise InputError(f"Chart 'groups' needs one --group, got {len(output.groups)}.")
    min_documents = MIN_ANONYMOUS_GROUP_SIZE if output.excerpts is False else 1
    group, group_topic = output.groups[0], topics[0] if topics else None
    return charts.groups(group, group_topic, cluster=cluster, fewest_documents=min_documents)
