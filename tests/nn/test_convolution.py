"""Convolutions with a stride, a dilation and groups together, against a direct formula."""

import itertools

import numpy as np
import pytest

import tfdsl as td
from tests.nn.test_layers import KEY, close, noise
from tests.ops import harness, nn_references
from tfdsl import nn

backends = pytest.mark.parametrize("backend", ["graph", "xla"])

LAYERS = [
    (nn.GeneralConv1d.init(KEY, 4, 6, 3, 4, 1, 6, 2), (2, 21, 4)),
    (nn.GeneralConv2d.init(KEY, 3, 6, (2, 3), (2, 2), (0, 2), (3, 2), 3), (2, 9, 6, 3)),
    (nn.GeneralConv3d.init(KEY, 2, 3, (1, 2, 3), (1, 3, 1), (0, 1, 2), (1, 2, 2)), (1, 2, 8, 4, 2)),
]


def linear_gradient(f, shape):
    """The gradient of a linear function, which is its value on each basis vector."""
    return np.reshape([f(unit.reshape(shape)) for unit in np.eye(np.prod(shape))], shape)


def assert_matches(found, x, kernel, **options):
    y, for_x, for_kernel = found
    seed = noise(*y.shape)

    def total(x, kernel):
        return np.sum(seed * nn_references.conv(x, kernel, **options))

    close(y, nn_references.conv(x, kernel, **options))
    close(for_x, linear_gradient(lambda x: total(x, kernel), x.shape))
    close(for_kernel, linear_gradient(lambda kernel: total(x, kernel), kernel.shape))


@backends
@pytest.mark.parametrize(("layer", "shape"), LAYERS, ids=["1d", "2d", "3d"])
def test_general_layers(layer, shape, backend):
    layer = td.run(td.tree.map(lambda w: w + noise(*w.shape), layer))
    y, pullback = td.vjp(lambda both: both[0](both[1]), (layer, td.asarray(noise(*shape))))
    grads, for_x = pullback(td.asarray(noise(*y.shape)))
    *found, for_bias = td.run((y - layer.bias, for_x, grads.kernel, grads.bias), backend=backend)
    options = {name: getattr(layer, name) for name in ("stride", "padding", "dilation", "groups")}
    assert_matches(found, noise(*shape), layer.kernel.numpy(), **options)
    close(for_bias, noise(*y.shape).reshape(-1, y.shape[-1]).sum(0))


@backends
def test_each_stride_with_each_dilation(backend):
    x, built = noise(1, 13, 2), []
    settings = itertools.product((1, 2, 3, 4), (2, 3, 4), ("valid", "same", 2), (1, 2))
    for stride, dilation, padding, groups in harness.sample(settings, 11):
        options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
        kernel = noise(3, 2 // groups, 2)
        y, pullback = td.vjp(
            lambda both, options=options: nn.conv1d(*both, **options),
            (td.asarray(x), td.asarray(kernel)),
        )
        built.append(((y, *pullback(td.asarray(noise(*y.shape)))), kernel, options))
    results = td.run([tensors for tensors, *_ in built], backend=backend)
    for found, (_, kernel, options) in zip(results, built, strict=True):
        assert_matches(found, x, kernel, **options)


@pytest.mark.parametrize("options", [{"dilation": 2}, {"groups": 2, "padding": 1}], ids=str)
def test_gradients_for_each_example(options):
    xs, kernel = td.asarray(noise(2, 1, 7, 2)), td.asarray(noise(3, 2 // len(options), 2))

    def gradient(x):
        return td.grad(lambda kernel: td.sum(nn.conv1d(x, kernel, 2, **options) ** 2))(kernel)

    close(*td.run((td.vmap(gradient)(xs), td.stack([gradient(x) for x in xs]))))


def test_a_dilated_kernel_does_not_read_between_its_elements():
    x = td.asarray([[[1.0], [np.nan], [2.0]]])
    close(nn.conv1d(x, td.ones((2, 1, 1)), dilation=2), [[[3.0]]])


def test_wrong_sizes_are_refused_by_init():
    with pytest.raises(td.ShapeError, match=r"must divide its 5 outputs \(got 2\)"):
        nn.GeneralConv1d.init(KEY, 4, 5, 3, groups=2)
    with pytest.raises(TypeError, match="must be a tuple"):
        nn.GeneralConv2d.init(KEY, 4, 4, 3)


def test_a_checkpoint_with_another_stride_is_refused(tmp_path):
    a, b = (nn.GeneralConv2d.init(KEY, 1, 1, (1, 1), stride) for stride in ((2, 1), (1, 1)))
    td.io.save(tmp_path, a)
    assert td.io.load(tmp_path, like=a).stride == (2, 1)
    with pytest.raises(td.io.MismatchError, match="stride/0: stored as 2, but the tree has 1"):
        td.io.load(tmp_path, like=b, partial=True)


def test_the_gradient_of_padded_volumes_logs_no_error(capfd):
    def loss(kernel, x):
        return td.sum(td.nn.conv3d(td.nn.conv3d(x, kernel, padding=1), kernel, padding=1))

    gradient = td.function(td.grad(loss))(td.ones((3, 3, 3, 1, 1)), td.ones((1, 1, 1, 1, 1)))
    assert float(gradient[1, 1, 1, 0, 0]) == float(td.sum(gradient)) == 2
    assert not capfd.readouterr().err
