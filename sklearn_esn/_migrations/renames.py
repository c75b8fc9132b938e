"""Application of the name table in renames.toml."""

import functools
import tomllib
from importlib import resources
from typing import Any

from .._persistence import State

# The defaults of the attributes that format 3 added, by class. New record fields have their own.
_NEW_ATTRIBUTES: dict[str, State] = {"StreamForecaster": {"target_columns": None}}


@functools.cache
def load_renames(version: int) -> dict[str, Any]:
    """Return the renames that apply to format `version`."""
    text = resources.files(__package__).joinpath("renames.toml").read_text("utf-8")
    return tomllib.loads(text)[f"format{version}"]


def rename_attributes(cls: type, state: State, version: int) -> State:
    """Rename the top-level keys of the state of a public class, or of a user's subclass of one."""
    for base in cls.__mro__:
        state = _rename_keys(state, load_renames(version)["attributes"].get(base.__name__, {}))
    return state


def migrate_format2(cls: type, state: State) -> State:
    """Rename the attributes, records and per-series state of format 2, and add new attributes."""
    state = _rename_records(rename_attributes(cls, state, 2), load_renames(2))
    for base in cls.__mro__:
        state = _NEW_ATTRIBUTES.get(base.__name__, {}) | state
    return state


def _rename_keys(mapping: State, renames: dict[str, str]) -> State:
    # The order of the keys is preserved, since `LiveForecaster.state` depends on it.
    return {renames.get(key, key): item for key, item in mapping.items() if renames.get(key) != ""}


def _rename_records(value: Any, renames: dict[str, Any]) -> Any:
    """Rename each serialized record in `value`, recursively. Record instances are skipped."""
    if type(value) in (list, tuple):
        return type(value)(_rename_records(item, renames) for item in value)
    if type(value) is not dict:
        return value
    fields = {key: _rename_records(item, renames) for key, item in value.items()}
    if "_record" not in fields:
        return fields
    name = fields["_record"]
    fields = _rename_keys(fields, renames["fields"].get(name, {}))
    if fields.get("series_state") is not None:
        fields["series_state"] = _rename_keys(fields["series_state"], renames["series_state"])
    return fields | {"_record": renames["records"].get(name, name)}
