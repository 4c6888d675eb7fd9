"""Raw memory access for kernels. Nothing here checks bounds."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.extending import intrinsic

from connectors.native.jit import jit_inline

_INT64 = ir.IntType(64)
_INT32 = ir.IntType(32)


@jit_inline
def get_address(array: np.ndarray) -> int:
    return int(np.int64(array.ctypes.data))


@jit_inline
def reinterpret_as_float(bits: int) -> float:
    word: Any = np.int64(bits)
    return word.view(np.float64)


@intrinsic
def load_word(typing_context: object, address: types.Type) -> tuple[object, object]:
    """Return the 8 bytes at `address`, which need not be aligned."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: object, args: list[ir.Value]
    ) -> ir.Value:
        return builder.load(builder.inttoptr(args[0], _INT64.as_pointer()), align=1, typ=_INT64)

    return numba.int64(numba.int64), generate_code


@intrinsic
def store_word(
    typing_context: object, address: types.Type, word: types.Type
) -> tuple[object, object]:
    """Write the 8 bytes of `word` to `address`, which need not be aligned."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: object, args: list[ir.Value]
    ) -> None:
        builder.store(args[1], builder.inttoptr(args[0], _INT64.as_pointer()), align=1)

    return numba.none(numba.int64, numba.int64), generate_code


@intrinsic
def prefetch_element(
    typing_context: object, array: types.Type, byte_offset: types.Type
) -> tuple[object, object]:
    """Start to load `array` at `byte_offset` into the CPU cache. It may be out of bounds."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: object, args: list[ir.Value]
    ) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        pointer = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [args[1]])
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return numba.none(array, numba.int64), generate_code
