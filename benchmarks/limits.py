"""How close a one-step sweep is to the limits of this core's arithmetic and caches.

python benchmarks/limits.py FILE TOPICS
"""

import sys
from collections import deque

from common import print_row, time_call  # isort: skip

import numba
import numpy as np
from scoring import load_split

from topicmix import LDA
from topicmix.execution.local import LocalExecutor
from topicmix.kernels import cpu
from topicmix.kernels.cpu.simd import TILE_WIDTH, load_tile, reduce_sum, store
from topicmix.models.corpus import SmallCorpus

N_OPERATIONS = 10  # vector operations per entry and tile, in `kernels/cpu/lda_cvb0.py`
N_ITERATIONS = 10**7


@numba.njit
def run_arithmetic(table, x):
    """Run twelve independent multiply-adds per iteration, in registers."""
    a = load_tile(table, (0, 1, 2, 3), 0)
    b = load_tile(table, (4, 5, 6, 7), 0)
    c = load_tile(table, (8, 9, 10, 11), 0)
    for _ in range(N_ITERATIONS):
        a, b, c = a * x + x, b * x + x, c * x + x
    return reduce_sum(a + b + c)


@numba.njit
def run_memory_traffic(block, topics, counts):
    """Add each entry's row of `topics` to its row of `counts`: a sweep's minimal traffic."""
    for index in block.indices:
        word = block.words[index]
        for k in range(0, topics.shape[1], TILE_WIDTH):
            store(counts, index, k, load_tile(counts, index, k) + load_tile(topics, word, k))


train = load_split(sys.argv[1])[0].astype(np.float32)
tables = LDA(int(sys.argv[2])).fit(train)._build_prediction_tables(cpu)[:3]
corpus, counts = SmallCorpus(train, LocalExecutor(1), cpu), cpu.allocate_table(*tables[0].shape)
scale = 1e9 / (train.nnz * -(-int(sys.argv[2]) // TILE_WIDTH))
operation_seconds = time_call(run_arithmetic, tables[0], np.float32(0.5), repeats=5)[1] / (
    12 * N_ITERATIONS
)
print_row(f"Nanoseconds for each entry and {TILE_WIDTH} topics", "")
print_row("Arithmetic alone", f"{1e9 * N_OPERATIONS * operation_seconds:.2f}")
for name, task, *arguments in [
    ("Traffic alone", run_memory_traffic, tables[0], counts),
    ("The sweep", cpu.sweep_lda, *tables, 1),
]:
    seconds = time_call(lambda t=task, a=arguments: deque(corpus.map(t, *a), 0), repeats=9)[1]
    print_row(name, f"{scale * seconds:.2f}")
