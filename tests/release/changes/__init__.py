"""How today's reports differ from the tables that each release wrote, with a module for each experiment.

RENAMED maps a release's table, or its (table, column), to today's. A column's ` low` and ` high` follow it.
DROPPED lists tables and columns that are no longer shown. Their numbers must still be among the run's estimates.
MENDED maps those whose figures have changed to the reason.
"""

import pkgutil
from importlib import import_module

_MODULES = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
RENAMED = {old: new for module in _MODULES for old, new in getattr(module, "RENAMED", {}).items()}
DROPPED = {old for module in _MODULES for old in getattr(module, "DROPPED", ())}
MENDED = {old: reason for module in _MODULES for old, reason in getattr(module, "MENDED", {}).items()}
