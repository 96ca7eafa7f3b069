"""Parsing of the JSON edit file that the report saves, and its application to a model."""

import copy
import hashlib
import json
import os
import reprlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topicmix.errors import InputError
from topicmix.execution.fork_safety import get_lock
from topicmix.pipeline.edit import SplitError
from topicmix.pipeline.model import TopicModel
from topicmix.topics.topics import TopicRef, Topics

EDIT_FILE_FORMAT = 1
_MAX_FILE_BYTES = 2**24  # more than the maximum number of topics with names of maximum length
_MAX_DIGEST_WORDS = 512  # per topic; a sample distinguishes two fits as well as all words would


class TopicEdits(NamedTuple):
    """Renames, merges, splits and drops, all keyed by the topic ids from before any edit.

    `merges` holds (topic ids, name or None). `splits` maps a topic to its number of parts;
    splitting needs the documents, so an edit file has none.
    """

    names: dict[TopicRef, str]
    merges: list[tuple[list[int], str | None]]
    splits: dict[int, int]
    dropped: list[int]

    def apply(
        self, model: TopicModel, split_topic: Callable[[TopicModel, int, int], None] | None = None
    ) -> None:
        """Edit `model` in place and atomically. `split_topic` takes (model, topic, n_parts)."""
        with get_lock(model):
            edited, previous_id_map = copy.copy(model), model.id_map_
            # Reset the copy's id map, so that its keys are the ids that these edits use.
            topics = replace(model.fitted_.topics, edited_id_map=None)
            edited.fitted_ = replace(model.fitted_, topics=topics)

            def get_current_ids(old_ids: list[int]) -> list[int]:
                id_map = edited.fitted_.topics.id_map
                return sorted({new_id for old_id in old_ids for new_id in id_map[old_id]})

            edited.rename(self.names)
            # A merge renumbers the topics, so errors must name the ids from before it.
            for merged_topics, name in self.merges:
                if len(current_ids := get_current_ids(merged_topics)) < 2:
                    raise InputError(
                        "Merging needs at least two different topics that are not already merged, "
                        f"got {merged_topics}."
                    )
                edited.merge(current_ids, name)
            for topic, n_parts in self.splits.items():
                assert split_topic is not None
                try:
                    split_topic(edited, get_current_ids([topic])[0], n_parts)
                except SplitError as error:
                    raise SplitError(topic, *error.args[1:]) from None
            if self.dropped:
                edited.drop(get_current_ids(self.dropped))
            id_map = {topic: get_current_ids(ids) for topic, ids in previous_id_map.items()}
            edited_topics = replace(edited.fitted_.topics, edited_id_map=id_map)
            model.fitted_ = replace(edited.fitted_, topics=edited_topics)


def apply_edits(model: TopicModel, path: str | os.PathLike[str]) -> None:
    """Rename, merge and drop topics as a reader of the report did. An error changes nothing.

    Parameters
    ----------
    model : TopicModel
        The model of that report. It is changed in place, and any other is refused.
    path : str or path
        The file that the reader saved.

    Examples
    --------
    >>> from topicmix import TopicModel, apply_edits
    >>> model = TopicModel(2).fit(["rocket orbit launch", "flour butter oven"] * 20)
    >>> _ = open("edits.json", "w").write('{"topicmix_edits": 1, "model": "another"}')
    >>> apply_edits(model, "edits.json")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    topicmix.errors.InputError: edits.json was saved from the report of another model...
    """
    _read_edit_file(Path(path), model.fitted_.topics).apply(model)


def compute_model_digest(topics: Topics) -> str:
    """Return a hex digest that identifies the meaning of the topic ids.

    Only saving and renaming preserve it. It does not authenticate a file.
    """
    weights = topics.component_words[:, :: len(topics.vocabulary) // _MAX_DIGEST_WORDS + 1]
    digest = hashlib.sha256(topics.vocabulary.str.join("\n").item().encode())
    for array in (weights, topics.component_shares, topics.component_topics, [len(topics)]):
        digest.update(np.ascontiguousarray(array, "<f4").tobytes())
    return digest.hexdigest()[:32]


def _read_edit_file(path: Path, topics: Topics) -> TopicEdits:
    invalid_file_error = InputError(f"{path} is not a valid edit file. Save one from the report.")
    with path.open("rb") as file:
        try:
            payload = json.loads(file.read(_MAX_FILE_BYTES))
            format_version, digest = payload["topicmix_edits"], payload["model"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise invalid_file_error from None
    if format_version != EDIT_FILE_FORMAT:
        raise InputError(
            f"{path} has format {reprlib.repr(format_version)}, expected {EDIT_FILE_FORMAT}. "
            "If it is from a later release of topicmix, upgrade to apply it."
        )
    if digest != (expected_digest := compute_model_digest(topics)):
        raise InputError(
            f"{path} was saved from the report of another model, or of this one before a merge, "
            f"split, drop or update: its key 'model' is not {expected_digest!r}."
        )

    def check_id(topic: Any) -> int:
        if type(topic) is not int:
            raise invalid_file_error
        return topics.resolve_id(topic)

    names: dict[TopicRef, str]
    try:
        names = {check_id(item["topic"]): item["name"] for item in payload["rename"]}
        merges = [([*map(check_id, item["topics"])], item["name"]) for item in payload["merge"]]
        dropped = [check_id(topic) for topic in payload["drop"]]
    except (KeyError, TypeError):
        raise invalid_file_error from None
    edited_ids = [*names, *(topic for ids, _ in merges for topic in ids), *dropped]
    for topic, n_edits in Counter(edited_ids).items():
        if n_edits > 1:
            raise InputError(f"{path} has {n_edits} edits of topic {topic}, expected at most one.")
    if not all(isinstance(name, str) for name in names.values()):
        raise invalid_file_error
    return TopicEdits(names, merges, {}, dropped)
