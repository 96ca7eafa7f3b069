"""Merges and drops of topics, which remap the ids, the names and the tree."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from topicmix.errors import InputError
from topicmix.topics.hierarchy import TopicTree
from topicmix.topics.topics import TopicRef, Topics, validate_topic_names


def merge_topics(old: Topics, topics: Iterable[TopicRef], name: str | None) -> Topics:
    """Return `old` with `topics` merged, renumbered by share.

    The result is in its largest part's theme. `name` defaults to the parts' first custom name.
    """
    ids = old.resolve_ids(topics)
    if len(ids) < 2:
        raise InputError(f"Merging needs at least two different topics, got {ids}.")
    if name is None:
        name = next((old.custom_names[i] for i in ids if old.custom_names[i]), None)
    groups = [ids if i == ids[0] else [i] for i in range(len(old)) if i not in ids[1:]]
    shares = old.shares
    groups.sort(key=lambda group: -shares[group].sum())
    names = [name if group == ids else old.custom_names[group[0]] for group in groups]
    return _regroup_topics(old, groups, names, dropped=[])


def drop_topics(old: Topics, topics: TopicRef | Iterable[TopicRef]) -> Topics:
    """Return `old` without `topics`. Their components remain, so their documents get no topic."""
    ids = old.resolve_ids(topics)
    if not ids:
        raise InputError("topics must name at least one topic to drop.")
    if len(ids) == len(old):
        raise InputError(f"Cannot drop all {len(old)} topics: at least one must remain.")
    groups = [[i] for i in range(len(old)) if i not in ids]
    names = [old.custom_names[i] for [i] in groups]
    return _regroup_topics(old, groups, names, dropped=ids)


def remap_topic_metadata(old: Topics, new: Topics, origins: list[list[int]]) -> Topics:
    """Return `new` with the names, tree and id map carried over from `old`.

    `origins` lists each new topic's old ids. Topics that the edit did not touch keep their names.
    """
    successors: list[list[int]] = [[] for _ in range(len(old))]
    for topic, old_ids in enumerate(origins):
        for origin in old_ids:
            successors[origin].append(topic)
    id_map = {
        original_id: sorted({topic for origin in current_ids for topic in successors[origin]})
        for original_id, current_ids in old.id_map.items()
    }

    # A theme that has lost a topic may have been named after it.
    shares, tree = old.shares, pin_theme_names(old)
    reduced_themes = {tree.themes[i] for i, new_ids in enumerate(successors) if not new_ids}
    theme_names = [None if i in reduced_themes else name for i, name in enumerate(tree.theme_names)]
    sources = np.array([old_ids[shares[old_ids].argmax()] for old_ids in origins])
    tree = replace(tree, theme_names=theme_names).remap_leaves(sources)

    # An automatic name depends on the other topics too. It is pinned only if it would change.
    names, pinned_names = list(new.custom_names), old.get_names_to_pin()
    for topic, (origin, *others) in enumerate(origins):
        is_untouched = not others and successors[origin] == [topic]
        pinned_name = pinned_names[origin]
        if is_untouched and new.names[topic] != old.names[origin] and pinned_name not in names:
            names[topic] = pinned_name
    names = validate_topic_names(names)
    return replace(new, custom_names=names, pinned_tree=tree, edited_id_map=id_map)


def pin_theme_names(topics: Topics) -> TopicTree:
    """Return the tree with the default themes' names pinned, so that edits and updates keep them.

    A theme of one topic is not pinned, and follows that topic's name.
    """
    themes = topics.get_themes()
    sizes = np.bincount(themes.topic_themes)
    names = [name if size > 1 else None for name, size in zip(themes.names, sizes, strict=True)]
    return replace(topics.tree, theme_names=names)


def _regroup_topics(
    old: Topics, groups: list[list[int]], names: list[str | None], dropped: list[int]
) -> Topics:
    """Make a topic of each of `groups` of old ids. Dropped topics are numbered last."""
    new_ids = np.zeros(old.component_topics.max() + 1, int)
    dropped_groups = [[topic] for topic in (*dropped, *range(len(old), len(new_ids)))]
    for topic, group in enumerate(groups + dropped_groups):
        new_ids[group] = topic
    new = replace(old, component_topics=new_ids[old.component_topics], custom_names=names)
    return remap_topic_metadata(old, new, groups)
