"""Triton kernels and PyTorch operations, with the same names and semantics as `cpu`.

A Triton kernel runs as many parallel programs. Each takes `DOCS` documents at a time, loads their
entries in tiles of `TILE`, and holds a value for each of `TOPICS` topics, which is the table width
rounded up to a power of two. Masks disable the elements past the true sizes.
"""

from topicmix.kernels.cuda.combinatorial import (
    assign_topics_basic,
    assign_topics_greedy,
    count_assignments,
    propose_moves,
)
from topicmix.kernels.cuda.device import (
    CELLS_PER_TASK,
    LARGE_BLOCK_ENTRIES,
    MAX_CONCURRENT_TASKS,
    MAX_TOPICS,
    allocate_table,
    check_device,
    choose_block_size,
    copy_to_device,
    copy_to_host,
    download_block,
    to_table,
    upload_block,
)
from topicmix.kernels.cuda.lda import compute_fold_topics, sweep_lda, sweep_lda_warm
from topicmix.kernels.cuda.lda_prediction import predict_topic_counts
from topicmix.kernels.cuda.sam import compute_sam_statistics, update_sam_dirichlets
from topicmix.kernels.cuda.tables import (
    add_exact_table,
    add_rows,
    add_rows_exactly,
    allocate_exact_table,
    clip_counts,
    compute_column_norms,
    multiply_dense,
    multiply_gram,
)
from topicmix.kernels.cuda.vmf import compute_vmf_statistics, update_vmf_responsibilities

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
    "check_device",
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
