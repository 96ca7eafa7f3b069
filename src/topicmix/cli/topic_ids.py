"""Parsing of topic arguments, which are ids or names."""

from collections.abc import Sequence

from topicmix.errors import InputError


def parse_topic_id(argument: str, names: Sequence[str]) -> int:
    """Resolve an id or a name. A number is an id, even if it is also another topic's name."""
    from topicmix.io.columns import format_names

    ids = _build_id_lookup(names)
    if argument.strip() not in ids:
        raise InputError(
            f"There is no topic {argument.strip()!r:.80}. Ids run from 0 to {len(names) - 1}, and "
            f"the names are {format_names(names, 8)}."
        )
    return ids[argument.strip()]


def parse_topic_ids(argument: str, names: Sequence[str]) -> list[int]:
    """Resolve comma-separated ids or names. The longest match wins, as a name may have commas."""
    ids, pieces, topics = _build_id_lookup(names), argument.split(","), []
    while pieces:
        lengths = range(len(pieces), 1, -1)
        longest = next((n for n in lengths if ",".join(pieces[:n]).strip() in ids), 1)
        topics.append(parse_topic_id(",".join(pieces[:longest]), names))
        pieces = pieces[longest:]
    return topics


def _build_id_lookup(names: Sequence[str]) -> dict[str, int]:
    by_name = {name: topic for topic, name in enumerate(names)}
    return by_name | {str(topic): topic for topic in range(len(names))}
