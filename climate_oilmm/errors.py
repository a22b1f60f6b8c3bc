"""The error and the warning that are about a user's input, not about a fault in the library."""

import inspect
import warnings

# Modules whose frames lie between the user's call and a warning.
_INTERNAL_MODULES = ("climate_oilmm.", "contextlib", "functools", "tqdm")


class InputError(ValueError):
    """Data or options that cannot be used. The message names the cause and the remedy."""


class DataWarning(UserWarning):
    """Data that can be used, but probably not as they were meant."""


def warn(message: str) -> None:
    """Give a `DataWarning` at the user's own line, however deep in the library it arises."""
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_INTERNAL_MODULES):
        level += 1
        frame = frame.f_back
    warnings.warn(message, DataWarning, stacklevel=level)
