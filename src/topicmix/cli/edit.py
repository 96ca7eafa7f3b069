"""The commands that change a saved model's topics: `edit` and `name`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from topicmix.cli.console import print_line, print_status, print_topics, show_progress
from topicmix.cli.options import ModelArgument, expand_option_groups, out_option
from topicmix.cli.topic_ids import parse_topic_id, parse_topic_ids
from topicmix.errors import InputError
from topicmix.results.edit_session import EditSession, open_edit_session
from topicmix.results.inputs import CommandInput
from topicmix.results.options import OutputOptions, ReadingOptions, RunOptions
from topicmix.topics.naming.chat_endpoint import (
    API_KEY_VARIABLE,
    DEFAULT_TIMEOUT_SECONDS,
    ChatEndpoint,
)

if TYPE_CHECKING:
    from topicmix.pipeline.model import TopicModel
    from topicmix.report.edit_file import TopicEdits

_MAX_ID_LINES_SHOWN = 20

_OutOption = Annotated[
    Path | None, out_option(help="A new directory; by default, the model's own.")
]


@expand_option_groups
def edit(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    output: OutputOptions,
    rename: Annotated[list[str] | None, Option(help="ID=NAME. Repeat it for more.")] = None,
    merge: Annotated[
        list[str] | None, Option(help="ID,ID or ID,ID=NAME. Repeat it for more.")
    ] = None,
    split: Annotated[
        list[str] | None, Option(help="ID, or ID=N for more than two parts. Repeat it for more.")
    ] = None,
    drop: Annotated[list[str] | None, Option(help="ID or ID,ID. Repeat it for more.")] = None,
    file: Annotated[
        Path | None, Option("--from", help="A file of edits that was saved from the report.")
    ] = None,
    out: _OutOption = None,
) -> None:
    """Rename, merge, split or drop topics, and write every result again. Ids are the old ones."""
    from topicmix.report.edit_file import apply_edits

    has_edit_options = bool(rename or merge or split or drop)
    if not has_edit_options and file is None:
        raise InputError("Missing option --rename, --merge, --split, --drop or --from.")
    if has_edit_options and file is not None:
        raise InputError("--from cannot be combined with --rename, --merge, --split or --drop.")
    with open_edit_session(model, out, reading, output, run) as session:
        topic_model = session.saved.model
        old_names = topic_model.names_
        if file is None:
            edits = _parse_edits(old_names, rename or [], merge or [], split or [], drop or [])
            edits.apply(topic_model, partial(_split_topic, session.command_input))
        else:
            apply_edits(topic_model, file)
        has_new_ids = split or merge or len(topic_model.names_) < len(old_names)
        id_filename = session.add_id_table(old_names) if has_new_ids else None
        save_edits(session)
    if id_filename:
        _print_id_changes(topic_model.id_map_, id_filename)


@expand_option_groups
def name(
    model: ModelArgument,
    reading: ReadingOptions,
    run: RunOptions,
    output: OutputOptions,
    url: Annotated[
        str, Option(help="An OpenAI-compatible address, such as http://localhost:11434/v1.")
    ],
    language_model: Annotated[str, Option(help="The name that the server knows it by.")],
    key_variable: Annotated[
        str, Option(help="The environment variable that holds the key, if one is needed.")
    ] = API_KEY_VARIABLE,
    timeout: Annotated[
        float, Option(help="Seconds to wait for the server.")
    ] = DEFAULT_TIMEOUT_SECONDS,
    words_only: Annotated[
        bool, Option("--words-only", help="Send no excerpts of documents.")
    ] = False,
    topic: Annotated[
        list[str] | None,
        Option(
            help="The id or name of a topic to name, even if it was given a name. Repeat it for "
            "more."
        ),
    ] = None,
    out: _OutOption = None,
) -> None:
    """Have a language model name the topics. It is sent top words and masked excerpts."""
    endpoint = ChatEndpoint(url, language_model, key_variable, timeout)
    with open_edit_session(model, out, reading, output, run) as session:
        excerpts = not words_only and session.command_input.output_options.excerpts is not False
        ids = [parse_topic_id(argument, session.saved.model.names_) for argument in topic or []]
        session.analysis.name_topics(endpoint, topics=ids or None, excerpts=excerpts)
        save_edits(session)


def save_edits(session: EditSession) -> None:
    """Write the session's results with a progress bar, and print its topics."""
    with show_progress() as progress:
        session.commit(progress)
    print_topics(session.saved.model, session.analysis.topics())
    print_status(f"Wrote {session.directory.path}")


def _parse_edits(
    names: list[str], renames: list[str], merges: list[str], splits: list[str], drops: list[str]
) -> "TopicEdits":
    from topicmix.report.edit_file import TopicEdits

    parse_id = partial(parse_topic_id, names=names)
    parse_ids = partial(parse_topic_ids, names=names)
    edits = TopicEdits({}, [], {}, [topic for argument in drops for topic in parse_ids(argument)])
    for topic, _, name in (argument.partition("=") for argument in renames):
        edits.names[parse_id(topic)] = name
    for topics, _, name in (argument.partition("=") for argument in merges):
        edits.merges.append((parse_ids(topics), name or None))
    for topic, equals, number in (argument.partition("=") for argument in splits):
        if equals and not number.strip().isdecimal():
            raise InputError(f"N in --split ID=N must be the number of parts, got {number!r:.80}.")
        edits.splits[parse_id(topic)] = int(number) if equals else 2

    merged = {topic for topics, _ in edits.merges for topic in topics}
    renamed_or_merged, split = {*map(int, edits.names), *merged}, set(edits.splits)
    if conflicts := (renamed_or_merged & split) | (renamed_or_merged | split) & set(edits.dropped):
        raise InputError(f"Topic {min(conflicts)} is split or dropped, so it allows no other edit.")
    return edits


def _split_topic(command_input: CommandInput, model: "TopicModel", topic: int, n: int) -> None:
    model.split(topic, command_input.dataset, n, embeddings=command_input.load_embeddings())


def _print_id_changes(id_map: dict[int, list[int]], filename: str) -> None:
    """Print the id changes. Consecutive ids that moved by the same offset share a line."""
    runs: list[list[int]] = []
    for old_id, new_ids in id_map.items():
        is_consecutive = len(new_ids) == 1 and id_map.get(old_id - 1) == [new_ids[0] - 1]
        if is_consecutive and runs and runs[-1][-1] == old_id - 1:
            runs[-1].append(old_id)
        elif new_ids != [old_id]:
            runs.append([old_id])
    print_line("")
    for run in runs[:_MAX_ID_LINES_SHOWN]:
        first, last = run[0], run[-1]
        if len(run) > 1:
            print_line(f"Topics {first} to {last} are now {id_map[first][0]} to {id_map[last][0]}.")
        elif id_map[first]:
            print_line(f"Topic {first} is now {' and '.join(map(str, id_map[first]))}.")
        else:
            print_line(f"Topic {first} is dropped.")
    print_status(f"{filename} has every old id with its new one.")
