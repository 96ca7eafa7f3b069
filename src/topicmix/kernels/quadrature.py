"""The constants and Gauss quadrature rules of LDA's belief propagation, for both devices.

`cpu/lda_prediction.py` describes the method.
"""

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.layout import pad_topic_count

# A prediction uses belief propagation up to the first length, and from the second CVB0, which is
# much faster and whose error decreases with length. Between them the two are blended.
BELIEF_PROPAGATION_MAX_TOKENS, CVB0_MIN_TOKENS = 30, 40
# A fractional token occupies a whole slot, so a document needs fewer slots than its token count
# plus its entry count, which are each below `CVB0_MIN_TOKENS`.
TOKEN_BUFFER_SIZE = 2 * CVB0_MIN_TOKENS
N_ROUNDS = 3  # Two had a larger error, and more than three barely reduced it.
MAX_NODES = 10  # n nodes are exact for 2n - 1 tokens. More did not reduce the error at 30 tokens.
# A topic's reassignment has weight 0 at this expected token count, and weight 1 at twice as many.
MIN_REASSIGNMENT_COUNT = 0.75

MIN_FACTOR = 1e-7  # the rounding error of `1 - responsibility`; keeps a token's factor invertible
MIN_WEIGHT, MAX_ODDS = 1e-30, 1e25  # keep products of many factors within float32

NODES, WEIGHTS = range(2)  # the second axis of the result of `compute_quadrature_rules`


def compute_quadrature_rules(alpha: Array) -> Array:
    """Compute Gauss quadrature rules for each topic's Gamma(alpha) distribution.

    The result has shape (MAX_NODES, 2, 1 + MAX_NODES, width). `rules[n - 1, NODES, 1 : n + 1]` are
    the nodes of the `n`-point rule, and `WEIGHTS` selects their weights. Row 0 is an extra node at
    zero, with weight 1, that expectations exclude.
    """
    n_topics = len(alpha)
    rules = np.ones((MAX_NODES, 2, 1 + MAX_NODES, pad_topic_count(n_topics)), np.float32)
    rules[:, NODES, 0] = 0
    for n_nodes in range(1, MAX_NODES + 1):
        # Golub and Welsch: the nodes are the eigenvalues of the Laguerre polynomials' recurrence.
        # SciPy's `roots_genlaguerre` takes one topic at a time, and overflows for a large alpha.
        i = np.arange(n_nodes)
        j = i[1:]
        recurrence = np.zeros((n_topics, n_nodes, n_nodes))
        recurrence[:, i, i] = alpha[:, None] + 2 * i
        recurrence[:, j, j - 1] = np.sqrt(j * (alpha[:, None] + (j - 1)))
        nodes, eigenvectors = np.linalg.eigh(recurrence)
        rule = rules[n_nodes - 1, :, 1 : n_nodes + 1, :n_topics]
        rule[NODES], rule[WEIGHTS] = nodes.T, eigenvectors[:, 0].T ** 2
    return rules
