"""Migrations of stored models from earlier formats, which are applied in order on load.

A migration converts the serialized state of one public class. Estimators nested in that state have
already been loaded, and so migrated.
"""

from .._persistence import register_migration
from .format1 import migrate_format1
from .renames import migrate_format2


def register_migrations() -> None:
    """Make models of every earlier format loadable."""
    register_migration(1, migrate_format1)
    register_migration(2, migrate_format2)
