"""The error that users can act on."""


class SpantagError(ValueError):
    """Bad input or configuration. The message names the file, the place and the cause."""
