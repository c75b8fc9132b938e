"""Block power iteration, whose vectors are the lanes of a float64 tile.

It does not call BLAS, whose rounding depends on the number of threads: a seed must give the same
weights with any number.
"""

import math

import numpy as np

from ...._utils.jit import jit_inline, jit_kernel
from .layout import RECURRENT, PackedNetwork
from .memory import broadcast_lane, load_group, store_vector
from .step import add_matrix_product
from .vector import full_like, multiply, multiply_add


@jit_inline
def _apply_matrix(network: PackedNetwork, scale: float, tile: np.ndarray, out: np.ndarray) -> None:
    zero = full_like(load_group(network.lanes, tile, 0), 0.0)
    for group in range(len(network.activations)):
        product = add_matrix_product(network, group, RECURRENT, tile, zero)
        store_vector(out, group, multiply(product, scale))


@jit_inline
def _compute_inner_products(
    network: PackedNetwork, left: np.ndarray, lane: int, right: np.ndarray, out: np.ndarray
) -> None:
    """Write the inner products of a `lane` of `left` with all of `right` to every slot of `out`."""
    lanes = network.lanes
    total = full_like(load_group(lanes, left, 0), 0.0)
    for group in range(len(network.activations)):
        left_values = broadcast_lane(lanes, left, group, lane)
        total = multiply_add(left_values, load_group(lanes, right, group), total)
    store_vector(out, 0, total)
    for index in range(len(lanes), len(out)):
        out[index % len(lanes)] += out[index]
    for index in range(len(lanes), len(out)):
        out[index] = out[index % len(lanes)]


@jit_inline
def _orthonormalize_lanes(network: PackedNetwork, tile: np.ndarray, scratch: np.ndarray) -> float:
    """Apply one sweep of modified Gram-Schmidt, and return the norm of lane 0 before it."""
    lanes = network.lanes
    first_norm = 0.0
    factors = scratch[0]
    mask = scratch[1]
    for lane in range(len(lanes)):
        _compute_inner_products(network, tile, lane, tile, factors)
        squared_norm = factors[lane]
        if lane == 0:
            first_norm = math.sqrt(squared_norm)
        for i in range(len(factors)):
            target = i % len(lanes)
            mask[i] = target != lane
            if squared_norm < 1e-290 or target < lane:
                factors[i] = 0.0
            else:
                factors[i] = squared_norm**-0.5 if target == lane else -factors[i] / squared_norm
        for group in range(len(network.activations)):
            masked = multiply(load_group(lanes, mask, 0), load_group(lanes, tile, group))
            pivot = broadcast_lane(lanes, tile, group, lane)
            store_vector(tile, group, multiply_add(pivot, load_group(lanes, factors, 0), masked))
    return first_norm


@jit_kernel
def run_power_iteration(
    network: PackedNetwork, scale: float, n_steps: int, tiles: np.ndarray, products: np.ndarray
) -> float:
    """Multiply ``tiles[0]`` by ``A = scale W`` an even number of times and orthonormalize it to Q.

    ``products[0]`` receives ``Q'AQ`` and ``products[1]`` receives ``(AQ)'AQ``, with each row
    repeated to fill a vector; ``products[2]`` is scratch. Return the growth factor of lane 0.
    """
    scratch = products[2]
    growth = 1.0
    for step in range(n_steps + 1):
        if step == n_steps:
            for _ in range(2):  # the second sweep corrects the cancellation error of the first
                growth *= _orthonormalize_lanes(network, tiles[0], scratch)
        _apply_matrix(network, scale, tiles[step % 2], tiles[1 - step % 2])
    for index in range(2):
        for lane in range(len(network.lanes)):
            _compute_inner_products(network, tiles[index], lane, tiles[1], products[index, lane])
    return growth
