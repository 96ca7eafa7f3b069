"""Evaluation of a model: topic quality, agreement with labels, stability and perplexity.

Topics are fitted to maximize co-occurrence in the scored documents, so in a small corpus even
shuffled words have good quality scores. Only the excess over that baseline is meaningful.
"""

from dataclasses import replace
from operator import attrgetter

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.analysis.groups import Column, get_column_name, mask_empty_documents, open_column
from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError, check_integer
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import ignore_progress
from topicmix.io.dataset import PartitionedDataset
from topicmix.io.values import parse_groups
from topicmix.models.checkpoint import Checkpoint
from topicmix.models.parameters import make_unfitted_copy
from topicmix.models.sampling import sample_row_indices
from topicmix.pipeline.fit import FitRequest, fit_model
from topicmix.pipeline.fitted_model import FittedModel
from topicmix.pipeline.inference import PartitionedInference
from topicmix.pipeline.perplexity import compute_held_out_perplexity, sample_held_out_rows
from topicmix.pipeline.preprocessing import get_documents, open_dataset
from topicmix.text.documents import Counts, Documents
from topicmix.text.vectorizer import Vectorizer, compute_word_sequences
from topicmix.topics.coherence import compute_coherences
from topicmix.topics.geometry import compute_matched_cosines
from topicmix.topics.ranking import compute_exclusivity, find_top_words, to_word_probabilities
from topicmix.topics.topics import Topics

_MAX_BASELINE_TOKENS = 2_000_000  # At this size the baseline's scores are already near zero.
_MAX_RESHUFFLES = 10  # Each removes most collisions, and the few that remain are harmless.
# A larger sample would not change the perplexity, and only slow the refit.
_MAX_REFIT_ENTRIES, _MAX_REFIT_VECTORS = 20_000_000, 50_000


def compute_quality(
    model: FittedModel,
    documents: Partitioned[Documents],
    counts: Partitioned[sp.csr_matrix],
    n_words: int,
    c_v: bool,
    baseline: bool,
) -> pl.DataFrame:
    """Build the table of `Analysis.quality`, without the topics' names."""
    n_words = check_integer("n_words", n_words, 2, 100)
    ordered = c_v and not isinstance(documents.take_empty(), Counts)
    if ordered:
        tokens = documents.map(compute_word_sequences, model.vectorizer)
    else:
        tokens = counts.map(attrgetter("indptr", "indices"))
    scores = _score_topics(model.topics, tokens, n_words, ordered)
    if baseline:
        try:
            baseline_scores = _score_baseline(model, counts, n_words, ordered)
        except InputError:  # There are too few documents to refit the model.
            baseline_scores = dict.fromkeys(scores, np.nan)
        for name, value in baseline_scores.items():
            scores[f"{name}_shuffled"] = np.full(len(model.topics), value)
    return pl.DataFrame({"topic": range(len(model.topics)), **scores}, nan_to_null=True)


def compute_agreement(
    labels: Column, data: PartitionedDataset, inference: PartitionedInference
) -> dict[str, float]:
    """Return the row of `Analysis.agreement`. Documents of dropped topics form one cluster."""
    from sklearn import metrics  # slow to import

    top_topics = np.asarray(inference.proportions.map(np.argmax, 1).to_memory())
    top_topics[inference.base_typicality.to_memory() == 0] = -1
    parsed = parse_groups(open_column(labels, data, "labels"))
    names, table_name = [get_column_name(labels)], "the comparison with labels"
    label_column = mask_empty_documents(parsed, names, inference, table_name).to_memory()
    true_labels = label_column.drop_nulls().rank("dense")
    predicted_labels = top_topics[label_column.is_not_null().to_numpy()]
    if not len(true_labels):
        raise InputError("labels is blank for every nonempty document.")
    table = metrics.cluster.contingency_matrix(true_labels, predicted_labels, sparse=True)
    return {
        "documents": len(true_labels),
        "nmi": metrics.normalized_mutual_info_score(true_labels, predicted_labels),
        "ari": metrics.adjusted_rand_score(true_labels, predicted_labels),
        "purity": table.max(0).sum() / len(true_labels),
    }


def compute_stability(
    model: FittedModel, features: Partitioned[Matrix], n_seeds: int
) -> pl.DataFrame:
    """Build the table of `Analysis.stability`. A merged topic averages its components by size."""
    estimator, topics, cosines = model.estimator, model.topics, []
    for seed in draw_refit_seeds(model, n_seeds):
        refitted = make_unfitted_copy(estimator, random_state=seed).fit(features)
        cosines.append(compute_matched_cosines(estimator.components_, refitted.components_))
    sizes = topics.component_sizes + 1e-12
    sums = np.bincount(topics.component_topics, np.mean(cosines, 0) * sizes)
    means = sums / np.bincount(topics.component_topics, sizes)  # Dropped topics come last.
    return pl.DataFrame({"topic": range(len(topics)), "stability": means[: len(topics)]})


def compute_perplexity(
    model: FittedModel,
    features: Partitioned[Matrix],
    counts: Partitioned[sp.csr_matrix],
    refit: bool,
) -> float:
    """Compute `Analysis.perplexity`. `features` and `counts` have a row per passage."""
    estimator = model.estimator
    if estimator.models_counts and not refit:
        return float(np.exp(-estimator.score(features)))
    rng = model.settings.make_rng()
    max_rows = np.inf if model.featurizer.columns_are_words else _MAX_REFIT_VECTORS
    rows, n_held_out = sample_held_out_rows(counts, rng, _MAX_REFIT_ENTRIES, max_rows)
    sample = features.take(rows)
    if refit:
        estimator = make_unfitted_copy(estimator).fit(sample[n_held_out:])
    sample_counts = sample if estimator.models_counts else counts.take(rows)
    return compute_held_out_perplexity(estimator, sample, sample_counts, n_held_out).value


def draw_refit_seeds(model: FittedModel, n_seeds: int) -> range:
    """Return `n_seeds` consecutive seeds that are derived from the model's `random_state`."""
    first_seed = int(model.settings.make_rng().integers(2**31))
    return range(first_seed, first_seed + check_integer("n_seeds", n_seeds, 1, 1000))


def _score_topics(
    topics: Topics, tokens: Partitioned[tuple[Array, Array]], n_words: int, ordered: bool
) -> dict[str, Array]:
    """Score each topic's top words. `tokens` is (indptr, word ids), in text order if `ordered`."""
    top_words = find_top_words(topics.score_words("probability"), n_words)
    tokens = tokens.map(_drop_empty_documents)
    scores = compute_coherences(top_words, tokens, len(topics.vocabulary), ordered)
    n_topics_per_word = np.bincount(np.concatenate(top_words))
    exclusivity = compute_exclusivity(to_word_probabilities(topics.words))
    diversities = [_compute_mean(1 / n_topics_per_word[words]) for words in top_words]
    exclusivities = [_compute_mean(exclusivity[i, words]) for i, words in enumerate(top_words)]
    return scores | {"diversity": np.array(diversities), "exclusivity": np.array(exclusivities)}


def _score_baseline(
    model: FittedModel, counts: Partitioned[sp.csr_matrix], n_words: int, ordered: bool
) -> dict[str, float]:
    """Refit the model to a sample of `counts` with shuffled words, and return its mean scores."""
    rng, n_tokens = model.settings.make_rng(), counts.map(_count_tokens).reduce(sum)
    rows = sample_row_indices(len(counts), len(counts) * _MAX_BASELINE_TOKENS / n_tokens + 1, rng)
    indptr, tokens = shuffle_entries(counts.take(np.sort(rows)), rng)
    token_rows = np.repeat(np.arange(len(rows)), np.diff(indptr))
    words = pl.DataFrame({"document": token_rows, "word": model.vectorizer.words_.gather(tokens)})
    token_lists = words.group_by("document", maintain_order=True).agg("word")["word"]

    # The tokens are already vocabulary words, so none is cleaned or filtered.
    vectorizer = Vectorizer(clean=False, stop_words=None, min_df=1, max_df=1.0)
    settings = replace(model.settings, n_topics=len(model.topics), seeds=None, passage_words=None)
    embeddings = None
    if model.featurizer.needs_embeddings:  # There is no encoder, so the vectors are random too.
        shape = len(token_lists), model.estimator.n_features_in_
        embeddings = rng.standard_normal(shape, np.float32)
    elif not model.featurizer.columns_are_words:
        token_lists = token_lists.list.join(" ")
    documents = get_documents(open_dataset(token_lists, settings.n_jobs, None))
    request = FitRequest(
        documents, embeddings, ignore_progress, Checkpoint(), persist_proportions=False
    )
    baseline_model, _ = fit_model(replace(settings, vectorizer=vectorizer), request)

    baseline_tokens = documents.map(compute_word_sequences, baseline_model.vectorizer)
    scores = _score_topics(baseline_model.topics, baseline_tokens, n_words, ordered)
    return {name: _compute_mean(values[np.isfinite(values)]) for name, values in scores.items()}


def shuffle_entries(counts: sp.csr_matrix, rng: np.random.Generator) -> tuple[Array, Array]:
    """Shuffle entries between documents, and return (indptr, word ids). Counts are rounded up.

    This preserves document frequencies and each document's number of distinct words. Shuffling
    single tokens would spread words over more documents, and raise every coherence.
    """
    documents = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    permutation = rng.permutation(counts.nnz)
    for _ in range(_MAX_RESHUFFLES):
        # Entries that repeat a word in a document are shuffled again, with random other entries.
        pairs = pl.Series(documents * counts.shape[1] + counts.indices[permutation])
        collisions = np.flatnonzero(~pairs.is_first_distinct().to_numpy())
        if not len(collisions):
            break
        partners = rng.integers(counts.nnz, size=len(collisions))
        reshuffled = np.union1d(collisions, partners)
        permutation[reshuffled] = rng.permutation(permutation[reshuffled])

    repeats = np.ceil(counts.data[permutation]).astype(int)
    tokens = np.repeat(counts.indices[permutation], repeats)
    token_documents = np.repeat(documents, repeats)
    order = np.argsort(token_documents + rng.random(len(tokens)) / 2)
    return np.r_[0, np.cumsum(repeats)][counts.indptr], tokens[order]


def _count_tokens(counts: sp.csr_matrix) -> int:
    return int(np.ceil(counts.data).sum(dtype=float))


def _compute_mean(values: Array) -> float:
    """Return the mean, or 0 if `values` is empty."""
    return values.sum() / max(len(values), 1)


def _drop_empty_documents(tokens: tuple[Array, Array]) -> tuple[Array, Array]:
    """An empty document repeats its offset in `indptr`."""
    indptr, columns = tokens
    return np.unique(indptr), columns
