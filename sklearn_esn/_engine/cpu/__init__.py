"""The CPU backend. `kernels.layout` defines its terms: tile, lane, slot and group."""
