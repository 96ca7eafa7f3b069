"""Prediction results, in memory or in partitions, and the tables that are built from them."""

import re
import unicodedata
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.errors import check_integer
from topicmix.execution.fork_safety import check_polars_usable
from topicmix.execution.partitioned import Partitioned
from topicmix.io.frames import Frame
from topicmix.pipeline.typicality import NO_TOPIC, Labeler, make_topic_column

_MAX_FLOAT64_ELEMENTS = 2**24  # More proportions are stored as float32, to halve their size.
_MAX_COLUMN_NAME_LENGTH = 40  # characters taken from a topic's name
_THEME_COLUMNS = "theme", "theme_name"


class Inference(NamedTuple):
    """A model's results for some documents, with a row for each.

    Attributes
    ----------
    mixtures : ndarray of shape (n_documents, n_topics)
        The topic proportions.
    counts : sparse matrix of shape (n_documents, n_words)
        The counts of the known words.
    placed : ndarray of shape (n_documents,)
        False for an empty document, whose proportions are meaningless.
    ignored : float
        The number of tokens that are not in the vocabulary.
    familiarity : ndarray of shape (n_documents,)
        The fraction of each document's tokens that are in the vocabulary; or in the embedding
        model, its typicality. It is zero for a document of a dropped topic.
    labeller : Labeler
        The model's topic names and typicality threshold, for `table`.
    """

    mixtures: Array
    counts: sp.csr_matrix
    placed: Array
    ignored: float
    familiarity: Array
    labeller: Labeler

    def table(self, top: int | None = None) -> Frame:
        """Make the table that `TopicModel.export` writes, without the ids.

        Parameters
        ----------
        top : int, optional
            The number of topics to show per document, as `top_1`, `share_1`, `top_2` and so on.

        Returns
        -------
        DataFrame
            `topic`, `name` and `typicality` as from `TopicModel.assign`; `tokens`; in a model of
            many topics, `theme` and `theme_name`; and `topic_0`, `topic_1` and so on.
        """
        check_polars_usable()
        arrays = self.mixtures, self.counts, self.placed, self.familiarity, None
        has_integer_counts = not _has_fractions(self.counts)
        return Frame(_make_export_table(*arrays, self.labeller, has_integer_counts, top))


class Coverage(NamedTuple):
    """Totals of documents and tokens. `n_tokens` are in the vocabulary, and `n_ignored` are not."""

    n_documents: int
    n_empty: int
    n_tokens: float
    n_ignored: float
    has_integer_counts: bool

    @property
    def n_nonempty(self) -> int:
        return self.n_documents - self.n_empty

    @classmethod
    def from_counts(
        cls, counts: Partitioned[sp.csr_matrix], is_nonempty: Partitioned[Array], n_ignored: float
    ) -> Self:
        """Sum the totals over all partitions."""
        by_partition = counts.map(_count_coverage, is_nonempty).collect()
        n_empty, n_tokens, has_fractions = np.sum(by_partition, axis=0)
        return cls(len(is_nonempty), int(n_empty), float(n_tokens), n_ignored, not has_fractions)


class PartitionedInference(NamedTuple):
    """An `Inference` in partitions. Unless `is_persisted`, each use recomputes `proportions`.

    `base_typicality` is the fraction of a document's tokens that are in the vocabulary or, in the
    embedding model, its typicality. It is zero for a document of a dropped topic.
    """

    proportions: Partitioned[Array]
    counts: Partitioned[sp.csr_matrix]
    is_nonempty: Partitioned[Array]
    base_typicality: Partitioned[Array]
    coverage: Coverage
    is_persisted: bool = False
    cached_assignments: Partitioned[Array] | None = None

    def persist(self, n_topics: int) -> Self:
        """Compute and store the proportions, which have `n_topics` columns, for repeated use."""
        if self.is_persisted:
            return self
        dtype = "float32" if len(self.proportions) * n_topics > _MAX_FLOAT64_ELEMENTS else "float64"
        return self._replace(
            proportions=self.proportions.map(np.asarray, dtype).persist(),
            base_typicality=self.base_typicality.persist(),
            is_persisted=True,
        )

    def map_proportions(self, function: Callable[..., Array], *arguments: object) -> Self:
        """Apply `function(proportions, *arguments)` by partition, to reorder or merge topics."""
        proportions = self.proportions.map(function, *arguments)
        return self._replace(proportions=proportions, cached_assignments=None)

    def to_inference(self, labeler: Labeler) -> Inference:
        """Collect all partitions into memory."""
        return Inference(
            self.proportions.to_memory(),
            self.counts.to_memory(),
            self.is_nonempty.to_memory(),
            self.coverage.n_ignored,
            self.base_typicality.to_memory(),
            labeler,
        )

    def compute_shares(self) -> Array:
        """Compute each topic's mean proportion in the nonempty documents, or zeros without any."""
        sums = self.proportions.map(_sum_proportions, self.is_nonempty).collect()
        return np.sum(sums, axis=0) / max(self.coverage.n_nonempty, 1)

    def get_assignments(self, labeler: Labeler) -> Partitioned[Array]:
        """Return each document's `topic` and `typicality` record, from the cache if possible."""
        if self.cached_assignments is not None:
            return self.cached_assignments
        return self.proportions.map(_assign_partition, self.counts, self.base_typicality, labeler)

    def cache_assignments(self, labeler: Labeler) -> Self:
        """Return a copy with the assignments computed and stored, for use in several tables."""
        if self.cached_assignments is not None:
            return self
        return self._replace(cached_assignments=self.get_assignments(labeler).persist())

    def make_assignment_tables(self, labeler: Labeler) -> Partitioned[pl.DataFrame]:
        """Build the table of `TopicModel.assign` for each partition."""
        arguments = self.counts, self.base_typicality, labeler
        return self.proportions.map(_make_assignment_table, *arguments)

    def count_unassigned(self, labeler: Labeler) -> int:
        """Count the nonempty documents that get no topic."""
        return self.get_assignments(labeler).map(_count_unassigned, self.is_nonempty).reduce(sum)

    def make_export_tables(
        self,
        ids: Partitioned[pl.Series],
        columns: Partitioned[pl.DataFrame],
        labeler: Labeler,
        top: int | None,
    ) -> Partitioned[pl.DataFrame]:
        """Build each partition's table for `TopicModel.export`: `ids`, results, then `columns`."""
        check_polars_usable()
        # Uncached assignments are computed in the same task, or lazy proportions would run twice.
        arrays = self.counts, self.is_nonempty, self.base_typicality, self.cached_assignments
        has_integer_counts = self.coverage.has_integer_counts
        tables = self.proportions.map(_make_export_table, *arrays, labeler, has_integer_counts, top)
        return tables.map(_add_input_columns, ids, columns)


def make_column_name(topic: int, name: str) -> str:
    """Name a topic's column. Formulas and boosting libraries reject punctuation, so remove it."""
    sanitized = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in name.lower())
    words = " ".join(sanitized.split())[:_MAX_COLUMN_NAME_LENGTH].split()
    return "_".join(["topic", str(topic), *words])


def _has_fractions(counts: sp.csr_matrix) -> bool:
    return counts.dtype.kind == "f" and bool((counts.data % 1).any())


def _count_coverage(counts: sp.csr_matrix, is_nonempty: Array) -> tuple[int, float, bool]:
    return int((~is_nonempty).sum()), float(counts.data.sum()), _has_fractions(counts)


def _sum_proportions(proportions: Array, is_nonempty: Array) -> Array:
    return proportions.sum(0, dtype=float, where=is_nonempty[:, None])


def _make_assignment_table(
    proportions: Array, counts: sp.csr_matrix, base_typicality: Array, labeler: Labeler
) -> pl.DataFrame:
    typicality = labeler.compute_typicality(base_typicality, counts, proportions)
    return labeler.make_assignment_table(proportions, typicality)


def _assign_partition(
    proportions: Array, counts: sp.csr_matrix, base_typicality: Array, labeler: Labeler
) -> Array:
    return labeler.assign_topics(proportions, counts, base_typicality)


def _count_unassigned(assignments: Array, is_nonempty: Array) -> int:
    return int((is_nonempty & (assignments["topic"] == NO_TOPIC)).sum())


def _make_export_table(
    proportions: Array,
    counts: sp.csr_matrix,
    is_nonempty: Array,
    base_typicality: Array,
    assignments: Array | None,
    labeler: Labeler,
    has_integer_counts: bool,
    top: int | None,
) -> pl.DataFrame:
    if assignments is None:
        assignments = labeler.assign_topics(proportions, counts, base_typicality)
    topics = make_topic_column(assignments)
    token_counts = np.asarray(counts.sum(1), int if has_integer_counts else float).ravel()
    columns = [
        topics,
        pl.Series("name", labeler.names, pl.String).gather(topics),
        pl.Series("typicality", assignments["typicality"].astype(np.float32)),
        pl.Series("tokens", token_counts),
    ]
    if labeler.themes is not None:
        columns += [labeler.themes[name].gather(topics) for name in _THEME_COLUMNS]
    values = proportions.astype(np.float32)
    rows = np.arange(len(proportions))
    is_empty = pl.Series(~is_nonempty)
    if top is None:
        names = [f"topic_{topic}" for topic in range(values.shape[1])]
        return pl.DataFrame(columns).hstack(pl.DataFrame(values, names, orient="row"))
    for rank in range(1, min(check_integer("top", top, 1), values.shape[1]) + 1):
        top_topics = values.argmax(1)
        columns.append(pl.Series(f"top_{rank}", top_topics).set(is_empty, None))
        columns.append(pl.Series(f"share_{rank}", values[rows, top_topics]).set(is_empty, None))
        values[rows, top_topics] = -1
    return pl.DataFrame(columns)


def _add_input_columns(table: pl.DataFrame, ids: pl.Series, columns: pl.DataFrame) -> pl.DataFrame:
    """Add the ids and the input columns. Prefix `input_` to a name that a result column uses."""
    input_columns = []
    for column in columns:
        is_reserved = column.name in table.columns or re.fullmatch("id|topic_[0-9]+", column.name)
        input_columns.append(column.alias(f"input_{column.name}") if is_reserved else column)
    return pl.DataFrame([ids.alias("id"), *table, *input_columns])
