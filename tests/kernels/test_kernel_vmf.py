"""The vMF E step, Hartigan's moves and cluster merges, against brute-force references."""

from itertools import combinations

import numpy as np
import pytest
import scipy.sparse as sp
from kernel_samples import make_vector_block
from samples import make_planted_vectors
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import normalize

from topicmix.kernels.cpu.vmf import NO_CLUSTER, merge_clusters, run_hartigan_pass
from topicmix.kernels.layout import allocate_table, to_table
from topicmix.models.blocks import make_full_block
from topicmix.models.clustering import run_hartigan_kmeans


def test_leave_one_out_excludes_a_document_from_the_cluster_sums(kernels):
    vectors, _, weights = make_planted_vectors(20, 3, alpha=1)
    sums, log_shares = vectors.T @ weights, np.log([0.2, 0.3, 0.5])
    block = make_vector_block(vectors)._replace(weights=to_table(weights))
    actual = kernels.update_vmf_responsibilities(
        block, kernels.to_table(sums), np.linalg.norm(sums, axis=0), (9.0, log_shares), True
    )
    for vector, doc_weights, row in zip(
        vectors, weights, kernels.copy_to_host(actual.weights), strict=True
    ):
        directions = normalize((sums - np.outer(vector, doc_weights)).T)
        assert row[:3] == pytest.approx(softmax(9 * directions @ vector + log_shares), abs=1e-4)


def test_hard_assignment_selects_the_nearest_cluster_and_sums_its_documents(kernels):
    vectors, directions, _ = make_planted_vectors(50, 17)
    norms = np.linspace(1, 9, 17)
    sums = kernels.to_table(directions.T * norms)
    block = kernels.update_vmf_responsibilities(
        make_vector_block(vectors), sums, norms, None, False
    )
    one_hot = np.eye(17)[(vectors @ directions.T).argmax(1)]
    assert (kernels.copy_to_host(block.weights)[:, :17] == one_hot).all()
    actual = kernels.compute_vmf_statistics(block)
    assert kernels.copy_to_host(actual.table)[:, :17] == pytest.approx(
        vectors.T @ one_hot, abs=1e-5
    )
    assert (actual.sums[:17] == one_hot.sum(0)).all()


def make_unit_vectors(n_docs, width=30):
    rng = np.random.default_rng(0)
    return normalize(rng.normal(0.5, 1, (n_docs, width)) * (rng.random((n_docs, width)) < 0.5))


def compute_cluster_norms(vectors, clusters, n_clusters):
    return np.array([np.linalg.norm(vectors[clusters == c].sum(0)) for c in range(n_clusters)])


@pytest.mark.parametrize("n_clusters", [3, 19])
def test_hartigan_moves_maximize_the_sum_of_cluster_norms(n_clusters):
    vectors, labels = make_unit_vectors(60), np.arange(n_clusters)
    block = make_full_block(sp.csr_matrix(vectors), np.arange(30, dtype=np.uint32))
    clusters, expected = np.full((2, 60), NO_CLUSTER)
    sums, norms = allocate_table(30, n_clusters), np.zeros(n_clusters)
    for _ in range(2):
        run_hartigan_pass(block, clusters, sums, norms)
        for doc in range(60):
            choices = np.where(np.arange(60) == doc, labels[:, None], expected)
            totals = [
                compute_cluster_norms(vectors, choice, n_clusters).sum() for choice in choices
            ]
            expected[doc] = np.argmax(totals)
        assert adjusted_rand_score(clusters, expected) == 1  # Empty clusters tie.
    assert sums[:, :n_clusters] == pytest.approx(
        vectors.T @ (clusters[:, None] == labels), abs=1e-5
    )
    assert norms == pytest.approx(compute_cluster_norms(vectors, clusters, n_clusters), abs=1e-3)


def test_each_merge_has_the_minimum_score_loss():
    vectors, clusters = make_unit_vectors(80), np.random.default_rng(1).integers(12, size=80)
    sums, targets = (np.arange(12)[:, None] == clusters) @ vectors, np.arange(12)
    gram = sums @ sums.T
    merge_clusters(gram, np.bincount(clusters).astype(float), 4, targets)

    def compute_score(labels):
        groups = [vectors[labels == label] for label in set(labels)]
        return sum(np.linalg.norm(rows.sum(0)) ** 1.5 / len(rows) ** 0.5 for rows in groups)

    expected = clusters
    for _ in range(8):
        pairs = combinations(set(expected), 2)
        expected = max((np.where(expected == a, b, expected) for a, b in pairs), key=compute_score)
    assert adjusted_rand_score(targets[clusters], expected) == 1
    assert gram.diagonal()[:4] == pytest.approx(
        compute_cluster_norms(vectors, targets[clusters], 4) ** 2
    )


@pytest.mark.parametrize("seed", range(3))
def test_one_run_finds_clusters_of_very_unequal_size(seed):
    rng, sizes = np.random.default_rng(seed), [300, 150, 60, 30, 30, 20]
    topics = rng.dirichlet(np.full(500, 0.02), len(sizes))
    vectors = normalize(sp.csr_matrix(rng.multinomial(30, topics.repeat(sizes, axis=0))))
    _, actual_sizes, _ = run_hartigan_kmeans(vectors, len(sizes), rng)
    assert sorted(actual_sizes, reverse=True) == sizes
