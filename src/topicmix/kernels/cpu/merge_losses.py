"""Held-out scores of count and vector models, and the loss from merging each pair of topics."""

import math

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel
from topicmix.kernels.cpu.simd import broadcast_scalar, load, log, maximum, reduce_sum, store
from topicmix.kernels.layout import SIMD_WIDTH, Block

# A merge barely changes the score of a document with a smaller proportion of the pair. That holds
# for most documents and pairs, so skipping them saves nearly all the work.
_MIN_PAIR_PROPORTION = 0.01
_MIN_PROBABILITY_RATIO = 1e-6  # prevents rounding a word's probability to zero
_MIN_SQUARED_NORM = 1e-4  # A smaller squared norm of a mean of topics is rounding error.

# The rows of `by_entry`: the count, the word's probability, and its difference between two topics.
_COUNT, _PROBABILITY, _DIFFERENCE = range(3)
# The rows of `excluded`: the terms of a document's excluded words in each topic's dot product with
# the document's mean of topics, and with itself.
_MEAN_PRODUCT, _SELF_PRODUCT = range(2)


@kernel
def compute_count_merge_losses(
    held_out: Block, proportions: Array, topics: Array, pairs: Array, first_weights: Array
) -> tuple[Array, Array]:
    """Return each document's held-out log-likelihood, and each merge's loss from their sum.

    A merged topic is a weighted mean of a row of `pairs`, with `first_weights` on the first topic.
    So a merge redistributes a document's proportion of the pair in those weights. `held_out` spans
    the whole vocabulary. `proportions` has shape (n_docs, width), and `topics` (n_words, width),
    with no zero row.
    """
    scores, losses = np.zeros(len(proportions)), np.zeros(len(pairs))
    max_entries = 0
    for doc in range(len(proportions)):
        max_entries = max(max_entries, held_out.indptr[doc + 1] - held_out.indptr[doc])
    # A column for each of a document's entries, so that the logarithms are vectorized.
    by_entry = np.empty((3, max_entries + SIMD_WIDTH), np.float32)
    for doc in range(len(proportions)):
        entries = slice(held_out.indptr[doc], held_out.indptr[doc + 1])
        words, counts = held_out.indices[entries], held_out.values[entries]
        for i in range(len(words)):
            sums = broadcast_scalar(0)
            for k in range(0, topics.shape[1], SIMD_WIDTH):
                sums += load(proportions, doc, k) * load(topics, words[i], k)
            by_entry[_COUNT, i], by_entry[_PROBABILITY, i] = counts[i], reduce_sum(sums)
            scores[doc] += counts[i] * math.log(by_entry[_PROBABILITY, i])
        store(by_entry, _COUNT, len(words), broadcast_scalar(0))
        store(by_entry, _PROBABILITY, len(words), broadcast_scalar(1))
        store(by_entry, _DIFFERENCE, len(words), broadcast_scalar(0))

        for pair in range(len(pairs)):
            first, second = pairs[pair, 0], pairs[pair, 1]
            pair_proportion = proportions[doc, first] + proportions[doc, second]
            if pair_proportion < _MIN_PAIR_PROPORTION:
                continue
            moved_to_first = pair_proportion * first_weights[pair] - proportions[doc, first]
            for i in range(len(words)):
                by_entry[_DIFFERENCE, i] = topics[words[i], first] - topics[words[i], second]
            log_ratios = broadcast_scalar(0)
            for i in range(0, len(words), SIMD_WIDTH):
                change = load(by_entry, _DIFFERENCE, i) * moved_to_first
                ratio = change / load(by_entry, _PROBABILITY, i) + 1
                log_ratio = log(maximum(ratio, _MIN_PROBABILITY_RATIO))
                log_ratios += log_ratio * load(by_entry, _COUNT, i)
            losses[pair] -= reduce_sum(log_ratios)
    return scores, losses


@kernel
def compute_vector_merge_losses(
    excluded_words: tuple[Array, Array],
    directions: Array,
    proportions: Array,
    held_out_products: Array,
    mean_products: Array,
    pairs: Array,
    merge_parameters: Array,
) -> tuple[Array, Array]:
    """Return each document's held-out score, and each merge's loss from their sum.

    The score is the dot product of the held-out half with the document's normalized mean of topics.

        excluded_words     CSR (indptr, indices) of the words omitted from each document's mean
        directions         (n_words, width), with unit-norm columns
        proportions        (n_docs, width)
        held_out_products  (n_docs, width): each topic's dot product with the held-out half
        mean_products      (n_docs, width): each topic's dot product with the complete mean
        pairs              (n_pairs, 2) uint32
        merge_parameters   (n_pairs, 3): the two directions' weights in the merge, and their cosine
    """
    (indptr, indices), width = excluded_words, directions.shape[1]
    scores, losses = np.zeros(len(proportions)), np.zeros(len(pairs))
    excluded = np.zeros((2, width), np.float32)
    for doc in range(len(proportions)):
        words, weights = indices[indptr[doc] : indptr[doc + 1]], proportions[doc]
        _compute_excluded_products(words, directions, proportions, doc, excluded)
        product = squared_norm = 0.0
        for topic in range(width):
            product += weights[topic] * held_out_products[doc, topic]
            mean_product = mean_products[doc, topic] - excluded[_MEAN_PRODUCT, topic]
            squared_norm += weights[topic] * mean_product
        scores[doc] = product / math.sqrt(max(squared_norm, _MIN_SQUARED_NORM))

        # A merge changes only the coefficients of the pair's two directions in the mean.
        for pair in range(len(pairs)):
            a = pairs[pair, 0]
            b = pairs[pair, 1]
            cross_product = np.float32(merge_parameters[pair, 2])
            for i in range(len(words)):
                cross_product -= directions[words[i], a] * directions[words[i], b]
            delta_a = (weights[a] + weights[b]) * merge_parameters[pair, 0] - weights[a]
            delta_b = (weights[a] + weights[b]) * merge_parameters[pair, 1] - weights[b]
            new_product = product
            new_squared_norm = squared_norm + 2 * delta_a * delta_b * cross_product
            for topic, delta in ((a, delta_a), (b, delta_b)):
                new_product += delta * held_out_products[doc, topic]
                mean_product = mean_products[doc, topic] - excluded[_MEAN_PRODUCT, topic]
                self_product = 1 - excluded[_SELF_PRODUCT, topic]
                new_squared_norm += delta * (2 * mean_product + delta * self_product)
            new_score = new_product / math.sqrt(max(new_squared_norm, _MIN_SQUARED_NORM))
            losses[pair] += scores[doc] - new_score
    return scores, losses


@helper
def _compute_excluded_products(
    words: Array, directions: Array, proportions: Array, doc: int, out: Array
) -> None:
    for k in range(0, out.shape[1], SIMD_WIDTH):
        store(out, (_MEAN_PRODUCT, _SELF_PRODUCT), k, 0)
    for word in words:
        terms = broadcast_scalar(0)
        for k in range(0, out.shape[1], SIMD_WIDTH):
            terms += load(directions, word, k) * load(proportions, doc, k)
        mean = reduce_sum(terms)
        for k in range(0, out.shape[1], SIMD_WIDTH):
            value = load(directions, word, k)
            store(out, _MEAN_PRODUCT, k, load(out, _MEAN_PRODUCT, k) + value * mean)
            store(out, _SELF_PRODUCT, k, load(out, _SELF_PRODUCT, k) + value * value)
