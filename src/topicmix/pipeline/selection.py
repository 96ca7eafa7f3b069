"""Model selection: resolving `model="auto"`, and searching or comparing numbers of topics."""

from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter

import numpy as np
import polars as pl
import scipy.sparse as sp

from topicmix.arrays import Array, Matrix
from topicmix.errors import InputError
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.execution.progress import Progress, ignore_progress, scale_progress
from topicmix.execution.threads import limit_blas_threads
from topicmix.features.encoders import STATIC_ENCODER, count_subwords_per_word
from topicmix.features.frequencies import DocumentFrequencies
from topicmix.features.landmarks import MIN_GROUP_SIZE
from topicmix.io.frames import Frame
from topicmix.kernels.matrices import compute_tfidf, sum_csr_rows
from topicmix.models.parameters import make_unfitted_copy
from topicmix.models.topic_count_search import (
    TopicCountResult,
    check_can_hold_out,
    search_topic_count,
)
from topicmix.models.vector_models import get_unit_directions
from topicmix.pipeline.perplexity import (
    compute_held_out_perplexity,
    compute_proxy_perplexity,
    sample_held_out_rows,
)
from topicmix.pipeline.preprocessing import CountedCorpus, CountedPassages
from topicmix.pipeline.registry import AUTO_MODEL, EMBEDDING_MODEL, MODELS, WORD_MODEL
from topicmix.pipeline.seeds import build_seed_vectors
from topicmix.pipeline.settings import ModelSettings
from topicmix.text.vectorizer import Vectorizer
from topicmix.topics.coherence import compute_coherences
from topicmix.topics.geometry import compute_matched_cosines
from topicmix.topics.ranking import compute_exclusivity, find_top_words, to_word_probabilities

# The conditions under which `model="auto"` selects embeddings. They match labels far better than
# LDA at up to 14 tokens per text, equally well at 33, and worse at 80.
_MAX_MEAN_TOKENS = 25
_MIN_ENGLISH_FRACTION = 0.9  # The encoder collapses any other language into one or two topics.
# A topic needs a few landmarks, and the neighbor graph needs enough texts to be informative.
_MIN_TEXTS, _MIN_TEXTS_PER_TOPIC = 100, 10
# The encoder splits a common English word into one or two subwords, and an identifier into many.
_MAX_SUBWORDS_PER_WORD, _N_CHECKED_WORDS = 2.5, 1000

_MAX_SEARCHED_TOPICS = 200
_MIN_DOCUMENTS_PER_TOPIC, _MIN_WORDS_PER_TOPIC = 5, 2  # with word features
_SIMILAR_TOPIC_COSINE = 0.75  # In real text, a topic's cosine with its nearest one is 0.3 to 0.7.
_SCORED_ENTRIES, _SCORED_DOCUMENTS = 200_000, 5000  # enough for the search's plot

_COMPARISON_ENTRIES, _MAX_COMPARISON_DOCUMENTS = 2_000_000, 50_000  # enough to rank the numbers
_MAX_TOPIC_NUMBERS = 100
_N_STABILITY_REFITS = 2
_N_TOP_WORDS = 10
_PERPLEXITY_RELATIVE_TOLERANCE = 0.02


def select_model(
    corpus: CountedCorpus, settings: ModelSettings, n_topics: int
) -> tuple[ModelSettings, str | None]:
    """Resolve `model="auto"`. Also return the reason, or None if the user set `model`."""
    if settings.model != AUTO_MODEL:
        return settings, None
    if settings.encoder is not None:
        return replace(settings, model=EMBEDDING_MODEL), "an encoder was given"
    model, reason = _choose_model_for_corpus(corpus, settings, n_topics)
    encoder = STATIC_ENCODER if model == EMBEDDING_MODEL else None
    return replace(settings, model=model, encoder=encoder), reason


def select_n_topics(corpus: CountedCorpus, settings: ModelSettings, progress: Progress) -> Frame:
    """Search for the number of topics that held-out text supports, at least one per seed.

    Return the `topics` tried, their held-out `perplexity`, and which is `recommended`.
    """
    try:
        check_can_hold_out(corpus.frequencies.n_documents)
    except InputError as error:
        raise InputError(f"{error} Set n_topics (-k).") from None
    min_topics = max(len(settings.seeds or {}), min(2, len(corpus.frequencies.idf)))
    settings, _ = select_model(corpus, settings, min_topics)
    max_topics = max(min_topics, _compute_max_topics(corpus, settings))

    feature_progress, progress = _split_progress(progress, settings)
    _, data = corpus.make_feature_input(settings, max_topics, feature_progress)
    featurizer, features, training_features, _ = settings.fit_featurizer(data, max_topics)
    estimator = settings.make_estimator(max_topics)
    search = search_topic_count(estimator, training_features, min_topics, max_topics, progress)
    # If the topics are nearly parallel, search again with features for only that many. Embeddings
    # are smoothed more for fewer topics, which removes the spurious differences.
    while (
        not featurizer.columns_are_words
        and search.n_topics < max_topics
        and _has_similar_topics(search)
    ):
        max_topics, progress = search.n_topics, ignore_progress
        _, data = corpus.make_feature_input(settings, max_topics, progress)
        _, features, training_features, _ = settings.fit_featurizer(data, max_topics)
        search = search_topic_count(estimator, training_features, min_topics, max_topics, progress)

    if estimator.models_counts:
        perplexities = [float(np.exp(-candidate.score)) for candidate in search.candidates.values()]
    else:
        perplexities = _compute_perplexities(search, data.counts, features, settings.make_rng())
    numbers = list(search.candidates)
    is_recommended = [number == search.n_topics for number in numbers]
    return Frame({"topics": numbers, "perplexity": perplexities, "recommended": is_recommended})


def get_recommended_n_topics(selection: pl.DataFrame) -> int:
    """Return the recommended number of topics in a table from `select_n_topics`."""
    return int(selection.filter("recommended")["topics"][0])


def check_topic_numbers(numbers: Iterable[int], settings: ModelSettings) -> list[int]:
    """Validate the numbers of topics to compare, and return them sorted and deduplicated."""
    if isinstance(numbers, str) or not isinstance(numbers, Iterable):
        raise InputError(f"numbers must be a list, such as [5, 10, 20], got {numbers!r:.80}.")
    distinct = sorted({settings.check_n_topics("Each item of numbers", n) for n in numbers})
    if not 1 <= len(distinct) <= _MAX_TOPIC_NUMBERS:
        raise InputError(f"numbers must have 1 to {_MAX_TOPIC_NUMBERS} items, got {len(distinct)}.")
    settings.spec.estimator.check_fit_topics("Each item of numbers", distinct[-1])
    return distinct


def compare_topic_numbers(
    corpus: CountedCorpus, settings: ModelSettings, numbers: list[int], progress: Progress
) -> Frame:
    """Fit each number of topics to four fifths of a sample, and build `TopicModel.select`'s table.

    The smallest number within a standard error or 2% of the best perplexity is recommended.
    `model="auto"` is resolved for the largest number.
    """
    settings, _ = select_model(corpus, settings, numbers[-1])
    rng, executor = settings.make_rng(), LocalExecutor(settings.n_jobs)
    feature_progress, progress = _split_progress(progress, settings)
    _, data = corpus.make_feature_input(settings, numbers[-1], feature_progress)
    featurizer, all_features, *_ = settings.fit_featurizer(data, numbers[-1])
    seeds, _ = build_seed_vectors(settings.seeds or {}, data, featurizer, all_features)
    rows, n_held_out = sample_held_out_rows(
        data.counts, rng, _COMPARISON_ENTRIES, _MAX_COMPARISON_DOCUMENTS
    )
    counts, features = data.counts.take(rows), all_features.take(rows)
    training_features, idf = features[n_held_out:], corpus.frequencies.idf
    tfidf = Partitioned.from_value(compute_tfidf(counts[n_held_out:], idf), executor)
    document_words = Partitioned.from_value(counts, executor).map(attrgetter("indptr", "indices"))

    table: list[dict[str, float]] = []
    for index, n_topics in enumerate(numbers):
        progress("Comparing numbers of topics", sum(numbers[:index]) / sum(numbers))
        estimator = settings.make_estimator(n_topics).fit(training_features, seeds=seeds)
        perplexity = compute_held_out_perplexity(estimator, features, counts, n_held_out)

        training_proportions = np.asarray(estimator.transform(training_features))
        proportions = Partitioned.from_value(training_proportions, executor)
        word_featurizer = featurizer.fit_topic_words(tfidf, proportions, np.zeros(n_topics))
        probabilities = to_word_probabilities(word_featurizer.get_topic_words(estimator))
        top_words = find_top_words(probabilities, _N_TOP_WORDS)
        npmi = compute_coherences(top_words, document_words, len(idf), ordered=False)["npmi"]
        exclusivities = list(map(np.take, compute_exclusivity(probabilities), top_words))

        cosines = []
        for seed in rng.integers(2**31, size=_N_STABILITY_REFITS).tolist():
            refitted = make_unfitted_copy(estimator, random_state=seed)
            refitted.fit(training_features, seeds=seeds)
            cosines.append(compute_matched_cosines(estimator.components_, refitted.components_))
        row = {
            "topics": n_topics,
            "perplexity": perplexity.value,
            "recommended": False,
            "perplexity_error": perplexity.error,
            "npmi": float(np.ma.masked_invalid(npmi).mean() or 0),
            "exclusivity": float(np.concatenate(exclusivities).mean()),
            "stability": float(np.mean(cosines)),
        }
        table.append(row)

    best = min(table, key=lambda row: row["perplexity"])
    tolerance = max(best["perplexity_error"], _PERPLEXITY_RELATIVE_TOLERANCE * best["perplexity"])
    threshold = best["perplexity"] + tolerance
    next(row for row in table if row["perplexity"] <= threshold)["recommended"] = True
    return Frame(table)


def _choose_model_for_corpus(
    corpus: CountedCorpus, settings: ModelSettings, n_topics: int
) -> tuple[str, str]:
    """Choose embeddings for short English texts, and otherwise LDA. Also return the reason."""
    passages, vectorizer, frequencies, _ = corpus
    empty_partition, n_texts = passages.texts.take_empty(), frequencies.n_documents
    if not isinstance(empty_partition, pl.Series) or empty_partition.dtype != pl.String:
        return WORD_MODEL, "the documents are counts or lists of tokens"
    if settings.passage_words is not None:
        return WORD_MODEL, "the texts are cut into passages"
    if settings.options:
        return WORD_MODEL, "options were given for its estimator"
    if vectorizer.tokenizer is not None:
        return WORD_MODEL, "the texts have a tokenizer of their own"
    if n_topics > MODELS[EMBEDDING_MODEL].estimator.max_fit_topics:
        return WORD_MODEL, f"{n_topics:,} topics are too many for the embedding model"
    mean_tokens = _compute_mean_tokens(passages)
    if mean_tokens > _MAX_MEAN_TOKENS:
        return WORD_MODEL, f"the texts are long ({mean_tokens:,.0f} tokens on average)"
    if vectorizer.languages_.get("en", 0) < _MIN_ENGLISH_FRACTION:
        return WORD_MODEL, "the texts are not all in English"
    if n_texts < max(_MIN_TEXTS, _MIN_TEXTS_PER_TOPIC * n_topics):
        reason = f"{n_texts:,} texts are too few to group by meaning into {n_topics:,} topics"
        return WORD_MODEL, reason
    if len(set().union(*passages.counts.map(_hash_rows).collect())) < MIN_GROUP_SIZE:
        return WORD_MODEL, "the texts are copies of a very few"
    if _compute_mean_subwords(vectorizer, frequencies) > _MAX_SUBWORDS_PER_WORD:
        return WORD_MODEL, "most words are codes or names that the encoder does not know"
    reason = f"the texts are short ({mean_tokens:.0f} tokens on average) and in English"
    return EMBEDDING_MODEL, reason


def _compute_mean_tokens(passages: CountedPassages) -> float:
    """Compute the weighted mean token count of the nonempty documents, without stop words."""
    sums = passages.counts.map(_sum_tokens, passages.unknown_counts, passages.weights).collect()
    n_tokens, n_documents = np.sum(sums, axis=0)
    return float(n_tokens / max(n_documents, 1))


def _sum_tokens(
    counts: sp.csr_matrix, unknown_counts: Array, weights: Array | None
) -> tuple[float, int]:
    token_counts = sum_csr_rows(counts.data, counts.indptr) + unknown_counts
    if weights is not None:
        token_counts = token_counts * weights
    return float(token_counts.sum()), int(np.count_nonzero(token_counts))


def _hash_rows(counts: sp.csr_matrix) -> set[float]:
    """Return up to `MIN_GROUP_SIZE` distinct row hashes, each a sum of random word weights."""
    hashes = np.unique(counts @ np.random.default_rng(0).integers(1, 2**20, counts.shape[1]))
    return set(hashes[hashes > 0][:MIN_GROUP_SIZE].tolist())


def _compute_mean_subwords(vectorizer: Vectorizer, frequencies: DocumentFrequencies) -> float:
    """Compute the static encoder's subwords per frequent word, weighted by document frequency."""
    document_frequencies = frequencies.to_counts()
    frequent_words = np.argsort(-document_frequencies, kind="stable")[:_N_CHECKED_WORDS]
    subword_counts = count_subwords_per_word(vectorizer.words_.gather(frequent_words).to_list())
    return float(np.average(subword_counts, weights=document_frequencies[frequent_words]))


def _compute_max_topics(corpus: CountedCorpus, settings: ModelSettings) -> int:
    n_documents, n_words = corpus.frequencies.n_documents, len(corpus.frequencies.idf)
    if settings.spec.featurizer.columns_are_words:
        limit = min(n_documents // _MIN_DOCUMENTS_PER_TOPIC, n_words // _MIN_WORDS_PER_TOPIC)
    else:
        limit = n_documents // _MIN_TEXTS_PER_TOPIC
    return min(limit, _MAX_SEARCHED_TOPICS)


def _split_progress(progress: Progress, settings: ModelSettings) -> tuple[Progress, Progress]:
    """Give the featurizer half of its range in a fit, because several estimators share it."""
    boundary = settings.spec.featurizer.progress_fraction / 2
    return scale_progress(progress, 0, boundary), scale_progress(progress, boundary, 1)


def _has_similar_topics(search: TopicCountResult) -> bool:
    """Return whether most of the selected topics are nearly parallel to another one."""
    directions = get_unit_directions(search.candidates[search.n_topics].model)
    with limit_blas_threads():
        cosines = directions.T @ directions - np.eye(search.n_topics)
    return bool(np.median(cosines.max(1)) > _SIMILAR_TOPIC_COSINE)


def _compute_perplexities(
    search: TopicCountResult,
    all_counts: Partitioned[sp.csr_matrix],
    all_features: Partitioned[Matrix],
    rng: np.random.Generator,
) -> list[float]:
    """Score spherical candidate models, giving each topic the words of its nearest documents."""
    rows, n_held_out = sample_held_out_rows(all_counts, rng, _SCORED_ENTRIES, _SCORED_DOCUMENTS)
    counts, features = all_counts.take(rows), all_features.take(rows[n_held_out:])
    counts, held_out = counts[n_held_out:], counts[:n_held_out]
    perplexities = []
    for candidate in search.candidates.values():
        with limit_blas_threads():
            nearest_topics = (features @ get_unit_directions(candidate.model)).argmax(1)
        proportions = np.eye(candidate.model.n_topics)[nearest_topics]
        try:
            perplexities.append(compute_proxy_perplexity(proportions, counts, held_out).value)
        except InputError:  # No document has a second word to predict.
            perplexities.append(1.0)
    return perplexities
