"""How many small topics each library finds, at the same number of topics.

python benchmarks/small_topics.py FILE.jsonl [DOCUMENTS]

The first table has 50 planted topics, the largest with 43% of the text and the smallest with 0.12%.
For the second, each line of the file has a "text" and a "label". Five labels keep only enough texts
to be 0.2% of the corpus each, and the others keep all theirs. A missing library is skipped. To
run BERTopic from another environment, set BERTOPIC_PYTHON to that environment's Python.
"""

import gzip
import json
import os
import subprocess
import sys
from functools import partial

from common import THREADS, print_row  # isort: skip

import numpy as np
import scipy.sparse as sp
import trainers
from scipy.optimize import linear_sum_assignment
from scoring import normalize_rows

from topicmix import LDA, TopicModel, Vectorizer

PLANTED_TOPICS, PLANTED_WORDS = 50, 10_000
N_RARE, RARE_SHARE = 5, 0.002
MIN_OVERLAP = 0.7  # the Bhattacharyya coefficient at which a planted topic is recovered
MIN_F1 = 0.5  # the F1 of a label's documents at which it is recovered

BERTOPIC_SCRIPT = """
import json, sys
from bertopic import BERTopic
from umap import UMAP
umap = UMAP(n_neighbors=15, n_components=5, min_dist=0.0, metric="cosine", random_state=0)
print(json.dumps(list(map(int, BERTopic(umap_model=umap).fit_transform(json.load(sys.stdin))[0]))))
"""


def generate_corpus(n_docs, rng):
    """Generate documents of about 30 tokens, three quarters of them from a main topic."""
    frequencies = np.arange(1, PLANTED_WORDS + 1) ** -0.9
    topics = rng.dirichlet(0.002 + 200 * frequencies / frequencies.sum(), PLANTED_TOPICS)
    shares = np.arange(1, PLANTED_TOPICS + 1) ** -1.5
    two_topics = rng.choice(PLANTED_TOPICS, (n_docs, 2), p=shares / shares.sum())
    rows = np.arange(n_docs).repeat(3 + rng.poisson(27, n_docs))
    sources = two_topics[rows, rng.binomial(1, 0.25, len(rows))]
    words = np.zeros_like(rows)
    for index, topic in enumerate(topics):
        positions = np.flatnonzero(sources == index)
        words[positions] = rng.choice(PLANTED_WORDS, len(positions), p=topic)
    return sp.csr_matrix((np.ones_like(rows), (rows, words)), (n_docs, PLANTED_WORDS)), topics


def load_with_rare_labels(path, n_docs, rng):
    """Return texts, their labels, and the labels that were subsampled to be rare."""
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        records = [json.loads(line) for line in lines]
    labels = np.array([str(record["label"]) for record in records])
    rare, order = rng.choice(np.unique(labels), N_RARE, replace=False), rng.permutation(len(labels))
    common = order[~np.isin(labels[order], rare)][:n_docs]
    subsampled = [
        order[labels[order] == label][: round(RARE_SHARE * len(common))] for label in rare
    ]
    rows = rng.permutation(np.concatenate([common, *subsampled]))
    return [records[index]["text"] for index in rows], labels[rows], rare


def fit_topicmix_weights(counts, n_topics):
    return LDA(n_topics, n_jobs=THREADS).fit(counts).components_


def fit_peer_weights(trainer, counts, n_topics):
    """Return the weights after the trainer's longest run, which is 1,000 sweeps."""
    return list(trainer(counts, n_topics))[-1][1]


WORD_MODELS = {
    "topicmix, LDA": fit_topicmix_weights,
    "tomotopy": partial(fit_peer_weights, trainers.train_tomotopy),
    "MALLET": partial(fit_peer_weights, trainers.train_mallet),
}


def assign_main_topics(fit_weights, texts, n_topics):
    """Infer each text's largest topic, in the same way from every library's word weights."""
    counts = Vectorizer().fit_transform(texts).astype(int)
    has_words = counts.getnnz(1) > 0
    topics = normalize_rows(fit_weights(counts[has_words], n_topics)) + 1e-12
    proportions, entries = np.ones((len(texts), n_topics)), counts.tocoo()
    for _ in range(30):
        likelihoods = np.einsum("et,te->e", proportions[entries.row], topics[:, entries.col])
        ratios = sp.csr_matrix(
            (entries.data / likelihoods, (entries.row, entries.col)), counts.shape
        )
        proportions = proportions * (ratios @ topics.T) + 0.01
    return np.where(has_words, proportions.argmax(1), -1)


def run_topicmix(texts, n_topics):
    return TopicModel(n_topics, n_jobs=THREADS).fit_transform(texts).argmax(1)


def run_bertopic(texts):
    """BERTopic chooses the number of topics itself, and assigns outliers to topic -1."""
    python = os.environ.get("BERTOPIC_PYTHON", sys.executable)
    child = subprocess.run(
        [python, "-c", BERTOPIC_SCRIPT], input=json.dumps(texts), capture_output=True, text=True
    )
    if child.returncode:
        raise ImportError(child.stderr.strip().splitlines()[-1])
    return np.array(json.loads(child.stdout.splitlines()[-1]))


def count_matches(truth, weights):
    overlaps = np.sqrt(truth) @ np.sqrt(normalize_rows(weights)).T
    return (overlaps[linear_sum_assignment(overlaps, maximize=True)] > MIN_OVERLAP).sum()


def compute_best_f1(is_subject, topics):
    sizes, hits = (np.bincount(topics + 1, weights)[1:] for weights in (None, is_subject))
    return (2 * hits / (sizes + is_subject.sum())).max()


def print_result(name, compute_cells):
    try:
        print_row(name, *compute_cells())
    except (ImportError, FileNotFoundError) as error:
        print_row(name, f"did not run: {error}")


def compare_on_planted(n_docs):
    counts, truth = generate_corpus(n_docs, np.random.default_rng(0))
    texts = [" ".join(tokens) for tokens in trainers.to_token_lists(counts)]

    def score_word_model(fit_weights):
        return [count_matches(truth, fit_weights(counts, PLANTED_TOPICS))]

    def score_bertopic():
        topics = run_bertopic(texts)
        members = topics == np.arange(max(topics.max() + 1, 1))[:, None]
        return [count_matches(truth, sp.csr_matrix(members).dot(counts).toarray())]

    print(f"{PLANTED_TOPICS} planted topics in {n_docs:,} documents")
    print_row("Library", "Topics found")
    for name, fit_weights in WORD_MODELS.items():
        print_result(name, partial(score_word_model, fit_weights))
    print_result("BERTopic, whose encoder cannot know these words", score_bertopic)


def compare_on_real(path, n_docs):
    texts, labels, rare = load_with_rare_labels(path, n_docs, np.random.default_rng(0))
    n_topics = 2 * len(set(labels))

    def score_job(job):
        topics = job()
        scores = np.array([compute_best_f1(labels == label, topics) for label in rare])
        return len(set(topics) - {-1}), (scores >= MIN_F1).sum(), f"{scores.mean():.2f}"

    jobs = {
        "topicmix, no number given": partial(run_topicmix, texts, "auto"),
        "topicmix": partial(run_topicmix, texts, n_topics),
        **{
            name: partial(assign_main_topics, fit_weights, texts, n_topics)
            for name, fit_weights in WORD_MODELS.items()
        },
        "BERTopic": partial(run_bertopic, texts),
    }
    print(f"{N_RARE} subjects of {RARE_SHARE:.1%} each in {len(texts):,} texts")
    print_row("Library", "Topics", "Subjects found", "Their mean F1")
    for name, job in jobs.items():
        print_result(name, partial(score_job, job))


if __name__ == "__main__":
    n_documents = int(sys.argv[2]) if len(sys.argv) > 2 else 20_000
    compare_on_real(sys.argv[1], n_documents)
    compare_on_planted(n_documents)
