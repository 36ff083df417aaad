"""The one failure."""


class Error(Exception):
    """A failure to report without a traceback."""
