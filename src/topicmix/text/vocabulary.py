"""The fitted state of a vectorizer, and the counting of documents with it."""

import reprlib
from numbers import Integral
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.errors import InputError, check_integer, check_number
from topicmix.kernels.cpu.csr import count_keys, map_keys_to_columns
from topicmix.kernels.cpu.tokenizer import hash_strings
from topicmix.text.cleaning.cleaner import Cleaner
from topicmix.text.documents import Documents, iter_utf8_batches
from topicmix.text.keys import KeyMapper, KeyRules, TokenKeys
from topicmix.text.phrases import remap_key_ids
from topicmix.text.tokenizer import Tokenizer, Tokens, compile_token_pattern, lookup_indices

MAX_RARE_WORDS = 100_000  # This adds at most 0.8 MB to a model file.
MAX_DOCUMENT_FREQUENCY = 2**31 - 1  # Counts saturate here, so that they fit in a priority.

# A priority packs a word's document frequency, whether the latest batch had it, and its hash.
_RECENT_BIT = np.uint64(1 << 32)
_FREQUENCY_SHIFT = np.uint64(33)

CsrArrays = tuple[Array, Array, Array]  # the data, indices and indptr of an unsorted CSR matrix


class RareWords(NamedTuple):
    """The document frequencies of words below `min_df`, which an update may still add.

    Rare words are often names or ids, and model files are shared, so only sorted uint32 hashes of
    their keys are stored.
    """

    hashes: Array
    document_frequencies: Array

    def lookup_frequencies(self, hashes: Array) -> Array:
        """Return the document frequency of each hash, or 0 if it is absent."""
        if not len(self.hashes):
            return np.zeros(len(hashes), np.int64)
        indices = self.hashes.searchsorted(hashes).clip(max=len(self.hashes) - 1)
        is_present = self.hashes[indices] == hashes
        return np.where(is_present, self.document_frequencies[indices], 0).astype(np.int64)

    def merge_batch(self, hashes: Array, totals: Array, is_admitted: Array) -> "RareWords":
        """Return a new table with a batch's out-of-vocabulary keys, except the `is_admitted` ones.

        `totals` includes earlier batches. Above `MAX_RARE_WORDS`, the least frequent are evicted,
        and among ties first those that the batch lacks.
        """
        is_absent = ~np.isin(self.hashes, hashes) if len(self.hashes) else np.zeros(0, bool)
        old = _pack_priorities(self.hashes[is_absent], self.document_frequencies[is_absent])
        recent = _pack_priorities(hashes[~is_admitted], totals[~is_admitted]) | _RECENT_BIT
        priorities = np.concatenate([old, recent])
        if len(priorities) > MAX_RARE_WORDS:
            priorities = np.partition(priorities, -MAX_RARE_WORDS)[-MAX_RARE_WORDS:]
        # Sort descending, so that the more frequent of two colliding keys supplies the count.
        priorities = np.sort(priorities)[::-1]
        hashes, first_indices = np.unique(priorities.astype(np.uint32), return_index=True)
        return RareWords(hashes, (priorities[first_indices] >> _FREQUENCY_SHIFT).astype(np.uint32))


NO_RARE_WORDS = RareWords(np.zeros(0, np.uint32), np.zeros(0, np.uint32))


def hash_keys(keys: pl.Series) -> Array:
    """Hash strings to uint32, identically on every platform."""
    batches = [hash_strings(data, ends) for data, ends in iter_utf8_batches(keys)]
    return np.concatenate([NO_RARE_WORDS.hashes, *batches])


def _pack_priorities(hashes: Array, document_frequencies: Array) -> Array:
    saturated = document_frequencies.clip(max=MAX_DOCUMENT_FREQUENCY).astype(np.uint64)
    return saturated << _FREQUENCY_SHIFT | hashes


class Counted(NamedTuple):
    """The result of `Vectorizer.count`.

    Attributes
    ----------
    matrix : sparse matrix of shape (documents, words)
        The counts of the vocabulary's words.
    ignored : float
        The number of tokens that are neither stop words nor in the vocabulary.
    """

    matrix: sp.csr_matrix
    ignored: float


class WordCounts(NamedTuple):
    """A partition's (n_documents, n_words) counts, and each document's uncounted non-stop words."""

    matrix: sp.csr_matrix
    unknown_counts: Array


class VocabularySettings(NamedTuple):
    """The `Vectorizer` settings of a fit that its predictions and updates reuse.

    `detect_languages` means `language="auto"`, so that an update may add languages.
    """

    tokenizer: Tokenizer
    min_df: float | str
    max_df: float | str
    max_words: int
    phrases: bool
    detect_languages: bool
    use_stop_lists: bool

    def validate(self) -> None:
        """Raise `InputError` if a setting is invalid."""
        for name, value in [("min_df", self.min_df), ("max_df", self.max_df)]:
            if isinstance(value, Integral):
                check_integer(name, value, 1)
            elif value != "auto":
                check_number(f"{name}, as a share of the documents,", value, 0, 1)
        check_integer("max_words", self.max_words, 1)
        if isinstance(self.tokenizer, str):
            compile_token_pattern(self.tokenizer)
        elif self.tokenizer is not None and not callable(self.tokenizer):
            raise InputError(
                "tokenizer must be a function or a regular expression as a string, "
                f"got {reprlib.repr(self.tokenizer)}."
            )


class VocabularyColumns(NamedTuple):
    """The word and key of each column, and the statistics that an update needs.

    `aliases` maps further keys to a column's key. `common_keys` exceeded `max_df`.
    `documents_by_language` counts the nonempty documents so far, aligned with `KeyRules.languages`.
    """

    words: pl.Series
    keys: pl.Series
    aliases: dict[str, str]
    common_keys: list[str]
    rare_words: RareWords
    documents_by_language: list[int]

    @property
    def n_documents(self) -> int:
        """The number of nonempty documents so far."""
        return sum(self.documents_by_language)


class Vocabulary:
    """The immutable, thread-safe state of a fitted vectorizer. An update creates a new one.

    Its methods take cleaned texts. They run no Polars expression, so they work in a forked process.
    """

    def __init__(
        self,
        settings: VocabularySettings,
        rules: KeyRules,
        columns: VocabularyColumns,
        cleaner: Cleaner | None,
    ) -> None:
        self.settings, self.rules, self.columns, self.cleaner = settings, rules, columns, cleaner
        key_columns = {key: column for column, key in enumerate(columns.keys.to_list())}
        alias_columns = {alias: key_columns[key] for alias, key in columns.aliases.items()}
        self.column_by_key = key_columns | alias_columns
        self.n_words = len(columns.keys)
        self._key_mapper = KeyMapper(rules)

    def __reduce__(self) -> tuple[type["Vocabulary"], tuple[object, ...]]:
        return Vocabulary, (self.settings, self.rules, self.columns, self.cleaner)

    @property
    def language_shares(self) -> dict[str, float]:
        """Each language's nonzero share of the documents so far, largest first."""
        counts = zip(self.rules.language_codes, self.columns.documents_by_language, strict=True)
        ranked = sorted(counts, key=lambda pair: -pair[1])
        return {code: count / self.columns.n_documents for code, count in ranked if count}

    def compute_token_keys(self, documents: Documents) -> tuple[Tokens, TokenKeys]:
        """Tokenize documents, and compute each token's key."""
        tokens = self._key_mapper.tokenize(documents, self.settings.tokenizer)
        return tokens, self._key_mapper.map_tokens(tokens)

    def compute_token_columns(self, documents: Documents) -> tuple[Tokens, Array]:
        """Tokenize documents, and compute each token's column, `DROPPED` or `CONTINUATION`."""
        tokens, token_keys = self.compute_token_keys(documents)
        columns = lookup_indices(token_keys.keys, self.column_by_key)
        return tokens, remap_key_ids(token_keys.key_ids, columns)


def count_vocabulary_words(documents: Documents, vocabulary: Vocabulary) -> WordCounts:
    """Count the vocabulary's words in a cleaned partition."""
    tokens, token_keys = vocabulary.compute_token_keys(documents)
    return to_word_counts(build_key_counts(tokens, token_keys), token_keys.keys, vocabulary)


def build_key_counts(tokens: Tokens, token_keys: TokenKeys) -> CsrArrays:
    """Count each key in each document, into a matrix of shape (n_documents, n_keys)."""
    key_ids, n_keys = token_keys.key_ids, len(token_keys.keys)
    weights = np.ones(len(key_ids), np.int32) if tokens.weights is None else tokens.weights
    return count_keys(tokens.indptr.astype(np.int64), key_ids, weights, n_keys)


def to_word_counts(counts: CsrArrays, keys: list[str], vocabulary: Vocabulary) -> WordCounts:
    """Map the counts of `keys` to the vocabulary's columns. Several keys may share a column."""
    columns, n_words = lookup_indices(keys, vocabulary.column_by_key), vocabulary.n_words
    data, indices, indptr, unknown_counts = map_keys_to_columns(*counts, columns, n_words)
    # SciPy would narrow `indptr` itself, but its checks take a tenth of a short text's time.
    indptr = indptr.astype(np.int32 if len(data) < 2**31 else np.int64)
    matrix = sp.csr_matrix((data, indices, indptr), (len(unknown_counts), n_words))
    return WordCounts(matrix, unknown_counts)
