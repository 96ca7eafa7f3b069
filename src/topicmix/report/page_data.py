"""The report's JSON data. Sections are built in order of priority, within a byte budget.

All text from the documents is masked, because reports are shared.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl
from markupsafe import Markup

from topicmix.analysis.analysis import Analysis
from topicmix.analysis.groups import Column, get_column_name, open_column
from topicmix.analysis.methods import build_methods_page
from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.report.assets import render_template
from topicmix.report.budget import ByteBudget, JsonObject, measure_bytes
from topicmix.report.charts import specs, structure
from topicmix.report.charts.labels import MAX_LABEL_LENGTH, sanitize_label, sanitize_text
from topicmix.report.charts.model_charts import CAPTIONS, group_effects_by_term
from topicmix.report.charts.style import N_TOP_WORDS, PALETTE
from topicmix.report.edit_file import EDIT_FILE_FORMAT, compute_model_digest
from topicmix.report.examples import DocumentSample, build_example_data
from topicmix.report.search_index import make_index_builder
from topicmix.report.share_panels import ShareOptions, build_share_panels
from topicmix.text.documents import Counts
from topicmix.text.redaction import mask_label, truncate_before_masking
from topicmix.topics.geometry import compute_hellinger_distances
from topicmix.topics.naming.names import MAX_NAME_LENGTH
from topicmix.topics.ranking import find_top_k, find_top_words, to_word_probabilities

# The slider sets the relevance weight: 0 ranks words by distinctiveness, and 1 by frequency.
_N_SLIDER_STEPS = 5
_DEFAULT_RELEVANCE_WEIGHT = 0.8
_N_RELATED_TOPICS = 4
_N_NEGATIVE_WORDS = 8

# Each section's maximum fraction of the remaining bytes. The examples get whatever is left.
_TOPICS_BUDGET_FRACTION = 0.45
_EFFECTS_BUDGET_FRACTION = 0.2
_INDEX_BUDGET_FRACTION = 0.4
_MAX_TOPIC_PAIRS = 60
_MIN_CORRELATION = 0.005  # A smaller correlation would be displayed as 0.00.
_MAX_THEMES = 200  # Only an updated model has more than 12.
_MAX_METHODS_LENGTH = 5000  # characters


class _DetailLevel(NamedTuple):
    """Size limits for one topic summary."""

    has_slider: bool
    n_words: int
    max_text_length: int


# Only thousands of topics, or very long words and names, need a level other than the first.
_DETAIL_LEVELS = [
    _DetailLevel(True, N_TOP_WORDS, MAX_LABEL_LENGTH),
    _DetailLevel(False, N_TOP_WORDS, 80),
    _DetailLevel(False, 6, 60),
    _DetailLevel(False, 3, 30),
    _DetailLevel(False, 0, 16),
]


def build_page_data(
    analysis: Analysis,
    options: ShareOptions,
    excerpts: bool,
    effects: pl.DataFrame | None,
    budget: ByteBudget,
) -> tuple[JsonObject, Markup]:
    """Return the fields for `to_json_object`, and the HTML topic list for use without scripts."""
    cluster = options.cluster
    if cluster is not None and not isinstance(cluster, str):  # It may be an iterator.
        options = options._replace(cluster=open_column(cluster, analysis.data, "clusters"))
    topics, sample = analysis.model.fitted_.topics, DocumentSample.from_analysis(analysis)
    word_probabilities = to_word_probabilities(topics.with_dropped.words)
    distances = compute_hellinger_distances(word_probabilities[: len(topics)])
    metadata = _build_metadata(analysis, sample, excerpts, cluster)
    data = budget.reserve(metadata | _build_structure(analysis, distances) | _build_chart_config())

    for summaries in _iter_topic_summaries(analysis, word_probabilities, distances):
        fallback = render_template("fallback.html", topics=summaries)
        n_bytes = measure_bytes(summaries) + measure_bytes(fallback)
        if n_bytes <= _TOPICS_BUDGET_FRACTION * budget.remaining_bytes:
            break
    budget.remaining_bytes -= n_bytes

    panels, facets, times = build_share_panels(analysis, options, excerpts, budget)
    tables = {} if effects is None else group_effects_by_term(effects)
    terms = [{"term": sanitize_label(term), "rows": tables[term].to_dicts()} for term in tables]
    build_index = make_index_builder(analysis, word_probabilities, sample.rows)
    data |= panels | {
        "topics": summaries,
        "effects": budget.build_to_fit(lambda n: terms[:n], len(terms), _EFFECTS_BUDGET_FRACTION),
        "effectTerms": len(terms),
        "index": budget.build_to_fit(build_index, len(topics.vocabulary), _INDEX_BUDGET_FRACTION),
    }
    if excerpts:
        examples_by_topic, outliers = build_example_data(analysis, sample, facets, times, budget)
        data["outliers"]["examples"] = outliers
        for summary, examples in zip(summaries, examples_by_topic, strict=True):
            summary["examples"] = examples
    return data, fallback


def _build_metadata(
    analysis: Analysis, sample: DocumentSample, excerpts: bool, cluster: Column | None
) -> JsonObject:
    """Summarize the corpus and how the model was fitted."""
    fitted, coverage = analysis.model.fitted_, analysis.partitioned_inference.coverage
    is_count_input = isinstance(analysis.data.documents.take_empty(), Counts)
    methods_page = build_methods_page(fitted, coverage, is_count_input, [], None, [])
    methods = methods_page.split("\n\n")[1]  # the paragraph after the heading
    cluster_name = None if cluster is None else get_column_name(cluster) or "cluster"
    digest, names = compute_model_digest(fitted.topics), "\n".join(fitted.topics.names)
    n_outliers = (~sample.table["is_inlier"]).sum() * coverage.n_nonempty / len(sample.rows)
    selection = fitted.selection
    return {
        "model": analysis.model.model_,
        "digest": digest,
        "editsFormat": EDIT_FILE_FORMAT,
        "storageKey": hashlib.sha256((digest + names).encode("utf-8", "replace")).hexdigest()[:32],
        "maxNameLength": MAX_NAME_LENGTH,
        "documents": coverage.n_documents,
        "empty": coverage.n_empty,
        "tokens": coverage.n_tokens,
        "vocabulary": len(fitted.topics.vocabulary),
        "excerpts": excerpts,
        "cluster": cluster_name and sanitize_label(cluster_name),
        "methods": mask_label(truncate_before_masking(methods, _MAX_METHODS_LENGTH)),
        "selection": selection if selection is None else selection.fill_nan(None).to_dicts(),
        "outliers": {
            "count": round(n_outliers),
            "hasDropped": fitted.topics.n_dropped > 0,
            "isEstimate": len(sample.rows) < coverage.n_nonempty,
            "examples": [],
        },
    }


def _build_structure(analysis: Analysis, distances: Array) -> JsonObject:
    """Return the themes and the map, and up to `MAX_MAP_TOPICS` the tree and correlated pairs."""
    topics = analysis.model.fitted_.topics
    themes, tree, pairs = None, None, []
    if topics.shows_themes and len(level := topics.get_themes()) <= _MAX_THEMES:
        names = [sanitize_text(name) for name in level.names]
        themes = {"names": names, "ofTopic": level.topic_themes.tolist()}
    if len(topics) <= structure.MAX_MAP_TOPICS:
        tree = structure.compute_tree_layout(topics.tree).to_dicts()
        with suppress(InputError):  # There may be too few topics.
            table = analysis.cooccurrence().filter(pl.col("correlation") >= _MIN_CORRELATION)
            pairs = table.head(_MAX_TOPIC_PAIRS).drop("name", "other_name").to_dicts()
    for pair in pairs:
        pair.update(lift=round(pair["lift"], 4), correlation=round(pair["correlation"], 4))
    shares = analysis.partitioned_inference.compute_shares().round(9)
    map_layout = structure.compute_map_layout(distances, shares).to_dicts()
    return {"themes": themes, "map": map_layout, "tree": tree, "pairs": pairs}


def _build_chart_config() -> JsonObject:
    chart_specs = {
        "words": specs.build_words_spec(),
        "shares": specs.build_shares_spec(),
        "tree": structure.build_tree_spec(),
        "map": structure.build_map_spec(),
        "trend": specs.build_trends_spec(multi_series=False),
        "trends": specs.build_trends_spec(multi_series=True),
        "group": specs.build_groups_spec(multi_series=False),
        "groups": specs.build_groups_spec(multi_series=True),
        "effects": specs.build_effects_spec(),
        "correlations": specs.build_correlations_spec(),
        "selection": specs.build_selection_spec(),
    }
    slider = {"words": N_TOP_WORDS, "steps": _N_SLIDER_STEPS, "weight": _DEFAULT_RELEVANCE_WEIGHT}
    return {"specs": chart_specs, "captions": CAPTIONS, "colors": PALETTE, "slider": slider}


def _iter_topic_summaries(
    analysis: Analysis, word_probabilities: Array, distances: Array
) -> Iterator[list[JsonObject]]:
    """Yield the list of all topics' summaries once per detail level, from largest to smallest.

    `word_probabilities` is (n_topics + n_dropped, n_words) and `distances` is (n_topics, n_topics).
    Each item of "words" is (word, share of all tokens in this topic, share in all topics including
    dropped ones), ordered by `_DEFAULT_RELEVANCE_WEIGHT`.
    """
    topics = analysis.model.fitted_.topics
    vocabulary, sizes = topics.vocabulary.to_list(), topics.with_dropped.sizes
    marginal = np.einsum("t,tw->w", sizes, word_probabilities)
    log_marginal = np.log(marginal, dtype=np.float32)
    log_probabilities = np.log(word_probabilities[: len(topics)], dtype=np.float32)
    log_probabilities = np.where(topics.words > 0, log_probabilities, -np.inf)
    rankings = [
        find_top_words(log_probabilities - (1 - weight) * log_marginal, N_TOP_WORDS)
        for weight in (_DEFAULT_RELEVANCE_WEIGHT, *np.linspace(0, 1, _N_SLIDER_STEPS + 1).tolist())
    ]
    negative_weights = np.where(topics.words < 0, -topics.words, -np.inf)
    negative_words = find_top_words(negative_weights, _N_NEGATIVE_WORDS)
    shares = analysis.topics(1)["share"].to_list()
    quality = analysis.quality(c_v=False, baseline=False)["npmi", "exclusivity", "diversity"].rows()

    def summarize_topic(topic: int, detail: _DetailLevel) -> JsonObject:
        def format_words(columns: Iterable[int]) -> list[str]:
            return [sanitize_text(vocabulary[column], detail.max_text_length) for column in columns]

        shown_rankings = rankings if detail.has_slider else rankings[:1]
        word_lists = [ranking[topic][: detail.n_words] for ranking in shown_rankings]
        columns = list(dict.fromkeys(np.concatenate(word_lists).tolist()))
        in_topic = _round_to_three_digits(word_probabilities[topic, columns] * sizes[topic])
        in_corpus = _round_to_three_digits(marginal[columns])
        negatives = negative_words[topic][: detail.n_words if topics.has_words_against else 0]
        nearest = find_top_k(-distances[topic], _N_RELATED_TOPICS + 1)
        return {
            "name": sanitize_text(topics.names[topic], detail.max_text_length),
            "share": shares[topic],
            "words": [*zip(format_words(columns), in_topic, in_corpus, strict=True)],
            "negativeWords": format_words(negatives),
            "related": nearest[nearest != topic][:_N_RELATED_TOPICS].tolist(),
            "quality": [None if score is None else round(score, 2) for score in quality[topic]],
            "examples": [],
        }

    for detail in _DETAIL_LEVELS:
        yield [summarize_topic(topic, detail) for topic in range(len(topics))]


def _round_to_three_digits(values: Array) -> list[float]:
    return [float(f"{value:.3g}") for value in values.tolist()]
