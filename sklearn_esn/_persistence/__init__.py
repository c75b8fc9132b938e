"""Versioned serialization of fitted models."""

from .serialization import (
    SerializableMixin,
    deserialize,
    serializable,
    serialize,
    set_public_module,
)
from .versioning import FORMAT_VERSION, State, register_migration

__all__ = [
    "FORMAT_VERSION",
    "SerializableMixin",
    "State",
    "deserialize",
    "register_migration",
    "serializable",
    "serialize",
    "set_public_module",
]
