"""The prompt that an encoder's authors specify for clustering."""

import re
from collections.abc import Iterator, Mapping

from topicmix.features.encoders.files import EncoderFiles

# The prefixes that these families' model cards specify for clustering. Their settings omit them.
_PROMPTS_BY_FAMILY = {
    r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?": "query: ",
    r"nomic-embed-text-.*": "clustering: ",
}
# A model card names its model in the metadata's `model-index`, and in its title.
_CARD_NAME_PATTERN = re.compile(r"^(?:- name:|##?) +(\S+)\s*$", re.MULTILINE)


def find_recommended_prompt(files: EncoderFiles) -> str | None:
    """Return the prompt for clustering from the encoder's settings, or else that of its family."""
    prompts = files.read_config("config_sentence_transformers.json").get("prompts") or {}
    if prompt_name := find_clustering_prompt_name(prompts):
        return prompts[prompt_name]
    if {"query: ", "passage: "} <= set(prompts.values()):  # e5's pair
        return "query: "
    for name in _iter_model_names(files):
        for pattern, prompt in _PROMPTS_BY_FAMILY.items():
            if re.fullmatch(pattern, re.split(r"[/\\]", name.rstrip("/"))[-1].lower()):
                return prompt
    return None


def find_clustering_prompt_name(prompts: Mapping[str, str]) -> str | None:
    """Return the key of `prompts` that is "clustering" in any case, if there is one."""
    return next((name for name in prompts if name.lower() == "clustering"), None)


def _iter_model_names(files: EncoderFiles) -> Iterator[str]:
    """Yield the encoder's name, and the original names that a directory's files record."""
    yield files.name
    if files.revision is None:
        yield files.directory.parent.parent.name.replace("--", "/")  # a snapshot in the Hub's cache
        yield files.read_config(files.modules[0].path, "config.json").get("_name_or_path") or ""
        if (card := files.directory / "README.md").is_file():
            yield from _CARD_NAME_PATTERN.findall(card.read_text("utf-8", "replace"))
