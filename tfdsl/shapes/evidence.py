"""What the shape rules tell the mypy plugin, beyond passing or raising.

A rule lets a comparison pass if it cannot decide it, since the run checks it again. The plugin must
know when that happens, or a clean check would prove nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from attrs import define, field

from tfdsl.context import context

if TYPE_CHECKING:
    from tfdsl.shapes.sizes import Dim


class Doubt(NamedTuple):
    # What could not be proved, as in "the sizes n and _ are equal".
    claim: str
    # Where the size or the shape in question became unknown.
    origin: Any = None


@define(eq=False)
class Evidence:
    """The outcome of the comparisons that were made since the plugin last looked."""

    # Whether a size is zero on the current path, as after `if a == b:`.
    is_zero: Callable[[Dim], bool]
    # Returns the place in the user's code that is being interpreted.
    locate: Callable[[], Any]
    # Whether the code demanded anything of a shape.
    demanded: bool = False
    doubts: list[Doubt] = field(factory=list)
    # Whether a bound or an exact division was assumed, which real sizes could still break.
    assumed: bool = False
    # Whether a comparison failed on a size that is a plain integer at run time, and so may pass.
    provisional: bool = False

    def doubt(self, claim: str, origin: Any = None) -> None:
        self.demanded = True
        self.doubts.append(Doubt(claim, origin))


def doubt(claim: str, *dims: Dim) -> None:
    """Tell the plugin, if it is running, that `claim` about `dims` passed without a proof."""
    if context.evidence is not None:
        symbols = (s for dim in dims if not isinstance(dim, int) for s in dim.symbols)
        context.evidence.doubt(claim, next((s.origin for s in symbols if s.origin), None))


def note_assumption() -> None:
    if context.evidence is not None:
        context.evidence.assumed = True


def note_mismatch(*dims: Dim) -> None:
    symbols = (s for dim in dims if not isinstance(dim, int) for s in dim.symbols)
    if context.evidence is not None and any(s.plain or s.family or s.unlike for s in symbols):
        context.evidence.provisional = True
