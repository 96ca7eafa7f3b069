"""LDA's update (E step) over a block, as in `cpu/lda.py` and `cpu/lda_cvb0.py`.

A document's initial responsibilities are recomputed instead of stored. A one-step sweep therefore
reads the topics twice, and writes only the counts.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from topicmix.kernels import quadrature
from topicmix.kernels.cpu import lda, lda_cvb0
from topicmix.kernels.cuda.device import (
    DeviceMatrix,
    allocate_zeros,
    choose_launch_config,
    copy_to_host,
    get_memory_semaphore,
    launch_kernel,
    load_documents,
    load_entries,
    load_rows,
    to_device_block,
)
from topicmix.kernels.layout import Block, Statistics

BELIEF_PROPAGATION_MAX_TOKENS = tl.constexpr(quadrature.BELIEF_PROPAGATION_MAX_TOKENS)
_MAIN_TOPIC_MAX_TOKENS = tl.constexpr(lda.MAIN_TOPIC_MAX_TOKENS)
_MIN_REDRAW_PROBABILITY = tl.constexpr(lda.MIN_REDRAW_PROBABILITY)
_MAX_LIFT = tl.constexpr(lda.MAX_LIFT)
_ENTRIES_PER_GROUP = tl.constexpr(lda_cvb0.ENTRIES_PER_GROUP)
_MAX_GROUPS_PER_BATCH = tl.constexpr(lda_cvb0.MAX_GROUPS_PER_BATCH)

# Fibonacci hashing, which gives consecutive entries evenly distributed dithers.
_DITHER_MODULUS, _DITHER_MULTIPLIER = tl.constexpr(2**16), tl.constexpr(40503)

# The program count determines the order of some sums, so it does not depend on the GPU. Above
# `_REFERENCE_WIDTH` topics, it is inversely proportional to the width.
_MAX_PROGRAMS, _REFERENCE_WIDTH = 4096, 128
# With `n_steps` > 1, programs store responsibilities. The program count then limits those to 1 GB,
# but not below `_MIN_PROGRAMS`, which would leave most of the GPU idle.
_MAX_BUFFER_ELEMENTS, _MIN_PROGRAMS = 2**28, 64


def sweep_lda(
    block: Block, topics: Tensor, inverse_marginals: Tensor, prior: Tensor, n_steps: int
) -> Statistics:
    """Compute a block's expected word-topic counts, as in `cpu.sweep_lda`."""
    return sweep_lda_warm(block, topics, inverse_marginals, prior, n_steps, prior[:0], 0.0)


def sweep_lda_warm(
    block: Block,
    topics: Tensor,
    inverse_marginals: Tensor,
    prior: Tensor,
    n_steps: int,
    cached_counts: Tensor,
    momentum: float,
) -> Statistics:
    """Like `sweep_lda`, but start from `cached_counts`, as in `cpu.sweep_lda_warm`."""
    matrix, cache = to_device_block(block).matrix, cached_counts if len(cached_counts) else None
    counts = allocate_zeros(len(matrix.words), topics.shape[1], dtype=torch.int32)
    program_sums = launch_lda_kernels(
        matrix, topics, inverse_marginals, prior, n_steps, counts, True, cache, momentum
    )
    sums = program_sums.sum((0, 1), dtype=torch.float64)
    return Statistics(matrix.words, counts / matrix.fixed_point_scales[:, None], copy_to_host(sums))


def compute_fold_topics(
    start: int,
    stop: int,
    fold_counts: Tensor,
    other_counts: tuple[Tensor, Tensor],
    weights: tuple[float, float, float],
    scale: Tensor,
    prior: Tensor,
    topics: Tensor,
    inverse_marginals: Tensor,
) -> None:
    """Compute one fold's topics from the other folds' counts, as in `cpu.compute_fold_topics`."""
    (smoothing, fold_weight, decay), rows = weights, slice(start, stop)
    probabilities = torch.add(other_counts[0][rows], other_counts[1][rows], out=topics[rows])
    probabilities.add_(fold_counts[rows], alpha=fold_weight).add_(smoothing).mul_(scale)
    inverse_marginals[rows] = 1 / (probabilities @ prior[0])
    fold_counts[rows] *= decay


def launch_lda_kernels(
    matrix: DeviceMatrix,
    topics: Tensor,
    inverse_marginals: Tensor,
    prior: Tensor,
    n_steps: int,
    counts: Tensor,
    by_word: bool,
    cached_counts: Tensor | None = None,
    momentum: float = 0.0,
) -> Tensor:
    """Launch the kernels that fill `counts`. Return their sums, as (2, n_programs, 2 + width)."""
    width = topics.shape[1]
    config = choose_launch_config(width, len(matrix))
    max_programs = _MAX_PROGRAMS * _REFERENCE_WIDTH // max(config["TOPICS"], _REFERENCE_WIDTH)
    n_programs = min(max_programs, triton.cdiv(len(matrix), config["DOCS"]))
    if n_steps > 1 and len(matrix):
        program_elements = width * config["DOCS"] * (matrix.max_entries + 1)
        n_programs = min(n_programs, max(_MIN_PROGRAMS, _MAX_BUFFER_ELEMENTS // program_elements))
    # A program's first documents are its longest, so their buffer rows suffice for the later ones.
    slot_sizes = allocate_zeros(n_programs * config["DOCS"] + 1, dtype=torch.int64)
    order = matrix.kernel_arguments[0]
    slot_sizes[1 : len(matrix) + 1] = matrix.entry_counts[order[: len(slot_sizes) - 1]]
    slots = slot_sizes.cumsum(0)
    sums = allocate_zeros(2, n_programs, 2 + width)
    scales = matrix.fixed_point_scales if by_word else inverse_marginals  # unused in a prediction
    arguments = *matrix.kernel_arguments, topics, inverse_marginals, prior, width, counts, scales
    grid, is_warm = (n_programs,), cached_counts is not None
    with get_memory_semaphore():
        buffer = topics.new_empty((int(slots[-1]) + 1 if n_steps > 1 else 1, width))
        cache = (cached_counts, float(momentum)) if is_warm else (buffer, 0.0)
        cvb0_arguments = sums[0], n_steps, buffer, slots, *cache, is_warm, by_word
        launch_kernel(_run_cvb0, grid, *arguments, *cvb0_arguments, **config)
        del buffer, cache, cvb0_arguments
    if by_word and matrix.n_long_docs < len(matrix):
        n_long = matrix.n_long_docs
        launch_kernel(_average_over_main_topic, grid, *arguments, sums[1], n_long, **config)
    return sums


@triton.jit(do_not_specialize=["n_docs", "n_steps"])
def _run_cvb0(
    order: tl.tensor,
    n_docs: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    words: tl.tensor,
    topics: tl.tensor,
    inverse_marginals: tl.tensor,
    prior: tl.tensor,
    width: tl.tensor,
    counts: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    n_steps: tl.tensor,
    responsibilities: tl.tensor,
    slots: tl.tensor,
    cached_counts: tl.tensor,
    momentum: tl.tensor,
    WARM: tl.constexpr,
    BY_WORD: tl.constexpr,
    DOCS: tl.constexpr,
    TOPICS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Run CVB0 on the longer documents.

    `counts` has a row for each word with `BY_WORD` (a fit), and otherwise for each document (a
    prediction). With `WARM`, documents start from their rows of `cached_counts`.
    """
    k, lane = tl.arange(0, TOPICS), tl.arange(0, TILE)[None, :]
    alpha = tl.load(prior + k, k < width, 0.0)
    alpha_sum = tl.sum(alpha)
    slot = tl.load(slots + tl.program_id(0) * DOCS + tl.arange(0, DOCS))[:, None]
    score, exposure = tl.zeros((DOCS,), tl.float32), tl.zeros((DOCS,), tl.float32)
    draws = tl.zeros((DOCS, TOPICS), tl.float32)
    for start in range(tl.program_id(0) * DOCS, n_docs, tl.num_programs(0) * DOCS):
        doc, first_entry, n_entries, is_valid = load_documents(order, n_docs, indptr, start, DOCS)
        previous_counts = tl.zeros((DOCS, TOPICS), tl.float32)
        if WARM:
            cache_pointers = cached_counts + doc.to(tl.int64)[:, None] * width + k[None, :]
            previous_counts = tl.load(cache_pointers, is_valid[:, None] & (k < width)[None, :], 0.0)
        initial_mass = alpha[None, :] + previous_counts
        weighted_probabilities = tl.zeros((DOCS, TILE, TOPICS), tl.float32)
        count_sums = tl.zeros((DOCS, TILE), tl.float32)
        for offset in range(0, tl.max(n_entries), TILE):
            mask = offset + lane < n_entries[:, None]
            entry = first_entry[:, None] + offset + lane
            _block_word, word, count = load_entries(entry, mask, indices, values, words)
            probability = load_rows(topics, word, mask, width, k)
            weight = count * _compute_initial_scales(
                probability, initial_mass, inverse_marginals, word, mask, WARM
            )
            weighted_probabilities += probability * weight[:, :, None]
            count_sums += count
        mass = alpha[None, :] + initial_mass * tl.sum(weighted_probabilities, 1)
        length = tl.sum(count_sums, 1)
        # Shorter documents use `_average_over_main_topic`, or belief propagation in a prediction.
        cutoff: tl.constexpr = _MAIN_TOPIC_MAX_TOKENS if BY_WORD else BELIEF_PROPAGATION_MAX_TOKENS
        is_valid = is_valid & (tl.maximum(length, n_entries.to(tl.float32)) > cutoff)
        n_entries = tl.where(is_valid, n_entries, 0)
        n_groups = tl.maximum(1, tl.minimum(_MAX_GROUPS_PER_BATCH, n_entries // _ENTRIES_PER_GROUP))
        batch_size = 4 * n_groups

        log_likelihoods = tl.zeros((DOCS, TILE), tl.float32)
        for step in range(n_steps):
            for batch in range(tl.max((n_entries + batch_size - 1) // batch_size)):
                i = batch * batch_size[:, None] + lane
                mask = (lane < batch_size[:, None]) & (i < n_entries[:, None])
                entry = first_entry[:, None] + i
                block_word, word, count = load_entries(entry, mask, indices, values, words)
                probability = load_rows(topics, word, mask, width, k)
                if step == 0:
                    scale = _compute_initial_scales(
                        probability, initial_mass, inverse_marginals, word, mask, WARM
                    )
                    previous = probability * initial_mass[:, None, :] * scale[:, :, None]
                else:
                    previous = load_rows(responsibilities, slot + i, mask, width, k)
                self_count = tl.minimum(count, (count + 1) * 0.5)[:, :, None]
                other_mass = mass[:, None, :] - previous * self_count
                probability *= tl.maximum(other_mass, alpha[None, None, :])
                total = tl.where(mask, tl.sum(probability, 2), 1.0)
                responsibility = probability * (1 / total)[:, :, None]
                mass += tl.sum((responsibility - previous) * count[:, :, None], 1)
                if step < n_steps - 1:
                    pointers = responsibilities + (slot + i)[:, :, None] * width + k[None, None, :]
                    store_mask = mask[:, :, None] & (k < width)[None, None, :]
                    tl.store(pointers, responsibility, store_mask)
                elif BY_WORD:
                    expected_counts = responsibility * count[:, :, None]
                    _add_counts(counts, scales, expected_counts, entry, block_word, width, k)
                    log_likelihoods += count * tl.log(total)
            tl.debug_barrier()  # The next step may load responsibilities stored by another thread.

        mass = tl.maximum(mass - alpha[None, :], 0.0)
        if WARM:
            extrapolated_counts = tl.maximum(mass + momentum * (mass - previous_counts), 0.0)
            tl.store(cache_pointers, extrapolated_counts, is_valid[:, None] & (k < width)[None, :])
        if BY_WORD:
            normalizer = length * tl.log(tl.maximum(length - 1, 1.0) + alpha_sum)
            score += tl.where(is_valid, tl.sum(log_likelihoods, 1) - normalizer, 0.0)
            doc_exposure = _estimate_prior_draws(length, alpha_sum) / alpha_sum
            exposure += tl.where(is_valid, doc_exposure, 0.0)
            draws += tl.where(is_valid[:, None], _estimate_prior_draws(mass, alpha[None, :]), 0.0)
        else:
            row_pointers = counts + doc[:, None] * width + k[None, :]
            tl.store(row_pointers, mass, is_valid[:, None] & (k < width)[None, :])
    _store_sums(sums, score, exposure, draws, width, k)


@triton.jit(do_not_specialize=["n_docs", "n_long"])
def _average_over_main_topic(
    order: tl.tensor,
    n_docs: tl.tensor,
    indptr: tl.tensor,
    indices: tl.tensor,
    values: tl.tensor,
    words: tl.tensor,
    topics: tl.tensor,
    inverse_marginals: tl.tensor,
    prior: tl.tensor,
    width: tl.tensor,
    counts: tl.tensor,
    scales: tl.tensor,
    sums: tl.tensor,
    n_long: tl.tensor,
    DOCS: tl.constexpr,
    TOPICS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Update the very short documents, which follow the first `n_long` in `order`."""
    k, lane = tl.arange(0, TOPICS), tl.arange(0, _MAIN_TOPIC_MAX_TOKENS)[None, :]
    alpha = tl.load(prior + k, k < width, 0.0)
    alpha_sum = tl.sum(alpha)
    main_probability = 1 / tl.sqrt(1 + alpha_sum)
    redraw_probability = tl.maximum(1 - main_probability, _MIN_REDRAW_PROBABILITY)
    score, exposure = tl.zeros((DOCS,), tl.float32), tl.zeros((DOCS,), tl.float32)
    draws = tl.zeros((DOCS, TOPICS), tl.float32)
    for start in range(n_long + tl.program_id(0) * DOCS, n_docs, tl.num_programs(0) * DOCS):
        _doc, first_entry, n_entries, is_valid = load_documents(order, n_docs, indptr, start, DOCS)
        mask, entry = lane < n_entries[:, None], first_entry[:, None] + lane
        block_word, word, count = load_entries(entry, mask, indices, values, words)
        length = tl.sum(count, 1)
        is_valid = is_valid & (length <= _MAIN_TOPIC_MAX_TOKENS)
        mask = mask & is_valid[:, None]
        count = tl.where(mask, count, 0.0)
        probability = load_rows(topics, word, mask, width, k)
        inverse_marginal = tl.load(inverse_marginals + word, mask, 0.0)
        lift = probability * (inverse_marginal * alpha_sum * main_probability)[:, :, None]
        lift = tl.minimum(lift, _MAX_LIFT) + redraw_probability
        main_weight = alpha[None, :] * tl.exp(tl.sum(tl.log(lift) * count[:, :, None], 1))
        evidence = tl.sum(main_weight, 1)
        main_weight = main_weight / evidence[:, None]
        redraw_mass = main_weight[:, None, :] * redraw_probability / lift
        joint = probability * alpha[None, None, :]
        from_prior = joint * (tl.sum(redraw_mass, 2) * inverse_marginal)[:, :, None]
        expected_counts = (main_weight[:, None, :] - redraw_mass + from_prior) * count[:, :, None]
        expected_counts = tl.where(mask[:, :, None], expected_counts, 0.0)
        _add_counts(counts, scales, expected_counts, entry, block_word, width, k)
        surprisal = tl.sum(tl.where(mask, tl.log(inverse_marginal * alpha_sum) * count, 0.0), 1)
        score += tl.where(is_valid, tl.log(evidence / alpha_sum) - surprisal, 0.0)
        exposure += tl.where(is_valid, (1 + length * redraw_probability) / alpha_sum, 0.0)
        doc_draws = tl.sum(from_prior * count[:, :, None], 1) + main_weight
        draws += tl.where(is_valid[:, None], doc_draws, 0.0)
    _store_sums(sums, score, exposure, draws, width, k)


@triton.jit
def _compute_initial_scales(
    probability: tl.tensor,
    initial_mass: tl.tensor,
    inverse_marginals: tl.tensor,
    word: tl.tensor,
    mask: tl.tensor,
    WARM: tl.constexpr,
) -> tl.tensor:
    """Compute the factors that normalize the initial responsibilities of a tile of entries."""
    if WARM:
        scale = 1 / tl.where(mask, tl.sum(probability * initial_mass[:, None, :], 2), 1.0)
    else:
        scale = tl.load(inverse_marginals + word, mask, 0.0)
    return scale


@triton.jit
def _add_counts(
    counts: tl.tensor,
    scales: tl.tensor,
    expected_counts: tl.tensor,
    entry: tl.tensor,
    block_word: tl.tensor,
    width: tl.tensor,
    k: tl.tensor,
) -> None:
    """Add a tile's expected counts atomically as integers, so that their order does not matter.

    A dither in [0, 1), derived from the entry index, is added before truncation. That makes the
    rounding unbiased, and most small counts become zero and need no atomic addition.
    """
    dither = ((entry * _DITHER_MULTIPLIER) & (_DITHER_MODULUS - 1)).to(tl.float32) / _DITHER_MODULUS
    scaled = expected_counts * tl.load(scales + block_word)[:, :, None]
    quantized = (scaled + dither[:, :, None]).to(tl.int32)
    pointers = counts + block_word.to(tl.int64)[:, :, None] * width + k[None, None, :]
    tl.atomic_add(pointers, quantized, (expected_counts > 0) & (quantized > 0), sem="relaxed")


@triton.jit
def _estimate_prior_draws(count: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    """Estimate how many of a topic's `count` tokens in a document were drawn from the prior."""
    presence = tl.minimum(count, 1.0)
    repeats = tl.log((tl.maximum(count, 1.0) + alpha - 0.5) / (alpha + 0.5))
    return presence * presence * (alpha * repeats + 1)


@triton.jit
def _store_sums(
    sums: tl.tensor,
    score: tl.tensor,
    exposure: tl.tensor,
    draws: tl.tensor,
    width: tl.tensor,
    k: tl.tensor,
) -> None:
    """Write this program's row of `sums`: the score, the exposure, and each topic's draws."""
    row_pointer = sums + tl.program_id(0) * (2 + width)
    tl.store(row_pointer, tl.sum(score))
    tl.store(row_pointer + 1, tl.sum(exposure))
    tl.store(row_pointer + 2 + k, tl.sum(draws, 0), k < width)
