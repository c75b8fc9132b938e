"""Numba kernels of the CPU backend. They do not validate arguments or allocate memory."""
