"""Seeded data with known topics."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from topicmix import (
    LDA,
    CombinatorialTopicModel,
    SphericalAdmixture,
    TopicModel,
    VonMisesFisherMixture,
)
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.features import embedding_cache
from topicmix.features.encoders import files, loader
from topicmix.models.corpus import build_corpus, compute_corpus_totals

ESTIMATORS = [LDA, CombinatorialTopicModel, SphericalAdmixture, VonMisesFisherMixture]
MODELS = ["lda", "combinatorial", "sam", "vmf", "embedding"]
THEMES = [
    "rocket orbit planet comet lunar launch galaxy telescope asteroid satellite".split(),
    "flour butter oven recipe garlic pepper dough simmer kitchen saucepan".split(),
    "striker goalkeeper league referee stadium penalty tackle trophy coach season".split(),
]


def make_planted_counts(n_docs=900, n_topics=5, n_words=300, length=60, alpha=0.05, seed=0):
    rng = np.random.default_rng(seed)
    topics = rng.dirichlet(np.full(n_words, 0.05), n_topics)
    proportions = rng.dirichlet(np.full(n_topics, alpha), n_docs)
    return sp.csr_matrix(rng.multinomial(length, proportions @ topics)), topics


def make_planted_vectors(n_docs=600, n_topics=5, width=40, alpha=0.15, noise=0.03, seed=0):
    """Return unit vectors near averages of signed topics, the topics and the proportions."""
    rng = np.random.default_rng(seed)
    topics = normalize(rng.normal(size=(n_topics, width)))
    proportions = rng.dirichlet(np.full(n_topics, alpha), n_docs)
    vectors = normalize(normalize(proportions @ topics) + noise * rng.normal(size=(n_docs, width)))
    return vectors, topics, proportions


def make_corpus(matrix, n_jobs=1, vectors=False):
    """Open a corpus as an estimator with two topics would. No row may be empty."""
    executor = LocalExecutor(n_jobs)
    rows = Partitioned.from_value(matrix.astype(np.float32), executor)
    return build_corpus(
        rows, compute_corpus_totals(rows), 2, np.random.default_rng(0), executor, "cpu", vectors
    )


def compute_matched_distance(truth, learned, metric="cityblock"):
    distances = cdist(truth, learned, metric)
    return distances[linear_sum_assignment(distances)].mean()


def make_themed_texts(n_docs=90, length=12, themes=THEMES, seed=0):
    """Document `i` is about theme `i % len(themes)`."""
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(themes[i % len(themes)], length)) for i in range(n_docs)]


TICKET_SUBJECTS = {
    "card": ["my card was {} {}", "lost stolen missing taken gone", "yesterday today abroad again"],
    "flight": ["the flight to {} is {}", "Paris Rome Tokyo Berlin Oslo", "late delayed cancelled"],
    "printer": ["our printer {} the {}", "jams tears smudges ruins", "paper pages ink toner"],
    "doctor": ["a {} treated my {}", "doctor nurse surgeon medic", "fever cough wound infection"],
}


def make_tickets(n_docs=400, seed=0):
    """Short English texts. Text `i` is on subject `i % 4` of `TICKET_SUBJECTS`."""
    rng, forms = np.random.default_rng(seed), list(TICKET_SUBJECTS.values())
    openings = ["", "please help, ", "sadly ", "I think ", "urgent: ", "why? "]
    return [
        rng.choice(openings) + form.format(*(rng.choice(words.split()) for words in slot_words))
        for form, *slot_words in (forms[i % len(forms)] for i in range(n_docs))
    ]


def has_theme_topics(model, themes=THEMES):
    topic_words = [set(words.split(", ")) for words in model.topics(5)["words"]]
    return all(any(words <= set(theme) for words in topic_words) for theme in themes)


class ThemeEncoder:
    """Sums a fixed random vector for each word. Words of one theme are close."""

    def __init__(self):
        rng = np.random.default_rng(0)
        centres = rng.normal(size=(len(THEMES), 24))
        self.seen = []
        self.vectors = {
            word: centre + rng.normal(size=24)
            for theme, centre in zip(THEMES, centres, strict=True)
            for word in theme
        }

    def encode(self, texts):
        self.seen += texts
        other = np.ones(24)
        return np.array([sum(self.vectors.get(w, other) for w in t.split()) for t in texts])


def clear_encoder_caches():
    loader._load_cached.cache_clear()
    loader._load_from_files.cache_clear()
    files._download_snapshot.cache_clear()
    files.is_hub_available.cache_clear()
    embedding_cache._memory_cache.clear()


def make_topic_model(model_name, n_topics=3, **settings):
    encoder = ThemeEncoder() if model_name == "embedding" else None
    return TopicModel(n_topics, model=model_name, encoder=encoder, **settings)


def make_document_table(n_docs=3000):
    """Themed texts, some of them blank, whose dates show only near the end that days are first."""
    rows = range(n_docs)
    return pl.DataFrame(
        {
            "id": [f"d{i}" for i in rows],
            "text": [text * (i % 50 > 0) for i, text in enumerate(make_themed_texts(n_docs))],
            "group": [["Space", "food", "Food ", "sport", ""][i % 5] for i in rows],
            "date": [f"{1 + i * 13 // n_docs}/{1 + i % 12}/2020" for i in rows],
        }
    )


def has_same_results(first, second):
    """Whether two directories have the same files, except the manifest and command history."""

    def read_result(path):
        data = path.read_bytes()
        return data.partition(b"## To reproduce")[0] if path.name == "methods.md" else data

    a, b = (
        {p.name: p.name == "inputs.json" or read_result(p) for p in Path(directory).iterdir()}
        for directory in (first, second)
    )
    return a == b


def read_directory(directory):
    """Read the bytes of every file in a directory, by relative path."""
    files = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def read_report_data(path):
    """Parse the JSON data that a report embeds."""
    text = re.search(r'application/json">(.*?)</script>', Path(path).read_text("utf-8"))[1]
    return json.loads(text, parse_constant=pytest.fail)
