"""Splitting of long documents into passages of about equal length, preferably at sentence ends."""

import re
from itertools import pairwise

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.kernels.cpu.tokenizer import count_words
from topicmix.text.markup import strip_markup
from topicmix.text.normalization import classify_characters

_WORD_COUNT_BATCH_SIZE = 200  # texts; counting words takes several bytes per character
_SEARCH_RADIUS_DIVISOR = 3  # A boundary may move by a third of a passage, so two never coincide.
# In order of preference: a line's end, a sentence's end, and any whitespace.
_BOUNDARY_PATTERNS = (
    re.compile(r"\n\s*"),
    re.compile(r"[.!?][\"'”’)]*\s+|[。！？।]\s*"),
    re.compile(r"\s+"),
)


def split_passages(texts: pl.Series, n_words: int) -> tuple[pl.Series, Array]:
    """Split non-null texts into passages of about `n_words` words, without markup.

    Return the passages, at least one per text, and the row index of each passage's text.
    """
    stripped_texts = strip_markup(texts.to_list())
    word_counts = _count_words_per_text(stripped_texts)
    passage_counts = np.maximum(np.rint(word_counts / n_words), 1).astype(int)
    passages = [
        passage
        for text, n_passages in zip(stripped_texts, passage_counts.tolist(), strict=True)
        for passage in split_text(text, n_passages)
    ]
    return pl.Series(passages, dtype=pl.String), np.repeat(np.arange(len(texts)), passage_counts)


def _count_words_per_text(texts: list[str]) -> Array:
    lengths = np.zeros(len(texts), np.int64)
    for start in range(0, len(texts), _WORD_COUNT_BATCH_SIZE):
        batch = texts[start : start + _WORD_COUNT_BATCH_SIZE]
        _, classes = classify_characters("".join(batch))
        ends = np.cumsum([len(text) for text in batch])
        lengths[start : start + len(batch)] = count_words(classes, ends)
    return lengths


def split_text(text: str, n_passages: int) -> list[str]:
    """Split `text` into `n_passages` passages of about equal length."""
    step = len(text) / n_passages
    radius = int(step / _SEARCH_RADIUS_DIVISOR)
    offsets = [_find_nearest_boundary(text, round(i * step), radius) for i in range(1, n_passages)]
    return [text[start:end].strip() for start, end in pairwise([0, *offsets, len(text)])]


def _find_nearest_boundary(text: str, offset: int, radius: int) -> int:
    for pattern in _BOUNDARY_PATTERNS:
        ends = [match.end() for match in pattern.finditer(text, offset - radius, offset + radius)]
        if ends:
            return min(ends, key=lambda end: abs(end - offset))
    return offset
