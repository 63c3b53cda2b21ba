"""Convolution layers with dilation, groups, and sizes of their own for each spatial axis."""

from __future__ import annotations

from typing import Annotated, Generic

from attrs import frozen

from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import Of
from tfdsl.nn._dtypes import FLOAT32, Compute, Initializer, Stored, Weight, cast
from tfdsl.nn._groups import check_groups
from tfdsl.ops.convolution import conv1d, conv2d, conv3d
from tfdsl.ops.creation import zeros
from tfdsl.random import Key
from tfdsl.random._initializers import glorot_uniform
from tfdsl.shapes.symbolic import Size


def _kernel_shape(layer: str, i: int, o: int, k: tuple[int, ...], groups: int) -> tuple[int, ...]:
    if not isinstance(k, tuple):
        raise TypeError(f"The k of {layer} must be a tuple, with a size for each axis (got {k!r})")
    check_groups(layer, groups, i, "inputs")
    check_groups(layer, groups, o, "outputs")
    return (*k, i // groups, o)


@dims("i o k s p r")
@frozen
class GeneralConv1d(Generic[Weight]):
    """`GeneralConv2d` for sequences of shape "n t i", with an integer in place of each pair."""

    kernel: Annotated[Of[Weight], "k i//g o"]
    bias: Annotated[Of[Weight], "o"] | None
    inputs: Annotated[Size, "i"]
    stride: Annotated[Size, "s"]
    padding: Annotated[Size, "p"]
    dilation: Annotated[Size, "r"]
    groups: Annotated[Size, "g"]

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "g*c"],
        o: Annotated[Size, "g*m"],
        k: Annotated[Size, "k"],
        stride: Annotated[Size, "s"] = 1,
        padding: Annotated[Size, "p"] = 0,
        dilation: Annotated[Size, "r"] = 1,
        groups: Annotated[Size, "g"] = 1,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[GeneralConv1d[Stored], "g*c g*m k s p r"]:
        shape = _kernel_shape("GeneralConv1d", i, o, (k,), groups)
        kernel, offset = cast(initializer(key, shape), dtype), zeros(o, dtype) if bias else None
        return GeneralConv1d(kernel, offset, i, stride, padding, dilation, groups)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n t i"]
    ) -> Annotated[Of[Compute], "n (t+2*p-r*(k-1)-1)//s+1 o"]:
        y = conv1d(
            x,
            cast(self.kernel, x.dtype),
            self.stride,
            self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        return y if self.bias is None else y + cast(self.bias, x.dtype)


@dims("i o kh kw sh sw ph pw rh rw")
@frozen
class GeneralConv2d(Generic[Weight]):
    """`Conv2d` with the `dilation` and `groups` of `conv2d`, and a kernel that need not be square.

    The kernel's size `k`, `stride`, `padding` and `dilation` are each a pair, for the height and
    the width. `groups` must divide `i` and `o`. The field `inputs` is `i`, which the kernel's shape
    gives only for one group.

    >>> key, x = td.random.key(0), td.ones((8, 28, 28, 4))
    >>> layer = td.nn.GeneralConv2d.init(key, 4, 16, (1, 3), (2, 1), (0, 2), (1, 2), groups=2)
    >>> layer.kernel.shape, layer(x).shape
    ((1, 3, 2, 16), (8, 14, 28, 16))
    """

    kernel: Annotated[Of[Weight], "kh kw i//g o"]
    bias: Annotated[Of[Weight], "o"] | None
    inputs: Annotated[Size, "i"]
    stride: tuple[Annotated[Size, "sh"], Annotated[Size, "sw"]]
    padding: tuple[Annotated[Size, "ph"], Annotated[Size, "pw"]]
    dilation: tuple[Annotated[Size, "rh"], Annotated[Size, "rw"]]
    groups: Annotated[Size, "g"]

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "g*c"],
        o: Annotated[Size, "g*m"],
        k: tuple[Annotated[Size, "kh"], Annotated[Size, "kw"]],
        stride: tuple[Annotated[Size, "sh"], Annotated[Size, "sw"]] = (1, 1),
        padding: tuple[Annotated[Size, "ph"], Annotated[Size, "pw"]] = (0, 0),
        dilation: tuple[Annotated[Size, "rh"], Annotated[Size, "rw"]] = (1, 1),
        groups: Annotated[Size, "g"] = 1,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[GeneralConv2d[Stored], "g*c g*m kh kw sh sw ph pw rh rw"]:
        shape = _kernel_shape("GeneralConv2d", i, o, k, groups)
        kernel, offset = cast(initializer(key, shape), dtype), zeros(o, dtype) if bias else None
        return GeneralConv2d(kernel, offset, i, stride, padding, dilation, groups)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n h w i"]
    ) -> Annotated[Of[Compute], "n (h+2*ph-rh*(kh-1)-1)//sh+1 (w+2*pw-rw*(kw-1)-1)//sw+1 o"]:
        y = conv2d(
            x,
            cast(self.kernel, x.dtype),
            self.stride,
            self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        return y if self.bias is None else y + cast(self.bias, x.dtype)


@dims("i o kd kh kw sd sh sw pd ph pw rd rh rw")
@frozen
class GeneralConv3d(Generic[Weight]):
    """`GeneralConv2d` for volumes of shape "n d h w i", with a triple in place of each pair."""

    kernel: Annotated[Of[Weight], "kd kh kw i//g o"]
    bias: Annotated[Of[Weight], "o"] | None
    inputs: Annotated[Size, "i"]
    stride: tuple[Annotated[Size, "sd"], Annotated[Size, "sh"], Annotated[Size, "sw"]]
    padding: tuple[Annotated[Size, "pd"], Annotated[Size, "ph"], Annotated[Size, "pw"]]
    dilation: tuple[Annotated[Size, "rd"], Annotated[Size, "rh"], Annotated[Size, "rw"]]
    groups: Annotated[Size, "g"]

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "g*c"],
        o: Annotated[Size, "g*m"],
        k: tuple[Annotated[Size, "kd"], Annotated[Size, "kh"], Annotated[Size, "kw"]],
        stride: tuple[Annotated[Size, "sd"], Annotated[Size, "sh"], Annotated[Size, "sw"]] = (
            1,
            1,
            1,
        ),
        padding: tuple[Annotated[Size, "pd"], Annotated[Size, "ph"], Annotated[Size, "pw"]] = (
            0,
            0,
            0,
        ),
        dilation: tuple[Annotated[Size, "rd"], Annotated[Size, "rh"], Annotated[Size, "rw"]] = (
            1,
            1,
            1,
        ),
        groups: Annotated[Size, "g"] = 1,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[GeneralConv3d[Stored], "g*c g*m kd kh kw sd sh sw pd ph pw rd rh rw"]:
        shape = _kernel_shape("GeneralConv3d", i, o, k, groups)
        kernel, offset = cast(initializer(key, shape), dtype), zeros(o, dtype) if bias else None
        return GeneralConv3d(kernel, offset, i, stride, padding, dilation, groups)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n d h w i"]
    ) -> Annotated[
        Of[Compute],
        "n (d+2*pd-rd*(kd-1)-1)//sd+1 (h+2*ph-rh*(kh-1)-1)//sh+1 (w+2*pw-rw*(kw-1)-1)//sw+1 o",
    ]:
        y = conv3d(
            x,
            cast(self.kernel, x.dtype),
            self.stride,
            self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )
        return y if self.bias is None else y + cast(self.bias, x.dtype)
