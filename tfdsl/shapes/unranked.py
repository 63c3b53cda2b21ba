"""The shape of a raw op's result, when TensorFlow cannot infer even its rank."""

from typing import Any, NoReturn

from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, Shape


class _Unranked(tuple[Dim, ...]):
    """Any access to its axes raises, so shape rules need no special case for it."""

    def _raise(self, *args: Any) -> NoReturn:
        raise ShapeError(
            "The rank of this tensor is unknown, since TensorFlow cannot infer it for a raw op",
            'Declare it first, as in td.ensure_shape(x, "n 3").',
        )

    __len__ = __iter__ = __getitem__ = __add__ = __radd__ = __reversed__ = _raise

    def __eq__(self, other: object) -> bool:
        return other is self or self._raise()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return 0


UNRANKED: Shape = _Unranked()


def known_axes(shape: Shape) -> Shape:
    return () if shape is UNRANKED else shape
