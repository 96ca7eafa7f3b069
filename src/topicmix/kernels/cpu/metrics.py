"""Kernels that evaluate a model: typicality, co-occurrence for coherence, and group moments."""

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.simd import broadcast_scalar, load, prefetch, reduce_sum
from topicmix.kernels.layout import SIMD_WIDTH

_PREFETCH_DISTANCE = 6  # in entries, for the rows of `lifts`


@kernel
def compute_explained_fractions(
    indptr: Array, words: Array, counts: Array, proportions: Array, lifts: Array, weights: Array
) -> Array:
    """Average, over each document's tokens, the posterior probability that its topics emitted them.

    The alternative, with equal prior probability, is a uniformly random topic. The first three
    arguments are a CSR matrix of counts. `lifts`, of shape (n_words, width), is p(word | topic)
    over its mean across topics. `weights` scales each word's posterior. An empty document gets 0.
    """
    fractions = np.zeros(len(proportions))
    for doc in range(len(proportions)):
        explained = token_count = 0.0
        for entry in range(indptr[doc], indptr[doc + 1]):
            word = words[entry]
            prefetch_word = words[min(entry + _PREFETCH_DISTANCE, len(words) - 1)]
            topic_odds = broadcast_scalar(np.float32(0))
            for k in range(0, lifts.shape[1], SIMD_WIDTH):
                prefetch(lifts, prefetch_word, k)
                topic_odds = topic_odds + load(proportions, doc, k) * load(lifts, word, k)
            odds = reduce_sum(topic_odds)
            explained += counts[entry] * weights[word] * odds / (1 + odds)
            token_count += counts[entry]
        if token_count > 0:
            fractions[doc] = explained / token_count
    return fractions


@kernel
def count_window_cooccurrences(
    indptr: Array,
    words: Array,
    window_size: int,
    top_words: Array,
    cell_starts: Array,
    cells: Array,
) -> tuple[Array, int]:
    """Count the sliding windows that contain each pair of a topic's top words.

    `words` holds the tokens in text order, delimited by `indptr`. A document shorter than
    `window_size` is one window. `top_words` has shape (n_topics, n), and word `w` is at
    `cells[cell_starts[w] : cell_starts[w + 1]]` in `top_words.ravel()`. Returns counts of shape
    (n_topics, n, n), with single-word counts on the diagonal, and the number of windows.

    To match gensim's scores, a word is absent from when any of its tokens leaves the window until
    another enters. When its run of windows closes, the overlap with the other open runs is counted,
    so the cost is independent of `window_size`.
    """
    cooccurrences = np.zeros((len(top_words), top_words.shape[1], top_words.shape[1]), np.int64)
    run_starts, n_windows = np.full(len(cell_starts), -1), 0
    index = top_words, cell_starts, cells
    for doc in range(len(indptr) - 1):
        tokens = words[indptr[doc] : indptr[doc + 1]]
        n_doc_windows = max(1, len(tokens) - window_size + 1)
        for word in tokens[:window_size]:
            run_starts[word] = 0
        for window in range(1, n_doc_windows):
            _close_run(tokens[window - 1], window, run_starts, index, cooccurrences)
            if run_starts[tokens[window + window_size - 1]] < 0:
                run_starts[tokens[window + window_size - 1]] = window
        for word in tokens[n_doc_windows - 1 :]:
            _close_run(word, n_doc_windows, run_starts, index, cooccurrences)
        n_windows += n_doc_windows
    return cooccurrences, n_windows


@helper
def _close_run(
    word: int, window: int, run_starts: Array, index: tuple[Array, Array, Array], counts: Array
) -> None:
    """Close a word's run before `window`. `run_starts` has each open run's first window, or -1."""
    top_words, cell_starts, cells = index
    if run_starts[word] >= 0:
        for cell in cells[cell_starts[word] : cell_starts[word + 1]]:
            topic, rank = divmod(cell, top_words.shape[1])
            for other_rank in range(top_words.shape[1]):
                other_start = run_starts[top_words[topic, other_rank]]
                if other_start >= 0:
                    overlap = window - max(run_starts[word], other_start)
                    counts[topic, rank, other_rank] += overlap
                    if other_rank != rank:
                        counts[topic, other_rank, rank] += overlap
        run_starts[word] = -1


@kernel
def sum_moments_by_key(values: Array, keys: Array, n_keys: int) -> tuple[Array, Array]:
    """Sum the rows of `values` and their squares by key, in row order and in float64.

    Rows with a negative key are skipped. Returns the keys that occur, and their moments, of shape
    (n_present, 2, n_columns).
    """
    index_by_key, present_keys = np.full(n_keys, -1), np.empty(len(keys), np.int64)
    n_present = 0
    for key in keys:
        if key >= 0 and index_by_key[key] < 0:
            index_by_key[key], present_keys[n_present] = n_present, key
            n_present += 1

    moments = np.zeros((n_present, 2, values.shape[1]))
    for row, key in enumerate(keys):
        if key >= 0:
            row_values = values[row]
            sums = moments[index_by_key[key], 0]
            squares = moments[index_by_key[key], 1]
            for column in range(len(row_values)):
                value = np.float64(row_values[column])
                sums[column] += value
                squares[column] += value * value
    return present_keys[:n_present], moments
