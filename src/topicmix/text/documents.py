"""Validation of input documents, and their conversion to a `polars.Series` or `Counts`.

Polars is only a container here, because its expressions deadlock in a forked process.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from numbers import Number
from typing import TYPE_CHECKING, TypeGuard

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError
from topicmix.kernels.matrices import check_sparse_indices, to_sparse

if TYPE_CHECKING:
    import pyarrow as pa

MAX_DOCUMENT_BYTES = 100 * 2**20
_TOKEN_LIST_TYPES = (list, tuple, np.ndarray, pl.Series)
_BYTES_PER_COUNT = 12  # a float64 value and an int32 column index
_ARROW_BATCH_SIZE = 10_000  # rows; conversion to Arrow copies the strings


class Counts:
    """Documents whose words are counted already.

    Parameters
    ----------
    matrix : sparse matrix or array-like of shape (documents, words)
        How often each document has each word. Counts may be fractions, but not negative.
    words : iterable of str
        The word of each column.

    Attributes
    ----------
    matrix : sparse matrix of shape (documents, words)
        The counts, in CSR form.
    words : polars.Series
        The word of each column.

    Examples
    --------
    >>> from topicmix import Vectorizer
    >>> counts = Counts([[2, 1, 0], [1, 0, 3]], ["the", "fox", "hen"])
    >>> len(counts)
    2
    >>> Vectorizer(language="en").fit(counts).words_.to_list()
    ['fox', 'hen']
    """

    def __init__(self, matrix: Matrix, words: Iterable[str]) -> None:
        check_sparse_indices(matrix)
        if isinstance(matrix, np.ndarray) and matrix.ndim == 2:
            matrix = to_sparse(matrix)
        self.matrix = sp.csr_matrix(matrix, dtype=float)
        self.words = to_string_series([str(word) for word in words])
        n_words, n_columns = len(self.words), self.matrix.shape[1]
        if n_words != n_columns:
            raise InputError(f"matrix has {n_columns:,} columns, but words has {n_words:,} items.")
        check_sparse_indices(self.matrix)
        data = self.matrix.data
        if not np.isfinite(data).all() or (data < 0).any():
            invalid = data[~np.isfinite(data) | (data < 0)][0]
            raise InputError(f"Counts must be finite and not negative, got {invalid} in matrix.")

    def __len__(self) -> int:
        return int(self.matrix.shape[0])

    def __getitem__(self, rows: slice | Array) -> "Counts":
        subset = copy.copy(self)
        subset.matrix = self.matrix[rows]
        return subset

    def concatenate(self, *others: "Counts") -> "Counts":
        """Append the rows of `others`. The longest `words` must start with each of the rest."""
        partitions = self, *others
        combined = copy.copy(max(partitions, key=lambda partition: len(partition.words)))
        matrices, n_words = (partition.matrix for partition in partitions), len(combined.words)
        combined.matrix = sp.vstack(
            [sp.csr_matrix((m.data, m.indices, m.indptr), (m.shape[0], n_words)) for m in matrices]
        )
        return combined

    def estimated_size(self) -> int:
        """Estimate the size in bytes, like `polars.Series.estimated_size`."""
        return _BYTES_PER_COUNT * int(self.matrix.nnz)

    @classmethod
    def from_gensim(
        cls, corpus: Iterable[Sequence[tuple[int, float]]], id2word: Mapping[int, str]
    ) -> "Counts":
        """Make counts from a corpus in gensim's form.

        Parameters
        ----------
        corpus : iterable of lists of (int, float)
            For each document, pairs of a word's id and its count.
        id2word : mapping of int to str
            The word of each id, such as a gensim `Dictionary`.

        Returns
        -------
        Counts
            It has a column for each id, in ascending order.

        Examples
        --------
        >>> Counts.from_gensim([[(7, 2)], [(3, 1)]], {3: "fox", 7: "hen"}).matrix.toarray().tolist()
        [[0.0, 2.0], [1.0, 0.0]]
        """
        docs = [np.reshape(doc, (-1, 2)) for doc in corpus]
        pairs = np.concatenate([np.zeros((0, 2)), *docs])
        word_ids = np.array(sorted(id2word.keys()))
        missing_ids = np.setdiff1d(pairs[:, 0], word_ids)
        if len(missing_ids):
            raise InputError(f"corpus has the word id {missing_ids[0]:.0f}, which id2word lacks.")
        columns, indptr = np.searchsorted(word_ids, pairs[:, 0]), np.cumsum([0, *map(len, docs)])
        matrix = sp.csr_matrix((pairs[:, 1], columns, indptr), (len(docs), len(word_ids)))
        return cls(matrix, [id2word[word_id] for word_id in word_ids.tolist()])


Documents = pl.Series | Counts  # the series holds strings or lists of tokens, and no nulls


def to_documents(documents: object) -> Documents:
    """Validate texts, token lists or counts, and convert them to a `polars.Series` or `Counts`.

    Missing values become empty documents, so row indices are preserved.
    """
    if isinstance(documents, Counts):
        return documents
    check_not_table(documents)
    if sp.issparse(documents):
        raise InputError("Got a sparse matrix without words. Pass topicmix.Counts(matrix, words).")
    if isinstance(documents, str | bytes | Mapping) or not isinstance(documents, Iterable):
        raise InputError(f"Expected a list of documents, got one {type(documents).__name__}.")
    if not is_text_series(documents) or documents.null_count():
        values = _to_list(documents)
        if any(issubclass(value_type, _TOKEN_LIST_TYPES) for value_type in set(map(type, values))):
            return _to_token_list_series(values)
        documents = to_string_series(values)
    if documents.estimated_size() > MAX_DOCUMENT_BYTES:
        sizes = get_byte_lengths(documents)
        if sizes.max() > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"Document {sizes.argmax() + 1:,} has {sizes.max():,} bytes, which exceeds the "
                f"limit of {MAX_DOCUMENT_BYTES >> 20} MB."
            )
    return documents


def is_text_series(documents: object) -> TypeGuard[pl.Series]:
    """Return whether `documents` is a series of strings, and not of token lists."""
    return isinstance(documents, pl.Series) and documents.dtype == pl.String


def iter_utf8_batches(texts: pl.Series) -> Iterator[tuple[Array, Array]]:
    """Yield the concatenated UTF-8 and the end offsets of each batch of non-null strings."""
    for start in range(0, len(texts), _ARROW_BATCH_SIZE):
        rows = texts.slice(start, _ARROW_BATCH_SIZE) if len(texts) > _ARROW_BATCH_SIZE else texts
        column = rows.to_arrow()
        offsets = _get_arrow_offsets(column)
        data = np.frombuffer(column.buffers()[2] or b"", np.uint8)
        yield data[offsets[0] : offsets[-1]], offsets[1:] - offsets[0]


def get_byte_lengths(texts: pl.Series) -> Array:
    """Return the UTF-8 length of each non-null string."""
    lengths = [np.diff(ends, prepend=0) for _, ends in iter_utf8_batches(texts)]
    return np.concatenate([np.zeros(0, np.int64), *lengths])


def get_list_offsets(lists: "pa.LargeListArray") -> Array:
    """Return the zero-based offsets of a list column, of shape (n_lists + 1,)."""
    offsets = _get_arrow_offsets(lists)
    return offsets - offsets[0]


def _get_arrow_offsets(column: "pa.LargeStringArray | pa.LargeListArray") -> Array:
    """Return the n_rows + 1 offsets into the column's buffer. Polars exports 64-bit offsets."""
    offsets = np.frombuffer(column.buffers()[1], np.int64)
    return offsets[column.offset : column.offset + len(column) + 1]


def check_not_table(documents: object) -> None:
    """Raise `InputError` if `documents` is a data frame instead of one column."""
    if hasattr(type(documents), "columns") and getattr(documents, "ndim", 2) != 1:
        type_name = type(documents).__name__
        raise InputError(f'Expected one column, such as table["text"], got a {type_name}.')


def require_texts(documents: Documents, purpose: str) -> pl.Series:
    """Return `documents` if they are strings. The plural noun `purpose` starts the error."""
    if not is_text_series(documents):
        raise InputError(f"{purpose} require texts, got token lists or counts.")
    return documents


def to_string_series(values: Sequence[object]) -> pl.Series:
    """Build a string series. Numbers are formatted, and missing values become ""."""
    if not set(map(type, values)) <= {str}:
        values = [_to_text(value) for value in values]
    try:
        return pl.Series(values, dtype=pl.String)
    except UnicodeEncodeError:  # a lone surrogate, as in a text truncated within an emoji
        return pl.Series([str(value).encode(errors="replace").decode() for value in values])


def is_missing(value: object) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float) and value != value


def _to_list(column: Iterable[object]) -> list[object]:
    if isinstance(column, pl.Series):
        return column.to_list()
    return column.to_pylist() if hasattr(column, "to_pylist") else list(column)


def _to_text(value: object) -> str:
    if is_missing(value):
        return ""
    if not isinstance(value, str | Number):
        raise InputError(f"Documents must be strings or token lists, got {type(value).__name__}.")
    return str(value)


def _to_token_list_series(values: list[object]) -> pl.Series:
    lists: list[list[object]] = []
    for value in values:
        if isinstance(value, _TOKEN_LIST_TYPES):
            lists.append(list(value))
        elif is_missing(value):
            lists.append([])
        else:
            raise InputError(f"Documents mix token lists and {type(value).__name__}. Use one form.")
    for token_type in set(map(type, chain.from_iterable(lists))):
        if not issubclass(token_type, str):
            raise InputError(
                f"Tokens must be strings, got {token_type.__name__}. For counts, pass "
                "topicmix.Counts(matrix, words) or topicmix.Counts.from_gensim(corpus, id2word)."
            )
    return pl.Series(lists, dtype=pl.List(pl.String))
