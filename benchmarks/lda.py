"""The default LDA's speed, and the contribution of each of its stages.

python benchmarks/lda.py FILE TOPICS [PART...]    parts: speed, stages, topics
"""

import sys
from time import perf_counter
from unittest.mock import patch

from common import print_row, time_call  # isort: skip

import numpy as np
from scoring import compute_npmi, compute_perplexity, load_split, to_token_lists
from trainers import make_tomotopy_model

from topicmix import LDA, CombinatorialTopicModel
from topicmix.models.lda import solver

SEEDS = range(3)


def time_fits(train, n_topics, n_jobs=1):
    """Return each seed's model, and the median seconds."""
    results = [
        time_call(LDA(n_topics, random_state=seed, n_jobs=n_jobs).fit, train) for seed in SEEDS
    ]
    return [model for model, _ in results], np.median([seconds for _, seconds in results])


def time_iteration(counts, n_topics, **settings):
    """Return the median seconds per iteration of a fit, excluding its initialization."""
    times = []
    model = CombinatorialTopicModel(n_topics, max_iter=8, tol=0, n_jobs=1, **settings)
    model.fit(counts, progress=lambda *_: times.append(perf_counter()))
    return np.median(np.diff(times[1:]))


def time_gibbs_sweep(counts, n_topics):
    """Return tomotopy's model and its seconds per sweep, over 40 sweeps after 10 of warm-up."""
    model = make_tomotopy_model(counts, n_topics)
    model.train(10, workers=1)
    return model, time_call(lambda: model.train(40, workers=1))[1] / 40


def compare_speed(train, test, n_topics):
    gibbs, sweep = time_gibbs_sweep(train, n_topics)
    (models, serial_seconds), parallel_seconds = (
        time_fits(train, n_topics),
        time_fits(train, n_topics, 2)[1],
    )
    print_row(
        "Fit",
        f"{serial_seconds:.2f} s",
        f"{1000 * sweep / serial_seconds:.0f}x tomotopy's 1000 sweeps ({1000 * sweep:.3g} s)",
    )
    print_row(
        "Two threads", f"{parallel_seconds:.2f} s", f"{serial_seconds / parallel_seconds:.2f}x one"
    )
    print_row(
        "An iteration of Word+Refine", f"{time_iteration(train, n_topics) / sweep:.2f} sweeps"
    )
    test = test[np.diff(test.indptr) > 0][:500]
    docs, rows = [gibbs.make_doc(tokens) for tokens in to_token_lists(test)], list(test[:100])
    peer_seconds = time_call(lambda: gibbs.infer(docs, workers=1))[1]
    seconds = time_call(models[0].transform, test, repeats=3)[1]
    print_row(
        "transform, in bulk",
        f"{1e6 * seconds / len(docs):.1f} µs a document",
        f"{peer_seconds / seconds:.0f}x infer",
    )
    peer_seconds = time_call(lambda: [gibbs.infer(doc, workers=1) for doc in docs[:100]])[1]
    seconds = time_call(lambda: list(map(models[0].transform, rows)), repeats=3)[1]
    print_row(
        "transform, one document",
        f"{1e6 * seconds / len(rows):.0f} µs",
        f"{peer_seconds / seconds:.1f}x infer",
    )


def compare_stages(train, test, n_topics):
    patches = {
        "Default": ("choose_init_methods", solver.choose_init_methods),
        "Anchor words alone": ("choose_init_methods", lambda *_: ["anchor"]),
        "One k-means start": ("choose_init_methods", lambda *_: ["kmeans"]),
        "One random start": ("choose_init_methods", lambda *_: ["random"]),
        "No warm sweeps": ("_MAX_WARM_START_CELLS", 0),
    }
    for name, replacement in patches.items():
        with patch.object(solver, *replacement):
            models, seconds = time_fits(train, n_topics)
        scores = [
            (compute_perplexity(m.components_, train, test), compute_npmi(m.components_, train))
            for m in models
        ]
        print_row(name, f"{seconds:.2f} s", *map(format, np.mean(scores, 0), (".0f", ".3f")))


def compare_topic_counts(train, test, n_topics):
    seconds_100, seconds_1000 = (
        time_call(LDA(count, n_jobs=1).fit, train)[1] for count in (100, 1000)
    )
    print_row(
        "1,000 topics",
        f"{seconds_1000:.1f} s",
        f"{seconds_1000 / seconds_100:.1f}x the time of 100",
    )


PARTS = {"speed": compare_speed, "stages": compare_stages, "topics": compare_topic_counts}

if __name__ == "__main__":
    (train, test), n_topics = load_split(sys.argv[1]), int(sys.argv[2])
    LDA(n_topics).fit(train)  # compiles
    for part in sys.argv[3:] or PARTS:
        PARTS[part](train, test, n_topics)
