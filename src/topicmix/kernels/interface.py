"""The protocol that each device's kernel package implements, and the lookup by device name."""

from typing import Protocol, TypeAlias, cast

from topicmix.arrays import Array
from topicmix.errors import check_choice, make_missing_extra_error
from topicmix.kernels import cpu
from topicmix.kernels.cpu.combinatorial_refine import Moves
from topicmix.kernels.layout import Block, DeviceArray, SAMParameters, Statistics

DEVICES = "cpu", "cuda"

Table: TypeAlias = DeviceArray  # float32, of shape (n_rows, width), as defined in `layout.py`


class Kernels(Protocol):
    """The names that `kernels.cpu` and `kernels.cuda` both export, so each solver is written once.

    The CPU function of each name documents its parameters and array shapes.
    """

    MAX_TOPICS: int
    """The maximum `n_topics`."""

    MAX_CONCURRENT_TASKS: int
    """The maximum number of blocks that are processed at once."""

    LARGE_BLOCK_ENTRIES: int
    """The approximate entry count of a large corpus's blocks."""

    CELLS_PER_TASK: int
    """The approximate number of table cells that one task covers."""

    # Memory.

    def choose_block_size(self, n_words: int) -> int:
        """Choose the minimum entry count of a small corpus's blocks."""

    def upload_block(self, block: Block) -> Block:
        """Store a block in device memory, if it fits."""

    def download_block(self, block: Block) -> Block:
        """Copy a block to host memory."""

    def copy_to_device(self, array: Array) -> DeviceArray:
        """Copy an array to the device, in C order."""

    def copy_to_host(self, array: DeviceArray) -> Array:
        """Copy a device array to a NumPy array."""

    def allocate_table(self, n_rows: int, n_topics: int) -> Table:
        """Allocate a padded table of zeros."""

    def to_table(self, values: Array) -> Table:
        """Copy an (n_rows, n_topics) matrix or an (n_topics,) vector into a new padded table."""

    # Arithmetic on tables.

    def add_rows(
        self, start: int, stop: int, target: Table, rows: DeviceArray, source: Table, weight: float
    ) -> None:
        """Add a multiple of a block's table to a row range of the corpus table."""

    def allocate_exact_table(self, n_rows: int, width: int) -> DeviceArray:
        """Allocate float64 zeros for `add_rows_exactly`."""

    def add_rows_exactly(
        self, target: DeviceArray, rows: DeviceArray, source: Table, grid_step: float
    ) -> None:
        """Add a block's table, quantized so that the sum is independent of the block order."""

    def add_exact_table(self, target: Table, source: DeviceArray, weight: float) -> None:
        """Add a multiple of the result of `add_rows_exactly` to a table."""

    def compute_column_norms(self, table: Table) -> Array:
        """Compute the Euclidean norm of each column."""

    def multiply_dense(self, left: DeviceArray, right: DeviceArray) -> DeviceArray:
        """Multiply two matrices, with the same result for any number of threads."""

    def multiply_gram(self, block: Block, table: Table) -> Statistics:
        """Compute `X.T @ X @ table` for a block X."""

    # LDA.

    def compute_fold_topics(
        self,
        start: int,
        stop: int,
        fold_counts: Table,
        other_counts: tuple[Table, Table],
        weights: tuple[float, float, float],
        scale: Table,
        prior: Table,
        topics: Table,
        inverse_marginals: DeviceArray,
    ) -> None:
        """Compute a word range of one fold's topics from the other folds' counts."""

    def sweep_lda(
        self,
        block: Block,
        topics: Table,
        inverse_marginals: DeviceArray,
        prior: Table,
        n_steps: int,
    ) -> Statistics:
        """Compute a block's expected word-topic counts."""

    def sweep_lda_warm(
        self,
        block: Block,
        topics: Table,
        inverse_marginals: DeviceArray,
        prior: Table,
        n_steps: int,
        cached_counts: Table,
        momentum: float,
    ) -> Statistics:
        """Like `sweep_lda`, but start from each document's cached topic counts and update them."""

    def clip_counts(self, start: int, stop: int, counts: Table) -> Array:
        """Clip the counts in a row range at zero, and sum each column."""

    def predict_topic_counts(
        self,
        block: Block,
        topics: Table,
        inverse_marginals: DeviceArray,
        prior: Table,
        rules: DeviceArray,
        n_steps: int,
    ) -> Table:
        """Predict each document's expected token count in each topic."""

    # The combinatorial model.

    def assign_topics_basic(self, block: Block, costs: Table, penalties: Array) -> Block:
        """Assign each entry in turn to its minimum-cost topic."""

    def assign_topics_greedy(self, block: Block, costs: Table, penalties: Array) -> Block:
        """Assign each entry to a topic by greedy facility location."""

    def count_assignments(self, block: Block, n_topics: int) -> Statistics:
        """Compute the word-topic counts of a block whose entries have topics."""

    def propose_moves(
        self, block: Block, counts: Array, topic_totals: Array, n_topics: int, penalty: float
    ) -> Moves:
        """Find the best target topic for each (document, topic) group of entries."""

    # The spherical models.

    def update_vmf_responsibilities(
        self,
        block: Block,
        cluster_sums: Table,
        norms: Array,
        soft_parameters: tuple[float, Array] | None,
        leave_one_out: bool,
    ) -> Block:
        """Compute each document's responsibilities in a von Mises-Fisher mixture."""

    def compute_vmf_statistics(self, block: Block) -> Statistics:
        """Sum each cluster's documents, weighted by their responsibilities."""

    def update_sam_dirichlets(
        self, block: Block, topics: Table, parameters: SAMParameters, n_steps: int
    ) -> Block:
        """Optimize each document's variational Dirichlet in the spherical admixture model."""

    def compute_sam_statistics(
        self, block: Block, topics: Table, parameters: SAMParameters
    ) -> Statistics:
        """Compute the bound and the M-step statistics of the spherical admixture model."""


def get_kernels(device: str) -> Kernels:
    """Return the kernel package of `device`. Raise `InputError` if it is unknown or unavailable."""
    if check_choice("device", device, DEVICES) == "cpu":
        return cpu
    try:
        from topicmix.kernels import cuda
    except ModuleNotFoundError:
        raise make_missing_extra_error('The device "cuda"', "gpu") from None
    cuda.check_device()
    return cast(Kernels, cuda)  # Its functions return `DeviceBlock` instead of `Block`.
