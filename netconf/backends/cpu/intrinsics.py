"""The few machine operations that the scheduler needs and Numba's Python lacks."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from netconf.backends.cpu.values import I32, I64, POINTER, call

_IS_X86 = platform.machine() in ("x86_64", "AMD64")
FLUSH_DENORMALS = 0x8040  # x86's flags for them; some CPUs take a hundred times longer over such numbers


def _element(context: Any, builder: ir.IRBuilder, array_type: Any, array: Any, index: Any) -> ir.Value:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def fetch_add(typing: Any, array: Any, index: Any, amount: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.atomic_rmw("add", _element(context, builder, array, *args[:2]), args[2], "acq_rel")

    return types.int64(array, types.int64, types.int64), emit


@intrinsic
def fetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.load_atomic(_element(context, builder, array, *args), "acquire", 8, typ=I64)

    return types.int64(array, types.int64), emit


@intrinsic
def call_address(typing: Any, address: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        builder.call(builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [I64, I64]).as_pointer()), args[1:])
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), emit


@intrinsic
def set_float_mode(typing: Any, keep: Any, add: Any) -> Any:
    """Sets this thread's mode to `mode & keep | add`, and returns what it was."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        if not _IS_X86:
            return I32(0)
        slot = cgutils.alloca_once(builder, I32)
        call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(slot, POINTER))
        before = builder.load(slot)
        builder.store(builder.or_(builder.and_(before, args[0]), args[1]), slot)
        call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(slot, POINTER))
        return before

    return types.int32(types.int32, types.int32), emit
