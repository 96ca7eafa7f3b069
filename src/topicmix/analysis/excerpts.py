"""Short quotations from documents, with contact details masked."""

import math
from itertools import pairwise

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.pipeline.fitted_model import FittedModel
from topicmix.text.cleaning.cleaner import clean_documents
from topicmix.text.documents import Counts, Documents, to_string_series
from topicmix.text.markup import strip_markup_from_series
from topicmix.text.passages import split_text
from topicmix.text.redaction import mask_text
from topicmix.text.vectorizer import count_partition_words, get_vocabulary
from topicmix.topics.ranking import to_word_probabilities

EXCERPT_LENGTH = 480  # characters: a paragraph, which is enough to judge a topic by

_MIN_HTML_CLOSING_TAGS = 5  # A text with this many is stripped of markup.
_MAX_WORD_LENGTH = 30  # An excerpt ends at a space, if there is one within this many characters.
_WHITESPACE_OR_RULE_PATTERN = r"(?:[\s\x00-\x1f]|[-=_*~#>|]{3,})+"
_HEADING_END_PATTERN = r"([\w)\]])[ \t]*\r?\n\s*\n\s*(\w)"  # no final punctuation


def extract_leading_excerpts(documents: Documents, max_length: int) -> list[str]:
    """Return the masked start of each document. `Counts` give their most frequent words."""
    texts = _to_single_lines(documents, max_length)
    return [_format_excerpt(text, 0, max_length) for text in texts]


def extract_topic_excerpts(
    documents: Documents, proportions: Array, topics: Array, model: FittedModel
) -> list[str]:
    """Return each document's masked passage with the most expected tokens of its topic.

    `proportions` has shape (n_documents, n_topics). `Counts` give their most frequent words.
    """
    if isinstance(documents, Counts):
        return extract_leading_excerpts(documents, EXCERPT_LENGTH)
    documents = clean_documents(documents, get_vocabulary(model.vectorizer).cleaner)
    texts, all_topics = _to_single_lines(documents, EXCERPT_LENGTH), model.topics.with_dropped
    # Dropped topics compete for the words, as if each document had their shares of the corpus.
    dropped_proportions = np.tile(all_topics.shares[len(model.topics) :], (len(texts), 1))
    proportions = np.hstack([proportions, dropped_proportions])
    word_topic_table = np.ascontiguousarray(to_word_probabilities(all_topics.words).T)
    starts = [_find_passage_starts(text) for text in texts]
    long_rows = [row for row, row_starts in enumerate(starts) if len(row_starts) > 1]
    passages = [texts[row][i : i + EXCERPT_LENGTH] for row in long_rows for i in starts[row]]
    counts = count_partition_words(to_string_series(passages), model.vectorizer).matrix
    passage_of_entry = np.repeat(np.arange(len(passages)), np.diff(counts.indptr))
    best_starts = [row_starts[0] for row_starts in starts]
    spans = pairwise(np.cumsum([0, *(len(starts[row]) for row in long_rows)]))
    for row, (first, last) in zip(long_rows, spans, strict=True):
        entries = slice(counts.indptr[first], counts.indptr[last])
        words, inverse = np.unique(counts.indices[entries], return_inverse=True)
        likelihoods, prior, topic = word_topic_table[words], proportions[row] + 1e-12, topics[row]
        posterior = prior[topic] * likelihoods[:, topic] / np.einsum("wt,t->w", likelihoods, prior)
        topic_tokens = counts.data[entries] * posterior[inverse]
        passage_scores = np.bincount(passage_of_entry[entries] - first, topic_tokens, last - first)
        best_starts[row] = starts[row][passage_scores.argmax()]
    return [_format_excerpt(texts[i], start, EXCERPT_LENGTH) for i, start in enumerate(best_starts)]


def _to_single_lines(documents: Documents, max_words: int) -> list[str]:
    if isinstance(documents, Counts):
        ranked = (row.indices[np.argsort(-row.data, kind="stable")] for row in documents.matrix)
        top_words = [documents.words.gather(word_ids[:max_words]) for word_ids in ranked]
        texts = to_string_series(list(map(" ".join, top_words)))
    else:
        texts = documents if documents.dtype == pl.String else documents.list.join(" ")
        is_html = texts.str.count_matches("</") >= _MIN_HTML_CLOSING_TAGS
        texts = strip_markup_from_series(texts).zip_with(is_html, texts)
    texts = texts.str.replace_all("&lt;", "<", literal=True)  # Cleaning leaves this entity.
    texts = texts.str.replace_all(_HEADING_END_PATTERN, "${1} — ${2}")
    return texts.str.replace_all(_WHITESPACE_OR_RULE_PATTERN, " ").str.strip_chars().to_list()


def _find_passage_starts(text: str) -> list[int]:
    """Return the offsets of sentence starts that are about `EXCERPT_LENGTH` apart."""
    starts, position = [], 0
    for passage in split_text(text, max(math.ceil(len(text) / EXCERPT_LENGTH), 1)):
        starts.append(text.index(passage, position))
        position = starts[-1] + len(passage)
    return starts


def _format_excerpt(text: str, start: int, length: int) -> str:
    end = start + length
    excerpt = mask_text(text, start, end)
    if end < len(text):
        whole_words, space, partial_word = excerpt.rpartition(" ")
        ends_at_space = space and len(partial_word) <= _MAX_WORD_LENGTH
        excerpt = (whole_words if ends_at_space else excerpt) + "…"
    return "…" + excerpt if start else excerpt
