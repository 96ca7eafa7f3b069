"""`Vectorizer`, which converts documents to a matrix of word counts."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Self

import polars as pl
import scipy.sparse as sp

from topicmix.arrays import Array
from topicmix.errors import InputError, check_fitted
from topicmix.execution.dispatch import choose_executor
from topicmix.execution.fork_safety import check_polars_usable
from topicmix.execution.partition_operations import concatenate_partitions
from topicmix.execution.partitioned import Partitioned
from topicmix.text.cleaning.cleaner import CleanedCorpus, Cleaner, clean_corpus, clean_documents
from topicmix.text.documents import Counts, Documents
from topicmix.text.keys import WordForm
from topicmix.text.languages import parse_language_codes
from topicmix.text.partitions import partition_documents
from topicmix.text.serialization import deserialize_vocabulary
from topicmix.text.tokenizer import Tokenizer
from topicmix.text.vocabulary import (
    Counted,
    Vocabulary,
    VocabularySettings,
    WordCounts,
    count_vocabulary_words,
)
from topicmix.text.vocabulary_builder import RuleOptions, extend_vocabulary, learn_vocabulary


class Vectorizer:
    """Count the words that make good topics, in strings, lists of tokens or `Counts`.

    A fitted vectorizer uses the settings of its fit in `transform` and `partial_fit`. Changed
    settings take effect at the next `fit`.

    Parameters
    ----------
    clean : bool, default=True
        Remove mail headers, quoted replies, signatures, markup, handles and boilerplate from texts.
    language : str or list of str, default="auto"
        One or more ISO 639-1 codes, such as "de" or ``["en", "de"]``, or "auto" to detect them.
        Each document follows the rules of its own language.
    stop_words : "auto", list of str or None, default="auto"
        "auto" for each language's list, a list to use instead, or None.
    extra_stop_words : list of str, default=()
        Further words to remove. An entry of several words removes just that sequence.
    min_df, max_df : int, float or "auto", default="auto"
        Keep words that are in at least, and at most, this many documents. A float is a share of
        the documents. "auto" suits the size of the corpus.
    max_words : int, default=100_000
        Keep at most this many words, those in the most documents.
    stem : bool, default=False
        Count the forms of a word together, under the most frequent one.
    lemmatize : bool, default=False
        Count the forms of a word together, under its dictionary form. It needs the `lemmas` extra.
    phrases : bool, default=False
        Learn pairs such as "new york", and count them as words.
    extra_phrases : list of str, default=()
        Custom phrases to count as words, such as "bank of england".
    tokenizer : str or callable, optional
        A regular expression that matches tokens in the lower-cased text, or a function from a
        text to its tokens.
    n_jobs : int, optional
        Threads; None uses every core. It never changes the result.

    Attributes
    ----------
    words_ : polars.Series
        The word of each column.
    keys_ : polars.Series
        What each column matches: its word in a plain spelling or, with `stem`, its stem.
    common_keys_ : list of str
        The keys that `max_df` excluded, which an update also excludes.
    phrase_keys_ : list of pairs of str
        The keys of each learned phrase.
    language_ : str
        The main language.
    languages_ : dict of str to float
        Each language's share of the documents, largest first.
    stop_words_ : list of str
        The single tokens that are removed, in some language or in all.
    removed_ : list of str
        What cleaning did in the latest fit or update, with counts and examples. The examples quote
        documents, with addresses and long numbers masked. The model file does not hold this.

    Examples
    --------
    >>> vectorizer = Vectorizer().fit(["The red fox", "A fox and a hen"])
    >>> vectorizer.words_.to_list()
    ['fox', 'hen', 'red']
    >>> vectorizer.transform(["Fox, fox, hen!"]).toarray().tolist()
    [[2, 1, 0]]
    """

    words_: pl.Series
    keys_: pl.Series
    common_keys_: list[str]
    phrase_keys_: list[tuple[str, str]]
    language_: str
    languages_: dict[str, float]
    stop_words_: list[str]
    removed_: list[str]
    _vocabulary: Vocabulary

    def __init__(
        self,
        *,
        clean: bool = True,
        language: str | Iterable[str] = "auto",
        stop_words: Iterable[str] | None = "auto",
        extra_stop_words: Iterable[str] = (),
        min_df: float | str = "auto",
        max_df: float | str = "auto",
        max_words: int = 100_000,
        stem: bool = False,
        lemmatize: bool = False,
        phrases: bool = False,
        extra_phrases: Iterable[str] = (),
        tokenizer: Tokenizer = None,
        n_jobs: int | None = None,
    ) -> None:
        self.clean = clean
        self.language = language
        self.stop_words = stop_words
        self.extra_stop_words = extra_stop_words
        self.min_df = min_df
        self.max_df = max_df
        self.max_words = max_words
        self.stem = stem
        self.lemmatize = lemmatize
        self.phrases = phrases
        self.extra_phrases = extra_phrases
        self.tokenizer = tokenizer
        self.n_jobs = n_jobs

    def fit(self, documents: Iterable[object] | Counts, y: object = None) -> Self:
        """Learn the vocabulary.

        Parameters
        ----------
        documents : iterable or Counts
            Texts, lists of tokens, or counts. A missing value is an empty document.
        y : None
            Ignored. It is there for scikit-learn's pipelines.

        Returns
        -------
        self : Vectorizer
        """
        self._fit_or_update(documents, update=False)
        return self

    def partial_fit(self, documents: Iterable[object] | Counts, y: object = None) -> Self:
        """Add columns at the end, for the words that have now been in enough documents.

        Parameters
        ----------
        documents : iterable or Counts
            A new batch, as for `fit`. The first batch is simply fitted.
        y : None
            Ignored. It is there for scikit-learn's pipelines.

        Returns
        -------
        self : Vectorizer
        """
        self._fit_or_update(documents, update=hasattr(self, "words_"))
        return self

    def fit_transform(
        self, documents: Iterable[object] | Counts, y: object = None
    ) -> sp.csr_matrix:
        """Learn the vocabulary, and count its words in the same documents.

        Parameters
        ----------
        documents : iterable or Counts
            As for `fit`.
        y : None
            Ignored. It is there for scikit-learn's pipelines.

        Returns
        -------
        sparse matrix of shape (documents, words)
            It has a row for every document.
        """
        word_counts = self._fit_or_update(documents, update=False)
        return concatenate_partitions(*(partition.matrix for partition in word_counts))

    def transform(self, documents: Iterable[object] | Counts) -> sp.csr_matrix:
        """Count the known words.

        Parameters
        ----------
        documents : iterable or Counts
            As for `fit`.

        Returns
        -------
        sparse matrix of shape (documents, words)
            It has a row for every document.
        """
        return self.count(documents).matrix

    def count(self, documents: Iterable[object] | Counts) -> Counted:
        """Count the known words, and the unknown tokens.

        Parameters
        ----------
        documents : iterable or Counts
            As for `fit`.

        Returns
        -------
        Counted
            The `matrix` of `transform`, and the number of tokens that it `ignored`.
        """
        vocabulary = self._get_vocabulary()  # Read it once: another thread may replace it.
        texts = self._partition_input(documents).map(clean_documents, vocabulary.cleaner)
        matrices, unknown_counts = zip(*texts.map(count_vocabulary_words, vocabulary), strict=True)
        n_unknown = float(sum(counts.sum() for counts in unknown_counts))
        return Counted(concatenate_partitions(*matrices), n_unknown)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Return the word of each column.

        Parameters
        ----------
        input_features : None
            Ignored. It is there for scikit-learn's pipelines.

        Returns
        -------
        ndarray of str objects
        """
        return self._get_vocabulary().columns.words.to_numpy()

    def _fit_or_update(
        self, documents: Iterable[object] | Counts, update: bool
    ) -> Partitioned[WordCounts]:
        corpus = clean_training_corpus(self._partition_input(documents), self, update)
        return fit_vectorizer(corpus, self, update)

    def _build_settings(self) -> VocabularySettings:
        return VocabularySettings(
            tokenizer=self.tokenizer,
            min_df=self.min_df,
            max_df=self.max_df,
            max_words=self.max_words,
            phrases=bool(self.phrases),
            detect_languages=not parse_language_codes(self.language),
            use_stop_lists=isinstance(self.stop_words, str),
        )

    def _build_rule_options(self) -> RuleOptions:
        form: WordForm = "stem" if self.stem else "lemma" if self.lemmatize else "word"
        codes = parse_language_codes(self.language)
        return RuleOptions(codes, form, get_custom_stop_words(self), list(self.extra_phrases))

    def _set_vocabulary(self, vocabulary: Vocabulary, removed: list[str]) -> None:
        """Set all fitted attributes in one step, so that no thread sees a partial update."""
        rules, shares = vocabulary.rules, vocabulary.language_shares
        stop_lists = (language.stop_words for language in rules.languages)
        self.__dict__.update(
            _vocabulary=vocabulary,
            words_=vocabulary.columns.words,
            keys_=vocabulary.columns.keys,
            common_keys_=vocabulary.columns.common_keys,
            phrase_keys_=rules.bigrams,
            language_=next(iter(shares)),
            languages_=shares,
            stop_words_=sorted(set(rules.stop_words).union(*stop_lists)),
            removed_=removed,
        )

    def _get_vocabulary(self) -> Vocabulary:
        check_fitted(self, "words_")
        return self._vocabulary

    def _partition_input(self, documents: Iterable[object] | Counts) -> Partitioned[Documents]:
        return partition_documents(documents, choose_executor(documents, self.n_jobs, None))


def count_partition_words(documents: Documents, vectorizer: Vectorizer) -> WordCounts:
    """Count the known words and the unknown tokens in one cleaned partition."""
    return count_vocabulary_words(documents, vectorizer._get_vocabulary())


def compute_word_sequences(documents: Documents, vectorizer: Vectorizer) -> tuple[Array, Array]:
    """Clean a partition, and return `(indptr, columns)` of its known words in reading order."""
    vocabulary = vectorizer._get_vocabulary()
    cleaned = clean_documents(documents, vocabulary.cleaner)
    tokens, columns = vocabulary.compute_token_columns(cleaned)
    known_positions = (columns >= 0).nonzero()[0]
    return known_positions.searchsorted(tokens.indptr), columns[known_positions]


def get_vocabulary(vectorizer: Vectorizer) -> Vocabulary:
    """Return a fitted vectorizer's immutable state, which later updates do not change."""
    return vectorizer._get_vocabulary()


def get_custom_stop_words(vectorizer: Vectorizer) -> list[str]:
    """Return `extra_stop_words`, and `stop_words` if that is a list. No fit is needed."""
    stop_words = [] if isinstance(vectorizer.stop_words, str | None) else vectorizer.stop_words
    return [*vectorizer.extra_stop_words, *stop_words]


def clean_training_corpus(
    documents: Partitioned[Documents], vectorizer: Vectorizer, update: bool
) -> CleanedCorpus:
    """Clean documents for `fit_vectorizer`, before any split into passages."""
    check_polars_usable()
    if update:
        return clean_corpus(documents, vectorizer._get_vocabulary().cleaner)
    check_vectorizer(vectorizer)
    return clean_corpus(documents, Cleaner() if vectorizer.clean else None)


def fit_vectorizer(
    corpus: CleanedCorpus, vectorizer: Vectorizer, update: bool
) -> Partitioned[WordCounts]:
    """Fit `vectorizer` in place, or extend it if `update` is set. Return the word counts."""
    documents, cleaner, removals = corpus
    if not len(documents):
        raise InputError("There are no documents.")
    if update:
        vocabulary, counts = extend_vocabulary(documents, vectorizer._get_vocabulary(), cleaner)
    else:
        settings, options = vectorizer._build_settings(), vectorizer._build_rule_options()
        vocabulary, counts = learn_vocabulary(documents, settings, options, cleaner)
    vectorizer._set_vocabulary(vocabulary, removals.format_lines())
    return counts


def check_vectorizer(vectorizer: Vectorizer) -> None:
    """Raise `InputError` if a setting is invalid. The vectorizer need not be fitted."""
    if vectorizer.stem and vectorizer.lemmatize:
        raise InputError("Set stem=True or lemmatize=True, not both.")
    for name in "extra_phrases", "extra_stop_words", "stop_words":
        value = getattr(vectorizer, name)
        if isinstance(value, str) and (name, value) != ("stop_words", "auto"):
            raise InputError(
                f"{name} must be a list of strings, got {reprlib.repr(value)}."
                + (" To choose a language, set `language`." if "stop" in name else "")
            )
    if isinstance(vectorizer.phrases, Iterable):
        raise InputError(
            f"phrases must be True or False, got {reprlib.repr(vectorizer.phrases)}. "
            'Pass custom phrases as extra_phrases=["bank of england"].'
        )
    vectorizer._build_settings().validate()


def restore_vectorizer(
    vectorizer: Vectorizer, values: Mapping[str, object], arrays: Mapping[str, Array]
) -> Vectorizer:
    """Restore `vectorizer` in place from the output of `serialize_vocabulary`, and return it.

    A tokenizer function is not saved, so `vectorizer` must already have it.
    """
    vectorizer._set_vocabulary(deserialize_vocabulary(values, arrays, vectorizer.tokenizer), [])
    return vectorizer
