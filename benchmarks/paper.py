"""Tables 1 to 3 of the supplement to Jiang, Sra and Kulis, beside their figures.

python benchmarks/paper.py [DOCUMENTS...]    the sizes for Table 2
"""

import sys

from common import print_row  # isort: skip

import numpy as np
import scipy.sparse as sp
from lda import time_gibbs_sweep, time_iteration
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from topicmix import LDA, CombinatorialTopicModel
from topicmix.models import corpus

# Topics, words, mean length, alpha and beta. The supplement does not state its values.
DATASETS = {"SynthA": (20, 2000, 150, 0.04, 0.05), "SynthB": (50, 3000, 200, 0.02, 0.01)}
OBJECTIVES = {"basic": (5.07, 5.45), "word": (4.06, 3.79), "word+refine": (3.98, 3.61)}
RATIOS = {
    10_000: (2.87, 1.66),
    50_000: (2.48, 1.32),
    100_000: (2.26, 1.18),
    500_000: (2.16, 1.10),
    10**6: (1.82, 0.94),
}
ERRORS = {"word": (0.220, 0.283, 0.504, 0.363), "word+refine": (0.080, 0.080, 0.105, 0.051)}


def generate_corpus(name, n_docs, varied=False, seed=0):
    n_topics, n_words, length, alpha, beta = DATASETS[name]
    rng = np.random.default_rng(seed)
    topics = rng.dirichlet(np.full(n_words, beta), n_topics)
    lengths = 1 + rng.negative_binomial(2, 2 / (length + 1), n_docs) if varied else length
    by_topic = rng.multinomial(lengths, rng.dirichlet(np.full(n_topics, alpha), n_docs))
    counts = sp.csr_matrix((n_docs, n_words), dtype=int)
    for topic, tokens in zip(topics, by_topic.T, strict=True):
        words = rng.choice(n_words, tokens.sum(), p=topic)
        counts += sp.coo_matrix(
            (np.ones_like(words), (np.arange(n_docs).repeat(tokens), words)), counts.shape
        )
    return counts, topics


def compute_l1_error(model, topics):
    distances = cdist(topics, model.components_, "cityblock")
    return distances[linear_sum_assignment(distances)].mean()


print("Table 1: the objective in millions; 5,000 documents, penalty 10, a random start")
print_row("Algorithm", *DATASETS)
for algorithm, published in OBJECTIVES.items():
    settings = {"penalty": 10, "algorithm": algorithm, "init": "random", "moves": False}
    models = (
        CombinatorialTopicModel(DATASETS[s][0], **settings).fit(generate_corpus(s, 5000)[0])
        for s in DATASETS
    )
    print_row(
        algorithm,
        *(f"{m.objective_ / 1e6:.2f} ({p:.2f})" for m, p in zip(models, published, strict=True)),
    )

print("Table 2: an iteration on SynthA, in seconds and in sweeps of the Gibbs sampler")
print_row("Documents", "Gibbs", "Word", "Refine", "Word / Gibbs", "Refine / Gibbs")
for n_docs in map(int, sys.argv[1:] or [10_000, 50_000]):
    corpus.MIN_SAMPLE_DOCS = max(n_docs, corpus.MIN_SAMPLE_DOCS)  # disables sampling
    corpus.MAX_SAMPLE_ENTRIES = 10**9
    counts = generate_corpus("SynthA", n_docs)[0]
    sweep = time_gibbs_sweep(counts, 20)[1]
    word, total = (
        time_iteration(counts, 20, penalty=10, algorithm=a, init="random", moves=False)
        for a in ERRORS
    )
    ratios = zip((word, total - word), RATIOS.get(n_docs, "--"), strict=True)
    print_row(
        f"{n_docs:,}",
        *(f"{s:.3f}" for s in (sweep, word, total - word)),
        *(f"{s / sweep:.2f} ({p})" for s, p in ratios),
    )

print("Table 3: the mean l1 error of the topics, over three seeds; 10,000 documents")
columns = [(name, varied) for name in DATASETS for varied in (False, True)]
print_row(
    "Model", *(f"{name}, {'varied' if varied else 'equal'} lengths" for name, varied in columns)
)
samples = [
    [generate_corpus(name, 10_000, varied, seed) for seed in range(3)] for name, varied in columns
]
PAPER_SETTINGS = {"penalty": 10, "init": "random", "moves": False}
for label, estimator, settings, published in [
    (
        "Word, as in the paper",
        CombinatorialTopicModel,
        PAPER_SETTINGS | {"algorithm": "word"},
        ERRORS["word"],
    ),
    (
        "Word+Refine, as in the paper",
        CombinatorialTopicModel,
        PAPER_SETTINGS,
        ERRORS["word+refine"],
    ),
    (
        "Word+Refine, as in the paper, with our moves",
        CombinatorialTopicModel,
        PAPER_SETTINGS | {"moves": True},
        ERRORS["word+refine"],
    ),
    ("Word+Refine, our defaults", CombinatorialTopicModel, {}, ERRORS["word+refine"]),
    ("LDA (theirs is Gibbs)", LDA, {}, (0.197, 0.059, 0.276, 0.160)),
]:
    means = [
        np.mean([compute_l1_error(estimator(len(t), **settings).fit(c), t) for c, t in corpora])
        for corpora in samples
    ]
    print_row(
        label,
        *(
            f"{actual:.3f} ({expected:.3f})"
            for actual, expected in zip(means, published, strict=True)
        ),
    )
