"""The CPU's size limits, and its no-op versions of the transfers between host and device."""

import numpy as np

from topicmix.arrays import Array
from topicmix.kernels.layout import Block

MAX_TOPICS = 10_000  # Some steps allocate arrays of shape (n_topics, n_topics).
MAX_CONCURRENT_TASKS = 1024  # the maximum thread count for `n_jobs`
LARGE_BLOCK_ENTRIES = 1_000_000  # small enough for a prompt response to Ctrl-C
CELLS_PER_TASK = 300_000  # large enough to amortize the dispatch to a thread

_ENTRIES_PER_WORD = 6  # amortizes the pass over a block's words that accumulates its statistics
_MIN_BLOCK_ENTRIES = 30_000  # amortizes the Python overhead of a kernel call


def choose_block_size(n_words: int) -> int:
    """Choose the minimum entry count of a small corpus's blocks. A block may have twice that."""
    return int(np.clip(_ENTRIES_PER_WORD * n_words, _MIN_BLOCK_ENTRIES, LARGE_BLOCK_ENTRIES // 2))


def upload_block(block: Block) -> Block:
    """Return `block` unchanged: CPU kernels read host memory."""
    return block


def download_block(block: Block) -> Block:
    """Return `block` unchanged: it is already in host memory."""
    return block


def copy_to_device(array: Array) -> Array:
    """Return `array` in C order, copying it only if necessary."""
    return np.ascontiguousarray(array)


def copy_to_host(array: Array) -> Array:
    """Return `array` unchanged: it is already in host memory."""
    return array
