"""What `imports.py` uses from another module."""

from typing import Annotated, Final

from attrs import frozen

import tfdsl as td
from tfdsl import F32

WIDTH: Final = 8
SETTING = 8
TABLE: Annotated[F32, "100 8"] = td.zeros((100, WIDTH))
INFERRED = td.zeros((100, WIDTH))


@td.dims("i o")
@frozen
class Linear:
    w: Annotated[F32, "i o"]

    def __call__(self, x: Annotated[F32, "n i"]) -> Annotated[F32, "n o"]:
        return x @ self.w


Head = Annotated[Linear, "8 2"]


def gram(x: Annotated[F32, "n d"]) -> Annotated[F32, "n n"]:
    return x @ x.T


compiled = td.function(gram)
batched = td.vmap(gram)
columnwise = td.vmap(gram, in_axes=2)


def uses_globals(x: Annotated[F32, "n 100"]) -> Annotated[F32, "n 8"]:
    x @ INFERRED.T
    # error: Cannot multiply "n 100" by "8 100": the inner sizes 100 and 8 differ  [shape]
    # note: Did you mean to transpose the right operand?
    return x @ INFERRED
