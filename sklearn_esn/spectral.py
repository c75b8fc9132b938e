"""The spectral radius of a large sparse matrix."""

from ._engine import spectral_radius

__all__ = ["spectral_radius"]
