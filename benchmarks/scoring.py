"""One split and one scorer for every library. The scorer sees only topics-by-words weights."""

import numpy as np
import scipy.sparse as sp

import topicmix


def load_split(path):
    """Return training counts, and a held-out tenth of the documents over the same words."""
    counts = topicmix.Vectorizer(max_words=20_000).fit_transform(topicmix.read(path).documents)
    counts = counts[np.diff(counts.indptr) > 0].astype(int)
    order = np.random.default_rng(0).permutation(counts.shape[0])
    test, train = counts[order[: len(order) // 10]], counts[order[len(order) // 10 :]]
    words = np.flatnonzero(train.getnnz(0))
    return train[:, words], test[:, words]


def to_token_lists(counts):
    return [[f"w{word}" for word in np.repeat(row.indices, row.data)] for row in counts]


def normalize_rows(weights):
    weights = np.asarray(weights, float) + 1e-300
    return weights / weights.sum(1, keepdims=True)


def compute_perplexity(weights, train, test):
    """Compute the perplexity of half of each test document, given the other half.

    Every model gets the best of the same smoothings and priors, so only its topics are compared.
    """
    topics, unigram, observed = normalize_rows(weights), train.sum(0).A1 / train.sum(), test.copy()
    observed.data = np.random.default_rng(0).binomial(observed.data, 0.5)
    held_out, best = (test - observed).tocoo(), np.inf
    observed.eliminate_zeros()
    docs = observed.tocoo().row
    for smoothing in (0.003, 0.03, 0.1):
        word_probs = np.ascontiguousarray(
            ((1 - smoothing) * topics + smoothing * unigram).T, np.float32
        )
        rows = word_probs[observed.indices]
        for strength in (1, 4, 16):
            proportions = np.full((test.shape[0], len(topics)), 1 / len(topics), np.float32)
            for _ in range(15):
                ratios = (observed.data / np.einsum("it,it->i", proportions[docs], rows)).astype(
                    "f"
                )
                proportions *= (
                    sp.csr_matrix((ratios, observed.indices, observed.indptr), test.shape)
                    @ word_probs
                )
                proportions += strength / len(topics)
                proportions /= proportions.sum(1, keepdims=True)
            likelihoods = np.einsum("it,it->i", proportions[held_out.row], word_probs[held_out.col])
            best = min(best, np.exp(-np.average(np.log(likelihoods), weights=held_out.data)))
    return best


def compute_npmi(weights, counts):
    """Compute the mean NPMI of each topic's top ten words, by co-occurrence in documents."""
    present, pairs, values = (counts > 0).astype(float).tocsc(), np.triu_indices(10, 1), []
    for words in np.argsort(-np.asarray(weights), kind="stable")[:, :10]:
        joint = (present[:, words].T @ present[:, words]).toarray() / counts.shape[0] + 1e-12
        ratios = joint / np.outer(np.diag(joint), np.diag(joint))
        values.append((np.log(ratios) / -np.log(joint))[pairs].mean())
    return np.mean(values)
