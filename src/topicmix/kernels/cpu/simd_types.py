"""The Numba type of the values in `simd.py`, and its arithmetic operators.

These functions run at compile time and emit LLVM instructions. A value of shape (rows, columns) is
one LLVM vector in row-major order.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from llvmlite.ir import FloatType, IRBuilder, Value, VectorType
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import Number, Type, float32
from numba.core.typing import Context, Signature
from numba.extending import lower_builtin, models, register_model, type_callable

Lanes: TypeAlias = Any
"""A value of `LanesType`, in annotations. It exists only in compiled code, so it has no class."""

Emitter: TypeAlias = Callable[..., Value]
"""A function that emits LLVM instructions, and returns the value that they compute."""

Args: TypeAlias = Sequence[Value]
"""The LLVM values of a call's arguments."""

Intrinsic: TypeAlias = tuple[Signature, Emitter]
"""The result of an `intrinsic`: the call's signature, and its code generator."""


class LanesType(Type):
    """The Numba type of a small float32 matrix in vector registers.

    It has 1, 2 or 4 rows, and 1, `TILE_WIDTH` or `SIMD_WIDTH` columns.
    """

    def __init__(self, rows: int, columns: int) -> None:
        self.rows, self.columns = rows, columns
        super().__init__(f"Lanes({rows}, {columns})")


def make_vector_type(lane_count: int) -> VectorType:
    """Make the LLVM type of a float32 vector. Calling the type with a scalar gives a constant."""
    return VectorType(FloatType(), lane_count)


@register_model(LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: object, lanes_type: LanesType) -> None:
        vector_type = make_vector_type(lanes_type.rows * lanes_type.columns)
        super().__init__(manager, lanes_type, vector_type)


def emit_shuffle(builder: IRBuilder, a: Value, b: Value, lanes: Iterable[int]) -> Value:
    """Emit a selection of `lanes` from the concatenation of two vectors of equal length."""
    indices = list(lanes)
    return builder.shuffle_vector(a, b, VectorType(cgutils.int32_t, len(indices))(indices))


def infer_broadcast_type(*operand_types: Type) -> LanesType | None:
    """Infer the type that the operands broadcast to, or None if all are scalars."""
    vectors = [operand for operand in operand_types if isinstance(operand, LanesType)]
    if not vectors:
        return None
    widths = {vector.columns for vector in vectors}
    assert len(widths - {1}) <= 1, f"cannot broadcast Lanes with column counts {sorted(widths)}"
    return LanesType(max(vector.rows for vector in vectors), max(widths))


def emit_broadcast(
    context: BaseContext, builder: IRBuilder, value: Value, value_type: Type, target: LanesType
) -> Value:
    """Emit the broadcast of a scalar, a row or a column to the type `target`."""
    if not isinstance(value_type, LanesType):
        scalar = context.cast(builder, value, value_type, float32)
        value = builder.insert_element(make_vector_type(1)(None), scalar, cgutils.int32_t(0))
        value_type = LanesType(1, 1)
    lane_indices = (
        row % value_type.rows * value_type.columns + column % value_type.columns
        for row in range(target.rows)
        for column in range(target.columns)
    )
    return value if value_type == target else emit_shuffle(builder, value, value, lane_indices)


def make_elementwise(emit: Emitter) -> Emitter:
    """Wrap `emit(builder, *vectors)` as a Numba code generator that broadcasts its operands."""

    def wrapper(context: BaseContext, builder: IRBuilder, sig: Signature, args: Args) -> Value:
        operands = [
            emit_broadcast(context, builder, value, value_type, sig.return_type)
            for value, value_type in zip(args, sig.args, strict=True)
        ]
        return emit(builder, *operands)

    return wrapper


def _make_arithmetic_emitter(instruction: str) -> Emitter:
    # "contract" allows fused multiply-adds, and nothing that reorders a sum.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


emit_add, emit_multiply = _make_arithmetic_emitter("fadd"), _make_arithmetic_emitter("fmul")


def emit_select_less(
    builder: IRBuilder, a: Value, b: Value, if_true: Value, if_false: Value
) -> Value:
    """Emit `if_true` where `a < b`, and `if_false` elsewhere."""
    return builder.select(builder.fcmp_ordered("<", a, b), if_true, if_false)


def emit_minimum(builder: IRBuilder, a: Value, b: Value) -> Value:
    """Emit the elementwise minimum, which is `b` where either operand is NaN."""
    return emit_select_less(builder, a, b, a, b)


def _make_operator_typer(_: Context) -> Callable[[Type, Type], LanesType | None]:
    """Make an operator's typing function. Its None leaves two scalars to Numba's built-in rules."""
    return lambda a, b: infer_broadcast_type(a, b)


def _register_operators(emit: Emitter, *operators: Callable[..., object]) -> None:
    """Register Python operators for two `Lanes`, and for `Lanes` and a scalar."""
    for function in operators:
        type_callable(function)(_make_operator_typer)
        for left, right in (LanesType, LanesType), (LanesType, Number), (Number, LanesType):
            lower_builtin(function, left, right)(make_elementwise(emit))


_register_operators(emit_add, operator.add, operator.iadd)
_register_operators(emit_multiply, operator.mul, operator.imul)
_register_operators(_make_arithmetic_emitter("fsub"), operator.sub, operator.isub)
_register_operators(_make_arithmetic_emitter("fdiv"), operator.truediv)
