"""The error of a run."""


class RunError(RuntimeError):
    """A graph failed while it was compiled or run. The message names the user's line."""

    __module__ = "tfdsl"
