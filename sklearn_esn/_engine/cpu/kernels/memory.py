"""Intrinsics that load, broadcast, gather and store SIMD vectors.

A vector holds all lanes of one group of slots (see `layout`). The intrinsics that return one take
`PackedNetwork.lanes`, whose length determines its size.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import layout
from .layout import get_group_size, get_run_size
from .vector import INT32, INT64, Vector, emit_shuffle, emit_splat


def _get_vector_type(lanes: Any, array: Any) -> Vector:
    return Vector(array.dtype, len(lanes) * get_group_size(len(lanes)))


def _emit_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _emit_load(builder: Any, address: Any, size: int, element_type: ir.Type) -> Any:
    llvm_type = ir.VectorType(element_type, size)
    return builder.load(builder.bitcast(address, llvm_type.as_pointer()), align=4, typ=llvm_type)


def _emit_concatenation(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        indices = list(range(2 * parts[0].type.count))
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [emit_shuffle(builder, left, right, indices) for left, right in pairs]
    return parts[0]


def _pin_to_register(builder: Any, value: Any, constraint: str) -> Any:
    """Force `value` into a register, so that LLVM does not load its parts separately."""
    barrier = ir.InlineAsm(ir.FunctionType(value.type, [value.type]), "", f"={constraint},0")
    return builder.call(barrier, [value], attrs=("readnone", "nounwind"))


def _broadcast_by_loads(builder: Any, address: Any, offsets: range, n_lanes: int) -> list[Any]:
    scalars = [builder.load(builder.gep(address, [INT32(offset)])) for offset in offsets]
    return [emit_splat(builder, scalar, n_lanes) for scalar in scalars]


def _broadcast_by_shuffles(
    builder: Any, address: Any, element_type: ir.Type, n_slots: int, n_lanes: int
) -> list[Any]:
    """Broadcast `n_slots` values with few loads, which limit the speed, and cheap shuffles."""
    parts = []
    lanes = range(n_lanes)
    load_size = min(n_lanes // 2, n_slots)
    for slot in range(0, n_slots, 4):
        load_address = builder.gep(address, [INT32(slot - slot % load_size)])
        values = _emit_load(builder, load_address, load_size, element_type)
        values = emit_shuffle(builder, values, values, [i % load_size for i in lanes])
        values = _pin_to_register(builder, values, "v")
        if load_size > 4:
            values = emit_shuffle(builder, values, values, [slot + i % 4 for i in lanes])
            values = _pin_to_register(builder, values, "v")
        for k in range(4):
            parts.append(emit_shuffle(builder, values, values, [i - i % 4 + k for i in lanes]))
    return parts


@intrinsic
def count_group_slots(typing_context: Any, lanes: Any) -> Any:
    """Return `get_group_size` as a compile-time constant."""
    return types.intp(lanes), lambda *_: INT64(get_group_size(len(lanes)))


@intrinsic
def count_run_slots(typing_context: Any, lanes: Any) -> Any:
    """Return `get_run_size` as a compile-time constant."""
    return types.intp(lanes), lambda *_: INT64(get_run_size(len(lanes)))


@intrinsic
def offset_array(typing_context: Any, array: Any, origin: Any) -> Any:
    """Return a view, valid only for these intrinsics, whose index 0 is ``array[origin]``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.data = _pin_to_register(builder, builder.gep(view.data, [args[1]]), "r")
        return view._getvalue()

    return array(array, types.intp), generate_code


def _define_load(vector: Vector, *operands: Any) -> Any:
    """Define an intrinsic whose last two arguments are a tile and the index of a vector in it."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset = builder.mul(args[-1], args[-1].type(vector.size))
        address = _emit_address(context, builder, operands[-1], args[-2], offset)
        return _emit_load(builder, address, vector.size, context.get_value_type(vector.dtype))

    return vector(*operands, types.intp), generate_code


@intrinsic
def load_group(typing_context: Any, lanes: Any, tile: Any, group: Any) -> Any:
    """Load one group of a tile."""
    return _define_load(_get_vector_type(lanes, tile), lanes, tile)


@intrinsic
def load_strip(typing_context: Any, tile: Any, strip: Any) -> Any:
    """Load one strip of a tile, regardless of which slots and lanes it holds."""
    return _define_load(Vector(tile.dtype, layout.STRIP_BYTES * 8 // tile.dtype.bitwidth), tile)


@intrinsic
def store_vector(typing_context: Any, tile: Any, index: Any, vector: Any) -> Any:
    """Store one group or one strip of a tile."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        offset = builder.mul(args[1], args[1].type(vector.size))
        address = _emit_address(context, builder, tile, args[0], offset)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=4)

    return types.none(tile, types.intp, vector), generate_code


def _make_broadcast(n_shuffled: int) -> Any:
    def broadcast_values(typing_context: Any, lanes: Any, values: Any, start: Any) -> Any:
        n_lanes = len(lanes)
        n_slots = get_group_size(n_lanes)

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = _emit_address(context, builder, values, args[1], args[2])
            element_type = context.get_value_type(values.dtype)
            if n_lanes == 1:
                return _emit_load(builder, address, n_slots, element_type)
            parts = []
            if layout.HAS_AVX512 and n_lanes * values.dtype.bitwidth == 512:
                parts = _broadcast_by_shuffles(builder, address, element_type, n_shuffled, n_lanes)
            parts += _broadcast_by_loads(builder, address, range(len(parts), n_slots), n_lanes)
            return _emit_concatenation(builder, parts)

        return _get_vector_type(lanes, values)(lanes, values, types.intp), generate_code

    return intrinsic(broadcast_values)


# Load one value per slot from ``values[start:]``, and broadcast each across the slot's lanes.
broadcast_slots = _make_broadcast(n_shuffled=8)
# The same with more loads and fewer shuffles, for a loop that is not limited by loads.
broadcast_slots_mixed = _make_broadcast(n_shuffled=4)


@intrinsic
def broadcast_lane(typing_context: Any, lanes: Any, tile: Any, group: Any, lane: Any) -> Any:
    """Load one lane of each slot in a group, and broadcast it across that slot's lanes."""
    vector = _get_vector_type(lanes, tile)

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        offset = builder.add(builder.mul(args[2], args[2].type(vector.size)), args[3])
        address = _emit_address(context, builder, tile, args[1], offset)
        parts = _broadcast_by_loads(builder, address, range(0, vector.size, len(lanes)), len(lanes))
        return _emit_concatenation(builder, parts)

    return vector(lanes, tile, types.intp, types.intp), generate_code


def _load_columns(builder: Any, address: Any, n_columns: int, n_bits: int) -> list[Any]:
    """Load column indices of `n_bits` each as 64-bit words, and split those by repeated halving."""
    if n_columns == 1:
        return [builder.zext(builder.load(address), INT64)]

    def split_word(word: Any, width: int) -> list[Any]:
        word = _pin_to_register(builder, word, "r")
        if width == n_bits:
            return [word]
        half = width // 2
        low_columns = split_word(builder.and_(word, INT64(2**half - 1)), half)
        return low_columns + split_word(builder.lshr(word, INT64(half)), half)

    words = builder.bitcast(address, INT64.as_pointer())
    pointers = [builder.gep(words, [INT32(index)]) for index in range(n_columns * n_bits // 64)]
    return [column for p in pointers for column in split_word(builder.load(p, align=2), 64)]


def _make_gather(access_mode: int) -> Any:
    def gather_values(typing_context: Any, lanes: Any, tile: Any, columns: Any, start: Any) -> Any:
        n_lanes = len(lanes)
        n_slots = get_group_size(n_lanes)
        n_runs = n_slots // get_run_size(n_lanes)
        n_columns = {layout.SHARED: n_runs, layout.BANDED: 1}.get(access_mode, n_slots)

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            first_column = _emit_address(context, builder, columns, args[2], args[3])
            element_type = context.get_value_type(tile.dtype)
            parts = []
            for column in _load_columns(builder, first_column, n_columns, columns.dtype.bitwidth):
                offset = builder.mul(column, INT64(n_lanes // layout.get_column_scale(n_lanes)))
                address = _emit_address(context, builder, tile, args[1], offset)
                if access_mode == layout.BANDED:
                    return _emit_load(builder, address, n_lanes * n_slots, element_type)
                slot_values = _emit_load(builder, address, n_lanes, element_type)
                parts += [slot_values] * (n_slots // n_columns)
            return _emit_concatenation(builder, parts)

        return _get_vector_type(lanes, tile)(lanes, tile, columns, types.intp), generate_code

    return intrinsic(gather_values)


# Load the slots of `tile` that ``columns[start:]`` lists, one for each slot of a group.
gather_slots = _make_gather(layout.LONG)
# The same, where `columns` lists one slot per run.
gather_shared = _make_gather(layout.SHARED)
# The same, where `columns` lists only the first of consecutive slots.
gather_banded = _make_gather(layout.BANDED)
