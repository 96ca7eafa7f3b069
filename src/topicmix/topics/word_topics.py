"""The position and most probable topic of each word in a text."""

import unicodedata
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from topicmix.arrays import Array
from topicmix.text.documents import to_string_series
from topicmix.text.phrases import CONTINUATION
from topicmix.text.vectorizer import Vectorizer, get_vocabulary

# Maximum distance to the next token. It allows for a long URL, and keeps the time linear if a
# custom tokenizer returns tokens that are not in the text.
_MAX_SEARCH_CHARACTERS = 2000


class WordTopic(NamedTuple):
    """A vocabulary word or phrase in a text: its character offsets, and its most probable topic."""

    start: int
    end: int
    word: str
    topic: int
    probability: float


def assign_word_topics(
    texts: list[str], proportions: Array, word_probabilities: Array, vectorizer: Vectorizer
) -> list[list[WordTopic]]:
    """Return the vocabulary words of each cleaned text, in order. A phrase replaces its words.

    `proportions` has shape (n_texts, n_topics), and `word_probabilities` (n_topics, n_words).
    """
    vocabulary = get_vocabulary(vectorizer)
    tokens, columns = vocabulary.compute_token_columns(to_string_series(texts))
    terms = [_fold_text(term).strip() for term in tokens.terms.to_list()]
    results = []
    for row, text in enumerate(texts):
        token_range = slice(tokens.indptr[row], tokens.indptr[row + 1])
        spans = _find_token_spans([terms[i] for i in tokens.ids[token_range].tolist()], text)
        words = []
        for start, end, column in _merge_phrase_spans(spans, columns[token_range].tolist()):
            joint = proportions[row] * word_probabilities[:, column]
            topic = int(joint.argmax())
            word, probability = vocabulary.columns.words[column], float(joint[topic] / joint.sum())
            words.append(WordTopic(start, end, word, topic, probability))
        results.append(words)
    return results


def assign_raw_word_topics(
    text: str, proportions: Array, word_probabilities: Array, vectorizer: Vectorizer
) -> list[WordTopic]:
    """Clean one text and call `assign_word_topics`. The offsets refer to the uncleaned `text`."""
    cleaner = get_vocabulary(vectorizer).cleaner
    if cleaner is None:
        return assign_word_topics([text], proportions[None], word_probabilities, vectorizer)[0]
    clean_text, starts, ends = cleaner.clean_with_offsets(text)
    [words] = assign_word_topics([clean_text], proportions[None], word_probabilities, vectorizer)
    return [
        word._replace(start=int(starts[word.start]), end=int(ends[word.end - 1])) for word in words
    ]


def _merge_phrase_spans(
    spans: list[tuple[int, int] | None], columns: list[int]
) -> list[tuple[int, int, int]]:
    """Return (start, end, column) for each vocabulary token, extended to the end of its phrase."""
    merged_spans: list[tuple[int, int, int]] = []
    is_open = False  # whether the last token that began a word or phrase is in `merged_spans`
    for span, column in zip(spans, columns, strict=True):
        if column != CONTINUATION:
            is_open = span is not None and column >= 0
            if span and is_open:
                merged_spans.append((*span, column))
        elif span and is_open:
            start, _, phrase = merged_spans[-1]
            merged_spans[-1] = start, span[1], phrase
    return merged_spans


def _find_token_spans(tokens: list[str], text: str) -> list[tuple[int, int] | None]:
    """Find each token's span in `text`, or None. Tokens are normalized, so `text` is folded."""
    by_character = list(map(_fold_character, text))
    folded_text = "".join(by_character)
    # The offset in `text` of each character of `folded_text`, followed by `len(text)`.
    offsets = [*np.repeat(np.arange(len(text)), list(map(len, by_character))).tolist(), len(text)]
    spans: list[tuple[int, int] | None] = []
    position = 0
    for token in tokens:
        start = _find_next_occurrence(token, folded_text, position) if token else -1
        if start < 0:
            spans.append(None)
        else:
            position = start + len(token)
            spans.append((offsets[start], offsets[position]))
    return spans


def _find_next_occurrence(token: str, folded_text: str, position: int) -> int:
    """Return the token's next offset that is not inside a Latin word, or -1."""
    limit = position + _MAX_SEARCH_CHARACTERS + len(token)
    start = folded_text.find(token, position, limit)
    while start >= 0:
        end = start + len(token)
        before = folded_text[start - 1 : start + 1] if start > position else ""
        if not _is_within_word(before) and not _is_within_word(folded_text[end - 1 : end + 1]):
            break
        start = folded_text.find(token, start + 1, limit)
    return start


def _is_within_word(pair: str) -> bool:
    return len(pair) == 2 and pair.isascii() and pair.isalnum()


def _fold_text(text: str) -> str:
    return "".join(map(_fold_character, text))


@lru_cache(maxsize=2**14)
def _fold_character(character: str) -> str:
    """Remove case and combining marks, and map punctuation to a space."""
    result = ""
    for part in unicodedata.normalize("NFKD", character).casefold().replace("ı", "i"):
        category = unicodedata.category(part)
        if part == "ـ" or category.startswith("M") or category == "Cf":  # Cf is invisible
            continue
        result += part if (part.isalnum() and part != "ʼ") or part in "+#" else " "
    return result
