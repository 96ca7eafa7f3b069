"""The kernels of the embedding model: top-k search, token pooling, and landmarks.

`features/landmarks.py` describes how landmarks are used.
"""

import math

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper, kernel

_TOP_K_BATCH_SIZE = 16

# The coordinates of unit vectors are rounded to multiples of this. Every partial sum of their dot
# product is then an integer below 2**24 times `GRID_STEP**2`, which is exact in float32. So BLAS
# gives bitwise identical rows for any thread count and any batch.
GRID_STEP = 2.0**-11

_MIN_COSINE_DISTANCE = 0.02  # the lower bound of 1 - cosine to a text's nearest landmark
_TWO_MEANS_ITERATIONS = 4  # Further iterations reassign few rows.

# Some landmark always matches a text's residual weakly. So the second component has weight 0 up to
# the first of these ratios to the main component, and full weight from the second. The median
# ratio is 0.3 for banking questions, and 0.57 for concatenated pairs of them.
_MIN_RATIO, _FULL_WEIGHT_RATIO = 0.3, 0.6


def find_top_k(scores: Array, k: int) -> Array:
    """Find the columns of each row's `k` largest scores, in descending order of score.

    `scores` is finite float32, with at least `k` columns.
    """
    n_rows, n_columns = scores.shape
    top_scores = np.full((n_rows, k), -np.inf, np.float32)
    columns = np.zeros((n_rows, k), np.int64)
    update_top_k_rows(scores, np.arange(n_rows), np.arange(n_columns), top_scores, columns)
    return columns


@kernel
def update_top_k_rows(
    scores: Array, rows: Array, ids: Array, top_scores: Array, top_ids: Array
) -> None:
    """Apply `_update_top_k` to the given `rows` of the lists, which have shape (n_rows, k).

    `scores` has shape (len(rows), n_candidates), and all rows share the candidates' `ids`.
    """
    for i, row in enumerate(rows):
        _update_top_k(scores[i], ids, top_scores[row], top_ids[row])


@helper
def _update_top_k(scores: Array, ids: Array, top_scores: Array, top_ids: Array) -> None:
    """Merge candidates into a descending top-k list in place. Ties keep the earlier candidate.

    `scores` and `ids` have shape (n_candidates,), and the list has shape (k,), with -inf in empty
    slots. Few candidates beat its minimum, so most are rejected in batches.
    """
    for start in range(0, len(scores), _TOP_K_BATCH_SIZE):
        stop = min(start + _TOP_K_BATCH_SIZE, len(scores))
        is_full_batch = stop - start == _TOP_K_BATCH_SIZE
        if is_full_batch and not _has_score_above(scores, start, top_scores[-1]):
            continue
        for candidate in range(start, stop):
            if scores[candidate] > top_scores[-1]:
                _insert_sorted(scores[candidate], ids[candidate], top_scores, top_ids)


@helper
def _has_score_above(scores: Array, start: int, threshold: float) -> bool:
    """Test one batch of scores, in a fixed-length branchless loop that auto-vectorizes."""
    is_above = False
    for i in range(_TOP_K_BATCH_SIZE):
        is_above |= scores[np.uint64(start + i)] > threshold
    return is_above


@helper
def _insert_sorted(score: float, candidate_id: int, top_scores: Array, top_ids: Array) -> None:
    index = len(top_scores) - 1
    while index and top_scores[index - 1] < score:
        top_scores[index], top_ids[index] = top_scores[index - 1], top_ids[index - 1]
        index -= 1
    top_scores[index], top_ids[index] = score, candidate_id


@kernel
def pool_token_vectors(token_vectors: Array, tokens: Array, lengths: Array, out: Array) -> None:
    """Write the normalized sum of each text's token vectors to `out`, of shape (n_texts, width).

    `tokens` concatenates the texts' row indices into `token_vectors`, and `lengths` counts them. A
    zero sum stays zero. Sums run in token order, so a text's result is bitwise independent of the
    other texts.
    """
    width = token_vectors.shape[1]
    vector_sum = np.empty(width, np.float64)
    start = 0
    for row, length in enumerate(lengths):
        vector_sum[:] = 0.0
        for token in tokens[start : start + length]:
            for column in range(width):
                vector_sum[column] += token_vectors[token, column]
        start += length
        squared_norm = 0.0
        for column in range(width):
            squared_norm += vector_sum[column] * vector_sum[column]
        scale = 1.0 / np.sqrt(squared_norm) if squared_norm > 0.0 else 0.0
        for column in range(width):
            out[row, column] = vector_sum[column] * scale


@kernel
def quantize_directions(vectors: Array, center: Array) -> Array:
    """Normalize the float32 rows of `vectors - center`, rounded to multiples of `GRID_STEP`.

    The rounding makes their dot products exact.
    """
    directions = np.empty_like(vectors)
    for row, direction in enumerate(directions):
        for i in range(len(center)):
            direction[i] = vectors[row, i] - center[i]
        _scale_to_norm(direction, 1 / GRID_STEP)
        for i in range(len(center)):
            direction[i] = np.rint(direction[i]) * np.float32(GRID_STEP)
    return directions


@kernel
def multiply_few_rows(rows: Array, matrix: Array) -> Array:
    """Compute `rows @ matrix` on the calling thread. BLAS is faster for many rows."""
    product = np.zeros((len(rows), matrix.shape[1]), np.float32)
    for row in range(len(rows)):
        for i in range(len(matrix)):
            _add_scaled(product[row], matrix[i], rows[row, i])
    return product


@kernel
def find_unique_rows(vectors: Array, projections: Array, order: Array, tolerance: float) -> Array:
    """Find the first row of each set of vectors within `tolerance` of each other, in any order.

    `projections` holds the rows' dot products with one unit vector, and `order` is its argsort.
    Duplicates are adjacent in that order, so each row needs only a few comparisons.
    """
    representatives, first_rows, n_sets = np.empty_like(order), np.empty_like(order), 0
    for row in order:
        for i in range(n_sets - 1, -2, -1):
            if i < 0 or projections[row] - projections[representatives[i]] > tolerance:
                representatives[n_sets] = first_rows[n_sets] = row
                n_sets += 1
                break
            if _is_duplicate(vectors[row], vectors[representatives[i]], tolerance):
                first_rows[i] = min(first_rows[i], row)
                break
    return first_rows[:n_sets]


@helper
def _is_duplicate(a: Array, b: Array, tolerance: float) -> bool:
    squared_distance = 0.0
    for i in range(len(a)):
        squared_distance += (a[i] - b[i]) ** 2
        if squared_distance > tolerance**2:
            return False
    return True


@kernel
def split_into_groups(points: Array, min_size: int, max_size: int) -> Array:
    """Bisect unit vectors recursively by two-means, and return each point's group index.

    Group sizes lie between `min_size` and `max_size`. Requires `len(points) >= min_size` and
    `max_size >= 2 * min_size - 1`.
    """
    groups, n_groups = np.zeros(len(points), np.int64), 0
    stack = [np.arange(len(points))]
    while stack:
        rows = stack.pop()
        if len(rows) <= max_size:
            groups[rows] = n_groups
            n_groups += 1
            continue
        margins = _compute_two_means_margins(points, rows)
        order = np.argsort(margins, kind="mergesort")
        split_index = int(np.searchsorted(margins[order], 0))
        if split_index == 0 or split_index == len(rows):  # All the points are identical.
            split_index = len(rows) // 2
        split_index = min(max(split_index, min_size), len(rows) - min_size)
        stack.append(rows[order[:split_index]])
        stack.append(rows[order[split_index:]])
    return groups


@kernel
def _compute_two_means_margins(points: Array, rows: Array) -> Array:
    """Compute each row's similarity to the second of two means, minus that to the first."""
    means, margins = np.zeros((2, points.shape[1]), np.float32), np.empty(len(rows))
    # The initial means are the point farthest from the first row, and the one farthest from that.
    farthest = rows[0]
    for side in range(2):
        for i, row in enumerate(rows):
            margins[i] = _compute_dot_product(points[row], points[farthest])
        farthest = rows[margins.argmin()]
        _add_scaled(means[side], points[farthest], 1)
    for _ in range(_TWO_MEANS_ITERATIONS):
        _scale_to_norm(means[0], 1)
        _scale_to_norm(means[1], 1)
        mean_difference = means[1] - means[0]
        means[:] = 0
        for i, row in enumerate(rows):
            margins[i] = _compute_dot_product(points[row], mean_difference)
            _add_scaled(means[int(margins[i] >= 0)], points[row], 1)
    return margins


@kernel
def compute_landmark_features(
    vectors: Array,
    cosines: Array,
    means: Array,
    points: Array,
    landmark_cosines: Array,
    n_neighbors: int,
    sharpness: float,
    second_weight: float,
) -> Array:
    """Represent each text as a weighted sum of landmark points, of shape (n_texts, n_features).

    The main component is the weighted mean of the nearest landmarks. The second is computed
    likewise from the residual, and a least-squares fit gives their ratio.

    `vectors` has unit or zero rows. `cosines` has shape (n_texts, n_landmarks). `landmark_cosines`,
    of shape (n_landmarks, n_landmarks), is read only if `second_weight` is nonzero. The other
    arguments are fields of `Landmarks`.

    A row's norm is the text's cosine with its nearest landmark's mean, times the norm of the main
    component, and at least `GRID_STEP`. Zero vectors give zero rows.
    """
    features = np.zeros((len(vectors), points.shape[1]), np.float32)
    ids, second_point = np.arange(len(points)), np.empty(points.shape[1], np.float32)
    main_ids, second_ids = np.zeros((2, n_neighbors), np.int64)
    main_weights, second_weights = np.zeros((2, n_neighbors), np.float32)
    main_cosines, residuals = np.zeros((2, len(points)), np.float32)
    for text, vector in enumerate(vectors):
        if _compute_dot_product(vector, vector) == 0:
            continue
        text_cosines, feature = cosines[text], features[text]
        _find_neighbors(text_cosines, 1.0, ids, sharpness, main_weights, main_ids)
        _sum_weighted_rows(feature, points, main_ids, main_weights)
        agreement = min(math.sqrt(_compute_dot_product(feature, feature)) / main_weights.sum(), 1)

        if second_weight:
            main_weights /= _compute_blend_norm(landmark_cosines, main_ids, main_weights)
            main_projection = _sum_weighted_values(text_cosines, main_ids, main_weights)
            _sum_weighted_rows(main_cosines, landmark_cosines, main_ids, main_weights)
            for i in range(len(text_cosines)):
                residuals[i] = text_cosines[i] - np.float32(main_projection) * main_cosines[i]
            residual_norm = math.sqrt(max(1 - main_projection**2, 1e-6))
            _find_neighbors(residuals, residual_norm, ids, sharpness, second_weights, second_ids)
            second_weights /= _compute_blend_norm(landmark_cosines, second_ids, second_weights)
            second_projection = _sum_weighted_values(text_cosines, second_ids, second_weights)
            overlap = _sum_weighted_values(main_cosines, second_ids, second_weights)

            main_coefficient = main_projection - overlap * second_projection
            second_coefficient = second_projection - overlap * main_projection
            ratio = min(second_coefficient / max(main_coefficient, 1e-3), 1)
            confidence = min((ratio - _MIN_RATIO) / (_FULL_WEIGHT_RATIO - _MIN_RATIO), 1)
            if confidence > 0:
                _sum_weighted_rows(second_point, points, second_ids, second_weights)
                _scale_to_norm(second_point, 1)
                _scale_to_norm(feature, 1)
                _add_scaled(feature, second_point, second_weight * confidence * ratio)

        mean = means[main_ids[0]]
        mean_norm = math.sqrt(_compute_dot_product(mean, mean) + 1e-30)
        nearest_cosine = _compute_dot_product(vector, mean) / mean_norm
        _scale_to_norm(feature, max(nearest_cosine * agreement, GRID_STEP))
    return features


@helper
def _find_neighbors(
    products: Array, norm: float, ids: Array, sharpness: float, weights: Array, neighbors: Array
) -> None:
    """Fill `neighbors` with the `ids` of a vector's nearest landmarks, and fill their `weights`.

    Weights decay with the distance relative to the nearest one's, which adapts to local density.
    """
    for i in range(len(weights)):
        weights[i] = -np.inf
    _update_top_k(products, ids, weights, neighbors)
    max_product = weights[0]
    min_distance = max(norm - max_product, _MIN_COSINE_DISTANCE * norm)
    for i in range(len(weights)):
        weights[i] = math.exp(sharpness * (weights[i] - max_product) / min_distance)


@helper
def _compute_blend_norm(cosines: Array, ids: Array, weights: Array) -> np.float32:
    """Compute the norm of a weighted sum of the landmarks `ids`, from all landmarks' `cosines`."""
    squared_norm = 0.0
    for i in range(len(ids)):
        squared_norm += weights[i] * _sum_weighted_values(cosines[ids[i]], ids, weights)
    return np.float32(math.sqrt(max(squared_norm, 1e-12)))


@helper
def _sum_weighted_rows(out: Array, matrix: Array, rows: Array, weights: Array) -> None:
    for i in range(len(out)):
        out[i] = 0
    for i in range(len(rows)):
        _add_scaled(out, matrix[rows[i]], weights[i])


@helper
def _sum_weighted_values(values: Array, indices: Array, weights: Array) -> float:
    total = 0.0
    for i in range(len(indices)):
        total += weights[i] * values[indices[i]]
    return total


@helper
def _compute_dot_product(a: Array, b: Array) -> float:
    """Compute `a @ b` with four independent accumulators."""
    sum0 = sum1 = sum2 = sum3 = 0.0
    unrolled_length = len(a) - len(a) % 4
    for i in range(0, unrolled_length, 4):
        sum0 += a[i] * b[i]
        sum1 += a[i + 1] * b[i + 1]
        sum2 += a[i + 2] * b[i + 2]
        sum3 += a[i + 3] * b[i + 3]
    for i in range(unrolled_length, len(a)):
        sum0 += a[i] * b[i]
    return (sum0 + sum1) + (sum2 + sum3)


@helper
def _add_scaled(out: Array, row: Array, weight: float) -> None:
    factor = np.float32(weight)
    for i in range(len(out)):
        out[i] += factor * row[i]


@helper
def _scale_to_norm(vector: Array, norm: float) -> None:
    factor = np.float32(norm / max(math.sqrt(_compute_dot_product(vector, vector)), 1e-30))
    for i in range(len(vector)):
        vector[i] *= factor
