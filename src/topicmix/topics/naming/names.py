"""Display names of topics and themes, from the phrases that a model stores."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.errors import check_number

MAX_NAME_LENGTH = 200  # characters
MIN_NAME_WORDS, MAX_NAME_WORDS = 3, 5  # A list of words grows until it is distinct.

_MAX_SCORE = 10  # far above any valid score
_MIN_GROUP_COVERAGE = 0.6  # fraction of a group's share that a shared phrase must cover
# A phrase must have this fraction of a member's best score, divided by the number of members. So
# "card" can name a theme of ten topics, but is too vague for two.
_MIN_RELATIVE_SCORE = 0.8
_LABEL_COUNTS = (2, 3)  # A list of names has the first of these lengths that makes it distinct.
_MIN_RELATIVE_SHARE = 0.5  # of a listed member, relative to the largest skipped member
_STEM_LENGTH = 6  # letters


class TopicPhrases(NamedTuple):
    """The phrases of one topic, each of which occurred in at least five documents.

    `name` is None if no phrase qualifies. `scores` has (phrase, score) pairs, best first.
    """

    name: str | None = None
    scores: tuple[tuple[str, float], ...] = ()


def resolve_topic_names(
    custom_names: Sequence[str | None],
    top_words: Sequence[Sequence[str]],
    phrases: Sequence[TopicPhrases],
    component_topics: Array,
    shares: Array,
) -> list[str]:
    """Name each topic by its custom name, or else its phrase, or else its `top_words`.

    `phrases` and `shares` are per component. An older model has no phrases, so names may repeat.
    """
    if not phrases:
        pairs = zip(custom_names, top_words, strict=True)
        return [name or ", ".join(words[:MIN_NAME_WORDS]) for name, words in pairs]

    names, merged = list(custom_names), {}
    for topic in (topic for topic, name in enumerate(custom_names) if name is None):
        components = np.flatnonzero(component_topics == topic).tolist()
        if len(components) == 1:
            name = phrases[components[0]].name
            names[topic] = None if name in custom_names else name
            continue
        # The components' names would mislead if they covered less than half of the topic.
        named = [component for component in components if phrases[component].name]
        if len(named) > 1 and shares[named].sum() > shares[components].sum() / 2:
            merged[topic] = named

    component_names = [component_phrases.name or "" for component_phrases in phrases]
    merged_names = generate_group_names(
        list(merged.values()), phrases, component_names, shares, filter(None, names)
    )
    for topic, name in zip(merged, merged_names, strict=True):
        names[topic] = name

    used_names = {name.casefold() for name in names if name}
    lengths = range(MIN_NAME_WORDS, MAX_NAME_WORDS + 1)
    return [
        name or reserve_unique_name([", ".join(words[:length]) for length in lengths], used_names)
        for name, words in zip(names, top_words, strict=True)
    ]


def generate_group_names(
    groups: Sequence[Sequence[int]],
    phrases: Sequence[TopicPhrases],
    names: Sequence[str],
    shares: Array,
    reserved_names: Iterable[str] = (),
) -> list[str]:
    """Return a name for each group of topic ids, distinct even when case-folded.

    A singleton has its topic's name. A larger group gets a phrase that covers most of it, or else
    its largest members' names, as in "exchange rate / card fee / …". Names that are lists
    themselves are replaced there by the group's best phrases.
    """
    used_names = {name.casefold() for name in reserved_names}
    group_scores = [_score_shared_phrases(group, phrases, shares) for group in groups]
    # A word such as "card" may score well in several groups, and then distinguishes none.
    totals: Counter[str] = Counter()
    for scores in group_scores:
        totals.update({phrase.casefold(): score for phrase, score in scores.items()})

    group_names = {}
    for index in sorted(range(len(groups)), key=lambda index: len(groups[index]) > 1):
        members = sorted(groups[index], key=lambda topic: -shares[topic])
        scores = group_scores[index]
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        shared = [phrase for phrase in ranked if scores[phrase] > totals[phrase.casefold()] / 2]
        labels = _select_group_labels(members, phrases, names, shares)
        list_names = [_join_labels(labels, n, len(members)) for n in _LABEL_COUNTS]
        group_names[index] = reserve_unique_name([*shared, *list_names], used_names)
    return [group_names[index] for index in range(len(groups))]


def reserve_unique_name(choices: Sequence[str], used_names: set[str]) -> str:
    """Return the first of `choices` not in the case-folded `used_names`, and add it to them.

    If all are in use, the last one gets a numeric suffix.
    """
    candidates = chain(choices, (f"{choices[-1]} ({number})" for number in count(2)))
    name = next(name for name in candidates if name.casefold() not in used_names)
    used_names.add(name.casefold())
    return name


def deserialize_phrases(saved: Iterable[Sequence[object]], n_topics: int) -> list[TopicPhrases]:
    """Rebuild 0 or `n_topics` entries from JSON. Raise `ValueError` or `TypeError` if invalid."""
    phrases = []
    for name, scores in saved:
        if not isinstance(scores, list):
            raise ValueError(f"phrase scores must be a list, got {type(scores).__name__}")
        checked = tuple(
            (_validate_phrase(text), check_number("a phrase's score", score, 0, _MAX_SCORE))
            for text, score in scores
        )
        phrases.append(TopicPhrases(None if name is None else _validate_phrase(name), checked))
    names = [topic_phrases.name for topic_phrases in phrases if topic_phrases.name]
    if len(phrases) not in (0, n_topics) or len(set(names)) < len(names):
        raise ValueError(f"expected {n_topics} distinctly named phrase lists, got {len(phrases)}")
    return phrases


def _validate_phrase(phrase: object) -> str:
    if not isinstance(phrase, str) or not 0 < len(phrase.strip()) <= MAX_NAME_LENGTH:
        raise ValueError(f"a phrase must be a string of 1 to {MAX_NAME_LENGTH} characters")
    return phrase


def _score_shared_phrases(
    group: Sequence[int], phrases: Sequence[TopicPhrases], shares: Array
) -> dict[str, float]:
    """Return the mean score of each phrase that covers several members and most of their share."""
    spellings: dict[str, str] = {}
    members: dict[str, dict[int, float]] = {}
    for topic in group:
        for phrase, score in phrases[topic].scores:
            spelling = spellings.setdefault(phrase.casefold().replace("-", " "), phrase)
            if score >= _MIN_RELATIVE_SCORE / len(group) * phrases[topic].scores[0][1]:
                members.setdefault(spelling, {})[topic] = score
    group_share = sum(shares[topic] for topic in group) or 1.0
    return {
        phrase: sum(shares[topic] * score for topic, score in member_scores.items()) / group_share
        for phrase, member_scores in members.items()
        if len(member_scores) > 1
        and sum(shares[topic] for topic in member_scores) >= _MIN_GROUP_COVERAGE * group_share
    }


def _select_group_labels(
    members: list[int], phrases: Sequence[TopicPhrases], names: Sequence[str], shares: Array
) -> list[str]:
    """Return the labels that can represent `members`, which are sorted by descending share."""
    list_named = [i for i in members if names[i].count(", ") > 1 or " / " in names[i]]
    if not list_named or len(members) == 1:
        return [names[i] for i in members]
    min_share = _MIN_RELATIVE_SHARE * shares[list_named[0]]
    labels = [names[i] for i in members if i not in list_named and shares[i] >= min_share]

    scores: defaultdict[str, float] = defaultdict(float)
    for topic in members:
        for phrase, score in phrases[topic].scores:
            scores[phrase] += shares[topic] * score
    for phrase in sorted(scores, key=scores.__getitem__, reverse=True):
        is_redundant = _get_prefixes(phrase) & _get_prefixes(" ".join(labels))
        if len(labels) < len(members) and not is_redundant:
            labels.append(phrase)
    return labels or [names[members[0]]]


def _get_prefixes(phrase: str) -> set[str]:
    """Approximate the stems, to reject names such as "car / cars" or "statistical / statistics"."""
    return {word.removesuffix("s")[:_STEM_LENGTH] for word in phrase.casefold().split()}


def _join_labels(labels: list[str], max_labels: int, n_members: int) -> str:
    if n_members == 1:
        return labels[0]
    max_length = MAX_NAME_LENGTH // (max_labels + 1)  # leaves room for separators and a suffix
    truncated = [label[:max_length] for label in labels[:max_labels]]
    return " / ".join(truncated + ["…"] * (n_members > len(truncated)))
