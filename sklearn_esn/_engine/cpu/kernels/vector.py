"""A SIMD vector type for Numba, and its arithmetic. LLVM lowers it for the host CPU.

A scalar operand is cast to the dtype of the vector operand and broadcast.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

INT32 = ir.IntType(32)
INT64 = ir.IntType(64)


class Vector(types.Type):
    """The Numba type of `size` floats in registers."""

    def __init__(self, dtype: types.Float, size: int) -> None:
        self.dtype = dtype
        self.size = size
        super().__init__(f"Vector({dtype} x {size})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.size))


def emit_shuffle(builder: Any, left: Any, right: Any, indices: list[int]) -> Any:
    """Emit the vector of the elements at `indices` in the concatenation of `left` and `right`."""
    return builder.shuffle_vector(left, right, ir.VectorType(INT32, len(indices))(indices))


def emit_splat(builder: Any, scalar: Any, size: int) -> Any:
    """Emit a vector of `size` copies of `scalar`."""
    single = builder.insert_element(ir.VectorType(scalar.type, 1)(ir.Undefined), scalar, INT32(0))
    return emit_shuffle(builder, single, single, [0] * size)


def _define_elementwise(emit: Callable[..., Any], *operands: Any) -> Any:
    """Return the signature and code generator of the intrinsic ``emit(builder, *vectors)``."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = list(args)
        for index, operand in enumerate(operands):
            if operand != vector:
                scalar = context.cast(builder, args[index], operand, vector.dtype)
                vectors[index] = emit_splat(builder, scalar, vector.size)
        return emit(builder, *vectors)

    return vector(*operands), generate_code


def _make_binary(emit: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing_context, a, b: _define_elementwise(emit, a, b))


def _emit_llvm_call(builder: Any, name: str, *vectors: Any) -> Any:
    llvm_type = vectors[0].type
    name = f"llvm.{name}.v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    signature = ir.FunctionType(llvm_type, [llvm_type] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), vectors)


def _emit_clip(builder: Any, comparison: str, bound: Any, x: Any) -> Any:
    # The ordered comparison is false for NaN, which therefore propagates.
    return builder.select(builder.fcmp_ordered(comparison, bound, x), bound, x)


def _emit_count_positive(builder: Any, count: Any, x: Any) -> Any:
    is_positive = builder.fcmp_ordered(">", x, x.type(0.0))
    return builder.fadd(count, builder.select(is_positive, x.type(1.0), x.type(-0.0)))


add = _make_binary(lambda builder, a, b: builder.fadd(a, b))
subtract = _make_binary(lambda builder, a, b: builder.fsub(a, b))
multiply = _make_binary(lambda builder, a, b: builder.fmul(a, b))
divide = _make_binary(lambda builder, a, b: builder.fdiv(a, b))
minimum = _make_binary(lambda builder, x, bound: _emit_clip(builder, "<", bound, x))
maximum = _make_binary(lambda builder, x, bound: _emit_clip(builder, ">", bound, x))
full_like = _make_binary(lambda builder, vector, fill_value: fill_value)
count_positive = _make_binary(_emit_count_positive)


@intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c``, fused if the CPU supports it."""
    return _define_elementwise(lambda builder, *x: _emit_llvm_call(builder, "fmuladd", *x), a, b, c)


@intrinsic
def compute_abs(typing_context: Any, vector: Any) -> Any:
    """Return the absolute value of each element."""
    return _define_elementwise(lambda builder, x: _emit_llvm_call(builder, "fabs", x), vector)


@intrinsic
def evaluate_polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial by Horner's rule. `coefficients` has the highest power first."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total, *remaining = (
            emit_splat(builder, context.cast(builder, scalar, types.float64, x.dtype), x.size)
            for scalar in cgutils.unpack_tuple(builder, args[1])
        )
        for coefficient in remaining:
            total = _emit_llvm_call(builder, "fmuladd", total, args[0], coefficient)
        return total

    return x(x, coefficients), generate_code


@intrinsic
def sum_elements(typing_context: Any, vector: Any) -> Any:
    """Sum the elements of a float64 vector, in the order that is fastest."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        double = ir.DoubleType()
        function_type = ir.FunctionType(double, [double, args[0].type])
        name = f"llvm.vector.reduce.fadd.v{vector.size}f64"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [double(-0.0), args[0]], fastmath=("reassoc",))

    return vector.dtype(vector), generate_code


@intrinsic
def to_float64(typing_context: Any, vector: Any) -> Any:
    """Convert a vector to float64."""
    result = Vector(types.float64, vector.size)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(args[0], context.get_value_type(result))

    return result(vector), generate_code


@intrinsic
def get_bit_width(typing_context: Any, vector: Any) -> Any:
    """Return the number of bits per element, as a compile-time constant."""
    return types.intp(vector), lambda *_: INT64(vector.dtype.bitwidth)
