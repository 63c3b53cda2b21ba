"""Models of differentiation, `vmap` and control flow."""

from functools import partial

from attrs import evolve

import tfdsl as td
from tfdsl.mypy.domain.joins import join
from tfdsl.mypy.domain.trees import add_leading_axis, leaves, map_leaves, rebuild
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    Array,
    FixedSeq,
    Function,
    Value,
    is_dim,
    is_untyped,
)
from tfdsl.mypy.semantics.calls import call, invoke
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.registry import (
    as_function,
    as_pair,
    check_scalar,
    compare_leaves,
    model,
)
from tfdsl.mypy.semantics.unknown import call_unknown
from tfdsl.shapes.axes import replace_axis
from tfdsl.shapes.sizes import Dim, unknown_size
from tfdsl.transforms.grad import check_scalar_result
from tfdsl.transforms.jacobians import check_real_result
from tfdsl.transforms.rules import (
    Mapped,
    branch_result,
    check_carry,
    check_cotangent,
    check_predicate,
    mapped_size,
)


def _differentiate(frame: Frame, caller: str, f: Value, has_aux: bool, args: Arguments) -> FixedSeq:
    """Return the result of `f` and its gradient, which is shaped like the first argument."""
    result = call(frame, f, args)
    value = as_pair(result)[0] if has_aux else result
    check_scalar(frame, partial(check_scalar_result, caller), value, f"the result for {caller}")
    return FixedSeq((result, rebuild((*args.positional, UNKNOWN)[0])))


@model(td.grad)
def _grad(frame: Frame, f: Value, has_aux: Value) -> Value:
    def gradient(frame: Frame, arguments: Arguments) -> Value:
        result, grads = _differentiate(frame, "td.grad", f, bool(has_aux), arguments).items
        return FixedSeq((grads, as_pair(result)[1])) if has_aux else grads

    return Function(gradient) if isinstance(has_aux, bool) else UNKNOWN


@model(td.value_and_grad)
def _value_and_grad(frame: Frame, f: Value, has_aux: Value) -> Value:
    def both(frame: Frame, arguments: Arguments) -> Value:
        return _differentiate(frame, "td.value_and_grad", f, bool(has_aux), arguments)

    return Function(both) if isinstance(has_aux, bool) else UNKNOWN


def _check_cotangent(frame: Frame, caller: str, path: str, value: Value, gradient: Value) -> None:
    compare_leaves(frame, lambda *leaf: check_cotangent(caller, *leaf), path, value, gradient)


@model(td.vjp)
def _vjp(frame: Frame, f: Value, x: Value) -> Value:
    y = invoke(frame, f, x)

    def pullback(frame: Frame, gradient: Value, /) -> Value:
        _check_cotangent(frame, "td.vjp", "y", y, gradient)
        return rebuild(x)

    return FixedSeq((y, as_function(pullback)))


@model(td.jvp)
def _jvp(frame: Frame, f: Value, x: Value, tangent: Value) -> Value:
    compare_leaves(
        frame, lambda *leaf: check_cotangent("td.jvp", *leaf, noun="tangent"), "x", x, tangent
    )
    y = invoke(frame, f, x)
    return FixedSeq((y, y))


def _is_constant(leaf: Array) -> bool:
    return leaf.dtype is not None and not issubclass(leaf.dtype, td.Inexact)


def _derivatives(caller: str, y: Value, x: Value) -> Value:
    """Replace each float leaf of `y` with a tree like `x`, whose shapes start with that leaf's."""

    def rows(path: str, outer: Array) -> Value:
        def prepend(path: str, inner: Array) -> Array:
            if _is_constant(inner):
                return inner
            if outer.open or inner.open:
                return Array((), inner.dtype, open=True, origin=inner.origin or outer.origin)
            return evolve(inner, shape=(*outer.shape, *inner.shape), host=False)

        if outer.dtype is not None:
            check_real_result(caller, outer.dtype)
        return outer if _is_constant(outer) else map_leaves(prepend, "", x)

    return map_leaves(rows, "", y)


@model(td.jacobian)
def _jacobian(frame: Frame, f: Value) -> Value:
    def derivative(frame: Frame, arguments: Arguments) -> Value:
        x = (*arguments.positional, UNKNOWN)[0]
        return _derivatives("td.jacobian", call(frame, f, arguments), x)

    return Function(derivative)


@model(td.hessian)
def _hessian(frame: Frame, f: Value) -> Value:
    def derivative(frame: Frame, arguments: Arguments) -> Value:
        _, x = _differentiate(frame, "td.hessian", f, False, arguments).items
        return _derivatives("td.hessian", x, x)

    return Function(derivative)


@model(td.custom_gradient)
def _custom_gradient(frame: Frame, f: Value) -> Value:
    def forward(frame: Frame, arguments: Arguments) -> Value:
        y, pullback = as_pair(call(frame, f, arguments))
        x = (*arguments.positional, UNKNOWN)[0]
        _check_cotangent(frame, "td.custom_gradient", "x", x, invoke(frame, pullback, y))
        return y

    return Function(forward)


@model(td.remat)
def _remat(frame: Frame, f: Value) -> Value:
    return f


def leading_size(frame: Frame, caller: str, trees: list[tuple[str, Value, int]]) -> Dim:
    frame.demand()
    arrays = [(*pair, axis) for root, tree, axis in trees for pair in leaves(root, tree)]
    found = [
        Mapped(path, frame.state.shape(x.shape), axis) for path, x, axis in arrays if not x.open
    ]
    unknown = [x.origin for _, x, _ in arrays if x.open]
    unknown += [None for _, tree, _ in trees if is_untyped(tree)]
    # A lone argument, such as a batch of keys, has no other to disagree with.
    if unknown and len(found) + len(unknown) > 1:
        frame.doubt(f"the axes that {caller} maps over have one size", unknown[0])
    return mapped_size(caller, found) if found else unknown_size()


def _drop_axis(tree: Value, axis: int) -> Value:
    def visit(path: str, leaf: Array) -> Array:
        if leaf.open:
            return Array((), leaf.dtype, open=True, origin=leaf.origin)
        return evolve(leaf, shape=replace_axis(leaf.shape, axis % len(leaf.shape), ()), host=False)

    return map_leaves(visit, "", tree)


@model(td.vmap)
def _vmap(frame: Frame, f: Value, in_axes: Value) -> Value:
    def vectorized(frame: Frame, arguments: Arguments) -> Value:
        given = arguments.positional
        axes = in_axes.items if isinstance(in_axes, FixedSeq) else (in_axes,) * len(given)
        is_known = all(axis is None or type(axis) is int for axis in axes)
        if arguments.more or len(axes) != len(given) or not is_known:
            return call_unknown(frame, arguments._replace(more=(f,)))
        mapped = {i: axis for i, axis in enumerate(axes) if isinstance(axis, int)}
        trees = [(f"args[{i}]", given[i], axis) for i, axis in mapped.items()]
        size = leading_size(frame, "td.vmap", trees)
        inner = tuple(_drop_axis(x, mapped[i]) if i in mapped else x for i, x in enumerate(given))
        return add_leading_axis(call(frame, f, Arguments(inner, arguments.keywords)), size)

    return Function(vectorized)


def _check_carry(frame: Frame, caller: str, before: Value, after: Value) -> None:
    compare_leaves(frame, lambda *leaf: check_carry(caller, *leaf), "carry", before, after)


def _check_predicate(frame: Frame, caller: str, value: Value) -> None:
    check_scalar(frame, partial(check_predicate, caller), value, f"the predicate of {caller}")


@model(td.scan)
def _scan(frame: Frame, f: Value, init: Value, xs: Value, length: Value) -> Value:
    size = leading_size(frame, "td.scan", [("xs", xs, 0)])
    carry, ys = as_pair(invoke(frame, f, init, _drop_axis(xs, 0)))
    _check_carry(frame, "td.scan", init, carry)
    return FixedSeq((init, add_leading_axis(ys, length if is_dim(length) else size)))


@model(td.while_loop)
def _while_loop(frame: Frame, cond: Value, body: Value, init: Value) -> Value:
    _check_predicate(frame, "td.while_loop", invoke(frame, cond, init))
    _check_carry(frame, "td.while_loop", init, invoke(frame, body, init))
    return init


@model(td.cond)
def _cond(
    frame: Frame, pred: Value, if_true: Value, if_false: Value, operands: tuple[Value, ...]
) -> Value:
    _check_predicate(frame, "td.cond", pred)
    first, second = invoke(frame, if_true, *operands), invoke(frame, if_false, *operands)
    compare_leaves(frame, branch_result, "result", first, second)
    return second if first is UNKNOWN else first if second is UNKNOWN else join(first, second)
