"""Count the register spills in the inner loops of LDA's sweep, for AVX2, AVX-512 and ARM's NEON.

python benchmarks/registers.py TARGET [FILE]

TARGET is avx2, avx512 or neon. The code is only compiled, never run, so any machine will do. A
spill is a vector that an innermost loop moves to or from the stack, because the loop needs more
registers than there are. FILE gets the assembly, to be read or given to `llvm-mca`.
"""

import os
import re
import sys
from pathlib import Path

os.environ["NUMBA_OPT"] = "0"  # The code is optimized below, for the target instead.

import llvmlite.binding as llvm
import numba
import numpy as np
import scipy.sparse as sp

from topicmix.kernels.cpu import lda, lda_cvb0, simd
from topicmix.kernels.layout import to_table
from topicmix.models.blocks import make_block

# LLVM's triple, processor and features
TARGETS = {
    "avx2": ("x86_64-unknown-linux-gnu", "haswell", "+avx2,+fma"),
    "avx512": ("x86_64-unknown-linux-gnu", "znver4", "+avx512f"),
    "neon": ("aarch64-unknown-linux-gnu", "apple-m1", "+neon"),
}
MULTIPLY_PATTERN = re.compile(r"v(mul|fn?m\w+)ps.*[yz]mm|fm(ul|la|ls)\b.*\.4s")
SPILL_PATTERN = re.compile(r"\(%rsp\).*%[yz]mm|%[yz]mm.*\(%rsp\)|(ld|st)\w+\s+q\d.*\[sp\b")


def emit_sweep_ir(tile_width):
    """Return Numba's LLVM IR of the sweep, for a processor with `tile_width`."""
    for name, module in sys.modules.items():
        if name.startswith("topicmix.kernels.cpu.") and hasattr(module, "TILE_WIDTH"):
            module.TILE_WIDTH = tile_width
    block, table = make_block(sp.csr_matrix([[1]]), np.arange(1)), to_table(np.ones(1))
    workspace = lda_cvb0.Workspace.allocate(block, table, 1)
    arguments = block, table, table[0], 1, table, 0.0, table, workspace
    # Compile again, because a kernel from the disk cache has no IR to inspect.
    sweep = numba.njit(error_model="numpy")(lda._sweep_documents.py_func)
    sweep.compile(tuple(map(numba.typeof, arguments)))
    return sweep.inspect_llvm(sweep.signatures[0])


def compile_assembly(triple, processor, features):
    """Compile the sweep for a processor."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(triple).create_target_machine(processor, features, opt=3)
    module = llvm.parse_assembly(emit_sweep_ir(simd.choose_tile_width(triple, features)))
    module.triple, module.data_layout = triple, str(machine.target_data)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(module, passes)
    machine.set_asm_verbosity(True)  # The assembly comments identify each block's loop.
    return machine.emit_assembly(module)


def find_inner_loops(code):
    """List the instructions of each innermost loop that multiplies vectors."""
    loops, other_blocks = {}, {}
    for block in re.split(r"\n(?=\.LBB|(?:#|//) %bb)", code):
        instructions = re.findall(r"\n\t([a-z].*)", block)
        if "Inner Loop Header" in block:
            loops[re.match(r"\.L(\w+)", block)[1]] = instructions
        elif header := re.search(r"in Loop: Header=(\w+)", block):
            other_blocks.setdefault(header[1], []).extend(instructions)
    full_loops = (loop + other_blocks.get(header, []) for header, loop in loops.items())
    return [loop for loop in full_loops if any(map(MULTIPLY_PATTERN.search, loop))]


if __name__ == "__main__":
    code = compile_assembly(*TARGETS[sys.argv[1]])
    for file in sys.argv[2:]:
        Path(file).write_text(code)
    print("instructions multiplies spills")
    for loop in find_inner_loops(code):
        multiplies, spills = (
            sum(map(bool, map(pattern.search, loop)))
            for pattern in (MULTIPLY_PATTERN, SPILL_PATTERN)
        )
        print(f"{len(loop):12}{multiplies:11}{spills:7}")
