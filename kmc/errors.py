"""The one error that users are meant to read."""


class InputError(ValueError):
    """Data or options that cannot be used. The message names the cause and, if known, the fix."""
