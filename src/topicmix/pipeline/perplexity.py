"""Held-out perplexity of any model, by predicting a document's alternate tokens from the rest."""

import math
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.threads import limit_blas_threads
from topicmix.kernels.matrices import get_nonempty_mask
from topicmix.models.base import TopicEstimator
from topicmix.models.candidate_models import CandidateModel, replace_values
from topicmix.models.count_models import CountEstimator, score_completion, split_alternate_tokens
from topicmix.models.sampling import sample_row_indices
from topicmix.models.split_merge import DOCS_PER_HELD_OUT
from topicmix.models.topic_count_search import check_can_hold_out
from topicmix.models.validation import clean_counts

_MIN_SAMPLE_DOCUMENTS = 3000  # regardless of their length
_PRIOR_SUM = 1.0  # a sparse prior: about one topic per document


class Perplexity(NamedTuple):
    """A perplexity, and its standard error from the variation between documents."""

    value: float
    error: float

    @classmethod
    def from_scores(cls, scores: Array, token_counts: Array) -> Self:
        """Aggregate each document's log probability of its hidden tokens, and their number."""
        if token_counts.sum() < 1e-6:
            raise InputError("Perplexity needs a document with at least two known tokens.")
        mean = scores.sum() / token_counts.sum()
        error = math.sqrt(np.square(scores - mean * token_counts).sum()) / token_counts.sum()
        return cls(math.exp(-mean), float(math.exp(-mean) * error))


def sample_held_out_rows(
    counts: Partitioned[sp.csr_matrix],
    rng: np.random.Generator,
    n_entries: int,
    max_documents: float = np.inf,
) -> tuple[Array, int]:
    """Sample nonempty documents with about `n_entries` entries in total.

    Return their indices in random order, and the number to hold out: the first fifth.
    """
    nonempty_rows = np.flatnonzero(counts.map(get_nonempty_mask).to_memory())
    check_can_hold_out(len(nonempty_rows))
    sample_size = n_entries * len(counts) / max(counts.map(attrgetter("nnz")).reduce(sum), 1)
    sample_size = min(max(sample_size, _MIN_SAMPLE_DOCUMENTS), max_documents)
    rows = nonempty_rows[sample_row_indices(len(nonempty_rows), sample_size, rng)]
    return rows, len(rows) // DOCS_PER_HELD_OUT


def compute_held_out_perplexity(
    estimator: TopicEstimator, features: Matrix, counts: sp.csr_matrix, n_held_out: int
) -> Perplexity:
    """Score the first `n_held_out` rows, which `estimator` must not have been fitted on."""
    if isinstance(estimator, CountEstimator):
        return Perplexity.from_scores(*estimator.score_completions(features[:n_held_out]))
    # `transform` returns a data frame if scikit-learn's `transform_output` is set.
    proportions = np.asarray(estimator.transform(features[n_held_out:]))
    return compute_proxy_perplexity(proportions, counts[n_held_out:], counts[:n_held_out])


def compute_proxy_perplexity(
    proportions: Array, counts: sp.csr_matrix, held_out: sp.csr_matrix
) -> Perplexity:
    """Score a model without word probabilities, on a scale comparable with a count model's.

    Each topic gets the word `counts` of the training documents, weighted by their `proportions`.
    `held_out` is then completed as in LDA, ignoring words that are not in `counts`.
    """
    held_out, is_known = clean_counts(held_out), counts.getnnz(0) > 0
    held_out = replace_values(held_out, held_out.data * is_known[held_out.indices])[:, is_known]
    table = (counts[:, is_known].T @ proportions).astype(np.float32)
    sizes = proportions.sum(0, dtype=float) + 1
    candidate = CandidateModel(table, _PRIOR_SUM * sizes / sizes.sum())
    with limit_blas_threads():
        scores = score_completion(candidate, split_alternate_tokens(held_out))
    return Perplexity.from_scores(scores.scores, scores.target_sizes)
