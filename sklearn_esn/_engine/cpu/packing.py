"""Conversion of a network to the kernels' layout, after a check of every index that they use."""

from typing import Any, NamedTuple

import numpy as np

from ..network import Network
from .kernels import layout
from .kernels.activations import ACTIVATION_CODES, PRODUCT
from .kernels.layout import N_COLUMN_SHARING_UNITS, N_MATRICES, PackedNetwork

_MAX_PADDING_RATIO = 1.05  # of padded to actual weights, above which a layer's units are sorted


class TileLayout(NamedTuple):
    """A packed network, and the slot of each of its units."""

    network: PackedNetwork
    slots: np.ndarray

    @property
    def n_lanes(self) -> int:
        return len(self.network.lanes)

    @property
    def tile_size(self) -> int:
        return len(self.network.bias) * self.n_lanes


def count_wide_lanes(dtype: Any) -> int:
    """Return the number of lanes in a wide tile."""
    return layout.WIDE_SLOT_BYTES // np.dtype(dtype).itemsize


def allocate_aligned(size: int, dtype: Any) -> np.ndarray:
    """Return an uninitialized 1-D array that starts at a cache line boundary."""
    buffer = np.empty(size + 64, dtype)
    offset = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[offset : offset + size]


def to_kernel_input(values: np.ndarray, dtype: Any) -> np.ndarray:
    """Return `values` as a contiguous, aligned, read-only array, the one type that is compiled."""
    view = np.ascontiguousarray(values, dtype).view()
    if not view.flags.aligned:
        view = view.copy()
    view.flags.writeable = False
    return view


def get_tile_layout(network: Network, dtype: Any, n_lanes: int) -> TileLayout:
    """Return the network packed for 1 or `count_wide_lanes` lanes. The result is cached."""
    dtype = np.dtype(dtype)
    return network.get_derived((dtype, n_lanes), lambda: _pack_network(network, dtype, n_lanes))


def _pack_network(network: Network, dtype: np.dtype, n_lanes: int) -> TileLayout:
    network.check_indices()
    group_size = layout.get_group_size(n_lanes)
    matrices = {i: matrix for i, matrix in enumerate(network.weight_matrices) if matrix is not None}
    row_sizes = np.zeros((N_MATRICES, network.n_units), np.intp)
    for index, matrix in matrices.items():
        row_sizes[index] = matrix.indptr[1:] - matrix.indptr[:-1]
    slots, activations = _assign_slots(network, row_sizes, group_size)
    groups, positions = np.divmod(slots, group_size)
    n_slots = len(activations) * group_size
    if max(n_slots, network.input_weights.shape[1]) * n_lanes >= 2**32:
        raise ValueError(
            f"The reservoir ({network.n_units:,} units) or its window ({network.window:,} steps) "
            "is too large for 32-bit indices. Lower reservoir_size or window."
        )

    # Each (group, matrix) has as many terms as its longest row has weights.
    slot_row_sizes = np.zeros((group_size, len(activations), N_MATRICES), np.intp)
    slot_row_sizes[positions, groups] = row_sizes.T
    term_offsets = np.zeros(len(activations) * N_MATRICES + 1, np.intp)
    np.cumsum(slot_row_sizes.max(axis=0) * group_size, out=term_offsets[1:])

    columns = np.zeros(term_offsets[-1], np.uint32)
    weights = np.zeros(term_offsets[-1], dtype)
    column_scale = layout.get_column_scale(n_lanes)
    slot_columns = slots.astype(np.uint32) * column_scale
    for index, matrix in matrices.items():
        # The weights of a row are `group_size` apart, from the position of its slot in the group.
        row_starts = term_offsets[groups * N_MATRICES + index] + positions
        shifts = row_starts - matrix.indptr[:-1].astype(np.intp) * group_size
        destinations = np.repeat(shifts, row_sizes[index])
        destinations += np.arange(0, len(destinations) * group_size, group_size)
        weights[destinations] = matrix.data.astype(dtype, copy=False)
        if index == layout.INPUT:
            columns[destinations] = matrix.indices.astype(np.uint32) * column_scale
        else:
            columns[destinations] = slot_columns.take(matrix.indices)

    bias_and_gain = np.zeros((2, n_slots), dtype)
    bias_and_gain[:, slots] = network.bias, network.gain
    bounds = network.input_bounds
    if bounds is None:
        bounds = np.outer([-np.inf, np.inf], np.ones(network.n_channels))
    packed = PackedNetwork(
        lanes=tuple(range(n_lanes)),
        term_offsets=term_offsets,
        access_modes=_select_access_modes(network, columns, term_offsets, n_lanes, activations),
        columns=columns,
        short_columns=columns.astype(np.uint16),
        run_columns=columns[:: layout.get_run_size(n_lanes)].copy(),
        weights=weights,
        bias=bias_and_gain[0],
        gain=bias_and_gain[1],
        activations=activations,
        feature_offsets=(slots[network.feature_units] * n_lanes).astype(np.uint32),
        standardization=np.array([network.input_mean, 1 / network.input_scale, *bounds], float),
    )
    return TileLayout(packed, slots)


def _assign_slots(
    network: Network, row_sizes: np.ndarray, group_size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slot of each unit and the activation code of each group."""
    slots = np.empty(network.n_units, np.intp)
    activations: list[int] = []
    start = 0
    for n_units, activation in network.layers:
        order = _order_units(row_sizes[:, start : start + n_units])
        slots[start + order] = len(activations) * group_size + np.arange(n_units)
        activations += [ACTIVATION_CODES[activation]] * -(-n_units // group_size)
        start += n_units
    return slots, np.array(activations, np.uint8)


def _order_units(row_sizes: np.ndarray) -> np.ndarray:
    """Return the order of a layer's units in a tile, given their ``(N_MATRICES, n_units)`` nnz.

    The order is preserved, as consecutive units may share columns. If the row sizes vary widely,
    the units are sorted by size, which reduces padding and makes loop lengths predictable.
    """
    units = np.arange(row_sizes.shape[1])
    run_maxima = np.maximum.reduceat(row_sizes, units[::N_COLUMN_SHARING_UNITS], axis=1)
    n_padded = run_maxima.sum(axis=0)[units // N_COLUMN_SHARING_UNITS].sum()
    is_uniform = n_padded <= _MAX_PADDING_RATIO * row_sizes.sum()
    return units if is_uniform else np.lexsort(row_sizes[::-1])


def _select_access_modes(
    network: Network, columns: np.ndarray, offsets: np.ndarray, n_lanes: int, codes: np.ndarray
) -> np.ndarray:
    """Return the fastest access mode of each (group, matrix), given each group's activation."""
    group_size = layout.get_group_size(n_lanes)
    scale = layout.get_column_scale(n_lanes)
    differences = np.zeros(len(columns) + 1, columns.dtype)
    np.subtract(columns[1:], columns[:-1], out=differences[1:-1])

    def has_stride(stride: int, span: int) -> np.ndarray:
        """Return True where the columns within every `span` slots are `stride` apart."""
        is_different = differences != stride
        is_different[::span] = False
        return ~np.logical_or.reduceat(is_different, offsets[:-1]).reshape(-1, N_MATRICES)

    n_columns = np.full(N_MATRICES, len(codes) * group_size)
    n_columns[layout.INPUT] = network.input_weights.shape[1]
    general_modes = np.where(n_columns * scale <= 2**16, layout.SHORT, layout.LONG)
    modes = np.where(has_stride(scale, group_size), layout.BANDED, general_modes).astype(np.uint8)
    modes[has_stride(0, layout.get_run_size(n_lanes))] = layout.SHARED
    modes[codes == PRODUCT, layout.FORWARD] = layout.FACTORS
    return modes.ravel()
