"""The error that a failed run raises."""


class RunError(RuntimeError):
    """A graph failed while it was compiled or run. The message names the user's line."""

    __module__ = "tfdsl"

    code: str
    """TensorFlow's name for the cause, such as "OUT_OF_RANGE" for a closed and empty queue."""

    def __init__(self, message: str, code: str = "INVALID_ARGUMENT") -> None:
        super().__init__(message)
        self.code = code
