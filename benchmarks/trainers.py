"""Each library's LDA. A trainer yields (sweeps or passes, weights, seconds) for several budgets.

`peers.py` runs this file, to give each library a separate process. Conversions are not timed.
"""

import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import THREADS, time_call  # isort: skip

import numpy as np
import scipy.sparse as sp
from scoring import to_token_lists


def reorder_columns(weights, words, counts):
    ordered = np.zeros((len(weights), counts.shape[1]))
    ordered[:, [int(word[1:]) for word in words]] = weights
    return ordered


def train_incrementally(sweep_counts, train, get_weights):
    """Yield the results of a model whose training can be resumed."""
    n_done = seconds = 0
    for n_sweeps in sweep_counts:
        seconds += time_call(train, n_sweeps - n_done)[1]
        n_done = n_sweeps
        yield n_sweeps, get_weights(), seconds


def train_topicmix(counts, n_topics):
    from topicmix import LDA

    LDA(n_topics, n_jobs=THREADS).fit(counts)  # compiles
    for settings in ({"max_iter": 3}, {"max_iter": 8}, {}):
        model, seconds = time_call(LDA(n_topics, n_jobs=THREADS, **settings).fit, counts, repeats=3)
        yield model.n_iter_, model.components_, seconds


def make_tomotopy_model(counts, n_topics):
    import tomotopy

    model = tomotopy.LDAModel(k=n_topics, seed=1)
    for tokens in to_token_lists(counts):
        model.add_doc(tokens)
    model.train(0)
    return model


def train_tomotopy(counts, n_topics):
    model = make_tomotopy_model(counts, n_topics)

    def get_weights():
        return reorder_columns(
            list(map(model.get_topic_word_dist, range(n_topics))), model.used_vocabs, counts
        )

    return train_incrementally(
        (30, 100, 300, 1000), partial(model.train, workers=THREADS), get_weights
    )


def train_topica(counts, n_topics, sampler, sweep_counts):
    import topica

    docs = to_token_lists(counts)
    for sweeps in sweep_counts:
        model = topica.LDA(n_topics, sampler=sampler, alpha_sum=n_topics / 10, num_threads=THREADS)
        seconds = time_call(partial(model.fit, docs, iters=sweeps, keep_theta_draws=False))[1]
        yield sweeps, reorder_columns(model.topic_word, model.vocabulary, counts), seconds


def train_mallet(counts, n_topics):
    """Its time includes starting Java and writing the weights."""
    with tempfile.TemporaryDirectory() as directory:

        def run_mallet(arguments):
            subprocess.run(
                ["mallet", *arguments.split()], cwd=directory, check=True, capture_output=True
            )

        lines = (f"{i} x {' '.join(tokens)}\n" for i, tokens in enumerate(to_token_lists(counts)))
        Path(directory, "text").write_text("".join(lines))
        run_mallet(r"import-file --input text --output docs --keep-sequence --token-regex \w+")
        for sweeps in (100, 1000):
            _, seconds = time_call(
                run_mallet,
                f"train-topics --input docs --num-topics {n_topics} --num-iterations {sweeps} "
                f"--num-threads {THREADS} --optimize-interval 10 --random-seed 1 "
                "--word-topic-counts-file counts",
            )
            weights = np.full((n_topics, counts.shape[1]), 0.01)
            for _, word, *pairs in map(
                str.split, Path(directory, "counts").read_text().splitlines()
            ):
                for topic, count in (map(int, pair.split(":")) for pair in pairs):
                    weights[topic, int(word[1:])] += count
            yield sweeps, weights, seconds


def train_gensim(counts, n_topics):
    from gensim.models import LdaModel, LdaMulticore

    docs = [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in counts]
    model_class = LdaModel if THREADS == 1 else partial(LdaMulticore, workers=THREADS)
    words = dict(enumerate(map(str, range(counts.shape[1]))))
    for passes in (1, 10):
        settings = {"id2word": words, "passes": passes, "eval_every": None, "random_state": 0}
        model, seconds = time_call(partial(model_class, docs, n_topics, **settings))
        yield passes, model.get_topics(), seconds


def train_scikit_learn(counts, n_topics):
    from sklearn.decomposition import LatentDirichletAllocation

    for passes in (3, 10):
        model = LatentDirichletAllocation(n_topics, max_iter=passes, n_jobs=THREADS, random_state=0)
        seconds = time_call(model.fit, counts)[1]
        yield passes, model.components_, seconds


TRAINERS = {
    "topicmix": train_topicmix,
    "tomotopy": train_tomotopy,
    "MALLET": train_mallet,
    "topica": partial(train_topica, sampler="sparse", sweep_counts=(50, 300)),
    "topica cvb0": partial(train_topica, sampler="cvb0", sweep_counts=(15, 50)),
    "topica warp": partial(train_topica, sampler="warp", sweep_counts=(100, 500)),
    "gensim": train_gensim,
    "scikit-learn": train_scikit_learn,
}

if __name__ == "__main__":
    name, n_topics, directory = sys.argv[1:]
    runs = list(TRAINERS[name](sp.load_npz(Path(directory, "train.npz")), int(n_topics)))
    Path(directory, "runs").write_bytes(pickle.dumps(runs))
