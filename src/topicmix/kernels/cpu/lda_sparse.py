"""LDA's sweep over a block for hundreds of topics, at a cost almost independent of their number.

A token's responsibilities are proportional to `p(word | topic) * (alpha + the document's other
tokens in the topic)`. The second term is kept only for a few active topics per document. The prior
term is kept for all topics. It is distributed over the topics identically in every document, so one
weight per word represents it.

A word's sparse row is slow to unpack, so the sweep makes four passes over the block:

    1. By document: the words vote for the active topics.
    2. By word: each entry gets its probabilities in its document's active topics.
    3. By document: CVB0 converts those probabilities to expected counts.
    4. By word: the counts are summed.

The private functions take a block whose `indices` are corpus word indices.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.lda import estimate_exposure, estimate_prior_draws
from topicmix.kernels.cpu.lda_cvb0 import HALF, ONE, compute_cvb0_normalizer
from topicmix.kernels.cpu.simd import (
    broadcast_scalar,
    load,
    log,
    maximum,
    prefetch,
    reduce_sum,
    store,
)
from topicmix.kernels.cpu.sparse_tables import (
    SparseAccumulator,
    SparseTable,
    add_cell,
    flush_row,
    get_row_range,
)
from topicmix.kernels.layout import SIMD_WIDTH, Block, allocate_table

# An active topic matters only if it couples two tokens, so topics are scored by pairs of votes.
# Single votes have this weight, and only order the topics that have no pair.
_SINGLE_VOTE_WEIGHT = np.float32(0.01)
_MIN_VOTE = np.float32(0.04)  # A word does not vote for a topic with a smaller share of it.
_BATCH_SIZE = 8  # entries updated against the same mass, for instruction-level parallelism
_PREFETCH_DISTANCE = 8  # in entries

_PRIOR, _MASS, _NEXT_MASS, _DRAWS = range(4)  # the rows of `by_slot`; the masses exclude alpha
_INACTIVE, _SCALE, _COUNT = range(3)  # the rows of `by_entry`


class SparseTopics(NamedTuple):
    """Topics with `p(word | topic) = (count + smoothing) * scale[topic] + background[word]`.

    scale, alpha  (n_topics,) float32: 1 / each topic's total, and the prior
    background    (n_words,) float32
    marginals     (n_words,) float32: the sum over topics of alpha * p(word | topic)
    votes         each word's most probable topics, with p(word | topic) normalized over topics
    """

    counts: SparseTable
    smoothing: np.float32
    scale: Array
    alpha: Array
    background: Array
    marginals: Array
    votes: SparseTable


class SparseStatistics(NamedTuple):
    """One block's contribution to a sparse fit.

    counts         the expected counts of the document term
    prior_weights  (n_words,) float32: the prior term is p(word | topic) * alpha times this
    sums           (2 + n_topics,): log-likelihood, exposure and prior draws, as in `sweep_lda`
    """

    counts: SparseTable
    prior_weights: Array
    sums: Array


class _EntriesByWord(NamedTuple):
    """A block's entries in CSC order."""

    indptr: Array  # (n_words + 1,), by corpus word
    entries: Array  # (n_entries,): each entry's index in the block
    docs: Array  # (n_entries,): each entry's document


def build_sparse_topics(
    counts: SparseTable, smoothing: float, scale: Array, alpha: Array, background: Array
) -> SparseTopics:
    """Build `SparseTopics`, computing the marginals and the votes."""
    n_words = len(background)
    votes = SparseTable.allocate(n_words, min(len(counts.values), int(n_words / _MIN_VOTE)))
    scale, alpha = scale.astype(np.float32), alpha.astype(np.float32)
    # These are the terms of the smoothing and the background. The kernel adds those of the counts.
    marginals = (smoothing * (scale * alpha).sum() + background * alpha.sum()).astype(np.float32)
    totals = (smoothing * scale.sum() + background * len(scale)).astype(np.float32)
    _compute_votes(counts, scale, alpha, totals, marginals, votes)
    return SparseTopics(
        counts, np.float32(smoothing), scale, alpha, background, marginals, votes.trim()
    )


@kernel
def _compute_votes(
    counts: SparseTable, scale: Array, alpha: Array, sums: Array, marginals: Array, out: SparseTable
) -> None:
    """Write the votes to `out`, and update `marginals`. With alpha, large topics would dominate."""
    (indptr, topics, values), end = counts, np.uint64(0)
    for word in range(len(sums)):
        total, marginal = sums[word], marginals[word]
        for i in get_row_range(indptr, word):
            probability = values[i] * scale[topics[i]]
            total += probability
            marginal += probability * alpha[topics[i]]
        marginals[word], inverse_total = marginal, ONE / total
        for i in get_row_range(indptr, word):
            vote = values[i] * scale[topics[i]] * inverse_total
            out.topics[end], out.values[end] = topics[i], vote
            end += np.uint64(vote > _MIN_VOTE)
        out.indptr[word + 1] = end


def sweep_lda_sparse(
    block: Block, topics: SparseTopics, n_active: int, n_steps: int, threshold: float
) -> SparseStatistics:
    """Compute a block's expected counts above `threshold`, with a row for each corpus word.

    `n_active`, the active topics per document, is a multiple of `SIMD_WIDTH` up to `n_topics`.
    """
    n_words, n_topics, n_entries = len(topics.marginals), len(topics.alpha), len(block.values)
    block = block._replace(indices=block.words[block.indices])
    csr_arrays = np.arange(n_entries, dtype=np.uint32), block.indices.view(np.int32), block.indptr
    csc = sp.csr_matrix(csr_arrays, (len(block.indptr) - 1, n_words)).tocsc()
    by_word = _EntriesByWord(csc.indptr.astype(np.int64), csc.data, csc.indices.astype(np.uint32))

    active_topics = choose_active_topics(block, topics.votes, n_topics, n_active)
    by_entry = allocate_table(n_entries, n_active)
    _gather_probabilities(by_word, active_topics, topics, topics.smoothing * topics.scale, by_entry)
    prior_weights, sums = _run_sparse_cvb0(block, active_topics, by_entry, topics, n_steps)
    max_cells = np.minimum(np.diff(by_word.indptr) * n_active, n_topics).sum()
    counts = SparseTable.allocate(n_words, int(max_cells))
    accumulator = SparseAccumulator.allocate(n_topics)
    _count_by_word(by_word, active_topics, by_entry, float(threshold), accumulator, counts)
    return SparseStatistics(counts.trim(), prior_weights, sums)


def choose_active_topics(block: Block, votes: SparseTable, n_topics: int, n_active: int) -> Array:
    """Choose the topics that get the most votes from pairs of each document's tokens.

    Returns distinct uint16 topics in descending order of score, of shape (n_docs, n_active).
    """
    active_topics = np.zeros((len(block.indptr) - 1, n_active), np.uint16)
    sums, candidates = np.zeros((n_topics, 2), np.float32), np.zeros(n_topics + 1, np.uint16)
    scores = np.zeros(n_active, np.float32)
    _rank_voted_topics(block, votes, sums, candidates, scores, active_topics)
    return active_topics


@kernel
def _rank_voted_topics(
    block: Block, votes: SparseTable, sums: Array, candidates: Array, scores: Array, out: Array
) -> None:
    """Write the active topics to `out`. `sums[topic]` accumulates votes and their self-pairs."""
    n_topics, n_active = len(sums), out.shape[1]
    for doc in range(len(out)):
        n_candidates = np.uint64(0)
        for entry in get_row_range(block.indptr, doc):
            count = block.values[entry]
            self_pairs = count * _compute_self_count(count)
            for i in get_row_range(votes.indptr, block.indices[entry]):
                topic, vote = votes.topics[i], votes.values[i]
                candidates[n_candidates] = topic
                n_candidates += np.uint64(sums[topic, 0] == 0)
                # 1e-37 keeps the sum nonzero if the vote underflows.
                sums[topic, 0] += count * vote + np.float32(1e-37)
                sums[topic, 1] += self_pairs * vote * vote

        # If fewer than `n_active` topics have a vote, add others, which vary with the document.
        fallback_topic = doc * n_active % n_topics
        while n_candidates < np.uint64(n_active):
            candidates[n_candidates] = fallback_topic
            n_candidates += np.uint64(sums[fallback_topic, 0] == 0)
            fallback_topic = (fallback_topic + 1) % n_topics

        top_topics = out[doc]
        for slot in range(n_active):
            scores[slot] = -np.inf
        for i in range(n_candidates):
            topic = candidates[i]
            vote_sum = sums[topic, 0]
            score = vote_sum * (vote_sum + _SINGLE_VOTE_WEIGHT) - sums[topic, 1]
            sums[topic, 0], sums[topic, 1] = 0, 0
            if score > scores[n_active - 1]:
                _insert_sorted(top_topics, scores, topic, score)


@helper
def _insert_sorted(top_topics: Array, scores: Array, topic: int, score: float) -> None:
    """Insert a topic into a list in descending order of score, and drop the last item."""
    index = len(top_topics) - 1
    while index > 0 and scores[np.uint64(index - 1)] < score:
        target, source = np.uint64(index), np.uint64(index - 1)
        top_topics[target], scores[target] = top_topics[source], scores[source]
        index -= 1
    top_topics[index], scores[index] = topic, score


@kernel
def _gather_probabilities(
    by_word: _EntriesByWord, active_topics: Array, topics: SparseTopics, row: Array, out: Array
) -> None:
    """Write each entry's probabilities. `row` holds the smoothing, and each word's row in turn."""
    (indptr, word_topics, values), smoothing, scale = topics.counts, topics.smoothing, topics.scale
    for word in range(len(indptr) - 1):
        if by_word.indptr[word] == by_word.indptr[word + 1]:
            continue
        for i in get_row_range(indptr, word):
            row[word_topics[i]] = (values[i] + smoothing) * scale[word_topics[i]]
        background = topics.background[word]
        for position in get_row_range(by_word.indptr, word):
            entry, doc = by_word.entries[position], by_word.docs[position]
            _prefetch_entry(by_word, position, out)
            for slot in range(active_topics.shape[1]):
                out[entry, slot] = row[active_topics[doc, slot]] + background
        for i in get_row_range(indptr, word):
            row[word_topics[i]] = smoothing * scale[word_topics[i]]


def _run_sparse_cvb0(
    block: Block, active_topics: Array, probabilities: Array, topics: SparseTopics, n_steps: int
) -> tuple[Array, Array]:
    """Run CVB0 on each document, with the document term restricted to its active topics.

    `probabilities`, of shape (n_entries, n_active), is overwritten with the document term's
    expected counts. Returns the `prior_weights` and `sums` of `SparseStatistics`.
    """
    n_active, marginals, alpha = active_topics.shape[1], topics.marginals, topics.alpha
    capacity = int(np.diff(block.indptr).max(initial=0)) + 2 * SIMD_WIDTH
    responsibilities = allocate_table(capacity, n_active)
    by_slot, by_entry = allocate_table(_DRAWS + 1, n_active), allocate_table(_COUNT + 1, capacity)
    priors, workspace = (marginals, alpha, alpha.sum()), (responsibilities, by_slot, by_entry)
    prior_weights, sums = np.zeros(len(marginals), np.float32), np.zeros(2 + len(alpha))
    _update_documents(
        block, active_topics, probabilities, priors, n_steps, workspace, prior_weights, sums
    )
    return prior_weights, sums


@kernel
def _update_documents(
    block: Block,
    active_topics: Array,
    block_probabilities: Array,
    priors: tuple[Array, Array, np.float32],
    n_steps: int,
    workspace: tuple[Array, Array, Array],
    prior_weights: Array,
    sums: Array,
) -> None:
    (marginals, alpha, alpha_sum), (responsibilities, by_slot, by_entry) = priors, workspace
    n_active = active_topics.shape[1]
    for doc in range(len(active_topics)):
        start, stop = block.indptr[doc], block.indptr[doc + 1]
        words, counts = block.indices[start:stop], block.values[start:stop]
        probabilities = block_probabilities[start:stop]
        n_entries = len(words)
        length = np.float32(0)
        for slot in range(n_active):
            by_slot[_PRIOR, slot], by_slot[_NEXT_MASS, slot] = alpha[active_topics[doc, slot]], 0
        for i in range(n_entries):
            by_entry[_COUNT, i] = counts[i]
            length += counts[i]
            _initialize_responsibilities(
                probabilities, responsibilities, by_slot, by_entry, i, marginals[words[i]]
            )

        for step in range(n_steps):
            for i in range(n_entries):
                # A batch may be at most a third of the document. Shorter ones use single entries.
                if i % _BATCH_SIZE == 0 or n_entries < 3 * _BATCH_SIZE:
                    for k in range(0, n_active, SIMD_WIDTH):
                        store(by_slot, _MASS, k, load(by_slot, _NEXT_MASS, k))
                _update_responsibilities(
                    probabilities, responsibilities, by_slot, by_entry, i, step == n_steps - 1
                )

        for i in range(n_entries):
            prior_weights[words[i]] += counts[i] * by_entry[_SCALE, i]
        store(by_entry, _COUNT, n_entries, broadcast_scalar(0))
        store(by_entry, _SCALE, n_entries, broadcast_scalar(1))
        for i in range(0, n_entries, SIMD_WIDTH):
            sums[0] -= reduce_sum(log(load(by_entry, _SCALE, i)) * load(by_entry, _COUNT, i))
        sums[0] -= compute_cvb0_normalizer(length, alpha_sum)
        sums[1] += estimate_exposure(length, alpha_sum)
        for k in range(0, n_active, SIMD_WIDTH):
            topic_counts = maximum(load(by_slot, _NEXT_MASS, k), 0)
            store(by_slot, _DRAWS, k, estimate_prior_draws(topic_counts, load(by_slot, _PRIOR, k)))
        for slot in range(n_active):
            sums[2 + active_topics[doc, slot]] += by_slot[_DRAWS, slot]


@helper
def _initialize_responsibilities(
    probabilities: Array, out: Array, by_slot: Array, by_entry: Array, i: int, marginal: float
) -> None:
    """Set the responsibilities `out[i]` from the prior, and store the inactive topics' total."""
    scale, active_sum = ONE / marginal, broadcast_scalar(0)
    for k in range(0, out.shape[1], SIMD_WIDTH):
        responsibility = load(probabilities, i, k) * load(by_slot, _PRIOR, k)
        store(out, i, k, responsibility * scale)
        topic_counts = responsibility * (scale * by_entry[_COUNT, i])
        store(by_slot, _NEXT_MASS, k, load(by_slot, _NEXT_MASS, k) + topic_counts)
        active_sum += responsibility
    by_entry[_INACTIVE, i] = max(marginal - reduce_sum(active_sum), np.float32(0))


@helper
def _update_responsibilities(
    probabilities: Array, out: Array, by_slot: Array, by_entry: Array, i: int, is_last_step: bool
) -> None:
    """Update the responsibilities `out[i]`. The last step replaces `probabilities` by counts."""
    count, sums = by_entry[_COUNT, i], broadcast_scalar(0)
    self_count = _compute_self_count(count)
    for k in range(0, out.shape[1], SIMD_WIDTH):
        other_mass = maximum(load(by_slot, _MASS, k) - load(out, i, k) * self_count, 0)
        sums += load(probabilities, i, k) * (other_mass + load(by_slot, _PRIOR, k))
    scale = by_entry[_SCALE, i] = ONE / (reduce_sum(sums) + by_entry[_INACTIVE, i])
    for k in range(0, out.shape[1], SIMD_WIDTH):
        previous, probability = load(out, i, k), load(probabilities, i, k) * scale
        document_term = probability * maximum(load(by_slot, _MASS, k) - previous * self_count, 0)
        responsibility = document_term + probability * load(by_slot, _PRIOR, k)
        store(out, i, k, responsibility)
        next_mass = load(by_slot, _NEXT_MASS, k) + (responsibility - previous) * count
        store(by_slot, _NEXT_MASS, k, next_mass)
        if is_last_step:
            store(probabilities, i, k, document_term * count)


@kernel
def _count_by_word(
    by_word: _EntriesByWord,
    active_topics: Array,
    entry_counts: Array,
    threshold: float,
    accumulator: SparseAccumulator,
    counts: SparseTable,
) -> None:
    for word in range(len(by_word.indptr) - 1):
        n_listed = 0
        for position in get_row_range(by_word.indptr, word):
            entry, doc = by_word.entries[position], by_word.docs[position]
            _prefetch_entry(by_word, position, entry_counts)
            for slot in range(active_topics.shape[1]):
                topic = active_topics[doc, slot]
                n_listed = add_cell(accumulator, n_listed, topic, entry_counts[entry, slot])
        flush_row(accumulator, n_listed, threshold, counts, word)


@helper
def _compute_self_count(count: np.float32) -> np.float32:
    """Compute the count that an entry excludes from the mass: one token, plus half its repeats."""
    return min(count, (count + ONE) * HALF)


@helper
def _prefetch_entry(by_word: _EntriesByWord, position: int, by_entry: Array) -> None:
    """Prefetch a later entry's row, because the rows are accessed in random order."""
    upcoming = np.minimum(np.int64(position) + _PREFETCH_DISTANCE, len(by_word.entries) - 1)
    entry = by_word.entries[upcoming]
    for k in range(0, by_entry.shape[1], SIMD_WIDTH):
        prefetch(by_entry, entry, k)
