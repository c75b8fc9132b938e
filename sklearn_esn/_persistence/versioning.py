"""The storage format version, and the registry of migrations from earlier formats.

Migrations import the models that they build, so they are registered here instead of imported.
"""

from collections.abc import Callable
from typing import Any

FORMAT_VERSION = 3

type State = dict[str, Any]
type Migration = Callable[[type, State], State]

_MIGRATIONS: dict[int, Migration] = {}


def register_migration(version: int, migration: Migration) -> None:
    """Register the function that converts serialized state from format `version` to the next."""
    _MIGRATIONS[version] = migration


def migrate_state(cls: type, state: State, version: int) -> State:
    """Convert the serialized state of a `cls` from format `version` to the current format."""
    for source_version in range(version, FORMAT_VERSION):
        state = _MIGRATIONS[source_version](cls, state)
    return state
