"""The commands that inspect a model: `topics`, `documents`, `explain` and `cooccurrence`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from topicmix.cli.console import print_line, print_table, print_topics
from topicmix.cli.options import (
    KeepOption,
    ModelArgument,
    OutputTableOption,
    expand_option_groups,
    number_option,
)
from topicmix.cli.topic_ids import parse_topic_id
from topicmix.errors import InputError
from topicmix.results.inputs import CommandInput
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.results.saved_model import SavedModel
from topicmix.results.writer import write_optional_table

if TYPE_CHECKING:
    import polars as pl

    from topicmix.pipeline.model import TopicModel


def topics(
    model: ModelArgument,
    words: Annotated[int, Option("--words", "-n", help="Words for each topic.")] = 10,
    by: Annotated[str, Option(help="Rank them by probability, relevance or frex.")] = "probability",
    tree: Annotated[bool, Option("--tree", help="Show a tree of related topics.")] = False,
    themes: Annotated[
        int | None, Option(help="Show this many themes instead of the topics.")
    ] = None,
    show_all: Annotated[bool, Option("--all", help="List every topic, however many.")] = False,
    out: OutputTableOption = None,
) -> None:
    """Show a saved model's topics and themes."""
    from topicmix.io.frames import Frame

    if tree and themes is not None:
        raise InputError("--tree cannot be combined with --themes.")
    topic_model = SavedModel.open(model, RunOptions(), out).model
    if tree:
        table = topic_model.tree()
        _print_tree(topic_model)
    elif themes is None:
        table = topic_model.topics(words, by)
        print_topics(topic_model, table, show_all)
    else:
        level = topic_model.fitted_.topics.get_themes(themes)
        print_table(level.build_table(topic_model.shares_, words, by), share=".1%")
        table = Frame(topic_model.topics(words, by).with_columns(*level.build_membership_table()))
        if show_all:
            members = table.sort("theme", "topic").select("theme", "topic", "name", "share")
            print_line("")
            print_table(members, share=".1%")
    write_optional_table(table, out)


@expand_option_groups
def documents(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    topic: Annotated[str | None, Option(help="The id or name of the only topic to show.")] = None,
    like: Annotated[str | None, Option(help="Documents similar to the one with this id.")] = None,
    about: Annotated[str | None, Option(help="Documents similar to this text.")] = None,
    number: Annotated[int, number_option(help="How many to show.")] = 3,
    keep: KeepOption = None,
    out: OutputTableOption = None,
) -> None:
    """Show each topic's representative documents, or similar documents."""
    if [topic, like, about].count(None) < 2:
        raise InputError("--topic, --like and --about cannot be combined.")
    saved = SavedModel.open(model, run, out)
    selected_topic = None if topic is None else parse_topic_id(topic, saved.model.names_)
    command_input = saved.read_input(reading, OutputOptions.from_kept_columns(keep))
    analysis = command_input.create_analysis(saved.model)
    table: pl.DataFrame
    if like is not None:
        table = analysis.similar(analysis.row_of(like), number)
    elif about is not None:
        table = analysis.similar(about, number)
    else:
        table = analysis.examples(number)
        if selected_topic is not None:
            table = table.filter(topic=selected_topic)
    table = _add_kept_columns(table, command_input)
    write_optional_table(table, out)
    print_table(table)


def explain(model: ModelArgument, text: Annotated[str, Argument(help="A document.")]) -> None:
    """Show the topic of each word in a text."""
    topic_model = SavedModel.open(model, RunOptions()).model
    table = topic_model.word_topics(text)
    if table.is_empty():
        raise InputError("TEXT contains no word of the model's vocabulary.")
    names = table["topic"].replace_strict(dict(enumerate(topic_model.names_)), default="(dropped)")
    print_table(table.select("word", "topic", names.alias("name"), "probability"))


@expand_option_groups
def cooccurrence(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    number: Annotated[
        int, number_option(min=1, help="How many pairs to show. -o writes them all.")
    ] = 20,
    out: OutputTableOption = None,
) -> None:
    """Show the topics that occur in the same documents."""
    saved = SavedModel.open(model, run, out)
    table = saved.read_columns(reading).create_analysis(saved.model).cooccurrence()
    write_optional_table(table, out)
    print_table(table.head(number), lift=".2f", correlation=".2f")


def _print_tree(model: "TopicModel") -> None:
    names = model.names_
    children = {node: (left, right) for node, left, right, _ in model.tree().iter_rows()}
    # Each entry is a node, the prefix of its first topic's line, and that of its other lines.
    stack = [(2 * len(names) - 2, "", "")]
    while stack:
        node, first_prefix, other_prefix = stack.pop()
        if node in children:
            left, right = children[node]
            stack.append((right, other_prefix + "└─", other_prefix + "  "))
            stack.append((left, first_prefix + "┬─", other_prefix + "│ "))
        else:
            print_line(f"{first_prefix} {node} {names[node]}")


def _add_kept_columns(table: "pl.DataFrame", command_input: CommandInput) -> "pl.DataFrame":
    """Insert the `--keep` columns before the excerpt, which replaces the text column."""
    result, dataset = table.drop("row", "excerpt"), command_input.dataset
    for name in dataset.kept_columns:
        if name not in dataset.text_columns:
            values = dataset.get_column(name).take(table["row"].to_numpy())
            output_name = f"input_{name}" if name in table.columns else name
            result = result.hstack([values.alias(output_name)])
    return result.hstack([table["excerpt"]])
