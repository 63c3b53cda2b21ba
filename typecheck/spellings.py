"""Every way to write a shape, and what is not one."""

import typing
from typing import Annotated, NotRequired, TypeAlias, TypedDict, TypeVar, cast, reveal_type

import numpy as np
from jaxtyping import Float, Float32, Int32, UInt8
from typing_extensions import TypeAliasType

import tfdsl as td
from tfdsl import F32, Build, Kind, Size, Tensor, Value

D = TypeVar("D", bound=td.Floating)

Vector = Annotated[F32, "d"]
Matrix: TypeAlias = typing.Annotated[td.F32, "n d"]
Square = TypeAliasType("Square", Annotated[F32, "d d"])
Pair = tuple[Vector, Annotated[Tensor[Kind, td.Int32], "n"]]
Maybe = Annotated[F32 | None, "n"]
Rows = Annotated[Tensor[Kind, D], "n d"]
Width = Annotated[Size, "d"]
Again = Matrix


def aliases(v: Vector, m: Again, s: Square, p: Pair, o: Maybe, r: Rows[td.Float64], w: Width) -> None:
    reveal_type((v, m, s, p, r, w))
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Float32], 'd'], Annotated[Tensor[Kind, Float32], 'n d'], Annotated[Tensor[Kind, Float32], 'd d'], tuple[Annotated[Tensor[Kind, Float32], 'd'], Annotated[Tensor[Kind, Int32], 'n']], Annotated[Tensor[Kind, Float64], 'n d'], Annotated[Size, 'd']]"
    reveal_type(o)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n'] | None"
    s @ m
    # error: Cannot multiply "d d" by "n d": the inner sizes d and n differ  [shape]
    # note: Did you mean to transpose the right operand?


def quoted(x: "Annotated[F32, 'n d']", y: Annotated["F32", "n"], z: Annotated[F32, 3, "in"]) -> None:
    reveal_type((x, y, z))
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Float32], 'n d'], Annotated[Tensor[Kind, Float32], 'n'], Annotated[Tensor[Kind, Float32], 'in']]"


def jaxtyped(x: Float32[Tensor, "b n"], ids: Int32[Tensor, "b"], y: Float[Tensor, "n b"]) -> Float32[Tensor, "b"]:  # noqa: F722, F821
    reveal_type((x, ids, y))
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Float32], 'b n'], Annotated[Tensor[Kind, Int32], 'b'], Annotated[Tensor[Kind, Any], 'n b']]"
    x + y
    # error: Cannot add "b n" and "n b": the sizes b and n differ on axis -2  [shape]
    # note: The axes are in a different order. Is a transpose missing?
    x + ids[:, None]
    # error: Cannot apply add to Float32 and Int32: dtypes are never promoted  [dtype]
    # note: Convert one of them, as in td.astype(x, td.Float32).
    return td.nn.cross_entropy(x, ids)


def host(images: UInt8[np.ndarray, "n h w"]) -> Annotated[F32, "n h*w"]:  # noqa: F722
    n, h, w = images.shape
    images + images.T
    return td.reshape(td.astype(td.asarray(images), td.Float32), (n, h * w))


def casts(x: F32) -> None:
    reveal_type(cast(Annotated[F32, "a b"], x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'a b']"
    reveal_type(cast(Vector, x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'd']"


class Documented(TypedDict):
    count: Annotated[NotRequired[int], "not, a shape"]
    data: Annotated[np.ndarray, "also / not a shape"]


def commas(x: Annotated[F32, "n, d"]) -> None: ...
# error: Malformed shape string "n, d": separate axes with spaces, not commas  [shape]


def two_packs(x: Annotated[F32, "*a *b"]) -> None: ...
# error: Malformed shape string "*a *b": only one *name or ... is allowed  [shape]


def two_sizes(n: Annotated[Size, "a b"]) -> None: ...
# error: A Size takes one size, such as "n" or "2*n" (got "a b")  [shape]


Broken = Annotated[F32, "n / 2"]
# error: Malformed shape string "n / 2": write // to divide sizes  [shape]


def strings(x: F32) -> None:
    td.ensure_shape(x, "n (d")
    # error: Malformed shape string "n (d": a bracket is not closed  [shape]
    td.placeholder("*b 3", td.Float32)
    # error: A placeholder's shape must have one plain size for each axis (got "*b 3")  [shape]
    # note: To leave the rank open, write a td.function with this annotation.


def kinds(recipe: Tensor[Build, td.Float32], fixed: Tensor[Value, td.Float32]) -> None:
    td.feed(fixed, 1.0)
    td.feed(recipe, 1.0)
    # error: Argument 1 to "feed" has incompatible type "Tensor[Build, Float32]"; expected "Tensor[Value | Ref, Float32]"  [arg-type]
    recipe[0] = 1.0
    # error: Unsupported target for indexed assignment ("Tensor[Build, Float32]")  [index]


def dtypes(x: Annotated[F32, "n"], ids: Annotated[td.I32, "n"], bytes_: Annotated[td.U8, "n"], rate: float) -> None:
    x + ids
    # error: Cannot apply add to Float32 and Int32: dtypes are never promoted  [dtype]
    # note: Convert one of them, as in td.astype(x, td.Float32).
    td.maximum(x, ids)
    # error: Cannot apply maximum to Float32 and Int32: dtypes are never promoted  [dtype]
    # note: Convert one of them, as in td.astype(x, td.Float32).
    td.concat([x, ids])
    # error: Cannot apply concat to Float32 and Int32: dtypes are never promoted  [dtype]
    # note: Convert one of them, as in td.astype(x, td.Float32).
    ids / 2
    # error: Cannot apply divide to Int32: it takes floats or complex numbers  [dtype]
    # note: Convert it first, with td.astype(x, td.Float32).
    ids * 0.5
    # error: The float 0.5 does not fit Int32  [dtype]
    # note: Dtypes are never promoted. Convert the tensor with td.astype(x, td.Float32).
    ids * rate
    # error: The float operand does not fit Int32  [dtype]
    # note: Dtypes are never promoted. Convert the tensor with td.astype(x, td.Float32).
    bytes_ + 256
    # error: The value 256 does not fit UInt8, which holds 0 to 255  [dtype]
    # note: Use a value in that range or a wider dtype.
    td.where(x, x, x)
    # error: The condition of where must be Bool (got Float32)  [dtype]
    # note: Compare it with something, as in x != 0.
    x[x]
    # error: Cannot index with Float32: indices must be integers or booleans  [dtype]
    # note: Convert it first, with td.astype(x, td.Int32).
    casts(ids)
    # error: Argument "x" of "casts" must have dtype Float32 (got Int32)  [dtype]
    # note: Dtypes are never promoted. Use td.astype(x, td.Float32).
    x + ids  # type: ignore[operator]
    x + ids  # type: ignore[dtype]


def magnitudes(z: Annotated[td.Tensor[td.Kind, td.Complex64], "n"], x: Annotated[F32, "n"]) -> None:
    reveal_type(abs(z) + abs(x))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n']"
