"""Explicit SIMD: small float32 matrices as single Numba values.

Loops over topics are too short to auto-vectorize well: the set-up and remainder code cost more than
the body. So a kernel processes `SIMD_WIDTH` topics at a time, as one `Lanes` value. It has 1, 2 or
4 rows (entries) and 1 or `SIMD_WIDTH` columns (topics), and broadcasts as in NumPy. A row occupies
one AVX-512, two AVX2 or four NEON registers. Tables are float32, C-ordered and padded to a multiple
of `SIMD_WIDTH` columns. Bounds are not checked.

Four full rows would fill half of the AVX2 or NEON registers. A kernel that processes four entries
at once therefore uses tiles of `TILE_WIDTH` columns, which depends on the processor. Tiles and full
rows cannot be mixed in one expression.

`simd_types.py` defines the type and its operators. The docstrings here describe each function as a
kernel calls it. The body of an `intrinsic` runs at compile time, and receives the argument types.
"""

import math
from functools import partial

import llvmlite.binding as llvm
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils, config
from numba.core.base import BaseContext
from numba.core.codegen import get_host_cpu_features
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from topicmix.arrays import Array
from topicmix.kernels.cpu.jit import helper
from topicmix.kernels.cpu.simd_types import (
    Args,
    Emitter,
    Intrinsic,
    LanesType,
    emit_add,
    emit_broadcast,
    emit_minimum,
    emit_multiply,
    emit_select_less,
    emit_shuffle,
    infer_broadcast_type,
    make_elementwise,
    make_vector_type,
)
from topicmix.kernels.layout import SIMD_WIDTH

_PREFETCH_OPTIONS = 0, 3, 1  # the arguments of `llvm.prefetch`: read, L1 cache, data

# The layout of a float32.
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_SQRT_HALF_BITS = 0x3F3504F3  # sqrt(1/2)


def choose_tile_width(triple: str, features: str) -> int:
    """Choose how many topics LDA's sweep processes at a time: a divisor of `SIMD_WIDTH`.

    The sweep keeps three four-row values and some temporaries in registers, so a tile is at most
    1/16 of the vector register file. `triple` and `features` are in LLVM's format, such as
    "aarch64-apple-darwin" and "+avx2,-avx512f".
    """
    extensions = features.split(",")
    if "+avx512f" in extensions:  # 32 registers of 16 floats
        return 16
    if "+avx" in extensions or "+avx2" in extensions:  # 16 registers of 8 floats
        return 8
    return 4 if triple.startswith("x86") else 8  # SSE has 16 registers of 4 floats, and NEON 32


# Numba targets `NUMBA_CPU_FEATURES` if it is set, and otherwise the host's extensions.
_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TILE_WIDTH = choose_tile_width(llvm.get_process_triple(), str(_CPU_FEATURES))
"""The topics per tile. It depends on the processor, but the padding of tables does not."""


def _infer_access_type(table: types.Array, row: Type, columns: int) -> LanesType:
    assert (table.dtype, table.ndim, table.layout) == (types.float32, 2, "C")
    return LanesType(len(row) if isinstance(row, types.UniTuple) else 1, columns)


def _emit_addresses(
    context: BaseContext, builder: IRBuilder, sig: Signature, args: Args, columns: int
) -> list[Value]:
    """Emit a pointer to `columns` floats in each row, for the arguments (table, row, column)."""
    table_type, row_type, column_type = sig.args[:3]
    table, rows = context.make_array(table_type)(context, builder, args[0]), [args[1]]
    if isinstance(row_type, types.UniTuple):
        rows, row_type = cgutils.unpack_tuple(builder, args[1]), row_type.dtype
    column = context.cast(builder, args[2], column_type, types.intp)
    cells = ([context.cast(builder, row, row_type, types.intp), column] for row in rows)
    get_pointer = partial(cgutils.get_item_pointer, context, builder, table_type, table)
    pointer_type = make_vector_type(columns).as_pointer()
    return [builder.bitcast(get_pointer(cell), pointer_type) for cell in cells]


def _split_rows(builder: IRBuilder, lanes: Value, columns: int) -> list[Value]:
    starts = range(0, lanes.type.count, columns)
    return [emit_shuffle(builder, lanes, lanes, range(start, start + columns)) for start in starts]


def _make_load_emitter(columns: int) -> Emitter:
    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: Args) -> Value:
        addresses = _emit_addresses(context, builder, sig, args, columns)
        row_type = make_vector_type(columns)
        vectors = [builder.load(address, align=4, typ=row_type) for address in addresses]
        while len(vectors) > 1:  # Concatenate adjacent pairs, until one vector holds every row.
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [emit_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return vectors[0]

    return emit


@intrinsic
def load(_: Context, table: Type, row: Type, column: Type) -> Intrinsic:
    """Load `table[row, column : column + SIMD_WIDTH]`. `row` is an index, or a tuple of 2 or 4."""
    result_type = _infer_access_type(table, row, SIMD_WIDTH)
    return result_type(table, row, column), _make_load_emitter(SIMD_WIDTH)


@intrinsic
def load_tile(_: Context, table: Type, row: Type, column: Type) -> Intrinsic:
    """Load `table[row, column : column + TILE_WIDTH]`. `row` is an index, or a tuple of 2 or 4."""
    result_type = _infer_access_type(table, row, TILE_WIDTH)
    return result_type(table, row, column), _make_load_emitter(TILE_WIDTH)


@intrinsic
def store(_: Context, table: Type, row: Type, column: Type, lanes: Type) -> Intrinsic:
    """Broadcast `lanes` to `table[row, column : column + SIMD_WIDTH]`, or a tile to its width."""
    is_tile = isinstance(lanes, LanesType) and lanes.columns == TILE_WIDTH
    stored_type = _infer_access_type(table, row, TILE_WIDTH if is_tile else SIMD_WIDTH)

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: Args) -> None:
        value = emit_broadcast(context, builder, args[3], lanes, stored_type)
        addresses = _emit_addresses(context, builder, sig, args, stored_type.columns)
        vectors = _split_rows(builder, value, stored_type.columns)
        for vector, address in zip(vectors, addresses, strict=True):
            builder.store(vector, address, align=4)

    return types.void(table, row, column, lanes), emit


@intrinsic
def prefetch(_: Context, table: Type, row: Type, column: Type) -> Intrinsic:
    """Prefetch the cache lines that `load` would read with the same arguments."""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: Args) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] + [cgutils.int32_t] * 3)
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for address in _emit_addresses(context, builder, sig, args, 1):
            pointer = builder.bitcast(address, cgutils.voidptr_t)
            builder.call(function, [pointer, *map(cgutils.int32_t, _PREFETCH_OPTIONS)])

    return types.void(table, row, column), emit


@intrinsic
def load_four(_: Context, table: Type, row: Type, column: Type) -> Intrinsic:
    """Load `table[row, column : column + 4]` as shape (4, 1): a value for each of four entries."""
    return LanesType(4, 1)(table, row, column), _make_load_emitter(4)


@intrinsic
def store_four(_: Context, table: Type, row: Type, column: Type, lanes: Type) -> Intrinsic:
    """Store `lanes`, of shape (4, 1), to `table[row, column : column + 4]`."""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: Args) -> None:
        builder.store(args[3], *_emit_addresses(context, builder, sig, args, 4), align=4)

    return types.void(table, row, column, LanesType(4, 1)), emit


@intrinsic
def broadcast_scalar(_: Context, scalar: Type) -> Intrinsic:
    """Broadcast a scalar to shape (1, SIMD_WIDTH)."""
    return LanesType(1, SIMD_WIDTH)(scalar), make_elementwise(lambda builder, lanes: lanes)


@intrinsic
def broadcast_tile(_: Context, scalar: Type) -> Intrinsic:
    """Broadcast a scalar to shape (1, TILE_WIDTH)."""
    return LanesType(1, TILE_WIDTH)(scalar), make_elementwise(lambda builder, lanes: lanes)


@intrinsic
def broadcast_four_tiles(_: Context, scalar: Type) -> Intrinsic:
    """Broadcast a scalar to shape (4, TILE_WIDTH)."""
    return LanesType(4, TILE_WIDTH)(scalar), make_elementwise(lambda builder, lanes: lanes)


@intrinsic
def maximum(_: Context, a: Type, b: Type) -> Intrinsic:
    """Compute the elementwise maximum, or `b` where either is NaN. Two scalars give one row."""

    def emit(builder: IRBuilder, a: Value, b: Value) -> Value:
        return emit_select_less(builder, b, a, a, b)

    result_type = infer_broadcast_type(a, b) or LanesType(1, SIMD_WIDTH)
    return result_type(a, b), make_elementwise(emit)


@intrinsic
def minimum(_: Context, a: Type, b: Type) -> Intrinsic:
    """Compute the elementwise minimum, or `b` where either is NaN. Two scalars give one row."""
    result_type = infer_broadcast_type(a, b) or LanesType(1, SIMD_WIDTH)
    return result_type(a, b), make_elementwise(emit_minimum)


@intrinsic
def select_less(_: Context, a: Type, b: Type, if_true: Type, if_false: Type) -> Intrinsic:
    """Select `if_true` where `a < b`, and `if_false` elsewhere. Scalars are broadcast."""
    result_type = infer_broadcast_type(a, b, if_true, if_false) or LanesType(1, SIMD_WIDTH)
    return result_type(a, b, if_true, if_false), make_elementwise(emit_select_less)


@intrinsic
def log(_: Context, lanes: Type) -> Intrinsic:
    """Compute logarithms to about 1 ulp, of finite normal float32 values (at least 1.2e-38)."""

    def emit(builder: IRBuilder, x: Value) -> Value:
        floats, ints = x.type, ir.VectorType(cgutils.int32_t, x.type.count)
        # x = 2**exponent * m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m-1) / (m+1)).
        bits = builder.bitcast(x, ints)
        exponent = builder.ashr(builder.sub(bits, ints(_SQRT_HALF_BITS)), ints(_MANTISSA_BITS))
        m = builder.bitcast(builder.sub(bits, builder.shl(exponent, ints(_MANTISSA_BITS))), floats)
        z = builder.fdiv(builder.fsub(m, floats(1.0)), builder.fadd(m, floats(1.0)))
        # Horner's rule for 2 atanh(z) = 2 (z + z**3 / 3 + ... + z**9 / 9).
        square, series = emit_multiply(builder, z, z), floats(2 / 9)
        for power in (7, 5, 3, 1):
            series = emit_add(builder, emit_multiply(builder, series, square), floats(2 / power))
        offset = emit_multiply(builder, builder.sitofp(exponent, floats), floats(math.log(2)))
        return emit_add(builder, emit_multiply(builder, series, z), offset)

    return lanes(lanes), make_elementwise(emit)


@intrinsic
def exp(_: Context, lanes: Type) -> Intrinsic:
    """Compute exponentials to about six digits, of values between -87 and 87."""

    def emit(builder: IRBuilder, x: Value) -> Value:
        floats, ints = x.type, ir.VectorType(cgutils.int32_t, x.type.count)
        # exp x = 2**exponent * exp(remainder), with |remainder| <= log(2) / 2. The biased exponent
        # is positive, so adding 0.5 and truncating rounds it to the nearest integer.
        scaled = emit_multiply(builder, x, floats(1 / math.log(2)))
        biased = builder.fptosi(emit_add(builder, scaled, floats(_EXPONENT_BIAS + 0.5)), ints)
        exponent = builder.sitofp(builder.sub(biased, ints(_EXPONENT_BIAS)), floats)
        remainder = emit_add(builder, x, emit_multiply(builder, exponent, floats(-math.log(2))))
        # Horner's rule for exp(remainder), by its Taylor series up to the sixth power.
        series = floats(1 / math.factorial(6))
        for power in range(5, -1, -1):
            term = floats(1 / math.factorial(power))
            series = emit_add(builder, emit_multiply(builder, series, remainder), term)
        power_of_two = builder.bitcast(builder.shl(biased, ints(_MANTISSA_BITS)), floats)
        return emit_multiply(builder, series, power_of_two)

    return lanes(lanes), make_elementwise(emit)


@intrinsic
def sqrt(_: Context, lanes: Type) -> Intrinsic:
    """Compute square roots of non-negative values."""

    def emit(builder: IRBuilder, x: Value) -> Value:
        function_type, name = ir.FunctionType(x.type, [x.type]), f"llvm.sqrt.v{x.type.count}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [x])

    return lanes(lanes), make_elementwise(emit)


@intrinsic
def find_first_le(_: Context, lanes: LanesType, threshold: Type) -> Intrinsic:
    """Find the first lane of one row that is <= `threshold`, or the last lane if there is none."""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: Args) -> Value:
        # Count the trailing zeros of the comparison's bit mask, with the last lane's bit set.
        thresholds = emit_broadcast(context, builder, args[1], threshold, lanes)
        mask_type = ir.IntType(SIMD_WIDTH)
        bits = builder.bitcast(builder.fcmp_ordered("<=", args[0], thresholds), mask_type)
        lane = builder.cttz(builder.or_(bits, mask_type(1 << (SIMD_WIDTH - 1))), cgutils.true_bit)
        return builder.zext(lane, cgutils.intp_t)

    return types.intp(lanes, threshold), emit


def _emit_tree_reduction(
    builder: IRBuilder, lanes: Value, length: int, final_length: int, combine: Emitter
) -> Value:
    """Repeatedly combine the two halves of each run of `length` lanes, down to `final_length`."""
    while length > final_length:
        length //= 2
        low = [lane for lane in range(lanes.type.count) if lane // length % 2 == 0]
        high = (lane + length for lane in low)
        halves = (emit_shuffle(builder, lanes, lanes, half) for half in (low, high))
        lanes = combine(builder, *halves)
    return lanes


def _make_reduction_emitter(combine: Emitter) -> Emitter:
    """Make the code generator that reduces all lanes to one scalar."""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: Args) -> Value:
        one_lane = _emit_tree_reduction(builder, args[0], args[0].type.count, 1, combine)
        return builder.extract_element(one_lane, cgutils.int32_t(0))

    return emit


@intrinsic
def reduce_sum(_: Context, lanes: Type) -> Intrinsic:
    """Sum all lanes to a float32, in a fixed order."""
    return types.float32(lanes), _make_reduction_emitter(emit_add)


@intrinsic
def reduce_min(_: Context, lanes: Type) -> Intrinsic:
    """Compute the minimum of all lanes."""
    return types.float32(lanes), _make_reduction_emitter(emit_minimum)


def _make_sum_emitter(length: int, final_length: int) -> Emitter:
    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: Args) -> Value:
        return _emit_tree_reduction(builder, args[0], length, final_length, emit_add)

    return emit


@intrinsic
def sum_rows(_: Context, lanes: LanesType) -> Intrinsic:
    """Sum each row: shape (rows, columns) gives (rows, 1)."""
    return LanesType(lanes.rows, 1)(lanes), _make_sum_emitter(lanes.columns, 1)


@intrinsic
def sum_columns(_: Context, lanes: LanesType) -> Intrinsic:
    """Sum each column: shape (rows, columns) gives (1, columns)."""
    emit = _make_sum_emitter(lanes.rows * lanes.columns, lanes.columns)
    return LanesType(1, lanes.columns)(lanes), emit


@helper
def argmin(table: Array, row: int) -> int:
    """Find the first column with the minimum of `table[row]`. The padding must hold infinity."""
    min_value, min_offset = reduce_min(load(table, row, 0)), 0
    for k in range(SIMD_WIDTH, table.shape[1], SIMD_WIDTH):
        value = reduce_min(load(table, row, k))
        min_offset = k if value < min_value else min_offset
        min_value = min(value, min_value)
    return min_offset + find_first_le(load(table, row, min_offset), min_value)
