"""Shapes cross modules, even into one that does not import tfdsl."""

from typing import reveal_type

import library
from library import TABLE, WIDTH, Head, gram


def uses(head: Head) -> None:
    reveal_type(head(TABLE))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '100 2']"
    reveal_type(library.compiled(TABLE[:WIDTH]))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '8 8']"
    reveal_type(library.batched(TABLE[None]))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '1 100 100']"
    head(gram(TABLE))
    # error: Argument "x" of "Linear.__call__" must have shape "n i" (got "100 100"): i is 8 (from this Linear), and the sizes 8 and 100 differ  [shape]
    head(TABLE[:, : library.SETTING])
    head(library.INFERRED.T)
    library.columnwise(TABLE[None])
