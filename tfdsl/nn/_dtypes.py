"""The dtypes of layers: the one that holds their weights, and the one that they compute in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias

from typing_extensions import TypeVar

from tfdsl.core.dtypes import Float32, Float64, Floating, as_dtype
from tfdsl.core.tensor import Of
from tfdsl.ops.conversion import astype
from tfdsl.random import Key
from tfdsl.shapes.errors import DTypeError

Weight = TypeVar("Weight", bound=Floating, default=Float32)
"""The dtype of a layer's weights."""

Stored = TypeVar("Stored", bound=Floating, default=Float32)
"""The dtype that a method is asked to create, or that a cache or running statistics have."""

Compute = TypeVar("Compute", bound=Floating)
"""A layer computes in the dtype of its input, whatever the dtype of its weights."""

Initializer: TypeAlias = Callable[[Key, Sequence[int]], Of[Any]]

# As `Any`, so that it can be the default of a `type[Stored]`. mypy then infers `Stored`'s default.
FLOAT32: Any = Float32


def cast(x: Annotated[Of[Any], "*shape"], dtype: type[Compute]) -> Annotated[Of[Compute], "*shape"]:
    """Convert `x` to a float dtype, with no op if it already has it."""
    if not issubclass(as_dtype(dtype), Floating):
        raise DTypeError(f"The dtype of a layer must be a float (got {dtype})")
    return x if x.dtype is dtype else astype(x, dtype)


def widen(x: Annotated[Of[Any], "*shape"]) -> Annotated[Of[Any], "*shape"]:
    """Convert a 16-bit float to `Float32`, and leave a wider one as it is."""
    return x if x.dtype is Float64 else cast(x, Float32)
