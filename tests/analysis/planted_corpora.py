"""Corpora with planted topics, whose shares depend on a covariate by a known amount."""

import numpy as np
import scipy.sparse as sp
from samples import THEMES, make_themed_texts
from scipy.optimize import linear_sum_assignment

from topicmix import Analysis, Counts, TopicModel, Vectorizer

EXTRA_THEMES = ["nurse ward clinic doctor patient surgery", "violin piano chord melody tempo choir"]
FIVE_THEME_TEXTS = make_themed_texts(200, themes=[*THEMES, *map(str.split, EXTRA_THEMES)])


def fit_five_topic_analysis(texts=FIVE_THEME_TEXTS):
    return Analysis(TopicModel(5, model="lda", n_jobs=1).fit(texts), texts)


def sample_documents(means, length, rng, concentration=1.5, topics=None):
    """Return counts, their true proportions and the topics. `means` has a row per document."""
    if topics is None:
        topics = rng.dirichlet(np.full(60 * means.shape[1], 0.05), means.shape[1])
    proportions = np.array([rng.dirichlet(concentration * mean) for mean in means])
    counts = rng.multinomial(length, (1 - 1e-9) * proportions @ topics)
    return sp.csr_matrix(counts), proportions, topics


def fit_analysis(counts, proportions, model_name="lda", vectors=None):
    """Return the analysis of a new model, and each planted topic's id in it."""
    documents = Counts(counts, [f"w{i}" for i in range(counts.shape[1])])
    n_topics, vectorizer = proportions.shape[1], Vectorizer(min_df=1, max_df=1.0)
    model = TopicModel(n_topics, model=model_name, vectorizer=vectorizer, n_jobs=1)
    inference = model.fit_infer(documents, embeddings=vectors)
    correlations = np.corrcoef(proportions.T, inference.mixtures.T)[:n_topics, n_topics:]
    ids = linear_sum_assignment(np.nan_to_num(correlations), maximize=True)[1]
    return Analysis(model, documents, embeddings=vectors, inference=inference), ids


def make_group_means(n_documents, n_topics, change=0.6):
    """Return each document's group and mean proportions. In group 1, even topics are larger."""
    group = np.arange(n_documents) % 2
    signs = np.resize([1, -1], n_topics)
    return group, (1 + change * np.outer(group, signs)) / n_topics
