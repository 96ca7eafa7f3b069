"""Compile every Triton kernel for an H100, without a GPU. The interpreter accepts more code.

python tests/kernels/compile_for_gpu.py N_TOPICS...

Each output line has `n_topics`, a kernel, its size in bytes, and its count of fusible multiplies.
"""

import re
import sys

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from topicmix.kernels.cuda import combinatorial, device, lda, lda_prediction, tables

TYPES = {
    "i32": "n_docs n_long width n_steps max_entries",
    "fp32": "momentum",
    "*i32": "indices words assigned",
    "*i64": "order indptr slots n_entries",
}
KERNELS = [
    (tables._multiply_sparse, {}),
    (combinatorial._assign_greedy, {}),
    (combinatorial._assign_basic, {}),
    (lda._run_cvb0, {"BY_WORD": True, "WARM": False}),
    (lda._run_cvb0, {"BY_WORD": True, "WARM": True}),
    (lda._run_cvb0, {"BY_WORD": False, "WARM": False}),
    (lda._average_over_main_topic, {}),
    (lda_prediction._predict_short_documents, {}),
]


def compile_kernel(kernel, constants, n_topics):
    constants = constants | device.choose_launch_config(n_topics, 1000) | {"TILE": device.TILE}
    options = {"num_warps": constants.pop("num_warps")} | device.COMPILER_OPTIONS
    types = {name: type_name for type_name, names in TYPES.items() for name in names.split()}
    types |= dict.fromkeys(constants, "constexpr")
    by_word = constants.get("BY_WORD", kernel is lda._average_over_main_topic)
    types["counts"] = "*i32" if by_word else "*fp32"
    signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
    aligned = {
        (i,): [["tt.divisibility", 16]]
        for i, (name, type_name) in enumerate(signature.items())
        if name == "width" or type_name[0] == "*"
    }
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), options)


if __name__ == "__main__":
    for n_topics in map(int, sys.argv[1:]):
        for kernel, constants in KERNELS:
            code = compile_kernel(kernel, constants, n_topics).asm
            # A multiply with no rounding mode is one that the assembler may fuse with an addition.
            fusible = len(re.findall(r"\bmul(\.ftz)?\.f32\b", code["ptx"]))
            print(n_topics, kernel.__name__, len(code["cubin"]), fusible)
