"""Conversion of typed model state to and from built-in containers, with validation on load.

A stored file names only public classes, so private modules can be moved without a migration.
"""

__lazy_modules__ = ["pandas"]

import dataclasses
import datetime
from typing import Any, Self, cast

import pandas as pd

from .._utils.validation import make_invalid_state_error
from .versioning import FORMAT_VERSION, State, migrate_state

_PUBLIC_MODULE = "sklearn_esn"

RECORD_TYPES: dict[str, type] = {}


def serializable[T: type](cls: T) -> T:
    """Register a dataclass, or a class with `_fields`, as a record: it is stored as a dict.

    The class name and the field names become part of the storage format. If the class has a
    `check_state` method, it is called after loading.
    """
    if RECORD_TYPES.setdefault(cls.__name__, cls).__module__ != cls.__module__:
        raise TypeError(f"A record type named {cls.__name__} is already registered.")
    return cls


def get_field_names(cls: Any) -> list[str]:
    """Return the names of the stored fields of a record type."""
    if hasattr(cls, "_fields"):
        return list(cls._fields)
    return [field.name for field in dataclasses.fields(cls) if field.init]


def serialize(value: Any) -> Any:
    """Replace each record in `value`, recursively, by a dict with its type name in "_record"."""
    cls: Any = type(value)
    if cls in (list, tuple):
        return cls(map(serialize, value))
    if cls is dict:
        return {key: serialize(item) for key, item in value.items()}
    if isinstance(value, datetime.datetime):  # the id of a series, or the name of a column
        zone = getattr(value.tzinfo, "key", None)
        return {"_timestamp": (value.isoformat(), getattr(value, "unit", "us"), zone)}
    if cls is datetime.date:
        return {"_date": value.isoformat()}
    if cls not in RECORD_TYPES.values():
        return value
    fields = {name: serialize(getattr(value, name)) for name in get_field_names(cls)}
    return {"_record": cls.__name__} | fields


def deserialize(value: Any) -> Any:
    """Invert `serialize`, and validate each record."""
    cls: Any = type(value)
    if cls in (list, tuple):
        return cls(map(deserialize, value))
    if cls is not dict:
        return value
    if "_timestamp" in value:
        text, unit, zone = value["_timestamp"]
        timestamp = pd.Timestamp(text).as_unit(unit)
        return timestamp if zone is None else timestamp.tz_convert(zone)
    if "_date" in value:
        return datetime.date.fromisoformat(value["_date"])
    fields = {key: deserialize(item) for key, item in value.items() if key != "_record"}
    if "_record" not in value:
        return fields
    record = RECORD_TYPES[value["_record"]](**fields)
    if hasattr(record, "check_state"):
        record.check_state()
    return record


class SerializableMixin:
    """Mixin that pickles a public class as serialized state with a format version."""

    def __getstate__(self) -> State:
        return serialize(self._get_state()) | {"_format_version": FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        state = dict(state)
        version = state.pop("_format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version}, but this release of "
                f"sklearn_esn reads formats up to {FORMAT_VERSION}. Upgrade sklearn_esn."
            )
        try:
            self._restore_state(deserialize(migrate_state(type(self), state, version)))
        except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise make_invalid_state_error() from error

    def _get_state(self) -> State:
        """Return the attributes to store, which may contain records."""
        return dict(cast(State, super().__getstate__()) or {})

    def _restore_state(self, state: State) -> None:
        """Set the loaded attributes. Subclasses validate here what their records do not."""
        getattr(super(), "__setstate__", vars(self).update)(state)


class _PublicModuleName(str):
    """A ``__module__`` whose text is "sklearn_esn", but which hashes as the defining module.

    pickle and skops store the text. `inspect` and `doctest` look the name up in ``sys.modules``,
    and so find the source file.
    """

    defining_module: str

    def __new__(cls, defining_module: str) -> Self:
        name = super().__new__(cls, _PUBLIC_MODULE)
        name.defining_module = defining_module
        return name

    def __hash__(self) -> int:
        return hash(self.defining_module)

    def __eq__(self, other: object) -> bool:
        return other in (_PUBLIC_MODULE, self.defining_module)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (_PUBLIC_MODULE,)


def set_public_module(cls: Any) -> None:
    """Make stored models refer to `cls` as ``sklearn_esn.<name>``."""
    first_line = vars(cls).get("__firstlineno__")  # assigning __module__ deletes it
    cls.__module__ = _PublicModuleName(cls.__module__)
    if first_line is not None:
        cls.__firstlineno__ = first_line
