"""Data Shapley values for nearest-neighbour recommenders."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kmc.api import evaluate, value
    from kmc.engine import Engine
    from kmc.errors import InputError
    from kmc.read import read_sessions
    from kmc.read.layout import Layout
    from kmc.sessions import Sessions
    from kmc.settings import Settings
    from kmc.values import Values

__all__ = [
    "Engine",
    "InputError",
    "Layout",
    "Sessions",
    "Settings",
    "Values",
    "evaluate",
    "read_sessions",
    "value",
]

# Imported on first use, so that the command line starts without numba.
_HOMES = {
    "Engine": "engine",
    "InputError": "errors",
    "Layout": "read.layout",
    "Sessions": "sessions",
    "Settings": "settings",
    "Values": "values",
    "evaluate": "api",
    "read_sessions": "read",
    "value": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kmc' has no attribute {name!r}")
    return getattr(import_module(f"kmc.{_HOMES[name]}"), name)
