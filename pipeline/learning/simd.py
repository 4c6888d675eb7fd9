"""Eight float32 lanes in one vector register, as a numba type with arithmetic operators.

LLVM does not vectorize a loop over the lanes, and `auto` is five times slower without this type.
A scalar operand is broadcast to all lanes.

Each `@intrinsic` function runs at compile time. It receives its arguments' numba types, and
returns a signature and a function that emits the LLVM instructions.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

if TYPE_CHECKING:
    from numba.core.base import BaseContext
    from numba.core.extending import _Intrinsic
    from numba.core.typing import Context, Signature

    Arguments = Sequence[ir.Value]
    Definition = tuple[Signature, Callable[..., ir.Value]]

LANE_COUNT = 8
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_LLVM_INDEX = ir.IntType(32)


class Vector(Protocol):
    """Annotates a vector in a kernel. Python code never has an instance."""

    def __add__(self, other: Vector | float) -> Vector: ...
    def __radd__(self, other: float) -> Vector: ...
    def __sub__(self, other: Vector | float) -> Vector: ...
    def __rsub__(self, other: float) -> Vector: ...
    def __mul__(self, other: Vector | float) -> Vector: ...
    def __rmul__(self, other: float) -> Vector: ...
    def __truediv__(self, other: Vector | float) -> Vector: ...
    def __rtruediv__(self, other: float) -> Vector: ...


class VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


_vector_type = VectorType()
register_model(VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR)
)


def _emit_broadcast(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, value_type: types.Type
) -> ir.Value:
    if value_type == _vector_type:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    first_lane = builder.insert_element(_LLVM_VECTOR(ir.Undefined), scalar, _LLVM_INDEX(0))
    mask = ir.VectorType(_LLVM_INDEX, LANE_COUNT)([0] * LANE_COUNT)
    return builder.shuffle_vector(first_lane, first_lane, mask)


def _emit_address(
    context: BaseContext, builder: ir.IRBuilder, array_type: types.Array, arguments: Arguments
) -> ir.Value:
    array, row, index = arguments[:3]
    data = context.make_array(array_type)(context, builder, array).data
    vectors = builder.bitcast(data, _LLVM_VECTOR.as_pointer())
    return builder.gep(vectors, [builder.add(builder.add(row, row), index)])


@intrinsic
def load_vector(_: Context, array: types.Array, row: types.Type, index: types.Type) -> Definition:
    """Load the vector at byte offset `64 * row + 32 * index` of a contiguous array."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments
    ) -> ir.Value:
        address = _emit_address(context, builder, array, arguments)
        return builder.load(address, align=4, typ=_LLVM_VECTOR)

    return _vector_type(array, types.int64, types.int64), emit_code


@intrinsic
def store_vector(
    _: Context, array: types.Array, row: types.Type, index: types.Type, vector: VectorType
) -> Definition:
    """Store a vector where `load_vector` reads it."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments
    ) -> None:
        builder.store(arguments[3], _emit_address(context, builder, array, arguments), align=4)

    return types.none(array, types.int64, types.int64, _vector_type), emit_code


@intrinsic
def broadcast_scalar(_: Context, scalar: types.Type) -> Definition:
    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments
    ) -> ir.Value:
        return _emit_broadcast(context, builder, arguments[0], scalar)

    return _vector_type(scalar), emit_code


@intrinsic
def compute_sqrt(_: Context, vector: VectorType) -> Definition:
    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments
    ) -> ir.Value:
        function_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR])
        name = f"llvm.sqrt.v{LANE_COUNT}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, arguments)

    return _vector_type(_vector_type), emit_code


@intrinsic
def compute_dot(_: Context, first: VectorType, second: VectorType) -> Definition:
    """Return the dot product in double precision, summed in a fixed order."""

    def emit_code(
        context: BaseContext, builder: ir.IRBuilder, _: Signature, arguments: Arguments
    ) -> ir.Value:
        double_vector = ir.VectorType(ir.DoubleType(), LANE_COUNT)
        products = builder.fmul(*(builder.fpext(vector, double_vector) for vector in arguments))
        terms = [builder.extract_element(products, _LLVM_INDEX(lane)) for lane in range(LANE_COUNT)]
        while len(terms) > 1:
            half = len(terms) // 2
            terms = list(map(builder.fadd, terms[:half], terms[half:]))
        return terms[0]

    return types.float64(_vector_type, _vector_type), emit_code


def _make_elementwise(emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]) -> _Intrinsic:
    @intrinsic
    def apply_operation(_: Context, first: types.Type, second: types.Type) -> Definition:
        def emit_code(
            context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Arguments
        ) -> ir.Value:
            operands = zip(arguments, signature.args, strict=True)
            vectors = [_emit_broadcast(context, builder, *operand) for operand in operands]
            return emit(builder, *vectors)

        return _vector_type(first, second), emit_code

    return apply_operation


def _make_selection(comparison: str) -> _Intrinsic:
    def emit_selection(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(comparison, first, second), first, second)

    return _make_elementwise(emit_selection)


def _register_operator(
    operation: Callable[..., object], emit: Callable[[ir.IRBuilder, ir.Value, ir.Value], ir.Value]
) -> None:
    apply_operation = _make_elementwise(emit)

    @overload(operation, inline="never", jit_options={"forceinline": True, "_nrt": False})
    def select_implementation(first: object, second: object) -> Callable[..., Vector] | None:
        def apply_operator(first: object, second: object) -> Vector:
            return apply_operation(first, second)

        return apply_operator if _vector_type in (first, second) else None


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)

# Lane by lane. If either operand is NaN, the result is the second.
select_minimum = _make_selection("<")
select_maximum = _make_selection(">")
