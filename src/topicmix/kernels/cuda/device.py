"""The CUDA device: its arrays and blocks, kernel launches, and the loads that all kernels share.

With `TRITON_INTERPRET=1`, Triton runs the same kernels on PyTorch's CPU tensors, for tests.
"""

import logging
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, cached_property
from threading import BoundedSemaphore, Lock
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from topicmix.arrays import Array
from topicmix.errors import InputError
from topicmix.kernels.cpu.lda import MAIN_TOPIC_MAX_TOKENS
from topicmix.kernels.layout import Block, pad_topic_count

_IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = torch.device("cpu" if _IS_INTERPRETED else "cuda:0")

MAX_TOPICS = 2048  # A program holds all of a document's topics at once.
LARGE_BLOCK_ENTRIES = 8_000_000  # enough documents to occupy the GPU many times over
CELLS_PER_TASK = 2**40  # One task covers all the words.
MAX_CONCURRENT_TASKS = 2  # More would only use memory, because the GPU runs them sequentially.
TILE = 16  # entries that a program loads together

# With fused multiply-adds, threads that hold copies of one value can round it differently, and
# then write different last bits to one cell.
COMPILER_OPTIONS = {"enable_fp_fusion": False}

# The cells (documents x topics) that a program processes at once. On a GPU, more would not fit in
# registers. The interpreter's cost is mostly per operation, so it is fastest with many.
_GPU_PROGRAM_CELLS, _INTERPRETER_PROGRAM_CELLS = 64, 8192
# A warp is 32 threads. One for every 32 topics gives each thread about `TILE` values.
_TOPICS_PER_WARP, _MIN_WARPS, _MAX_WARPS = 32, 2, 16

# A block's device memory per host byte: the block, its entries' corpus words, and its transpose.
_DEVICE_MEMORY_FACTOR = 3

# For `DeviceMatrix.fixed_point_scales`. A word's total is quantized to 2**-20 of the maximum value,
# and scaled to at most 2**30, which fits in int32. One token needs at most 2**14 units.
_QUANTIZATION_STEPS, _MAX_SCALED_TOTAL, _MAX_UNITS_PER_TOKEN = 2**20, 2.0**30, 2**14

_memory_semaphore = BoundedSemaphore(MAX_CONCURRENT_TASKS)
_launch_lock = Lock()  # Neither the compiler nor the interpreter is thread-safe.
_logger = logging.getLogger(__name__)


def _reset_locks() -> None:
    """Replace the locks in a forked child, which lacks the threads that held them."""
    global _memory_semaphore, _launch_lock
    _memory_semaphore, _launch_lock = BoundedSemaphore(MAX_CONCURRENT_TASKS), Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)


def get_memory_semaphore() -> BoundedSemaphore:
    """Return the semaphore that limits memory-intensive steps to `MAX_CONCURRENT_TASKS`."""
    return _memory_semaphore


@cache
def check_device() -> None:
    """Raise `InputError`, with the cause, if kernels cannot run on a GPU."""
    if _IS_INTERPRETED:
        _logger.warning("TRITON_INTERPRET is set, so GPU kernels run on the CPU.")
    elif not torch.cuda.is_available():
        cause = "no GPU is visible" if torch.version.cuda else "this build of PyTorch has no CUDA"
        raise InputError(f'Cannot use device "cuda": {cause}. Use device "cpu".')
    else:
        try:
            triton.runtime.driver.active.get_current_target()  # builds Triton's launcher
        except Exception as error:
            message = f"Triton failed to start. It needs a C compiler and Python's headers: {error}"
            raise InputError(message) from error


def choose_block_size(n_words: int) -> int:
    """Choose the minimum entry count of a small corpus's blocks: large, for any `n_words`."""
    return LARGE_BLOCK_ENTRIES // 2


def has_free_memory(n_bytes: int) -> bool:
    """Check whether `n_bytes` more fit in the half of usable GPU memory that blocks may occupy."""
    if _IS_INTERPRETED:
        return True
    usable_bytes = torch.cuda.mem_get_info(DEVICE)[0] + torch.cuda.memory_reserved(DEVICE)
    return bool(torch.cuda.memory_allocated(DEVICE) + n_bytes < usable_bytes / 2)


def copy_to_device(array: Array | Tensor) -> Tensor:
    """Copy an array to the device in C order, with uint32 as int32. A tensor is not transferred."""
    if isinstance(array, Tensor):
        return array.contiguous()
    if array.dtype == np.uint32:  # PyTorch does not support uint32 indices.
        array = array.view(np.int32)
    array = np.require(array, requirements=["C_CONTIGUOUS", "WRITEABLE"])
    return torch.from_numpy(array).to(DEVICE, copy=True)


def copy_to_host(array: Tensor) -> Array:
    """Copy a tensor to a NumPy array."""
    return array.cpu().numpy()


def allocate_zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Allocate a tensor of zeros on the device."""
    return torch.zeros(shape, dtype=dtype, device=DEVICE)


def allocate_table(n_rows: int, n_topics: int) -> Tensor:
    """Allocate float32 zeros of shape (n_rows, width) on the device."""
    return allocate_zeros(n_rows, pad_topic_count(n_topics))


def to_table(values: Array | Tensor, fill: float = 0.0) -> Tensor:
    """Copy a matrix, or a vector as one row, to a device table padded with `fill`."""
    rows = torch.atleast_2d(copy_to_device(values))
    table = allocate_table(*rows.shape)
    table[:, : rows.shape[1]] = rows
    table[:, rows.shape[1] :] = fill
    return table


def choose_docs_per_program(n_topics: int, n_docs: int) -> int:
    """Choose how many documents a program takes at once. It and `n_topics` are powers of two."""
    if _IS_INTERPRETED:
        return max(1, min(_INTERPRETER_PROGRAM_CELLS // n_topics, triton.next_power_of_2(n_docs)))
    return max(1, _GPU_PROGRAM_CELLS // n_topics)


def choose_launch_config(width: int, n_docs: int) -> dict[str, int]:
    """Choose `DOCS`, `TOPICS` and `num_warps` for programs of shape (DOCS, TILE, TOPICS)."""
    n_topics = triton.next_power_of_2(width)
    return {
        "DOCS": choose_docs_per_program(n_topics, n_docs),
        "TOPICS": n_topics,
        "num_warps": min(max(n_topics // _TOPICS_PER_WARP, _MIN_WARPS), _MAX_WARPS),
    }


def launch_kernel(
    kernel: triton.KernelInterface, grid: tuple[int, ...], *arguments: object, **constants: int
) -> None:
    """Launch a Triton kernel with `TILE` added to its `constants`. An empty `grid` is a no-op."""
    # The interpreter computes masked lanes with NumPy, which would warn about them.
    context: AbstractContextManager[object] = (
        np.errstate(all="ignore") if _IS_INTERPRETED else torch.cuda.device(DEVICE)
    )
    if all(grid):
        with _launch_lock, context:
            kernel[grid](*arguments, **constants, TILE=TILE, **COMPILER_OPTIONS)


@dataclass(eq=False)
class DeviceMatrix:
    """A block's CSR arrays on the device, as in `Block`, with cached derived arrays."""

    words: Tensor
    indptr: Tensor
    indices: Tensor
    values: Tensor

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def entry_counts(self) -> Tensor:
        """Each document's number of entries."""
        return self.indptr.diff()

    @cached_property
    def kernel_arguments(self) -> tuple[Tensor, int, Tensor, Tensor, Tensor, Tensor]:
        """The first arguments of every kernel: order, n_docs, indptr, indices, values and words.

        `order` sorts documents by descending length, so that those of one program finish together.
        `words` is each entry's corpus word, which avoids a dependent load.
        """
        order = self.entry_counts.argsort(descending=True, stable=True)
        return order, len(self), self.indptr, self.indices, self.values, self.words[self.indices]

    @cached_property
    def max_entries(self) -> int:
        """The maximum entry count of any document."""
        return int(self.entry_counts.max())

    @cached_property
    def n_long_docs(self) -> int:
        """The number of documents with more than `MAIN_TOPIC_MAX_TOKENS` entries."""
        return int((self.entry_counts > MAIN_TOPIC_MAX_TOKENS).sum())

    @cached_property
    def fixed_point_scales(self) -> Tensor:
        """For each word, a power of two that scales its counts to integers within 31 bits.

        Integer addition is associative, so atomic additions are deterministic.
        """
        max_value = float(self.values.max()) if len(self.values) else 1.0
        quantized = (self.values * (_QUANTIZATION_STEPS / max_value)).ceil().long()
        totals = allocate_zeros(len(self.words), dtype=torch.int64)
        totals.index_add_(0, self.indices, quantized)
        scales = _MAX_SCALED_TOTAL * _QUANTIZATION_STEPS / (max_value * totals.double())
        scales = scales.clamp(max=_MAX_UNITS_PER_TOKEN / min(max_value, 1))
        return scales.log2().floor().exp2().float()

    @cached_property
    def transposed(self) -> "DeviceMatrix":
        """The matrix with a row for each of the block's words, and documents as its columns."""
        sorted_indices, order = self.indices.sort(stable=True)
        block_words = torch.arange(len(self.words) + 1, dtype=sorted_indices.dtype, device=DEVICE)
        docs = torch.arange(len(self), dtype=torch.int32, device=DEVICE)
        indptr = torch.searchsorted(sorted_indices, block_words)
        return DeviceMatrix(docs, indptr, self.compute_entry_docs()[order], self.values[order])

    def compute_entry_docs(self) -> Tensor:
        """Compute each entry's document index, as int32 of shape (n_entries,)."""
        return torch.repeat_interleave(self.entry_counts, output_size=len(self.indices)).int()


class DeviceBlock(NamedTuple):
    """A `Block` in device memory."""

    matrix: DeviceMatrix
    topics: Tensor
    weights: Tensor


def to_device_block(block: Block | DeviceBlock) -> DeviceBlock:
    """Copy a block to the device, unless it is already there."""
    if isinstance(block, DeviceBlock):
        return block
    words, indptr, indices, values, topics, weights = map(copy_to_device, block)
    return DeviceBlock(DeviceMatrix(words, indptr, indices, values), topics, weights)


def download_block(block: Block | DeviceBlock) -> Block:
    """Copy a block to host memory, unless it is already there."""
    if isinstance(block, Block):
        return block
    matrix = block.matrix
    matrix_tensors = matrix.words, matrix.indptr, matrix.indices, matrix.values
    words, indptr, indices, values = map(copy_to_host, matrix_tensors)
    topics, weights = copy_to_host(block.topics), copy_to_host(block.weights)
    return Block(words.view(np.uint32), indptr, indices.view(np.uint32), values, topics, weights)


def upload_block(block: Block | DeviceBlock) -> Block | DeviceBlock:
    """Store a block on the device if it fits, or else on the host, to be copied for each use."""
    n_bytes = sum(array.nbytes for array in block) if isinstance(block, Block) else 0
    fits = has_free_memory(_DEVICE_MEMORY_FACTOR * n_bytes)
    return to_device_block(block) if fits else download_block(block)


@triton.jit
def load_documents(
    order: tl.tensor, n_docs: tl.tensor, indptr: tl.tensor, start: tl.tensor, DOCS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Load the `DOCS` documents from `order[start]`, as (doc, first entry, entry count, is_valid).

    Each has shape (DOCS,). Positions past the end of the block have no entries.
    """
    position = start + tl.arange(0, DOCS)
    is_valid = position < n_docs
    doc = tl.load(order + position, is_valid, 0)
    first_entry = tl.load(indptr + doc, is_valid, 0)
    n_entries = (tl.load(indptr + doc + 1, is_valid, 0) - first_entry).to(tl.int32)
    return doc, first_entry, n_entries, is_valid


@triton.jit
def load_entries(
    entry: tl.tensor, mask: tl.tensor, indices: tl.tensor, values: tl.tensor, words: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Load (block word, corpus word, value) for the indices `entry`, or zeros outside `mask`."""
    block_word, word = tl.load(indices + entry, mask, 0), tl.load(words + entry, mask, 0)
    return block_word, word, tl.load(values + entry, mask, 0.0)


@triton.jit
def load_rows(
    table: tl.tensor, row: tl.tensor, mask: tl.tensor, width: tl.tensor, k: tl.tensor
) -> tl.tensor:
    """Load `table[row, k]` as shape (DOCS, TILE, TOPICS), with zeros outside `mask` and `width`.

    `row` and `mask` have shape (DOCS, TILE), and `k` has shape (TOPICS,).
    """
    pointers = table + row.to(tl.int64)[:, :, None] * width + k[None, None, :]
    return tl.load(pointers, mask[:, :, None] & (k < width)[None, None, :], 0.0)
