"""`TopicModel`, which delegates to this package's modules. Users get its `sklearn_api` subclass."""

import copy
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from topicmix.arrays import Array, Matrix
from topicmix.errors import check_number, make_not_fitted_error
from topicmix.execution.dispatch import gather_result
from topicmix.execution.executor import DaskClient
from topicmix.execution.fork_safety import check_polars_usable, get_lock
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import Progress, ignore_progress
from topicmix.features.encoders import EncoderLike
from topicmix.io.atomic import check_no_overwrite
from topicmix.io.dataset import PartitionedDataset
from topicmix.io.frames import Frame
from topicmix.io.manifest import MODEL_FILENAME
from topicmix.io.transaction import read_consistently
from topicmix.io.writers import get_table_format, write_partitioned
from topicmix.models.base import CheckpointFile, RandomState, TopicEstimator
from topicmix.models.checkpoint import open_checkpoint
from topicmix.models.parameters import SharedHandlesMixin
from topicmix.pipeline.changes import NEW, make_change_table
from topicmix.pipeline.edit import replace_topics, split_topic
from topicmix.pipeline.fit import FitRequest, fit_model
from topicmix.pipeline.fitted_model import FittedModel
from topicmix.pipeline.inference import Inference, PartitionedInference, make_column_name
from topicmix.pipeline.permutation_test import warn_if_unstructured
from topicmix.pipeline.predict import (
    featurize_documents,
    predict_documents,
    predict_small_batch,
    predict_word_topics,
    to_small_batch,
)
from topicmix.pipeline.preprocessing import (
    DocumentSource,
    get_documents,
    open_dataset,
    preprocess_for_fit,
)
from topicmix.pipeline.registry import AUTO_MODEL
from topicmix.pipeline.seeds import Seeds
from topicmix.pipeline.selection import check_topic_numbers, compare_topic_numbers, select_n_topics
from topicmix.pipeline.serialization import read_model, write_model
from topicmix.pipeline.settings import ModelSettings
from topicmix.pipeline.update import update_model
from topicmix.text.documents import Documents
from topicmix.text.tokenizer import Tokenizer
from topicmix.text.vectorizer import Vectorizer
from topicmix.topics.edits import drop_topics, merge_topics
from topicmix.topics.html_table import format_count, render_topics_html
from topicmix.topics.topics import TopicRef

_N_DISPLAYED_WORDS = 10  # the default of `topics`, so that a model and its analysis look the same


class TopicModel(SharedHandlesMixin):
    """Find topics in texts, lists of tokens, `Counts`, files (`scan`) or a Dask bag or column.

    Parameters
    ----------
    n_topics : int or "auto"
        The number of topics. "auto" chooses it by a held-out search.
    model : {"auto", "lda", "combinatorial", "sam", "vmf", "embedding"}
        The kind of model. "auto" takes "embedding" with the built-in static encoder for short
        English texts, and "lda" otherwise.
    seeds : mapping of str to str or list of str, optional
        Named topics to guide the fit, each with a description or a list of words, such as
        ``{"Lost card": "My card was lost or stolen", "space": ["orbit", "rocket"]}``.
    vectorizer : Vectorizer, optional
        A vectorizer with custom settings.
    options : mapping, optional
        Further parameters for the model's estimator, such as ``{"doc_topic_prior": 0.1}``.
    passage_words : int, optional
        Model long texts as passages of about this many words. Results still have one row for each
        text.
    weighting : {"tfidf", "tf"}
        How "sam" and "vmf" weigh words.
    encoder : str, path or object, optional
        For "embedding": a Hugging Face name, a directory, "static", "english", "multilingual", or
        any object with ``encode(texts)``. With ``model="embedding"``, the default is "english" for
        an English corpus and "multilingual" otherwise. With "auto", giving one chooses that model.
    random_state : int, RandomState or None
        The seed. The same seed and documents give the same topics.
    n_jobs : int, optional
        The threads to use; every core by default. It never changes the result.
    device : {"cpu", "cuda"}
        Where the work is done.
    client : distributed.Client, optional
        A Dask cluster to work on.

    Attributes
    ----------
    topic_words_ : ndarray of shape (n_topics, n_words)
        Each word's probability, or in the spherical models its signed weight.
    shares_ : ndarray of shape (n_topics,)
        Each topic's mean proportion in the documents that were learned from.
    names_ : list of str
        The names that were given, and otherwise a phrase of each topic's documents or, where none
        will do, its three most relevant words.
    model_ : str
        The kind of model that was fitted.
    model_reason_ : str or None
        Why "auto" chose it.
    typicality_cut_ : float
        The minimum typicality at which `assign` gives a document a topic.
    new_topics_ : list of int
        The ids of the topics that the latest update added. It is empty after a fit.
    changes_ : DataFrame or None
        What the latest update found, with a row for each topic: its `change` ("new", "grew",
        "shrank" or null), `share_before`, `share_now`, whether it has `drifted` from its name, and
        its `words_now`. It is None after a fit.
    id_map_ : dict of int to list of int
        What each id has become through the edits since the model was fitted, updated or loaded:
        one id, several after a split, or none after a drop.
    vectorizer_ : Vectorizer
        The fitted one.
    estimator_ : estimator
        The fitted one, such as an `LDA`. Merging and dropping do not change it.
    selection_ : DataFrame or None
        The table of `select`, if the number of topics was chosen by it.
    missing_seeds_ : dict of str to list of str
        Each seed's words that are not in the vocabulary.
    fitted_ : FittedModel
        All of the above as one value, which later fits, updates and edits leave as it is.

    Examples
    --------
    >>> from topicmix import TopicModel
    >>> texts = ["rocket orbit launch", "flour butter oven"] * 20
    >>> model = TopicModel(2).fit(texts)
    >>> sorted(model.topics(3)["words"])
    ['butter, flour, oven', 'launch, orbit, rocket']
    >>> model.transform(["The rocket is in orbit"]).shape
    (1, 2)
    """

    handles = "client", "encoder"  # An encoder is large, and is cached by identity.
    _fitted: FittedModel | None = None

    def __init__(
        self,
        n_topics: int | str = "auto",
        *,
        model: str = AUTO_MODEL,
        seeds: Seeds | None = None,
        vectorizer: Vectorizer | None = None,
        options: Mapping[str, Any] | None = None,
        passage_words: int | None = None,
        weighting: str = "tfidf",
        encoder: EncoderLike | None = None,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        device: str = "cpu",
        client: DaskClient | None = None,
    ) -> None:
        self.n_topics = n_topics
        self.model = model
        self.seeds = seeds
        self.vectorizer = vectorizer
        self.options = options
        self.passage_words = passage_words
        self.weighting = weighting
        self.encoder = encoder
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.device = device
        self.client = client

    # Fitting

    def fit(
        self,
        documents: DocumentSource,
        y: object = None,
        *,
        embeddings: ArrayLike | None = None,
        progress: Progress = ignore_progress,
        checkpoint: CheckpointFile = None,
    ) -> Self:
        """Learn the vocabulary and the topics.

        Parameters
        ----------
        documents : list, column, Counts, Scan, Path or Dask collection
            Texts, lists of tokens, or counts. A missing value is an empty document.
        y : ignored
            Accepted for scikit-learn's pipelines.
        embeddings : array-like of shape (n_documents, width), optional
            Precomputed vectors, for the embedding model.
        progress : callable, optional
            Called with the name of the stage and the fraction of the work that is done.
        checkpoint : str or path, optional
            A file in which a long fit saves its state. An identical fit resumes from it. The file
            is removed at the end.

        Returns
        -------
        self : TopicModel
            The fitted model.
        """
        self.fit_partitioned(
            documents, embeddings=embeddings, progress=progress, checkpoint=checkpoint
        )
        return self

    def partial_fit(
        self,
        documents: DocumentSource,
        y: object = None,
        *,
        embeddings: ArrayLike | None = None,
        progress: Progress = ignore_progress,
        checkpoint: CheckpointFile = None,
    ) -> Self:
        """Add documents. Topics keep their ids and names, and new topics are detected.

        `new_topics_` and `changes_` say what has changed. The vocabulary grows too.
        Other threads can go on predicting meanwhile. An unfitted model is fitted.

        Parameters
        ----------
        documents, y, embeddings, progress, checkpoint
            As in `fit`.

        Returns
        -------
        self : TopicModel
            The updated model.
        """
        self.fit_partitioned(
            documents, update=True, embeddings=embeddings, progress=progress, checkpoint=checkpoint
        )
        return self

    def fit_transform(
        self,
        documents: DocumentSource,
        y: object = None,
        *,
        embeddings: ArrayLike | None = None,
        **options: Any,
    ) -> Array:
        """Run `fit` and then `transform`, reading the text once.

        Parameters
        ----------
        documents, y, embeddings, **options
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_documents, n_topics)
            As from `transform`.
        """
        with get_lock(self):
            inference = self.fit_partitioned(
                documents, persist=True, embeddings=embeddings, **options
            )
            return gather_result(inference.proportions, documents, len(self.fitted_.topics))

    def fit_infer(self, documents: DocumentSource, **options: Any) -> Inference:
        """Run `fit` and then `infer`, reading the text once.

        Parameters
        ----------
        documents, **options
            As in `fit`.

        Returns
        -------
        Inference
            As from `infer`.
        """
        with get_lock(self):
            inference = self.fit_partitioned(documents, persist=True, **options)
            return inference.to_inference(self.fitted_.labeler)

    def fit_partitioned(
        self,
        documents: DocumentSource,
        *,
        update: bool = False,
        persist: bool = False,
        embeddings: ArrayLike | None = None,
        progress: Progress = ignore_progress,
        checkpoint: CheckpointFile = None,
    ) -> PartitionedInference:
        """Fit or update like `fit_infer`, but leave the result in partitions to bound the memory.

        The other fitting methods call this one. An error leaves the model unchanged.

        Parameters
        ----------
        documents, embeddings, progress, checkpoint
            As in `fit`.
        update : bool
            Update a fitted model, as `partial_fit` does.
        persist : bool
            Store the proportions that the fit computes, so that their first use need not recompute
            them. It takes memory or temporary disk space, and does not change the model.

        Returns
        -------
        PartitionedInference
            The documents' results, for the `inference` parameter of `Analysis`.
        """
        check_polars_usable()
        with get_lock(self), open_checkpoint(checkpoint) as solver_checkpoint:
            previous = get_fitted_model(self) if update else None
            old_settings = previous.settings if previous else None
            settings = get_settings(self).resolve_auto_model(old_settings, embeddings is not None)
            settings.validate()
            partitioned = self._open_documents(documents)
            request = FitRequest(partitioned, embeddings, progress, solver_checkpoint, persist)
            if previous is None:
                self.fitted_, inference = fit_model(settings, request)
                if embeddings is None:
                    warn_if_unstructured(inference.counts, settings.make_rng())
            else:
                self.fitted_, inference = update_model(previous, settings, request)
        return inference

    def select(
        self,
        documents: DocumentSource,
        numbers: Iterable[int] | None = None,
        *,
        embeddings: ArrayLike | None = None,
        progress: Progress = ignore_progress,
    ) -> Frame:
        """Compare numbers of topics, and leave the model as it is.

        Parameters
        ----------
        documents, embeddings, progress
            As in `fit`.
        numbers : iterable of int, optional
            The numbers to fit and score. Without any, the search behind ``n_topics="auto"`` runs.

        Returns
        -------
        DataFrame
            The `topics` tried, their held-out `perplexity`, and which one is `recommended`. Given
            numbers also get `perplexity_error`, `npmi`, `exclusivity` and `stability`.
        """
        check_polars_usable()
        settings = get_settings(self).resolve_auto_model(None, embeddings is not None)
        settings.validate()
        numbers = None if numbers is None else check_topic_numbers(numbers, settings)
        partitioned, vectorizer = self._open_documents(documents), settings.make_vectorizer()
        corpus = preprocess_for_fit(partitioned, settings, vectorizer, embeddings)
        if embeddings is None:
            warn_if_unstructured(corpus.passages.counts, settings.make_rng())
        if numbers is None:
            return select_n_topics(corpus, settings, progress)
        return compare_topic_numbers(corpus, settings, numbers, progress)

    # Predicting

    def transform(self, documents: DocumentSource, *, embeddings: ArrayLike | None = None) -> Array:
        """Find each document's topic proportions.

        Parameters
        ----------
        documents, embeddings
            As in `fit`.

        Returns
        -------
        ndarray of shape (n_documents, n_topics)
            Rows that sum to 1. A Dask collection gives a Dask array.
        """
        fitted = self.fitted_
        if (small_batch := to_small_batch(fitted, documents, embeddings)) is not None:
            return predict_small_batch(fitted, small_batch)[0]
        inference = predict_documents(fitted, self._open_documents(documents), embeddings)
        return gather_result(inference.proportions, documents, len(fitted.topics))

    def assign(
        self,
        documents: str | DocumentSource,
        *,
        min_typicality: float | None = None,
        embeddings: ArrayLike | None = None,
    ) -> Frame:
        """Give each document its topic, or none if it fits none.

        Parameters
        ----------
        documents, embeddings
            As in `fit`. A single string is one document.
        min_typicality : float, optional
            Overrides `typicality_cut_`. With 0, only empty documents get no topic.

        Returns
        -------
        DataFrame
            A row for each document: its largest `topic`, that topic's `name`, its `share` of the
            document, and the document's `typicality`, from 0 to 1. The first three are null where
            the typicality is below the threshold.
        """
        fitted = self.fitted_
        labeler = fitted.labeler
        if min_typicality is not None:
            threshold = check_number("min_typicality", min_typicality, 0, 1)
            labeler = replace(labeler, threshold=threshold)
        documents = [documents] if isinstance(documents, str) else documents
        if (small_batch := to_small_batch(fitted, documents, embeddings)) is not None:
            return labeler.make_assignment_table(*predict_small_batch(fitted, small_batch))
        inference = predict_documents(fitted, self._open_documents(documents), embeddings)
        return Frame(pl.concat(inference.make_assignment_tables(labeler).collect(), rechunk=False))

    def infer(
        self,
        documents: DocumentSource,
        *,
        embeddings: ArrayLike | None = None,
        progress: Progress = ignore_progress,
    ) -> Inference:
        """Find each document's proportions and words, and whether it was empty.

        Parameters
        ----------
        documents, embeddings, progress
            As in `fit`.

        Returns
        -------
        Inference
            Its `mixtures`, `counts`, `placed` and `ignored`.
        """
        fitted = self.fitted_
        inference = predict_documents(fitted, self._open_documents(documents), embeddings, progress)
        return inference.to_inference(fitted.labeler)

    def export(
        self,
        documents: DocumentSource,
        path: str | os.PathLike[str],
        *,
        top: int | None = None,
        partitioned: bool = False,
        embeddings: ArrayLike | None = None,
    ) -> None:
        """Write each document's proportions to a file, a partition at a time.

        Parameters
        ----------
        documents, embeddings
            As in `fit`.
        path : str or path
            It ends in .csv, .tsv, .jsonl or .parquet.
        top : int, optional
            The number of topics to write for each document. By default all are written.
        partitioned : bool
            Make `path` a directory of files, which a cluster's workers write themselves.
        """
        get_table_format(Path(path))
        fitted, dataset = self.fitted_, self._open_dataset(documents)
        check_no_overwrite(Path(path), dataset.files)
        inference = predict_documents(fitted, get_documents(dataset), embeddings)
        tables = inference.make_export_tables(dataset.ids, dataset.columns, fitted.labeler, top)
        write_partitioned(tables, Path(path), partitioned)

    def features(self, documents: DocumentSource, *, embeddings: ArrayLike | None = None) -> Matrix:
        """Compute what the estimator sees.

        Parameters
        ----------
        documents, embeddings
            As in `fit`.

        Returns
        -------
        sparse matrix or ndarray
            A row for each document or, with `passage_words`, for each passage.
        """
        data = featurize_documents(self.fitted_, self._open_documents(documents), embeddings)
        return data.features.to_memory()

    def score(
        self, documents: DocumentSource, y: object = None, *, embeddings: ArrayLike | None = None
    ) -> float:
        """Compute the estimator's `score` of some documents, as for a grid search.

        Parameters
        ----------
        documents, y, embeddings
            As in `fit`.

        Returns
        -------
        float
            Higher is better.
        """
        fitted = self.fitted_
        data = featurize_documents(fitted, self._open_documents(documents), embeddings)
        return fitted.estimator.score(data.features)

    def word_topics(self, text: str, *, embeddings: ArrayLike | None = None) -> Frame:
        """Find the topic of each known word in a text.

        Parameters
        ----------
        text : str
            One document.
        embeddings : array-like of shape (1, width), optional
            Its precomputed vector, for the embedding model.

        Returns
        -------
        DataFrame
            Each word's `start`, `end`, `word`, likeliest `topic` and its `probability`. The last
            two are null for a word of a dropped topic.
        """
        return predict_word_topics(self.fitted_, text, embeddings)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the columns of `transform` by the topics' current ids and names.

        Parameters
        ----------
        input_features : ignored
            Accepted for scikit-learn's pipelines.

        Returns
        -------
        ndarray of str objects, of shape (n_topics,)
            Names such as "topic_0_lost_card", in lowercase and without punctuation.
        """
        names = self.fitted_.topics.names
        return np.array([make_column_name(topic, name) for topic, name in enumerate(names)], object)

    # Reading and editing the topics

    def topics(
        self, n_words: int = 10, by: str = "probability", weight: float | None = None
    ) -> Frame:
        """List the topics with their top words.

        Parameters
        ----------
        n_words : int
            The words to show for each.
        by : {"probability", "relevance", "frex"}
            How words are ranked.
        weight : float, optional
            For "relevance" and "frex": how much a word's frequency counts, against its being
            particular to the topic.

        Returns
        -------
        DataFrame
            `topic`, `name`, `share` and `words`; for SAM, the words `against`; and with more than
            20 topics, `theme` and `theme_name`.
        """
        return self.fitted_.topics.build_table(n_words, by, weight)

    def top_words(
        self, n_words: int = 10, by: str = "probability", weight: float | None = None
    ) -> Frame:
        """List the top words, with a row for each.

        Parameters
        ----------
        n_words, by, weight
            As in `topics`.

        Returns
        -------
        DataFrame
            `topic`, `word` and `score`. For SAM, the words `against` come last in each topic.
        """
        return self.fitted_.topics.build_word_table(n_words, by, weight)

    def themes(self, n: int | None = None) -> Frame:
        """Group the topics into themes. Each level of themes lies within every broader one.

        Parameters
        ----------
        n : int, optional
            The number of themes, from 1 to the number of topics. By default it is about a dozen.

        Returns
        -------
        DataFrame
            A row for each `topic`, with its `theme` and `theme_name`.

        Examples
        --------
        >>> from topicmix import TopicModel
        >>> texts = ["rocket orbit launch", "flour butter oven"] * 20
        >>> TopicModel(2).fit(texts).themes(1)["theme"].to_list()
        [0, 0]
        """
        return self.fitted_.topics.get_themes(n).build_membership_table()

    def theme_table(self, n: int | None = None, n_words: int = 10) -> Frame:
        """List the themes with their top words.

        Parameters
        ----------
        n : int, optional
            As in `themes`.
        n_words : int
            The words to show for each.

        Returns
        -------
        DataFrame
            `theme`, `theme_name`, `share`, the number of its `topics`, and `words`.
        """
        topics = self.fitted_.topics
        return topics.get_themes(n).build_table(topics.shares, n_words)

    def tree(self) -> Frame:
        """List the joins of the tree that `themes` cuts. Related topics are joined first.

        Returns
        -------
        DataFrame
            Each new `node`, its `left` and `right` parts, and their `distance`.
        """
        return self.fitted_.topics.tree.to_linkage_table()

    def topic_id(self, topic: TopicRef) -> int:
        """Look up a topic's id.

        Parameters
        ----------
        topic : int or str
            An id or a name.

        Returns
        -------
        int
            The id.
        """
        return self.fitted_.topics.resolve_id(topic)

    def rename(self, names: Mapping[TopicRef, str]) -> Self:
        """Name some topics. Ids stay as they are.

        Parameters
        ----------
        names : mapping
            From a topic's id or present name to its new name.

        Returns
        -------
        self : TopicModel
            The edited model.
        """
        with get_lock(self):
            self.fitted_ = replace(self.fitted_, topics=self.fitted_.topics.rename(names))
        return self

    def merge(self, topics: Iterable[TopicRef], name: str | None = None) -> Self:
        """Make some topics one. All topics are then numbered by share again, and keep their names.

        Parameters
        ----------
        topics : iterable of int or str
            Their ids or names.
        name : str, optional
            The new topic's name. By default it keeps the given name of its first part that has one.

        Returns
        -------
        self : TopicModel
            The edited model.
        """
        with get_lock(self):
            merged = merge_topics(self.fitted_.topics, topics, name)
            self.fitted_ = replace_topics(self.fitted_, merged)
        return self

    def split(
        self,
        topic: TopicRef,
        texts: DocumentSource,
        n: int = 2,
        *,
        embeddings: ArrayLike | None = None,
    ) -> Self:
        """Divide a topic. Its largest part keeps its id, and the others come after the last topic.

        Parameters
        ----------
        topic : int or str
            Its id or name.
        texts : list, column, Counts, Scan, Path or Dask collection
            Documents, such as those of the fit. The ones that belong to the topic decide its parts.
        n : int
            The number of parts.
        embeddings : array-like, optional
            As in `fit`.

        Returns
        -------
        self : TopicModel
            The edited model. Other topics keep their ids and names.
        """
        check_polars_usable()
        with get_lock(self):
            fitted, documents = self.fitted_, self._open_documents(texts)
            self.fitted_ = split_topic(fitted, topic, documents, n, embeddings)
        return self

    def drop(self, topic: TopicRef | Iterable[TopicRef]) -> Self:
        """Remove a topic. From now on, a document that belongs to it gets no topic.

        Parameters
        ----------
        topic : int, str or iterable of these
            Its id or name, or those of several.

        Returns
        -------
        self : TopicModel
            The edited model. Later ids move down, as `id_map_` shows, and names stay.

        Examples
        --------
        >>> from topicmix import TopicModel
        >>> texts = ["rocket orbit launch", "flour butter oven"] * 20
        >>> TopicModel(2).fit(texts).drop(0).id_map_
        {0: [], 1: [0]}
        """
        with get_lock(self):
            self.fitted_ = replace_topics(self.fitted_, drop_topics(self.fitted_.topics, topic))
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, atomically. It holds no document's text.

        Parameters
        ----------
        path : str or path
            The file, which `load` opens.
        """
        write_model(self.fitted_, get_settings(self), Path(path))

    # Fitted attributes, which the class's docstring describes

    @property
    def fitted_(self) -> FittedModel:
        if self._fitted is None:
            raise make_not_fitted_error("This TopicModel is not fitted yet. Call `fit` or `load`.")
        return self._fitted.replace_execution_settings(self.n_jobs, self.device)

    @fitted_.setter
    def fitted_(self, fitted: FittedModel) -> None:
        self._fitted = fitted

    @property
    def topic_words_(self) -> Array:
        return self.fitted_.topics.words

    @property
    def shares_(self) -> Array:
        return self.fitted_.topics.shares

    @property
    def names_(self) -> list[str]:
        return list(self.fitted_.topics.names)

    @property
    def model_(self) -> str:
        return self.fitted_.settings.model

    @property
    def model_reason_(self) -> str | None:
        return self.fitted_.model_reason

    @property
    def typicality_cut_(self) -> float:
        return self.fitted_.typicality_threshold

    @property
    def new_topics_(self) -> list[int]:
        return [row.topic for row in self.fitted_.changes or [] if row.change == NEW]

    @property
    def changes_(self) -> Frame | None:
        fitted = self.fitted_
        if fitted.changes is None:
            return None
        return make_change_table(fitted.changes, fitted.topics.names)

    @property
    def id_map_(self) -> dict[int, list[int]]:
        return copy.deepcopy(self.fitted_.topics.id_map)

    @property
    def vectorizer_(self) -> Vectorizer:
        return self.fitted_.vectorizer

    @property
    def estimator_(self) -> TopicEstimator:
        return self.fitted_.estimator

    @property
    def selection_(self) -> Frame | None:
        return self.fitted_.selection

    @property
    def missing_seeds_(self) -> dict[str, list[str]]:
        return self.fitted_.missing_seeds

    def _open_dataset(self, documents: DocumentSource) -> PartitionedDataset:
        n_jobs = self.n_jobs or getattr(self.vectorizer, "n_jobs", None)
        return open_dataset(documents, n_jobs, self.client)

    def _open_documents(self, documents: DocumentSource) -> Partitioned[Documents]:
        return get_documents(self._open_dataset(documents))

    def _repr_html_(self) -> str | None:
        fitted = self._fitted
        if fitted is None:
            return None  # A notebook then shows the plain `repr`, which has the settings.
        caption = f"learned from {format_count(fitted.n_documents, 'document')}"
        table = fitted.topics.build_table(_N_DISPLAYED_WORDS, "probability", None)
        return render_topics_html(table, fitted.settings.model, caption)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        """Override scikit-learn's diagram, which notebooks would prefer to `_repr_html_`."""
        html = self._repr_html_()
        return {"text/plain": repr(self)} | ({"text/html": html} if html else {})


def load_model(
    path: str | os.PathLike[str],
    tokenizer: Tokenizer = None,
    encoder: EncoderLike | None = None,
    n_jobs: int | None = None,
    device: str = "cpu",
    client: DaskClient | None = None,
) -> TopicModel:
    """Load a model file or a results directory's model. See `topicmix.load`."""
    file = Path(path, MODEL_FILENAME) if Path(path).is_dir() else Path(path)
    fitted, settings = read_consistently(file.parent, lambda: read_model(file, tokenizer, encoder))
    fitted = fitted.replace_execution_settings(n_jobs, device)
    fitted.estimator.check_settings()
    model = TopicModel(**vars(replace(settings, n_jobs=n_jobs, device=device)), client=client)
    model.fitted_ = fitted
    return model


def get_fitted_model(model: TopicModel) -> FittedModel | None:
    """Return `model.fitted_`, or None if the model is not fitted."""
    return model.fitted_ if vars(model).get("_fitted") else None


def rename_themes(model: TopicModel, names: Mapping[int, str | None]) -> None:
    """Rename default themes in place. `names` maps a theme id to a name, or None to keep it."""
    with get_lock(model):
        topics = model.fitted_.topics
        new_names = [names.get(theme) or name for theme, name in enumerate(topics.tree.theme_names)]
        tree = replace(topics.tree, theme_names=new_names)
        model.fitted_ = replace(model.fitted_, topics=replace(topics, pinned_tree=tree))


def get_settings(model: TopicModel) -> ModelSettings:
    """Return an unvalidated snapshot of the model's current parameters."""
    values = {field.name: getattr(model, field.name) for field in fields(ModelSettings)}
    return replace(ModelSettings(**values), options=copy.copy(model.options))
