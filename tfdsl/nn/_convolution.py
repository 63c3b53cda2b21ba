"""Convolution layers. Channels are the last axis."""

from __future__ import annotations

from typing import Annotated, Generic

from attrs import frozen

from tfdsl.core.records import dims
from tfdsl.core.signatures import checked
from tfdsl.core.tensor import Of
from tfdsl.nn._dtypes import FLOAT32, Compute, Initializer, Stored, Weight, cast
from tfdsl.ops import convolution
from tfdsl.ops.creation import zeros
from tfdsl.random import Key
from tfdsl.random._initializers import glorot_uniform
from tfdsl.shapes.symbolic import Size


@dims("i o k s p")
@frozen
class Conv1d(Generic[Weight]):
    """A convolution over sequences of shape "n t i". The arguments are those of `Conv2d`."""

    kernel: Annotated[Of[Weight], "k i o"]
    bias: Annotated[Of[Weight], "o"] | None
    stride: Annotated[Size, "s"]
    padding: Annotated[Size, "p"]

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "i"],
        o: Annotated[Size, "o"],
        k: Annotated[Size, "k"],
        stride: Annotated[Size, "s"] = 1,
        padding: Annotated[Size, "p"] = 0,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[Conv1d[Stored], "i o k s p"]:
        kernel = cast(initializer(key, (k, i, o)), dtype)
        return Conv1d(kernel, zeros(o, dtype) if bias else None, stride, padding)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n t i"]
    ) -> Annotated[Of[Compute], "n (t+2*p-k)//s+1 o"]:
        y = convolution.conv1d(x, cast(self.kernel, x.dtype), self.stride, self.padding)
        return y if self.bias is None else y + cast(self.bias, x.dtype)


@dims("i o k s p")
@frozen
class Conv2d(Generic[Weight]):
    """A convolution over images, from `i` to `o` channels, with a `k` by `k` kernel.

    `padding` zeros are added on each side, so `Annotated[Conv2d, "3 16 5 1 2"]` (stride 1, padding
    2) preserves height and width. `bias` and `initializer` are as for `Dense`.

    >>> td.nn.Conv2d.init(td.random.key(0), 3, 16, 5, padding=2)(td.ones((8, 28, 28, 3))).shape
    (8, 28, 28, 16)
    """

    kernel: Annotated[Of[Weight], "k k i o"]
    bias: Annotated[Of[Weight], "o"] | None
    stride: Annotated[Size, "s"]
    padding: Annotated[Size, "p"]

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "i"],
        o: Annotated[Size, "o"],
        k: Annotated[Size, "k"],
        stride: Annotated[Size, "s"] = 1,
        padding: Annotated[Size, "p"] = 0,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[Conv2d[Stored], "i o k s p"]:
        kernel = cast(initializer(key, (k, k, i, o)), dtype)
        return Conv2d(kernel, zeros(o, dtype) if bias else None, stride, padding)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n h w i"]
    ) -> Annotated[Of[Compute], "n (h+2*p-k)//s+1 (w+2*p-k)//s+1 o"]:
        y = convolution.conv2d(x, cast(self.kernel, x.dtype), self.stride, self.padding)
        return y if self.bias is None else y + cast(self.bias, x.dtype)


@dims("i o k s p")
@frozen
class Conv3d(Generic[Weight]):
    """A convolution over volumes of shape "n d h w i". The arguments are those of `Conv2d`."""

    kernel: Annotated[Of[Weight], "k k k i o"]
    bias: Annotated[Of[Weight], "o"] | None
    stride: Annotated[Size, "s"]
    padding: Annotated[Size, "p"]

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "i"],
        o: Annotated[Size, "o"],
        k: Annotated[Size, "k"],
        stride: Annotated[Size, "s"] = 1,
        padding: Annotated[Size, "p"] = 0,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[Conv3d[Stored], "i o k s p"]:
        kernel = cast(initializer(key, (k, k, k, i, o)), dtype)
        return Conv3d(kernel, zeros(o, dtype) if bias else None, stride, padding)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n d h w i"]
    ) -> Annotated[Of[Compute], "n (d+2*p-k)//s+1 (h+2*p-k)//s+1 (w+2*p-k)//s+1 o"]:
        y = convolution.conv3d(x, cast(self.kernel, x.dtype), self.stride, self.padding)
        return y if self.bias is None else y + cast(self.bias, x.dtype)


@dims("c k s p")
@frozen
class DepthwiseConv2d(Generic[Weight]):
    """Like `Conv2d`, but convolves each of the `c` channels separately, with its own kernel."""

    kernel: Annotated[Of[Weight], "k k c 1"]
    bias: Annotated[Of[Weight], "c"] | None
    stride: Annotated[Size, "s"]
    padding: Annotated[Size, "p"]

    @staticmethod
    def init(
        key: Key,
        c: Annotated[Size, "c"],
        k: Annotated[Size, "k"],
        stride: Annotated[Size, "s"] = 1,
        padding: Annotated[Size, "p"] = 0,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[DepthwiseConv2d[Stored], "c k s p"]:
        kernel = cast(initializer(key, (k, k, c, 1)), dtype)
        return DepthwiseConv2d(kernel, zeros(c, dtype) if bias else None, stride, padding)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n h w c"]
    ) -> Annotated[Of[Compute], "n (h+2*p-k)//s+1 (w+2*p-k)//s+1 c"]:
        y = convolution.depthwise_conv2d(x, cast(self.kernel, x.dtype), self.stride, self.padding)
        return y if self.bias is None else y + cast(self.bias, x.dtype)


@dims("i o k s p")
@frozen
class ConvTranspose1d(Generic[Weight]):
    """A transposed `Conv1d`, for upsampling. "i o 4 2 1" doubles the length."""

    kernel: Annotated[Of[Weight], "k i o"]
    bias: Annotated[Of[Weight], "o"] | None
    stride: Annotated[Size, "s"]
    padding: Annotated[Size, "p"]

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "i"],
        o: Annotated[Size, "o"],
        k: Annotated[Size, "k"],
        stride: Annotated[Size, "s"] = 1,
        padding: Annotated[Size, "p"] = 0,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[ConvTranspose1d[Stored], "i o k s p"]:
        kernel = cast(initializer(key, (k, i, o)), dtype)
        return ConvTranspose1d(kernel, zeros(o, dtype) if bias else None, stride, padding)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n t i"]
    ) -> Annotated[Of[Compute], "n (t-1)*s+k-2*p o"]:
        y = convolution.conv_transpose1d(x, cast(self.kernel, x.dtype), self.stride, self.padding)
        return y if self.bias is None else y + cast(self.bias, x.dtype)


@dims("i o k s p")
@frozen
class ConvTranspose2d(Generic[Weight]):
    """A transposed `Conv2d`, for upsampling. "i o 4 2 1" doubles the height and width."""

    kernel: Annotated[Of[Weight], "k k i o"]
    bias: Annotated[Of[Weight], "o"] | None
    stride: Annotated[Size, "s"]
    padding: Annotated[Size, "p"]

    @staticmethod
    def init(
        key: Key,
        i: Annotated[Size, "i"],
        o: Annotated[Size, "o"],
        k: Annotated[Size, "k"],
        stride: Annotated[Size, "s"] = 1,
        padding: Annotated[Size, "p"] = 0,
        *,
        bias: bool = True,
        initializer: Initializer = glorot_uniform,
        dtype: type[Stored] = FLOAT32,
    ) -> Annotated[ConvTranspose2d[Stored], "i o k s p"]:
        kernel = cast(initializer(key, (k, k, i, o)), dtype)
        return ConvTranspose2d(kernel, zeros(o, dtype) if bias else None, stride, padding)

    @checked
    def __call__(
        self, x: Annotated[Of[Compute], "n h w i"]
    ) -> Annotated[Of[Compute], "n (h-1)*s+k-2*p (w-1)*s+k-2*p o"]:
        y = convolution.conv_transpose2d(x, cast(self.kernel, x.dtype), self.stride, self.padding)
        return y if self.bias is None else y + cast(self.bias, x.dtype)
