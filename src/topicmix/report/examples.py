"""Selection and excerpts of the report's example documents: typical, borderline and outliers."""

from itertools import chain, zip_longest
from typing import NamedTuple, Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.analysis.analysis import Analysis
from topicmix.analysis.excerpts import EXCERPT_LENGTH, extract_topic_excerpts
from topicmix.analysis.search import find_representative_documents, sample_nonempty_rows
from topicmix.arrays import Array
from topicmix.execution.partitioned import Partitioned
from topicmix.kernels.matrices import count_row_entries
from topicmix.report.budget import ByteBudget, JsonObject, measure_bytes
from topicmix.report.charts.labels import sanitize_label
from topicmix.text.documents import to_string_series
from topicmix.text.redaction import truncate_before_masking

_TYPICAL, _BORDERLINE, _ADDITIONAL, _OUTLIER = "typical", "borderline", "additional", "outlier"

_MAX_SAMPLE_DOCUMENTS, _MAX_SAMPLE_CELLS = 30_000, 2**24  # rows, and rows x topics
_MAX_TYPICAL, _MAX_BORDERLINE, _MAX_OUTLIERS = 8, 4, 8
_OVERSAMPLING = 2  # candidates per requested example, since some will be duplicates
_DUPLICATE_JACCARD_THRESHOLD = 0.7  # on the sets of words of two documents

# The total bounds the run time, but the minimum per topic takes precedence if the budget allows.
_TARGET_TOTAL_EXAMPLES = 600
_MIN_EXAMPLES_PER_TOPIC, _MAX_EXAMPLES_PER_TOPIC = 12, 60
# The characters searched for excerpts: in each of a topic's first examples, and in all the others.
_N_PRIORITY_EXAMPLES, _MAX_PRIORITY_TEXT_LENGTH, _MAX_OTHER_TOTAL_LENGTH = 3, 10_000, 500_000
_MAX_TOPICS_PER_EXAMPLE = 3
_MIN_LISTED_PROPORTION = 0.03  # for a secondary topic to be listed with an example


class Example(NamedTuple):
    """A document, the topic that it illustrates (an outlier's largest), and why it was selected."""

    row: int
    topic: int
    kind: str


class Facet(NamedTuple):
    """A group column or the periods, for filtering examples. `keys` has a key per document."""

    keys: Partitioned[pl.Series]
    shown_keys: pl.Series

    def get_key_indices(self, rows: Array) -> Array:
        """Return the index in `shown_keys` of the key of each of `rows`, or -1."""
        key_to_index = {key: index for index, key in enumerate(self.shown_keys.to_list())}
        return np.array([key_to_index.get(key, -1) for key in self.keys.take(rows).to_list()], int)


class DocumentSample(NamedTuple):
    """The sorted `rows` of the nonempty documents, or a sample of them in a large corpus.

    The columns of `table` are row, topic (the largest), proportion, margin (over the second topic),
    typicality, n_words (distinct) and is_inlier.
    """

    rows: Array
    table: pl.DataFrame

    @classmethod
    def from_analysis(cls, analysis: Analysis) -> Self:
        """Draw the sample with a fixed seed."""
        inference, fitted = analysis.partitioned_inference, analysis.model.fitted_
        size = min(_MAX_SAMPLE_DOCUMENTS, _MAX_SAMPLE_CELLS // len(fitted.topics))
        rows = np.sort(sample_nonempty_rows(inference.is_nonempty, size, np.random.default_rng(0)))
        proportions, counts = inference.proportions.take(rows), inference.counts.take(rows)
        base_typicality = inference.base_typicality.take(rows)
        typicality = fitted.labeler.compute_typicality(base_typicality, counts, proportions)
        topics, top_proportions = proportions.argmax(1), proportions.max(1)
        is_other_topic = np.arange(proportions.shape[1]) != topics[:, None]
        columns = {
            "row": rows,
            "topic": topics,
            "proportion": top_proportions,
            "margin": top_proportions - proportions.max(1, where=is_other_topic, initial=0),
            "typicality": typicality,
            "n_words": count_row_entries(counts),
            "is_inlier": fitted.labeler.is_typical(typicality),
        }
        return cls(rows, pl.DataFrame(columns))


def build_example_data(
    analysis: Analysis,
    sample: DocumentSample,
    facets: list[Facet],
    times: Partitioned[pl.Series] | None,
    budget: ByteBudget,
) -> tuple[list[list[JsonObject]], list[JsonObject]]:
    """Return the example records of each topic and those of outliers, using up to all of `budget`.

    `facets` holds the group columns, then the periods if any. `times` holds the documents' dates.
    """
    n_topics = len(analysis.model.shares_)
    n_requested = max(_TARGET_TOTAL_EXAMPLES // n_topics, _MIN_EXAMPLES_PER_TOPIC)
    n_within_budget = max(budget.remaining_bytes // (EXCERPT_LENGTH // 3 * n_topics) + 1, 1)
    max_examples = min(n_requested, n_within_budget, _MAX_EXAMPLES_PER_TOPIC)
    facet_indices = [facet.get_key_indices(sample.rows) for facet in facets]
    examples_by_topic = select_examples(analysis, sample, facet_indices, max_examples)
    # Every topic gets its first example before any gets its second.
    examples = _merge_round_robin(_select_outliers(analysis, sample), *examples_by_topic)
    all_records = _build_records(analysis, examples, facets, times)

    records_by_topic: list[list[JsonObject]] = [[] for _ in range(n_topics)]
    outlier_records: list[JsonObject] = []
    for example, record in zip(examples, all_records, strict=True):
        records = outlier_records if example.kind == _OUTLIER else records_by_topic[example.topic]
        if all(other["text"] != record["text"] for other in records):
            budget.remaining_bytes -= measure_bytes(record) + 1
            if budget.remaining_bytes < 0:
                break
            records.append(record)
    return records_by_topic, outlier_records


def select_examples(
    analysis: Analysis, sample: DocumentSample, facet_indices: list[Array], max_examples: int
) -> list[list[Example]]:
    """Return up to `max_examples` deduplicated examples per topic, in order of priority.

    `facet_indices` holds, per facet, each sampled document's key index or -1. Additional examples
    are spread over the keys, so that filtering by any key finds some. Typical examples come from
    the whole corpus, and the others from `sample`.
    """
    topics, rows = _find_typical_documents(analysis)
    facet_columns = {f"facet_{i}": pl.Series(values) for i, values in enumerate(facet_indices)}
    # The proportions of a short document are mostly noise, so it is ranked last.
    is_short = pl.col("n_words") < pl.col("n_words").median() / 2
    is_distinct = pl.struct("topic", "proportion", "typicality", "n_words").is_first_distinct()
    members = sample.table.with_columns(is_short=is_short, **facet_columns)
    members = members.filter("is_inlier").filter(is_distinct)
    by_margin = members.sort("is_short", "margin", "typicality", "row")
    borderline = _take_rows_per_topic(by_margin, _MAX_BORDERLINE)
    members = members.sort("is_short", -pl.col("proportion"), -pl.col("typicality"), "row")
    # These are used if the documents at `rows` are mostly duplicates.
    backups = _take_rows_per_topic(members, _OVERSAMPLING * _MAX_TYPICAL)
    # Sort by rank within each facet key. Ties go to the key with more of the topic's documents.
    ranks = []
    for name in facet_columns:
        rank = pl.int_range(pl.len()).over("topic", name) + 1 / (1 + pl.len().over("topic", name))
        ranks.append(pl.when(pl.col(name) >= 0).then(rank))
    if ranks:
        members = members.sort(pl.min_horizontal(ranks), nulls_last=True, maintain_order=True)
    additional = _take_rows_per_topic(members, _MAX_TYPICAL + max_examples // _OVERSAMPLING)

    candidates_by_topic = [
        [
            *(Example(row, topic, _TYPICAL) for row in rows[topics == topic].tolist()),
            *(Example(row, topic, _TYPICAL) for row in backups.get(topic, [])),
            *(Example(row, topic, _BORDERLINE) for row in borderline.get(topic, [])),
            *(Example(row, topic, _ADDITIONAL) for row in additional.get(topic, [])),
        ]
        for topic in range(len(analysis.model.shares_))
    ]
    candidate_rows = np.array([example.row for example in chain(*candidates_by_topic)], int)
    counts = analysis.partitioned_inference.counts.take(candidate_rows)
    member_counts = dict(members["topic"].value_counts().rows())
    selected, end = [], 0
    for topic, candidates in enumerate(candidates_by_topic):
        start, end = end, end + len(candidates)
        # A small topic has fewer typical documents, and must keep some for the borderline list.
        n_typical = int(np.clip(member_counts.get(topic, 0) // 2, _MAX_TYPICAL // 2, _MAX_TYPICAL))
        n_borderline = min(_MAX_BORDERLINE, n_typical // 2)
        quotas = {_TYPICAL: n_typical, _BORDERLINE: n_borderline, _ADDITIONAL: max_examples}
        examples = _deduplicate_examples(candidates, counts[start:end], quotas)
        selected.append(_sort_by_priority(examples)[:max_examples])
    return selected


def _select_outliers(analysis: Analysis, sample: DocumentSample) -> list[Example]:
    """Select documents that fit no topic, spread evenly over the corpus."""
    table = sample.table.filter(~pl.col("is_inlier"))
    table = table.gather_every(max(len(table) // (_OVERSAMPLING * _MAX_OUTLIERS), 1))
    candidates = [Example(row, topic, _OUTLIER) for row, topic in table["row", "topic"].rows()]
    counts = analysis.partitioned_inference.counts.take(table["row"].to_numpy())
    return _deduplicate_examples(candidates, counts, {_OUTLIER: _MAX_OUTLIERS})


def _find_typical_documents(analysis: Analysis) -> tuple[Array, Array]:
    """Return (topics, rows). Outliers remain only if their topic has no inliers."""
    inference, labeler = analysis.partitioned_inference, analysis.model.fitted_.labeler
    is_eligible = inference.is_nonempty.map(np.logical_and, inference.base_typicality)
    topics, rows, proportions = find_representative_documents(
        inference.proportions, inference.counts, is_eligible, _OVERSAMPLING * _MAX_TYPICAL
    )
    base_typicality, counts = inference.base_typicality.take(rows), inference.counts.take(rows)
    is_inlier = labeler.is_typical(labeler.compute_typicality(base_typicality, counts, proportions))
    keep_mask = is_inlier | ~np.isin(topics, topics[is_inlier])
    return topics[keep_mask], rows[keep_mask]


def _take_rows_per_topic(table: pl.DataFrame, n_examples: int) -> dict[int, list[int]]:
    first_rows = pl.col("row").head(_OVERSAMPLING * n_examples)
    return dict(table.group_by("topic").agg(first_rows).rows())


def _deduplicate_examples(
    candidates: list[Example], counts: sp.csr_matrix, quotas: dict[str, int]
) -> list[Example]:
    """Fill each kind's quota in order, without near-duplicates. `counts` has a row per example."""
    has_word = sp.csr_matrix((np.ones(counts.nnz), counts.indices, counts.indptr), counts.shape)
    intersections, n_words = (has_word @ has_word.T).toarray(), count_row_entries(counts)
    unions = n_words[:, None] + n_words - intersections
    rows = np.array([example.row for example in candidates])
    is_duplicate = (intersections > _DUPLICATE_JACCARD_THRESHOLD * unions) | (rows[:, None] == rows)
    selected, is_excluded, remaining = [], np.zeros(len(candidates), bool), dict(quotas)
    for index, example in enumerate(candidates):
        if remaining[example.kind] and not is_excluded[index]:
            selected.append(example)
            remaining[example.kind] -= 1
            is_excluded |= is_duplicate[index]
    return selected


def _sort_by_priority(examples: list[Example]) -> list[Example]:
    """Put a borderline example after every two typical ones, so that a prefix has both kinds."""
    typical, borderline, additional = (
        [example for example in examples if example.kind == kind]
        for kind in (_TYPICAL, _BORDERLINE, _ADDITIONAL)
    )
    return _merge_round_robin(typical[::2], typical[1::2], borderline) + additional


def _merge_round_robin(*lists: list[Example]) -> list[Example]:
    return [example for group in zip_longest(*lists) for example in group if example]


def _build_records(
    analysis: Analysis,
    examples: list[Example],
    facets: list[Facet],
    times: Partitioned[pl.Series] | None,
) -> list[JsonObject]:
    rows, topics = np.array([example[:2] for example in examples], int).reshape(-1, 2).T
    documents = analysis.data.documents.take(rows)
    if isinstance(documents, pl.Series) and documents.dtype == pl.String:
        documents = _truncate_texts(documents, _N_PRIORITY_EXAMPLES * len(analysis.model.shares_))
    proportions = analysis.partitioned_inference.proportions.take(rows).astype(float)
    excerpts = extract_topic_excerpts(documents, proportions, topics, analysis.model.fitted_)
    ids = analysis.data.ids.take(rows).to_list()
    dates = [None] * len(rows) if times is None else times.take(rows).cast(pl.String).to_list()
    facet_indices = [facet.get_key_indices(rows).tolist() for facet in facets]
    top_topics = np.argsort(-proportions, axis=1, kind="stable")[:, :_MAX_TOPICS_PER_EXAMPLE]
    records = []
    for i, example in enumerate(examples):
        major_topics = top_topics[i, proportions[i, top_topics[i]] >= _MIN_LISTED_PROPORTION]
        listed = [*dict.fromkeys([example.topic, *major_topics.tolist()])][:_MAX_TOPICS_PER_EXAMPLE]
        record = {
            "id": sanitize_label(ids[i]),
            "kind": example.kind,
            "proportions": [(topic, round(float(proportions[i, topic]), 2)) for topic in listed],
            "facets": [indices[i] for indices in facet_indices],
            "date": dates[i],
            "text": excerpts[i],
        }
        records.append(record)
    return records


def _truncate_texts(texts: pl.Series, n_priority: int) -> pl.Series:
    """Bound the excerpt search. Texts after the first `n_priority` share a total length."""
    other_length = _MAX_OTHER_TOTAL_LENGTH // max(len(texts) - n_priority, 1)
    lengths = np.full(len(texts), _MAX_PRIORITY_TEXT_LENGTH)
    lengths[n_priority:] = max(other_length, 3 * EXCERPT_LENGTH)
    return to_string_series(list(map(truncate_before_masking, texts.to_list(), lengths.tolist())))
