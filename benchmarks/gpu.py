"""The GPU: parity with the CPU, and speed after compiling.

python benchmarks/gpu.py [SCALE]    a fraction of the full sizes; 1 by default

It needs only NumPy, SciPy, scikit-learn, Numba, PyTorch and Triton, and runs from a clone.
"""

import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))

import generated
import numpy as np
import torch

from topicmix import LDA, CombinatorialTopicModel, SphericalAdmixture, VonMisesFisherMixture
from topicmix.execution.local import LocalExecutor
from topicmix.execution.partitioned import Partitioned
from topicmix.kernels.interface import get_kernels
from topicmix.models.corpus import build_corpus, compute_corpus_totals
from topicmix.models.lda.update import CVB0State

SCALE = float(sys.argv[1]) if sys.argv[1:] else 1.0
THREADS = [count for count in (16, 4, 1) if count <= os.cpu_count()]
N_TOPICS = generated.N_TOPICS if SCALE >= 0.01 else 4  # few enough for Triton's interpreter


def time_call(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def generate_vectors(n_docs, seed):
    rng = np.random.default_rng(seed)
    topics = np.random.default_rng(0).standard_normal((N_TOPICS, 384), np.float32)
    vectors = rng.standard_normal((n_docs, 384), np.float32)
    for weight in (1, 0.5):
        vectors += weight * topics[rng.integers(0, N_TOPICS, n_docs)]
    return vectors


def check_parity(counts, dense):
    """Return whether each estimator is deterministic, and predicts alike on both devices."""
    is_consistent = True
    for estimator, rows in [
        (LDA, counts),
        (CombinatorialTopicModel, counts),
        (SphericalAdmixture, dense),
        (VonMisesFisherMixture, dense),
    ]:
        model, refit = (estimator(N_TOPICS, max_iter=3, device="cuda").fit(rows) for _ in range(2))
        is_deterministic = (model.components_ == refit.components_).all()
        proportions = model.transform(rows)
        expected = model.set_params(device="cpu").transform(rows)
        distance = np.abs(proportions - expected).sum(1).mean()
        print(
            f"{estimator.__name__}: repeats itself: {is_deterministic}; "
            f"mean l1 gap to the CPU's mixtures {distance:.1e}"
        )
        is_consistent &= is_deterministic and distance < 0.01
    return is_consistent


def time_sweeps(counts, model):
    """Time complete sweeps, including the passes over the tables."""
    counts, executor = counts.astype(np.float32), LocalExecutor(None)
    rows, rng = Partitioned.from_value(counts, executor), np.random.default_rng(0)
    corpus = build_corpus(
        rows, compute_corpus_totals(rows), N_TOPICS, rng, executor, "cuda", has_vectors=False
    )
    initial_counts = (model.components_.T * model.topic_shares_ * counts.sum()).astype(np.float32)
    state = CVB0State(corpus.kernels, initial_counts, None, None)
    for n_steps in (1, 5):
        seconds = np.median(
            [time_call(state.sweep, corpus, n_steps, 0)[1] for _ in range(3 + 2 * (SCALE == 1))][1:]
        )
        print(
            f"A sweep of {n_steps} steps: {1e3 * seconds:.1f} ms, {counts.nnz / seconds / 1e9:.3g} "
            "billion entries a second"
        )


def time_fits(estimator, train, test, format_score):
    """Return the GPU's model, and its score minus the CPU's."""
    for device in ("cuda", "cpu"):  # compiles
        estimator(N_TOPICS, device=device, max_iter=2).fit(train[: max(train.shape[0] // 3, 20)])
    scores = {}
    for device, n_jobs in [*(("cpu", count) for count in THREADS), ("cuda", None)]:
        model, seconds = time_call(estimator(N_TOPICS, device=device, n_jobs=n_jobs).fit, train)
        scores[device] = model.set_params(device="cpu").score(test)
        label = f"{n_jobs} threads" if n_jobs else "the GPU"
        print(
            f"{estimator.__name__} on {label}: {seconds:.2f} s, {format_score(scores[device])}",
            flush=True,
        )
    return model, scores["cuda"] - scores["cpu"]


get_kernels("cuda")
print(
    torch.cuda.get_device_name()
    if torch.cuda.is_available()
    else "Triton's interpreter: times mean nothing"
)
length = 334 if SCALE >= 0.01 else 20
counts, dense = (
    generated.generate_counts(int(300_000 * SCALE), length),
    generate_vectors(int(10**6 * SCALE), 1),
)
print(
    f"{counts.shape[0]:,} documents, {counts.sum():,} tokens, {counts.nnz:,} entries; "
    f"{len(dense):,} vectors"
)
is_consistent = check_parity(counts[:5000], dense[:5000])
model, score_gain = time_fits(
    LDA,
    counts,
    generated.generate_counts(3000, length, 1),
    lambda s: f"perplexity {np.exp(-s):.0f}",
)
print(f"The GPU's perplexity is {np.exp(-score_gain) - 1:+.2%} against the CPU's")
time_sweeps(counts, model)
_, cosine_gain = time_fits(
    SphericalAdmixture, dense, generate_vectors(3000, 2), lambda s: f"mean cosine {s:.4f}"
)
sys.exit(
    0 if is_consistent and score_gain > -0.01 and cosine_gain > -0.01 else "The devices disagree."
)
