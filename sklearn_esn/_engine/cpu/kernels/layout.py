"""The memory layout of a packed network and of its states.

A *tile* holds the states of several sequences, its SIMD *lanes*, as a flat ``(slots, lanes)``
array. A *slot* is the index of a unit in the tile. Consecutive slots form a *group*, whose lanes
together are one vector. In a *wide* tile, the lanes of a slot fill a cache line, so the states of
about 600 units stay in the L1 cache. A *narrow* tile has a single lane. Both apply the same
operations in the same order to each value, so their results are bit-identical.
"""

from typing import NamedTuple

import numpy as np
from numba import config
from numba.core.codegen import get_host_cpu_features

WIDE_SLOT_BYTES = 64  # one cache line
N_COLUMN_SHARING_UNITS = 8  # consecutive units that must have equal columns to share their loads

_CPU_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
HAS_AVX512 = "+avx512f" in _CPU_FEATURES
# A *strip* is the part of a tile that is pooled at a time. Its five pools fit in the registers.
STRIP_BYTES = 256 if HAS_AVX512 else 64

# The weight matrices of a network, in the order in which a group stores their terms.
INPUT, RECURRENT, FORWARD, CARRY = range(4)
N_MATRICES = 4

# Access modes: how a group reads the columns of one matrix. Loads limit the speed of a step.
SHARED = 0  # each run of consecutive slots reads one column
BANDED = 1  # consecutive slots read consecutive columns, as in a ring, a leak or a delay line
SHORT = 2  # arbitrary columns that fit in 16 bits
LONG = 3  # arbitrary columns
FACTORS = 4  # arbitrary columns, whose values are multiplied instead of summed


def get_group_size(n_lanes: int) -> int:
    """Return the number of slots in a group, which is as many as the registers can hold."""
    if n_lanes == 1:
        return 16
    return 8 if HAS_AVX512 else 4


def get_run_size(n_lanes: int) -> int:
    """Return the number of consecutive slots that share a load if they read the same column."""
    return min(get_group_size(n_lanes), N_COLUMN_SHARING_UNITS)


def get_column_scale(n_lanes: int) -> int:
    """Return the factor that premultiplies stored columns, as x86 addresses scale by at most 8."""
    return 1 if n_lanes == 1 else WIDE_SLOT_BYTES // 8


class PackedNetwork(NamedTuple):
    """A network, packed for one dtype and one tile width.

    The matrices are in CSR format, with the rows of each group interleaved and padded with zero
    weights to the group's longest row. A *term* is one weight and one column per slot of a group.
    """

    lanes: tuple[int, ...]  # (0, 1, ...); a tuple, so that its length is a compile-time constant
    term_offsets: np.ndarray  # start of the terms of each (group, matrix), and the end of the last
    access_modes: np.ndarray  # per (group, matrix)
    columns: np.ndarray  # slots of a tile, or rows of the staged input
    short_columns: np.ndarray  # `columns` as uint16
    run_columns: np.ndarray  # the first column of each run of slots
    weights: np.ndarray
    bias: np.ndarray  # per slot
    gain: np.ndarray  # per slot
    activations: np.ndarray  # per group
    feature_offsets: np.ndarray  # offset of each feature unit in a tile
    standardization: np.ndarray  # (4, n_channels): mean, 1 / scale, lower bound, upper bound
