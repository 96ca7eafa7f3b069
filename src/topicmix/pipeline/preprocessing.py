"""From the user's input to word counts: partitioning, cleaning, passage splitting and counting."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from operator import attrgetter, itemgetter
from typing import NamedTuple, Self, TypeVar

import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import ArrayLike

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.execution.dispatch import choose_executor
from topicmix.execution.executor import DaskClient, DaskCollection
from topicmix.execution.partitioned import Partitioned, find_balanced_boundaries
from topicmix.execution.progress import Progress
from topicmix.features.featurizer import FeatureInput
from topicmix.features.frequencies import DocumentFrequencies, count_document_frequencies
from topicmix.io.dataset import PartitionedDataset, Scan, scan
from topicmix.kernels.matrices import normalize
from topicmix.models.validation import choose_partition_count, estimate_row_costs
from topicmix.pipeline.fitted_model import FittedModel
from topicmix.pipeline.registry import EMBEDDING_MODEL
from topicmix.pipeline.settings import ModelSettings
from topicmix.text.cleaning.cleaner import clean_documents
from topicmix.text.cleaning.training_weights import compute_training_weights
from topicmix.text.documents import Counts, Documents, require_texts
from topicmix.text.partitions import partition_documents
from topicmix.text.passages import split_passages
from topicmix.text.vectorizer import (
    Vectorizer,
    clean_training_corpus,
    count_partition_words,
    fit_vectorizer,
    get_vocabulary,
)
from topicmix.text.vocabulary import WordCounts

# Texts or token lists in any list or column, counts, files, or a Dask bag or column.
DocumentSource = (
    Iterable[str | Sequence[str] | None]
    | Counts
    | Scan
    | PartitionedDataset
    | os.PathLike[str]
    | DaskCollection
)
_Rows = TypeVar("_Rows", Array, sp.csr_matrix)


class CountedPassages(NamedTuple):
    """Passages with their word counts. No document spans two partitions of `counts`."""

    texts: Partitioned[Documents]
    counts: Partitioned[sp.csr_matrix]
    unknown_counts: Partitioned[Array]  # out-of-vocabulary tokens, without stop words
    passage_counts: Partitioned[Array] | None  # by document, or None if documents are not split
    # Training weights: lower for huge passages, zero for surplus duplicates, or None if all are 1.
    weights: Partitioned[Array] | None = None

    def repartition_evenly(self, width: int) -> Self:
        """Repartition by equal cost, at boundaries that do not depend on how the data was read.

        `width`, the number of topics plus dense features, adds to the cost of each row.
        """
        costs = self.counts.map(partial(estimate_row_costs, n_topics=width))
        boundaries = find_balanced_boundaries(self.sum_by_document(costs), choose_partition_count)
        passage_counts = self.passage_counts
        if passage_counts is not None:
            passage_counts = passage_counts.repartition(boundaries)
            boundaries = np.cumsum([0, *passage_counts.map(np.sum).collect()]).tolist()
        return self._replace(
            counts=self.counts.repartition(boundaries),
            unknown_counts=self.unknown_counts.repartition(boundaries),
            passage_counts=passage_counts,
        )

    def sum_by_document(self, rows: Partitioned[_Rows]) -> Partitioned[_Rows]:
        """Sum `rows`, which has a row per passage and is partitioned like `counts`, by document."""
        if self.passage_counts is None:
            return rows
        # Give the passage partitions the documents' sizes, so that `map` can pair them.
        sizes = self.passage_counts.sizes
        aligned: Partitioned[_Rows] = Partitioned(rows.executor, rows.items, sizes)
        return aligned.map(_sum_passage_rows, self.passage_counts)

    def average_by_document(self, proportions: Partitioned[Array]) -> Partitioned[Array]:
        """Average each document's passage proportions, weighted by token count."""
        if self.passage_counts is None:
            return proportions
        topic_counts = proportions.map(_scale_by_token_count, self.counts)
        return self.sum_by_document(topic_counts).map(_normalize_rows)


class CountedCorpus(NamedTuple):
    """Preprocessed documents, with the vectorizer and frequencies that their counts refer to."""

    passages: CountedPassages
    vectorizer: Vectorizer
    frequencies: DocumentFrequencies
    embeddings: ArrayLike | None

    def make_feature_input(
        self, settings: ModelSettings, n_topics: int, progress: Progress
    ) -> tuple[CountedPassages, FeatureInput]:
        """Repartition the passages for `n_topics`. Return them, and the featurizer's input."""
        if self.embeddings is not None and not settings.spec.featurizer.accepts_embeddings:
            raise InputError(f"embeddings need model={EMBEDDING_MODEL!r}, got {settings.model!r}.")
        passages = self.passages.repartition_evenly(n_topics + settings.spec.featurizer.dense_width)
        return passages, FeatureInput(
            texts=passages.texts,
            counts=passages.counts,
            weights=passages.weights,
            frequencies=self.frequencies,
            vectorizer=self.vectorizer,
            embeddings=self.embeddings,
            n_jobs=settings.n_jobs,
            device=settings.device,
            progress=progress,
        )


def open_dataset(
    documents: DocumentSource, n_jobs: int | None, client: DaskClient | None
) -> PartitionedDataset:
    """Read files or partition in-memory documents. Without files, ids are row indices from 0."""
    if isinstance(documents, os.PathLike):
        documents = scan(documents)
    if isinstance(documents, Scan):
        documents = documents.open(choose_executor(None, n_jobs, client, streaming=True))
    if isinstance(documents, PartitionedDataset):
        return documents
    partitioned = partition_documents(documents, choose_executor(documents, n_jobs, client))
    row_ranges = partitioned.get_row_ranges()
    ids, columns = row_ranges.map(_make_row_ids), row_ranges.map(_make_empty_frame)
    return PartitionedDataset(partitioned, ids, columns, [], [], [], [])


def get_documents(dataset: PartitionedDataset) -> Partitioned[Documents]:
    """Return a dataset's documents, in enough partitions to keep the threads or workers busy."""
    return partition_documents(dataset.documents, dataset.documents.executor)


def preprocess_for_fit(
    documents: Partitioned[Documents],
    settings: ModelSettings,
    vectorizer: Vectorizer,
    embeddings: ArrayLike | None,
    previous: DocumentFrequencies | None = None,
) -> CountedCorpus:
    """Clean, split and count documents, and compute their training weights and frequencies.

    `vectorizer` is fitted in place or, in an update, extended along with `previous`.
    """
    is_update = previous is not None
    cleaned = clean_training_corpus(documents, vectorizer, is_update)
    texts, passage_counts = _split_documents(cleaned.documents, settings.passage_words)
    word_counts = fit_vectorizer(cleaned._replace(documents=texts), vectorizer, is_update)
    passages = CountedPassages(texts, *_persist_counts(word_counts), passage_counts)
    if cleaned.cleaner is not None:
        weights = compute_training_weights(passages.counts)
        vectorizer.removed_ = [*vectorizer.removed_, *weights.format_lines()]
        passages = passages._replace(weights=weights.weights)
    frequencies = count_document_frequencies(passages.counts, previous)
    return CountedCorpus(passages, vectorizer, frequencies, embeddings)


def preprocess_for_prediction(
    documents: Partitioned[Documents], model: FittedModel, embeddings: ArrayLike | None
) -> CountedCorpus:
    """Clean, split and count new documents with a model's fitted vectorizer."""
    cleaned = documents.map(clean_documents, get_vocabulary(model.vectorizer).cleaner)
    if not model.featurizer.columns_are_words:  # The encoder reads the texts too.
        cleaned = cleaned.persist()
    texts, passage_counts = _split_documents(cleaned, model.settings.passage_words)
    word_counts = texts.map(count_partition_words, model.vectorizer)
    passages = CountedPassages(texts, *_persist_counts(word_counts), passage_counts)
    return CountedCorpus(passages, model.vectorizer, model.frequencies, embeddings)


def _make_row_ids(rows: range) -> pl.Series:
    return pl.int_range(rows.start, rows.stop, eager=True)


def _make_empty_frame(rows: range) -> pl.DataFrame:
    return pl.DataFrame()


def _split_documents(
    documents: Partitioned[Documents], passage_words: int | None
) -> tuple[Partitioned[Documents], Partitioned[Array] | None]:
    """Return the passages and their number per document, or without `passage_words` the input."""
    if passage_words is None:
        return documents, None
    split = documents.map(_split_partition, passage_words).persist()
    passage_counts = split.map(itemgetter(1)).persist()
    sizes = map(int, passage_counts.map(np.sum).collect())
    return Partitioned(split.executor, split.map(itemgetter(0)).items, sizes), passage_counts


def _split_partition(documents: Documents, n_words: int) -> tuple[pl.Series, Array]:
    passages, document_indices = split_passages(require_texts(documents, "Passages"), n_words)
    return passages, np.bincount(document_indices)


def _persist_counts(
    word_counts: Partitioned[WordCounts],
) -> tuple[Partitioned[sp.csr_matrix], Partitioned[Array]]:
    word_counts = word_counts.persist()
    return word_counts.map(attrgetter("matrix")), word_counts.map(attrgetter("unknown_counts"))


def _sum_passage_rows(rows: _Rows, passage_counts: Array) -> _Rows:
    indptr = np.r_[0, np.cumsum(passage_counts)]
    csr_arrays = np.ones(indptr[-1], int), np.arange(indptr[-1]), indptr
    return sp.csr_matrix(csr_arrays, (len(passage_counts), indptr[-1])) @ rows


def _scale_by_token_count(proportions: Array, counts: sp.csr_matrix) -> Array:
    return proportions * (np.asarray(counts.sum(1)) + 1e-9)  # An empty document keeps its prior.


def _normalize_rows(sums: Array) -> Array:
    return normalize(sums, "l1") if len(sums) else sums
