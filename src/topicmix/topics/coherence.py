"""How often a topic's top words occur together: NPMI, UMass and C_v (Röder et al., 2015)."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.fork_safety import check_polars_usable
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned, sum_fields
from topicmix.io.frames import Frame
from topicmix.kernels.cpu.metrics import count_window_cooccurrences
from topicmix.text.documents import Counts, to_string_series
from topicmix.text.partitions import partition_documents
from topicmix.text.tokenizer import Tokens, factorize_strings, lookup_indices, tokenize

_EPSILON = 1e-12  # added to joint probabilities, as gensim does, so that logarithms are finite
_MIN_DIVISOR = 1e-300
_DOCUMENT_WINDOW_TOKENS = 2**40  # longer than any document
_CV_WINDOW_TOKENS = 110  # from the definition of C_v


class _WindowCounts(NamedTuple):
    joint: Array  # (n_window_sizes, n_topics, n_top_words, n_top_words): windows with both words
    total: Array  # (n_window_sizes,)


def coherence(topics: Iterable[Sequence[str]], documents: object) -> Frame:
    """Score any lists of words by how often their words occur together.

    The lists may come from any tool. The documents are taken as they are: no stop word is removed,
    and no word is stemmed.

    Parameters
    ----------
    topics : iterable of sequences of str
        Each topic's top words, best first.
    documents : iterable of str, or of lists of str
        Texts, or their tokens.

    Returns
    -------
    Frame
        A row for each topic: `topic`, `npmi`, `umass` and `c_v`. Higher is more coherent. The
        scores are null for a topic with fewer than two words.

    Examples
    --------
    >>> from topicmix import coherence
    >>> texts = ["rocket orbit", "orbit of a rocket", "butter and flour", "flour, butter"]
    >>> scores = coherence([["rocket", "orbit"], ["rocket", "butter"]], texts)
    >>> scores["npmi"].round(2).to_list()
    [1.0, -0.95]
    """
    check_polars_usable()
    word_lists = [to_string_series(list(words)) for words in topics]
    texts = partition_documents(documents, LocalExecutor(None))
    if isinstance(texts.take_empty(), Counts) or not len(texts) or not word_lists:
        raise InputError("topics must be nonempty, and documents must be texts or lists of tokens.")
    tokens = texts.map(tokenize, None)
    words, word_ids = factorize_strings(pl.concat(word_lists).to_list())
    top_word_ids = np.split(word_ids, np.cumsum([len(word_list) for word_list in word_lists[:-1]]))
    columns = {word: column for column, word in enumerate(words)}
    sequences = tokens.map(_encode_tokens, columns)
    scores = compute_coherences(top_word_ids, sequences, len(words) + 1, ordered=True)
    return Frame({"topic": range(len(top_word_ids)), **scores}, nan_to_null=True)


def compute_coherences(
    top_word_ids: list[Array],
    sequences: Partitioned[tuple[Array, Array]],
    n_words: int,
    ordered: bool,
) -> dict[str, Array]:
    """Return each topic's "npmi", "umass" and, if `ordered`, "c_v". Fewer than two words give NaN.

    `sequences` holds (indptr, word ids), in text order if `ordered`. All ids are below `n_words`.
    """
    sizes = [_DOCUMENT_WINDOW_TOKENS, _CV_WINDOW_TOKENS] if ordered else [_DOCUMENT_WINDOW_TOKENS]
    by_document, *by_window = _compute_joint_probabilities(top_word_ids, sequences, n_words, sizes)
    scores = {
        "npmi": _apply_measure(_compute_npmi, by_document),
        "umass": _apply_measure(_compute_umass, by_document),
    }
    if ordered:
        scores["c_v"] = _apply_measure(_compute_c_v, by_window[0])
    return scores


def _encode_tokens(tokens: Tokens, columns: dict[str, int]) -> tuple[Array, Array]:
    """Return (indptr, word ids). All words outside `columns` share the id `len(columns)`."""
    term_columns = lookup_indices(tokens.terms.to_list(), columns)
    return tokens.indptr, np.where(term_columns < 0, len(columns), term_columns)[tokens.ids]


def _compute_joint_probabilities(
    top_word_ids: list[Array],
    sequences: Partitioned[tuple[Array, Array]],
    n_words: int,
    window_sizes: list[int],
) -> list[list[Array]]:
    """Return, per window size and topic, the fraction of windows with each pair of words."""
    # Short lists are padded with the word `n_words`, which never occurs.
    table = np.full((len(top_word_ids), max(1, *map(len, top_word_ids))), n_words)
    for row, words in zip(table, top_word_ids, strict=True):
        row[: len(words)] = words
    cells = np.argsort(table.ravel(), kind="stable")
    cell_starts = np.searchsorted(table.ravel()[cells], np.arange(n_words + 2))
    index = table, cell_starts, cells
    windows = sequences.map(_count_partition_windows, window_sizes, index).reduce(sum_fields)
    return [
        [joint[topic, : len(ids), : len(ids)] / total for topic, ids in enumerate(top_word_ids)]
        for joint, total in zip(*windows, strict=True)
    ]


def _count_partition_windows(
    sequences: tuple[Array, Array], window_sizes: list[int], index: tuple[Array, ...]
) -> _WindowCounts:
    indptr, tokens = sequences[0].astype(np.int64), sequences[1].astype(np.uint32)
    counts = [count_window_cooccurrences(indptr, tokens, size, *index) for size in window_sizes]
    return _WindowCounts(*map(np.array, zip(*counts, strict=True)))


def _apply_measure(measure: Callable[[Array], float], joint_probabilities: list[Array]) -> Array:
    return np.array([measure(joint) if len(joint) > 1 else np.nan for joint in joint_probabilities])


def _compute_npmi_matrix(joint: Array, fill_value: float) -> Array:
    """Return each pair's NPMI, or `fill_value` if either word never occurs."""
    expected = np.outer(np.diag(joint), np.diag(joint))
    smoothed = joint + _EPSILON
    npmi = np.log(smoothed / np.maximum(expected, _MIN_DIVISOR)) / -np.log(smoothed)
    return np.where(expected == 0, fill_value, np.where(joint == 1, 1, npmi))


def _compute_npmi(joint: Array) -> float:
    """Average the NPMI over all pairs. `joint` has the marginal probabilities on its diagonal."""
    return float(_compute_npmi_matrix(joint, -1)[np.triu_indices(len(joint), 1)].mean())


def _compute_umass(joint: Array) -> float:
    """Average the log-probability of each word given each word that ranks above it."""
    earlier, later = np.triu_indices(len(joint), 1)
    marginals = np.diag(joint)[earlier]
    conditionals = (joint[earlier, later] + _EPSILON) / np.where(marginals > 0, marginals, 1)
    return float(np.log(conditionals).mean())


def _compute_c_v(joint: Array) -> float:
    """Average the cosine between each word's vector of NPMIs and the sum of those vectors."""
    vectors = _compute_npmi_matrix(joint, 0)
    total = vectors.sum(0)
    norms = np.linalg.norm(vectors, axis=1) * np.linalg.norm(total)
    return float((vectors @ total / np.maximum(norms, _MIN_DIVISOR)).mean())
