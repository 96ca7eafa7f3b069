"""Numba kernels, vectorized over topics. They release the GIL and do not check bounds."""

from topicmix.kernels.cpu.combinatorial import (
    assign_topics_basic,
    assign_topics_greedy,
    count_assignments,
)
from topicmix.kernels.cpu.combinatorial_refine import propose_moves
from topicmix.kernels.cpu.device import (
    CELLS_PER_TASK,
    LARGE_BLOCK_ENTRIES,
    MAX_CONCURRENT_TASKS,
    MAX_TOPICS,
    choose_block_size,
    copy_to_device,
    copy_to_host,
    download_block,
    upload_block,
)
from topicmix.kernels.cpu.lda import compute_fold_topics, sweep_lda, sweep_lda_warm
from topicmix.kernels.cpu.lda_prediction import predict_topic_counts
from topicmix.kernels.cpu.sam import compute_sam_statistics, update_sam_dirichlets
from topicmix.kernels.cpu.tables import (
    add_exact_table,
    add_rows,
    add_rows_exactly,
    allocate_exact_table,
    clip_counts,
    compute_column_norms,
    multiply_dense,
    multiply_gram,
)
from topicmix.kernels.cpu.vmf import compute_vmf_statistics, update_vmf_responsibilities
from topicmix.kernels.layout import allocate_table, to_table

# Every device's package has these names.
__all__ = [
    "CELLS_PER_TASK",
    "LARGE_BLOCK_ENTRIES",
    "MAX_CONCURRENT_TASKS",
    "MAX_TOPICS",
    "add_exact_table",
    "add_rows",
    "add_rows_exactly",
    "allocate_exact_table",
    "allocate_table",
    "assign_topics_basic",
    "assign_topics_greedy",
    "choose_block_size",
    "clip_counts",
    "compute_column_norms",
    "compute_fold_topics",
    "compute_sam_statistics",
    "compute_vmf_statistics",
    "copy_to_device",
    "copy_to_host",
    "count_assignments",
    "download_block",
    "multiply_dense",
    "multiply_gram",
    "predict_topic_counts",
    "propose_moves",
    "sweep_lda",
    "sweep_lda_warm",
    "to_table",
    "update_sam_dirichlets",
    "update_vmf_responsibilities",
    "upload_block",
]
