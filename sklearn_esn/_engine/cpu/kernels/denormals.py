"""Intrinsics that flush denormal numbers to zero while a kernel runs.

A decaying state becomes denormal, which makes each operation up to 100 times slower on x86
processors. On other architectures these functions do nothing.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .vector import INT32

IS_X86 = binding.get_process_triple().startswith("x86_64")
FLUSH_BITS = 0x8040  # the flush-to-zero and denormals-are-zero flags of the MXCSR register


def _emit_mxcsr_access(builder: Any, instruction: str, value: Any) -> Any:
    if not IS_X86:
        return value
    pointer = cgutils.alloca_once_value(builder, value)
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
    name = f"llvm.x86.sse.{instruction}"
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t)])
    return builder.load(pointer)


@intrinsic
def flush_denormals(typing_context: Any) -> Any:
    """Enable flushing in this thread, and return the previous floating-point mode."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mode = _emit_mxcsr_access(builder, "stmxcsr", INT32(0))
        _emit_mxcsr_access(builder, "ldmxcsr", builder.or_(mode, INT32(FLUSH_BITS)))
        return mode

    return types.int32(), generate_code


@intrinsic
def restore_denormals(typing_context: Any, mode: Any) -> Any:
    """Restore the floating-point `mode` that `flush_denormals` returned."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _emit_mxcsr_access(builder, "ldmxcsr", args[0])

    return types.none(types.int32), generate_code
