"""Interceptors form a stack, and a deferred condition ends with the call that made it."""

from contextlib import suppress
from typing import Annotated

import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32
from tfdsl.context import context
from tfdsl.core.ir.build import intercepting


def test_an_op_call_passes_through_every_interceptor_innermost_first():
    seen = []

    def noting(label):
        return lambda build, call: (seen.append((label, call.op.name)), build(call))[1]

    with intercepting(noting("outer")), intercepting(noting("inner")):
        y = td.asarray(1.0) + 1
    assert seen == [("inner", "add"), ("outer", "add")]
    assert (float(y), context.interceptors) == (2, ())


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [
        (td.sum, 10),
        (td.mean, 2.5),
        (lambda x: td.max(-x), -1),
        (lambda x: td.sum(td.nn.softmax(x)), 1),
        (lambda x: td.sum(td.ones(x.shape[0])), 4),
        (lambda x: td.grad(lambda w: td.sum(w * x))(td.asarray(1.0)), 10),
        (lambda x: td.cond(td.max(-td.ones(x.shape[0])) < 0, lambda: x, lambda: -x) @ x, 30),
    ],
)
def test_eager_mode_inside_a_split_step_keeps_its_results(reduce, expected, mirrored):
    def step(x: Annotated[F32, "n"]):
        with td.debug.eager():
            return reduce(x)

    result = td.function(step, strategy=mirrored(2), split="n")(td.asarray([1.0, 2, 3, 4]))
    assert float(result) == pytest.approx(expected)


def test_a_value_that_needs_all_replicas_cannot_be_read_in_the_trace(mirrored):
    def step(x: Annotated[F32, "n"]):
        return x * float(td.max(-td.ones(x.shape[0])))

    with pytest.raises(TypeError, match="Cannot use a traced tensor"):
        td.function(step, strategy=mirrored(2), split="n")(td.ones(4))


@td.dims("n")
@frozen
class Pair:
    a: Annotated[F32, "n"]
    b: Annotated[F32, "n"]


@td.checked
def failing(a: Annotated[F32, "n"], b: Annotated[F32, "n"], count: int):
    raise KeyError


def vector():
    return td.placeholder("_", td.Float32)


def resize():
    image = td.placeholder("n h w 3", td.Float32)
    td.nn.resize(image, image.shape[1:3], method="cubic")


@pytest.mark.parametrize(
    "call",
    [
        resize,
        lambda: td.pad(td.placeholder("n 0", td.Float32), 1, mode="edge"),
        lambda: td.scan(lambda c, x: {}[0], 0.0, (vector(), vector())),
        lambda: td.vmap(lambda a, b: 1 / 0)(vector(), vector()),
        lambda: failing(vector(), vector(), 1),
        lambda: failing(vector(), vector(), "one"),
        lambda: Pair(vector(), vector()),
        lambda: vector()[vector().shape[0] :, 0.5],
    ],
)
def test_no_condition_outlives_its_call(call):
    with suppress(ArithmeticError, LookupError, TypeError, ValueError):
        call()
    assert context.conditions == ()
    assert float(td.asarray(1.0) + 1) == 2


def test_an_error_that_the_body_catches_keeps_the_annotations_conditions():
    @td.checked
    def first(a: Annotated[F32, "n"], b: Annotated[F32, "n"]):
        with suppress(td.ShapeError):
            td.ones(2) + td.ones(3)
        return a

    a, b = vector(), vector()
    with pytest.raises(td.ShapeError, match="must be equal"):
        td.run(first(a, b), feeds=[td.feed(a, [1.0]), td.feed(b, [1.0, 2.0])])


def test_a_condition_is_attached_to_an_effect_and_leaves_a_variable_assignable():
    count, x = td.variable(td.asarray(0)), td.asarray([1.0, -1.0, 2.0])

    @td.checked
    def tick(three: Annotated[F32, "3"]):
        return td.assign_add(count, 1), count

    effect, variable = tick(x[x > 0])
    assert variable is count
    with pytest.raises(td.RunError, match="must be equal"):
        td.run(effect)
    td.run(tick(x[x > -2])[0])


def test_a_records_constructor_checks_sizes_that_depend_on_data():
    x = td.arange(5.0)
    assert td.run(Pair(x[x > 2], x[x < 2])).b.shape == (2,)
    with pytest.raises(td.RunError, match="must be equal"):
        td.run(Pair(x[x > 1], x[x > 3]))
    pair = Pair(vector(), vector())
    assert float(td.run(td.sum(pair.a), feeds=[td.feed(pair.a, [1.0, 2.0])])) == 3
