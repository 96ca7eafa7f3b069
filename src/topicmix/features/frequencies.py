"""Document frequencies, accumulated over a fit and its updates."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned, sum_fields
from topicmix.kernels.matrices import compute_idf, get_nonempty_mask


class DocumentFrequencies(NamedTuple):
    """The number of nonempty documents or passages, and each word's idf.

    Every model keeps them, because seeds and embeddings need tf-idf too.
    """

    n_documents: int
    idf: Array

    def to_counts(self) -> Array:
        """Recover each word's document frequency from `idf`, the only form in the model file."""
        counts = np.rint((1 + self.n_documents) * np.exp(1 - self.idf) - 1)
        return np.clip(counts, 0, self.n_documents)


class _DocumentCounts(NamedTuple):
    n_documents: int
    by_word: Array


def count_document_frequencies(
    counts: Partitioned[sp.csr_matrix], previous: DocumentFrequencies | None = None
) -> DocumentFrequencies:
    """Count the documents that contain each word, and add `previous`, which may lack new words."""
    totals: _DocumentCounts = counts.map(_count_partition).reduce(sum_fields)
    if previous:
        by_word = previous.to_counts()
        by_word = np.pad(by_word, (0, len(totals.by_word) - len(by_word)))
        totals = sum_fields([_DocumentCounts(previous.n_documents, by_word), totals])
    return DocumentFrequencies(totals.n_documents, compute_idf(*totals))


def _count_partition(counts: sp.csr_matrix) -> _DocumentCounts:
    n_documents = int(np.count_nonzero(get_nonempty_mask(counts)))
    return _DocumentCounts(n_documents, counts.getnnz(0).astype(np.int64))
