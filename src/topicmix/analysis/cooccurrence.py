"""Co-occurrence of topics in documents.

Proportions sum to one, so even unrelated topics are negatively correlated. If documents draw topic
weights independently and normalize them, as in a Dirichlet distribution, the mean product of two
topics' proportions factorizes into one number per topic. Each pair is compared with the factors
that best fit all pairs.
"""

import numpy as np
import polars as pl

from topicmix.analysis.statistics import compute_gram_matrix, repartition_for_sums
from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned

_MIN_TOPICS = 4  # With three topics, the three factors fit the three pairs exactly.
_N_ITERATIONS = 500  # Each takes microseconds.
_EPSILON = 1e-30


def compute_cooccurrence(
    proportions: Partitioned[Array], is_nonempty: Partitioned[Array], names: list[str]
) -> pl.DataFrame:
    """Build the table of `Analysis.cooccurrence` from (n_documents, n_topics) `proportions`."""
    if len(names) < _MIN_TOPICS:
        raise InputError(
            f"Co-occurrence needs {_MIN_TOPICS} topics or more, got {len(names)}. With fewer, the "
            "constraint that proportions sum to 1 explains every correlation."
        )
    products = compute_gram_matrix(repartition_for_sums(proportions, len(names)), is_nonempty)
    totals = products.sum(1)  # since each document's proportions sum to one
    deviations = np.sqrt(np.maximum(np.diag(products) - totals**2 / totals.sum(), _EPSILON))
    expected = _fit_independence_model(totals - np.diag(products))

    first_topics, second_topics = np.triu_indices(len(names), 1)
    observed = products[first_topics, second_topics]
    expected = expected[first_topics, second_topics]
    excess = (observed - expected) / (deviations[first_topics] * deviations[second_topics])
    table = {
        "topic": first_topics,
        "name": pl.Series(names).gather(first_topics),
        "other": second_topics,
        "other_name": pl.Series(names).gather(second_topics),
        "lift": observed / np.maximum(expected, _EPSILON),
        "correlation": np.clip(excess, -1, 1),
    }
    return pl.DataFrame(table).sort("correlation", descending=True, maintain_order=True)


def _fit_independence_model(row_sums: Array) -> Array:
    """Return the rank-one matrix whose rows, without the diagonal, sum to `row_sums`."""
    row_sums = np.maximum(row_sums, _EPSILON)
    factors = np.sqrt(row_sums)
    for _ in range(_N_ITERATIONS):
        # The square root halves the step in log space, which prevents oscillation.
        factors = np.sqrt(factors * row_sums / np.maximum(factors.sum() - factors, _EPSILON))
    return np.outer(factors, factors)
