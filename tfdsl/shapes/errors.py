"""The errors that shape and dtype rules raise."""


class RuleError(Exception):
    """A message that names the cause, and a hint that names the likely fix."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class ShapeError(RuleError, ValueError):
    """Shapes do not fit an operation or an annotation."""

    __module__ = "tfdsl"


class DTypeError(RuleError, TypeError):
    """A dtype or a literal does not fit an operation or an annotation."""

    __module__ = "tfdsl"


class SuspectError(ShapeError):
    """Legal at run time, but almost certainly a mistake. Raised only for the mypy plugin."""


class UndecidedError(ShapeError):
    """A size has no value yet. The plugin takes this to mean "unknown", not "wrong"."""
