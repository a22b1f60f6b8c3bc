"""The error and the warning that are about a user's input, not about a fault in the library."""


class InputError(ValueError):
    """Data or options that cannot be used. The message names the cause and the remedy."""


class DataWarning(UserWarning):
    """Data that can be used, but probably not as they were meant."""
