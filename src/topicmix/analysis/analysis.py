"""`Analysis`: a fitted model together with a set of documents."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from topicmix.analysis.cooccurrence import compute_cooccurrence
from topicmix.analysis.effects.covariates import CovariateTable, read_covariates
from topicmix.analysis.effects.formula import parse_formula
from topicmix.analysis.effects.regression import Regression, build_outcomes
from topicmix.analysis.effects.robustness import compute_robustness
from topicmix.analysis.excerpts import (
    EXCERPT_LENGTH,
    extract_leading_excerpts,
    extract_topic_excerpts,
)
from topicmix.analysis.groups import (
    Column,
    Grouping,
    format_group_labels,
    open_column,
    read_group_keys,
)
from topicmix.analysis.name_suggestions import apply_suggested_names
from topicmix.analysis.quality import (
    compute_agreement,
    compute_perplexity,
    compute_quality,
    compute_stability,
)
from topicmix.analysis.rater_sheets import Sheet, build_intrusion_sheet, build_relevance_sheet
from topicmix.analysis.search import (
    compute_tfidf_cosines,
    find_representative_documents,
    find_similar_documents,
    sample_nonempty_rows,
)
from topicmix.analysis.shares import (
    DocumentEstimates,
    compute_document_estimates,
    estimate_group_shares,
)
from topicmix.analysis.wording import find_distinctive_words
from topicmix.arrays import Array
from topicmix.errors import InputError, check_integer
from topicmix.execution.fork_safety import check_polars_usable
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.io.atomic import check_no_overwrite
from topicmix.io.frames import Frame
from topicmix.io.values import to_strings
from topicmix.io.writers import write_partitioned
from topicmix.pipeline.inference import Coverage, Inference, PartitionedInference
from topicmix.pipeline.model import TopicModel
from topicmix.pipeline.predict import (
    featurize_documents,
    predict_components,
    predict_documents,
    predict_query,
)
from topicmix.pipeline.preprocessing import DocumentSource, get_documents, open_dataset
from topicmix.text.cleaning.cleaner import clean_documents
from topicmix.text.vectorizer import get_vocabulary
from topicmix.topics.geometry import project_topics
from topicmix.topics.html_table import format_count, render_topics_html
from topicmix.topics.naming.language_model import LanguageModel
from topicmix.topics.ranking import to_word_probabilities
from topicmix.topics.topics import TopicRef

_MAX_PYLDAVIS_DOCUMENTS = 200_000  # pyLDAvis holds them all in memory.


@dataclass
class _Cache:
    """Results that are valid while the model's topics have this `component_topics` array.

    Each fit, update and edit creates a new array, except for a renaming.
    """

    component_topics: Array
    inference: PartitionedInference
    component_inference: PartitionedInference | None
    shares: Array | None = None
    estimates: DocumentEstimates | None = None
    share_tables: dict[tuple[Grouping, float], pl.DataFrame] = field(default_factory=dict)


class Analysis:
    """Tables about some documents under a fitted model.

    Empty documents are excluded. The tables reflect later edits and updates of the model.

    Parameters
    ----------
    model : TopicModel
        A fitted model.
    documents : list, column, Counts, Scan, Path or Dask collection
        As for `TopicModel.fit`. With `scan`, the name of a kept column can stand for groups, dates
        or labels in the methods below.
    ids : list or column, optional
        The documents' ids. By default they are those of `scan`, or row numbers from 0.
    embeddings : array-like of shape (n_documents, width), optional
        Precomputed vectors, for the embedding model.
    inference : Inference or PartitionedInference, optional
        The result of `fit_infer` or `fit_partitioned` for these documents, to avoid recomputing it.

    Examples
    --------
    >>> from topicmix import Analysis, TopicModel
    >>> texts = ["rocket orbit launch", "flour butter oven"] * 20
    >>> analysis = Analysis(TopicModel(2).fit(texts), texts)
    >>> analysis.by_group(["science", "cooking"] * 20).columns
    ['group', 'topic', 'name', 'documents', 'share', 'low', 'high']
    """

    def __init__(
        self,
        model: TopicModel,
        documents: DocumentSource,
        *,
        ids: Column | None = None,
        embeddings: ArrayLike | None = None,
        inference: Inference | PartitionedInference | None = None,
    ) -> None:
        check_polars_usable()
        self.model, self.data = model, open_dataset(documents, model.n_jobs, model.client)
        if ids is not None:
            self.data = replace(self.data, ids=open_column(ids, self.data, "ids").map(to_strings))
        self._embeddings = embeddings
        self._cache: _Cache | None = None
        if isinstance(inference, Inference):
            inference = _partition_inference(inference)
        if inference:
            shape = len(inference.proportions), inference.proportions.take_empty().shape[1]
            if shape == (len(self.data.ids), len(model.shares_)):
                self._cache = self._create_cache(inference)
        if not self.partitioned_inference.coverage.n_nonempty:
            raise InputError("No document has a word in the model's vocabulary.")

    def __repr__(self) -> str:
        """Run no inference, so that this is safe in a debugger."""
        return (
            f"<Analysis of {format_count(len(self.data.documents), 'document')} by "
            f"{format_count(len(self.model.shares_), 'topic')} of the model {self.model.model_!r}>"
        )

    def _repr_html_(self) -> str:
        coverage = self.partitioned_inference.coverage
        subtitle = f"with their shares of {format_count(coverage.n_nonempty, 'document')}"
        if coverage.n_empty:
            subtitle += f", leaving out {coverage.n_empty:,} with nothing to go by"
        return render_topics_html(self.topics(), self.model.model_, subtitle)

    @property
    def partitioned_inference(self) -> PartitionedInference:
        """Every document's result, in partitions that need not fit in memory."""
        return self._get_cache().inference

    @property
    def inference(self) -> Inference:
        """Every document's result, in memory."""
        return self.partitioned_inference.to_inference(self.model.fitted_.labeler)

    def topics(
        self, n_words: int = 10, by: str = "probability", weight: float | None = None
    ) -> Frame:
        """List the topics, with their shares of these documents.

        Parameters
        ----------
        n_words, by, weight
            As in `TopicModel.topics`.

        Returns
        -------
        DataFrame
            As from that method, whose shares are of the documents that the model learned from.
        """
        table, cache = self.model.topics(n_words, by, weight), self._get_cache()
        if cache.shares is None:
            cache.shares = cache.inference.compute_shares()
        if np.allclose(table["share"], cache.shares, rtol=0, atol=1e-9):
            return table  # For the training documents, the two must not differ by rounding.
        return Frame(table.with_columns(share=pl.Series(cache.shares.copy())))

    def export(
        self, path: str | os.PathLike[str], *, top: int | None = None, partitioned: bool = False
    ) -> None:
        """Write each document's proportions to a file.

        Parameters
        ----------
        path, top, partitioned
            As in `TopicModel.export`.
        """
        check_no_overwrite(Path(path), self.data.files)
        inference, labeler = self.partitioned_inference, self.model.fitted_.labeler
        tables = inference.make_export_tables(self.data.ids, self.data.columns, labeler, top)
        write_partitioned(tables, Path(path), partitioned)

    def examples(self, n: int = 3) -> Frame:
        """Find the documents that best represent each topic. None is of a dropped topic.

        Parameters
        ----------
        n : int
            How many for each topic.

        Returns
        -------
        DataFrame
            `topic`, `name`, `row`, `id`, `share`, and an `excerpt` where the topic shows.
        """
        inference = self.partitioned_inference
        topics, rows, proportions = find_representative_documents(
            inference.proportions, inference.counts, self._get_eligible_mask(), n
        )
        shares = proportions[np.arange(len(rows)), topics]
        excerpts = self._build_excerpt_table(rows, topics, share=shares)
        return self._add_topic_names(pl.DataFrame({"topic": topics}).hstack(excerpts))

    def name_topics(
        self,
        language_model: LanguageModel,
        *,
        topics: Iterable[TopicRef] | None = None,
        excerpts: bool = True,
    ) -> list[str]:
        """Have a language model name the model's topics. A warning first says what it is sent.

        Parameters
        ----------
        language_model : callable
            From a prompt to its answer, such as a `ChatEndpoint`.
        topics : iterable of int or str, optional
            The topics to name. By default they are those that have not been given a name.
        excerpts : bool
            Whether to send masked excerpts of these documents besides the top words.

        Returns
        -------
        list of str
            The names of all the topics.
        """
        get_examples = self.examples if excerpts else None
        apply_suggested_names(self.model, language_model, topics, get_examples)
        return self.model.names_

    def similar(self, to: int | str | list[str], n: int = 10) -> Frame:
        """Find the documents whose topics and words are most like those of another.

        Parameters
        ----------
        to : int, str or list of str
            A row number, or a new document.
        n : int
            How many to find.

        Returns
        -------
        DataFrame
            `row`, `id`, `similarity` and `excerpt`, the most similar first. The similarity runs
            from 0 to 1. Half of it is for the topics, and half for the words.
        """
        inference, fitted = self.partitioned_inference, self.model.fitted_
        query_row = None
        if isinstance(to, int | Integral):
            query_row = check_integer("The row index", to, 0, len(inference.is_nonempty) - 1)
            rows = np.array([query_row])
            if not inference.is_nonempty.take(rows)[0]:
                raise InputError(f"Row {query_row} has no word in the model's vocabulary.")
            query, query_counts = inference.proportions.take(rows)[0], inference.counts.take(rows)
        else:
            query, query_counts = predict_query(fitted, to), fitted.vectorizer.count([to]).matrix
        if query is None:
            raise InputError("The query has no word in the model's vocabulary.")
        cosines = compute_tfidf_cosines(inference.counts, query_counts, fitted.frequencies.idf)
        n_candidates = check_integer("n", n, 1) + 1
        rows, similarities = find_similar_documents(
            inference.proportions, self._get_eligible_mask(), query, n_candidates, cosines
        )
        selected = np.flatnonzero(rows != query_row)[:n]
        topics = np.full(len(selected), query.argmax())
        table = self._build_excerpt_table(rows[selected], topics, similarity=similarities[selected])
        return Frame(table)

    def row_of(self, id: str | int) -> int:
        """Look a document up.

        Parameters
        ----------
        id : str or int
            Its id.

        Returns
        -------
        int
            The first row with that id.
        """
        check_polars_usable()
        ids = self.data.ids.map(to_strings)
        for offset, row in zip(ids.boundaries, ids.map(pl.Series.index_of, str(id)), strict=False):
            if row is not None:
                return offset + row
        raise InputError(f"No document has the id {id!r:.80}.")

    def by_group(
        self,
        groups: Column | pl.DataFrame,
        confidence: float = 0.95,
        *,
        cluster: Column | None = None,
        counts: bool = False,
    ) -> Frame:
        """Compare the topics' shares between groups of documents.

        Each share lies within the range of its documents' proportions, and the groups average to
        the overall share. Within those ranges, the differences between groups are unbiased.

        Parameters
        ----------
        groups : list, column, str, data frame or list of str
            Each document's group. With several columns, each combination is a group.
        confidence : float
            The level of the intervals.
        cluster : list, column or str, optional
            Each document's author, or whatever else makes documents alike. The intervals treat
            these as independent, and otherwise the documents.
        counts : bool
            Add the column `assigned`: the group's documents that `assign` gives the topic.

        Returns
        -------
        DataFrame
            `group`, `topic`, `name`, the group's `documents`, the `share`, and its interval `low`
            to `high`. A group of under five documents or three clusters has no interval. Several
            columns are repeated after `group`.
        """
        return self._get_share_table(Grouping(groups=groups, cluster=cluster), confidence, counts)

    def over_time(
        self,
        dates: Column,
        period: str | float = "auto",
        confidence: float = 0.95,
        format: str | None = None,
        *,
        groups: Column | pl.DataFrame | None = None,
        cluster: Column | None = None,
        counts: bool = False,
    ) -> Frame:
        """Follow the topics' shares through time.

        Parameters
        ----------
        dates : list, column or str
            Each document's date, or a number such as its day or its wave.
        period : str or float
            "day", "week", "month", "quarter", "year" or "decade"; or for numbers, a width. "auto"
            is the shortest that gives a readable trend.
        confidence, cluster, counts
            As in `by_group`.
        format : str, optional
            A `strptime` pattern, for dates that are ambiguous.
        groups : list, column, str, data frame or list of str, optional
            As in `by_group`. Each group then has a trend of its own.

        Returns
        -------
        DataFrame
            As from `by_group`, with the start of each `period` first.
        """
        grouping = Grouping(groups, cluster, dates, period, format)
        return self._get_share_table(grouping, confidence, counts)

    def effects(
        self,
        formula: str,
        data: CovariateTable | None = None,
        *,
        cluster: Column | None = None,
        weights: Column | None = None,
        themes: int | bool | None = None,
        confidence: float = 0.95,
    ) -> Frame:
        """Regress each topic's share on covariates.

        Parameters
        ----------
        formula : str
            Such as ``"~ party * sex + bs(year, df=5)"``. It is run as Python code, so never pass
            one from a source that you do not trust.
        data : data frame or mapping, optional
            The covariates, with a row for each document. Columns that `scan` kept need none.
        cluster : list, column or str, optional
            As in `by_group`, or the name of a column of `data`.
        weights : list, column or str, optional
            Each document's sampling weight.
        themes : int or True, optional
            Regress this many themes, or with True the default number, instead of the topics.
        confidence : float
            The level of the intervals.

        Returns
        -------
        DataFrame
            `topic` (or `theme`), `name`, `term`, the `estimate` as a difference in share, its
            `std_error`, its interval `low` to `high`, `p`, the false discovery rate `q` over the
            topics, the degrees of freedom `df`, and what is treated as `independent`.

        Examples
        --------
        >>> from topicmix import Analysis, TopicModel
        >>> texts = ["rocket orbit launch"] * 20 + ["flour butter oven"] * 20
        >>> analysis = Analysis(TopicModel(2).fit(texts), texts)
        >>> table = analysis.effects("~ late", {"late": [0] * 15 + [1] * 20 + [0] * 5})
        >>> sorted(table.filter(term="late")["estimate"].round(1))
        [-0.5, 0.5]
        """
        regression = self.regression(formula, data, cluster=cluster, weights=weights, themes=themes)
        return regression.effects(confidence)

    def regression(
        self,
        formula: str,
        data: CovariateTable | None = None,
        *,
        cluster: Column | None = None,
        weights: Column | None = None,
        themes: int | bool | None = None,
    ) -> Regression:
        """Set up the regression behind `effects`, for predicted shares and contrasts too.

        Parameters
        ----------
        formula, data, cluster, weights, themes
            As in `effects`.

        Returns
        -------
        Regression
            Of the topics as they are now.
        """
        parsed, is_nonempty = parse_formula(formula), self.partitioned_inference.is_nonempty
        covariates = read_covariates(parsed, data, cluster, weights, self.data, is_nonempty)
        outcomes = build_outcomes(self.model, self._get_estimates().unbiased, themes)
        return Regression(parsed, covariates, outcomes)

    def robustness(
        self,
        formula: str,
        data: CovariateTable | None = None,
        *,
        cluster: Column | None = None,
        weights: Column | None = None,
        n_seeds: int = 5,
    ) -> Frame:
        """Refit the model with other seeds, and measure how much each effect varies.

        Parameters
        ----------
        formula, data, cluster, weights
            As in `effects`.
        n_seeds : int
            The number of further fits.

        Returns
        -------
        DataFrame
            `topic`, `name`, `term` and this model's `estimate`; the `least` and the `greatest` in
            the other fits; the shares of those in which it has the `same_sign`, and is also
            `significant` at q < 0.05; and the topic's mean correlation with its `match`.
        """
        regression = self.regression(formula, data, cluster=cluster, weights=weights)
        inference, embeddings = self._get_component_inference(), self._embeddings
        return compute_robustness(regression, self.model, inference, self.data, embeddings, n_seeds)

    def wording(
        self,
        topic: TopicRef,
        groups: Column | pl.DataFrame,
        between: str | Sequence[str] | None = None,
        *,
        cluster: Column | None = None,
        n_words: int = 10,
    ) -> Frame:
        """Find the words that set one group's use of a topic apart from another's.

        Parameters
        ----------
        topic : int or str
            An id or a name.
        groups, cluster : list, column or str
            As in `by_group`.
        between : str or two str, optional
            The two groups to compare, or one to compare with all the others. It is needed only if
            there are more than two.
        n_words : int
            How many words to list for each side.

        Returns
        -------
        DataFrame
            The `group` that favors a `word`; the word's `rate` among that group's tokens of the
            topic, the `other_rate` and their `ratio`; and the evidence `z`, `p` and `q`.
        """
        inference, topics = self.partitioned_inference, self.model.fitted_.topics
        topic, n_words = topics.resolve_id(topic), check_integer("n_words", n_words, 1)
        keys = read_group_keys(Grouping(groups, cluster), self.data, inference, "the wording")
        word_probabilities = self._get_estimates().word_probabilities
        if word_probabilities is None:
            word_probabilities = to_word_probabilities(topics.component_words)
        components = np.flatnonzero(topics.component_topics == topic)
        labels = keys.columns[0].map(format_group_labels)
        component_inference = self._get_component_inference()
        table = find_distinctive_words(
            component_inference, word_probabilities, components, labels, between, keys.clusters
        )
        table = table.filter(pl.int_range(pl.len()).over("group") < n_words)
        return Frame(table.with_columns(word=topics.vocabulary.gather(table["word"])))

    def cooccurrence(self) -> Frame:
        """Find the topics that occur in the same documents, apart from those of dropped topics.

        Returns
        -------
        DataFrame
            A row for each pair, the closest first: `topic`, `name`, `other` and `other_name`. The
            `lift` is how many times more they overlap than unrelated topics would, and the
            `correlation` is corrected so that it is 0 for those.
        """
        inference = self.partitioned_inference
        is_eligible = self._get_eligible_mask()
        return Frame(compute_cooccurrence(inference.proportions, is_eligible, self.model.names_))

    def quality(self, n_words: int = 10, c_v: bool = True, baseline: bool = True) -> Frame:
        """Score each topic's top words.

        Parameters
        ----------
        n_words : int
            How many top words to score.
        c_v : bool
            Whether to compute C_v, which reads the text again. Counts have none.
        baseline : bool
            Whether to fit the model again to the same words, shuffled between the documents.

        Returns
        -------
        DataFrame
            `topic`, `name`, `npmi`, `umass`, `c_v`, `diversity` and `exclusivity`. The baseline
            adds `npmi_shuffled` and so on: the mean score of the topics of the shuffled words.
        """
        counts, fitted = self.partitioned_inference.counts, self.model.fitted_
        table = compute_quality(fitted, self.data.documents, counts, n_words, c_v, baseline)
        return self._add_topic_names(table)

    def agreement(self, labels: Column) -> Frame:
        """Compare each document's largest topic with its label.

        Parameters
        ----------
        labels : list, column or str
            Each document's label.

        Returns
        -------
        DataFrame
            One row: the labeled `documents`, `nmi`, `ari` and `purity`.
        """
        inference = self.partitioned_inference
        return Frame([compute_agreement(labels, self.data, inference)])

    def stability(self, n_seeds: int = 3) -> Frame:
        """Measure how well each topic is reproduced in fits of these documents with other seeds.

        Parameters
        ----------
        n_seeds : int
            The number of those fits.

        Returns
        -------
        DataFrame
            `topic`, `name` and `stability`, its mean cosine with its matches.
        """
        check_polars_usable()
        fitted = self.model.fitted_
        features = featurize_documents(fitted, get_documents(self.data), self._embeddings).features
        return self._add_topic_names(compute_stability(fitted, features, n_seeds))

    def perplexity(self, refit: bool = True) -> float:
        """Compute the held-out perplexity, by completing documents.

        The topics of a spherical or embedding model get their probabilities of words from four
        fifths of the documents, even without a refit.

        Parameters
        ----------
        refit : bool
            Fit the same settings to four fifths of the documents, and score the rest. Turn it off
            only for documents that the model has not seen.

        Returns
        -------
        float
            Lower is better.
        """
        fitted = self.model.fitted_
        passages, features = featurize_documents(fitted, get_documents(self.data), self._embeddings)
        return compute_perplexity(fitted, features, passages.counts, refit)

    def intrusion_sheet(self) -> Sheet:
        """Ask raters for the word that does not belong among each topic's top five.

        Returns
        -------
        Sheet
            The `questions` and their `key`.
        """
        check_polars_usable()
        topics = self.model.fitted_.topics
        return build_intrusion_sheet(topics.words, topics.vocabulary, self._create_rng())

    def relevance_sheet(self, n: int = 50) -> Sheet:
        """Ask raters which of two lists of words describes a document.

        Parameters
        ----------
        n : int
            The number of documents, which are drawn at random.

        Returns
        -------
        Sheet
            The `questions` and their `key`.
        """
        inference, rng = self.partitioned_inference, self._create_rng()
        rows = sample_nonempty_rows(self._get_eligible_mask(), check_integer("n", n, 1), rng)
        # Passages chosen by the model would bias the ratings, so raters get each text's start.
        cleaner = get_vocabulary(self.model.vectorizer_).cleaner
        texts = clean_documents(self.data.documents.take(rows), cleaner)
        excerpts = extract_leading_excerpts(texts, 2 * EXCERPT_LENGTH)
        words = self.model.topics(5)["words"]
        return build_relevance_sheet(excerpts, inference.proportions.take(rows), words, rng)

    def to_pyldavis(self) -> dict[str, Any]:
        """Collect the data for pyLDAvis.

        Returns
        -------
        dict
            Arguments for ``pyLDAvis.prepare``, which keep this model's topic ids.
        """
        check_integer("For pyLDAvis, the number of topics", len(self.model.shares_), 2)
        inference = self.partitioned_inference
        rng = self._create_rng()
        rows = np.sort(sample_nonempty_rows(inference.is_nonempty, _MAX_PYLDAVIS_DOCUMENTS, rng))
        proportions, counts = inference.proportions.take(rows), inference.counts.take(rows)
        lengths = np.asarray(counts.sum(1)).ravel()
        # pyLDAvis's default MDS is not serializable if `np.linalg.eig` always returns complex.
        mds_option = {"mds": project_topics} if np.iscomplexobj(np.linalg.eig(np.eye(2))[0]) else {}
        return mds_option | {
            "topic_term_dists": to_word_probabilities(self.model.topic_words_),
            "doc_topic_dists": proportions[lengths > 0],
            "doc_lengths": lengths[lengths > 0],
            "vocab": self.model.vectorizer_.words_.to_list(),
            "term_frequency": np.asarray(counts.sum(0)).ravel(),
            "sort_topics": False,
            "start_index": 0,
        }

    def _get_cache(self) -> _Cache:
        """Return the cached results, after running inference again if the model has changed."""
        check_polars_usable()
        fitted = self.model.fitted_
        if not self._cache or self._cache.component_topics is not fitted.topics.component_topics:
            inference = predict_documents(fitted, get_documents(self.data), self._embeddings)
            self._cache = self._create_cache(inference)
        return self._cache

    def _create_cache(self, inference: PartitionedInference) -> _Cache:
        topics = self.model.fitted_.topics
        inference = inference.persist(len(topics))
        component_inference = inference if topics.merge_matrix is None else None
        return _Cache(topics.component_topics, inference, component_inference)

    def _get_component_inference(self) -> PartitionedInference:
        """Return the inference with a column per component, before merges and drops."""
        cache, fitted = self._get_cache(), self.model.fitted_
        if cache.component_inference is None:
            data = featurize_documents(fitted, get_documents(self.data), self._embeddings)
            inference = predict_components(
                data, fitted.featurizer, fitted.estimator, fitted.typicality_threshold
            )
            cache.component_inference = inference.persist(fitted.estimator.n_components)
        return cache.component_inference

    def _get_eligible_mask(self) -> Partitioned[Array]:
        """Return the mask of documents that are neither empty nor of a dropped topic."""
        inference = self.partitioned_inference
        return inference.is_nonempty.map(np.logical_and, inference.base_typicality)

    def _create_rng(self) -> np.random.Generator:
        return self.model.fitted_.settings.make_rng()

    def _get_estimates(self) -> DocumentEstimates:
        cache = self._get_cache()
        if cache.estimates is None:
            cache.estimates = compute_document_estimates(
                self.model.fitted_, cache.inference, self._get_component_inference()
            )
        return cache.estimates

    def _get_share_table(self, grouping: Grouping, confidence: float, counts: bool) -> Frame:
        """Cache the table if `grouping` is immutable, since a CSV file and the report share it."""
        estimates, share_tables = self._get_estimates(), self._get_cache().share_tables
        cache_key = (grouping, confidence) if grouping.is_cacheable else None
        table = share_tables.get(cache_key) if cache_key else None
        if table is None:
            table_name = "the shares by group" if grouping.dates is None else "the trends"
            keys = read_group_keys(grouping, self.data, self.partitioned_inference, table_name)
            table = estimate_group_shares(estimates, keys, confidence)
            if cache_key:
                share_tables[cache_key] = table
        return self._add_topic_names(table.clone() if counts else table.drop("assigned"))

    def _build_excerpt_table(self, rows: Array, topics: Array, **values: Array) -> pl.DataFrame:
        documents = self.data.documents.take(rows)
        proportions = self.partitioned_inference.proportions.take(rows)
        excerpts = extract_topic_excerpts(documents, proportions, topics, self.model.fitted_)
        table = pl.DataFrame({"row": rows, "id": self.data.ids.take(rows), **values})
        return table.with_columns(excerpt=pl.Series(excerpts, dtype=pl.String))

    def _add_topic_names(self, table: pl.DataFrame) -> Frame:
        names = pl.Series("name", self.model.names_).gather(table["topic"])
        return Frame(table.insert_column(table.get_column_index("topic") + 1, names))


def _partition_inference(inference: Inference) -> PartitionedInference:
    arrays = inference.mixtures, inference.counts, inference.placed, inference.familiarity
    proportions, counts, is_nonempty, base_typicality = (
        Partitioned.from_value(array, LocalExecutor(1)) for array in arrays
    )
    coverage = Coverage.from_counts(counts, is_nonempty, inference.ignored)
    return PartitionedInference(proportions, counts, is_nonempty, base_typicality, coverage)
