"""Names for topics and themes from a language model, prompted with top words and excerpts."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, islice, zip_longest

from topicmix.errors import InputError
from topicmix.io.frames import Frame
from topicmix.pipeline.model import TopicModel, rename_themes
from topicmix.text.redaction import mask_text
from topicmix.topics.naming.language_model import LanguageModel, PromptContext, request_names
from topicmix.topics.naming.names import reserve_unique_name
from topicmix.topics.topics import TopicRef, Topics

_WORDS_PER_TOPIC = 12
_EXCERPTS_PER_PROMPT = 5
_MAX_TOPICS_PER_PROMPT = 12  # keeps a group's prompt short enough for a small model


def apply_suggested_names(
    model: TopicModel,
    language_model: LanguageModel,
    topics: Iterable[TopicRef] | None,
    get_examples: Callable[[int], Frame] | None,
) -> None:
    """Rename topics and themes of `model` in place, for `Analysis.name_topics`."""
    current = model.fitted_.topics
    if topics is None:
        ids = [topic for topic, name in enumerate(current.custom_names) if name is None]
    else:
        ids = current.resolve_ids(topics)
    if not ids:
        raise InputError("Every topic already has a custom name. List the topics to name again.")

    reserved_names = [name for topic, name in enumerate(current.names) if topic not in ids]
    themes = _get_multi_topic_themes(current) if topics is None else {}
    groups = [*([topic] for topic in ids), *themes.values()]
    names = suggest_names(
        model, groups, language_model, get_examples=get_examples, reserved_names=reserved_names
    )
    new_names: dict[TopicRef, str] = {i: name for i, name in zip(ids, names, strict=False) if name}
    # A topic without a usable answer keeps its name, so an equal new name gets a suffix.
    unchanged_names = {current.names[topic] for topic in ids if topic not in new_names}
    used_names = {name.casefold() for name in [*current.names, *new_names.values()]}
    for topic, name in new_names.items():
        if name in unchanged_names:
            new_names[topic] = reserve_unique_name([name], used_names)
    model.rename(new_names)
    if themes:
        rename_themes(model, dict(zip(themes, names[len(ids) :], strict=True)))


def suggest_names(
    model: TopicModel,
    groups: Sequence[Sequence[int]],
    language_model: LanguageModel,
    *,
    get_examples: Callable[[int], Frame] | None = None,
    reserved_names: Iterable[str] = (),
) -> list[str | None]:
    """Request a distinct name for each group of topic ids. An unusable answer gives None.

    If `get_examples` (`Analysis.examples`) is given, its masked excerpts are sent too.
    """
    topics = model.topics(_WORDS_PER_TOPIC, "relevance")
    words, shares = [mask_text(line) for line in topics["words"]], topics["share"].to_list()
    topic_excerpts: list[list[str]] = [[] for _ in words]
    if get_examples is not None:
        for topic, excerpt in get_examples(_EXCERPTS_PER_PROMPT).select("topic", "excerpt").rows():
            topic_excerpts[topic].append(excerpt)

    contexts = []
    for group in groups:
        members = sorted(group, key=lambda topic: -shares[topic])[:_MAX_TOPICS_PER_PROMPT]
        interleaved = chain.from_iterable(zip_longest(*(topic_excerpts[i] for i in members)))
        excerpts = list(islice(filter(None, interleaved), _EXCERPTS_PER_PROMPT))
        contexts.append(PromptContext([words[topic] for topic in members], excerpts))
    return request_names(contexts, language_model, reserved_names)


def _get_multi_topic_themes(topics: Topics) -> dict[int, list[int]]:
    """Return the topic ids of each displayed theme with several topics."""
    members: dict[int, list[int]] = {}
    if topics.shows_themes:
        for topic, theme in enumerate(topics.get_themes().topic_themes.tolist()):
            members.setdefault(theme, []).append(topic)
    return {theme: topic_ids for theme, topic_ids in members.items() if len(topic_ids) > 1}
