"""Attention tile by tile gives the values and gradients of the plain form."""

from typing import Annotated

import numpy as np
import pytest
import tensorflow as tf

import tfdsl as td
from tests.ops.harness import on_request
from tfdsl.runtime.backend.passes import attention

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def operands(t=40, s=40, groups=2):
    return normal(2, 4, t, 8), normal(2, groups, s, 8), normal(2, groups, s, 3)


@pytest.fixture
def compare(monkeypatch):
    """Runs `f` on each of `inputs`, plain and in tiles of 16. Returns how often it was tiled."""
    tiled, attend = [], attention._attend
    monkeypatch.setattr(attention, "TILE", 16)
    monkeypatch.setattr(attention, "_attend", lambda *a, **k: tiled.append(1) or attend(*a, **k))

    def run(f, *inputs, backend="graph", tolerance=1e-4, **options):
        results = []
        for length in (10**9, 8):
            monkeypatch.setattr(attention, "MIN_LENGTH", length)
            monkeypatch.setattr(attention, "MIN_GRAPH_SCORES", 0)
            compiled = td.function(f, backend=backend, **options)
            results.append(
                td.tree.map(lambda y: y.numpy().astype(float), list(map(compiled, inputs)))
            )
        td.tree.map(lambda a, b: np.testing.assert_allclose(b, a, tolerance, tolerance), *results)
        return len(tiled)

    return run


def with_gradient(**options):
    def both(qkv):
        y, backward = td.vjp(lambda qkv: td.nn.attention(*qkv, **options), qkv)
        return y, backward(td.cos(td.stop_gradient(y)))

    return both


PADDED_LEFT = (np.arange(40) >= np.array([[20], [0]]))[:, None]
PADDED_RIGHT = PADDED_LEFT[..., ::-1]
CASES = {
    "causal": ({}, {"causal": True}),
    "all keys": ({"t": 17, "groups": 4}, {}),
    "after a cache": ({"t": 20, "s": 70, "groups": 1}, {"causal": True, "window": 9}),
    "more queries than keys": ({"t": 50, "s": 20}, {"causal": True}),
    "window": ({"t": 64, "s": 64}, {"window": 5}),
    "no real window": ({}, {"window": 2**31 - 1}),
    "padded left": ({}, {"causal": True, "mask": PADDED_LEFT}),
    "padded right": ({}, {"causal": True, "mask": PADDED_RIGHT}),
    "padded window": ({}, {"window": 3, "mask": PADDED_RIGHT}),
    "mask for each head": ({}, {"mask": normal(1, 4, 40, 40) > 2}),
}


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        pytest.param(name, backend, marks=on_request if (i if backend == "xla" else i % 2) else ())
        for i, name in enumerate(CASES)
        for backend in ("graph", "xla")
    ],
)
def test_values_and_gradients(compare, name, backend):
    sizes, options = CASES[name]
    options = {k: td.asarray(v) if k == "mask" else v for k, v in options.items()}
    assert compare(with_gradient(**options), operands(**sizes), backend=backend)


def test_a_nan_or_an_infinity_spreads_in_the_same_way(compare):
    def both(given):
        y, backward = td.vjp(lambda qkv: td.nn.attention(*qkv, causal=True), given[:3])
        return td.tree.map(td.isfinite, (y, backward(given[3])))

    inputs = []
    for which in range(4):
        for place in (0, 20, 39):
            for value in (np.nan, np.inf):
                inputs.append(given := [*operands(), normal(2, 4, 40, 3)])
                given[which][0, 0, place, 0] = value
    assert compare(both, *inputs)


def test_lengths_that_stay_dynamic(compare):
    def f(qkv: tuple[Annotated[td.F32, "b h t k"], ...]):
        return with_gradient(causal=True)(qkv)

    lengths = (9, 20, 33, 16, 50, 3)
    assert compare(f, *(tuple(normal(2, 2, t, 4) for _ in "qkv") for t in lengths)) == 3


@pytest.mark.parametrize("backend", ["graph", pytest.param("xla", marks=on_request)])
def test_inside_scan_and_remat(compare, backend):
    def loss(xs):
        layer = td.remat(lambda h, x: td.nn.attention(h, x, x, causal=True))
        looped = td.scan(lambda h, x: (td.nn.attention(h, x, h, causal=True), ()), xs[0], xs)[0]
        return td.sum(td.sin(layer(looped, xs[1])))

    assert compare(td.grad(loss), normal(2, 1, 2, 20, 4), backend=backend)


def test_second_derivatives_and_vmap_use_the_plain_form(compare):
    def loss(x):
        return td.sum(td.sin(td.nn.attention(x, x, x, causal=True)))

    x = normal(1, 2, 20, 4)
    assert not compare(td.grad(lambda x: td.sum(td.grad(loss)(x) ** 2)), x)
    assert not compare(td.vmap(td.grad(loss)), x[None])


@pytest.mark.parametrize("dtype", [td.BFloat16, td.Float64])
def test_other_dtypes(compare, dtype):
    qkv = td.run(tuple(td.astype(x, dtype) for x in map(td.asarray, operands())))
    tolerance = 0.1 if dtype is td.BFloat16 else 1e-10
    assert compare(with_gradient(causal=True), qkv, tolerance=tolerance)


@pytest.mark.parametrize(("split", "is_tiled"), [("b", True), ("h", False)])
def test_under_a_strategy(compare, mirrored, split, is_tiled):
    def f(x: Annotated[td.F32, "b h 20 4"]):
        return td.sum(td.nn.attention(x, x, x, causal=True) ** 2)

    inputs = normal(3, 2, 20, 4), normal(1, 2, 20, 4)
    assert bool(compare(f, *inputs, strategy=mirrored(2), split=split)) == is_tiled


def test_xla_takes_no_input_for_a_constant(monkeypatch):
    """It would then compile again for each new value, which needs the values to give its HLO."""
    monkeypatch.setattr(attention, "TILE", 16)
    monkeypatch.setattr(attention, "MIN_LENGTH", 8)
    f, qkv = td.function(with_gradient(causal=True)), operands()
    f(qkv)
    (plan,) = f._dispatcher._plans.values()
    xla = plan._autotuner._xla_candidate(True)
    compiled = tf.function(xla._trace(), jit_compile=True, autograph=False)
    assert "while" in compiled.experimental_get_compiler_ir(*xla._specs())()
