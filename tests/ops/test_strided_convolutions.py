"""Convolutions whose stride skips pixels, for which TensorFlow's kernels have faults."""

from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl.runtime.backend import corrections

RANDOM = np.random.default_rng(0)


def integers(*shape):
    return RANDOM.integers(-2, 3, shape).astype(np.float32)


@pytest.fixture
def kernel_gradients(monkeypatch):
    """The channels of each such op. An overrun may do no harm in one run, so values do not tell."""
    found, accumulate = [], corrections.accumulate

    def spy(tf, op, *, xla):
        if op.type.endswith("BackpropFilter"):
            found.append(op.inputs[0].shape[3])
        return accumulate(tf, op, xla=xla)

    monkeypatch.setattr(corrections, "accumulate", spy)
    return found


def kernel_gradient(convolve, x, kernel, cotangent):
    gradient = td.grad(lambda kernel: td.sum(convolve(x, kernel) * cotangent))
    return td.function(gradient)(kernel)


@pytest.mark.parametrize("dtype", [td.Float32, td.BFloat16])
@pytest.mark.parametrize(("channels", "pad"), [(1, 0), (8, 0), (15, 1), (16, 0)])
def test_the_gradient_for_a_kernel_of_one_pixel(channels, pad, dtype, kernel_gradients):
    x, cotangent = integers(3, 8, 8, channels), integers(3, 4 + pad, 4 + pad, 16)
    given = [td.astype(td.asarray(a), dtype) for a in (x, integers(1, 1, channels, 16), cotangent)]
    found = kernel_gradient(lambda x, kernel: td.nn.conv2d(x, kernel, 2, pad), *given)
    read = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])[:, ::2, ::2]
    np.testing.assert_array_equal(found.numpy()[0, 0], np.einsum("nhwi,nhwo->io", read, cotangent))
    assert kernel_gradients == [16]


def test_a_transposed_kernel_of_one_pixel(kernel_gradients):
    x, cotangent = integers(3, 4, 4, 20), integers(3, 8, 8, 3)
    given = map(td.asarray, (x, integers(1, 1, 20, 3), cotangent))
    found = kernel_gradient(lambda x, kernel: td.nn.conv_transpose2d(x, kernel, 2, "same"), *given)
    wanted = np.einsum("nhwi,nhwo->io", x, cotangent[:, ::2, ::2])
    np.testing.assert_array_equal(found.numpy()[0, 0], wanted)
    assert kernel_gradients == [16]


def test_a_depthwise_kernel_of_one_pixel_and_one_channel(kernel_gradients):
    x, cotangent = integers(1, 12, 18, 1), integers(1, 6, 9, 3)
    given = map(td.asarray, (x, integers(1, 1, 1, 3), cotangent))
    found = kernel_gradient(lambda x, kernel: td.nn.depthwise_conv2d(x, kernel, 2), *given)
    np.testing.assert_array_equal(found[0, 0, 0], (x[:, ::2, ::2] * cotangent).sum((0, 1, 2)))
    assert kernel_gradients == [2]


def test_a_kernel_whose_sizes_vary():
    @td.function(backend="graph")
    def f(x: Annotated[td.F32, "n t i"], kernel: Annotated[td.F32, "k i o"]):
        return td.grad(lambda kernel: td.sum(td.nn.conv1d(x, kernel, 2)))(kernel)

    for size, width, channels in [(9, 3, 4), (10, 2, 5), (11, 4, 6), (13, 5, 7), (64, 1, 3)]:
        x, count = integers(size, size, channels), (size - width) // 2 + 1
        sums = [x[:, tap::2][:, :count].sum((0, 1))[:, None] for tap in range(width)]
        found = f(x, integers(width, channels, channels + 1))
        np.testing.assert_array_equal(found, np.broadcast_to(sums, found.shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_same_padding_in_three_dimensions_is_never_negative(dtype):
    x = integers(1, 8, 6, 5, 1).astype(dtype)
    found = td.nn.conv3d(
        td.asarray(x), td.asarray(np.ones((1, 1, 3, 1, 1), dtype)), (4, 3, 1), "same"
    )
    read = np.pad(x[:, ::4, ::3], [(0, 0)] * 3 + [(1, 1), (0, 0)])
    np.testing.assert_array_equal(found, sum(read[:, :, :, i : i + 5] for i in range(3)))
