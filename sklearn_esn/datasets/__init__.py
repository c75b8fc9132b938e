"""Generators of benchmark series and synthetic heartbeats, and loaders of real heartbeats."""

from ._heartbeats import load_heartbeats, load_mitbih, make_heartbeats
from ._long_tables import to_sequences
from ._series import make_lorenz, make_mackey_glass, make_narma

__all__ = [
    "load_heartbeats",
    "load_mitbih",
    "make_heartbeats",
    "make_lorenz",
    "make_mackey_glass",
    "make_narma",
    "to_sequences",
]
