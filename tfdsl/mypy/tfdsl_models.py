"""What tfdsl's functions of functions and of trees do with shapes."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from attrs import evolve

import tfdsl
from tfdsl.mypy.calls import call, invoke
from tfdsl.mypy.declaring import declare
from tfdsl.mypy.forms import ArrayForm
from tfdsl.mypy.frame import Frame
from tfdsl.mypy.joining import join
from tfdsl.mypy.matching import Matcher, exact_pattern
from tfdsl.mypy.models import Models, modelled
from tfdsl.mypy.rules import apply_rule, operate
from tfdsl.mypy.sequences import iterate, listed
from tfdsl.mypy.trees import leaves, map_leaves
from tfdsl.mypy.values import (
    MAX_ITEMS,
    NO_ITEMS,
    UNKNOWN,
    Arguments,
    Array,
    Function,
    Items,
    Value,
    is_dim,
    many,
    present,
)
from tfdsl.shapes.axes import one_axis, replace_axis
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.grammar import parse
from tfdsl.shapes.sizes import Dim, Shape, Symbol, substitute, symbols_of, unknown_size
from tfdsl.transforms import rules
from tfdsl.transforms.grad import check_scalar_result

MODELS = Models()
model = MODELS.of


def _closed(frame: Frame, value: Value) -> Shape | None:
    value = present(value)
    return frame.state.shape(value.shape) if isinstance(value, Array) and not value.open else None


def _pair(value: Value) -> tuple[Value, Value]:
    if isinstance(value, Items) and len(value.items) == 2:
        return value.items[0], value.items[1]
    return UNKNOWN, UNKNOWN


def _compare(
    frame: Frame, check: Callable[[str, Shape, Shape], object], place: str, a: Value, b: Value
) -> None:
    """Apply `check` to each pair of leaves whose shapes are known."""

    def visit(place: str, leaf: Array, other: Value) -> Array:
        first, second = _closed(frame, leaf), _closed(frame, other)
        if first is not None and second is not None:
            check(place, first, second)
        return leaf

    map_leaves(visit, place, a, b)


@model("tfdsl.runtime.function.function", "tfdsl.core.signatures.checked")
def _transparent(frame: Frame, f: Value = None, /, *, backend: Value = None) -> Value:
    return modelled(_transparent) if f is None else f


@model("tfdsl.core.listof.ListOf")
def _list_of(frame: Frame, /, *members: Value) -> Value:
    return Items(members)


@model("tfdsl.ops.inputs.ensure_shape")
def _ensure_shape(frame: Frame, x: Value, shape: Value, /) -> Value:
    x = x if isinstance(x := present(x), Array) else Array(open=True)
    sizes = None if isinstance(shape, str) else listed(iterate(frame, shape))
    if isinstance(shape, str):
        pattern = parse(shape)
    elif sizes is not None and all(map(is_dim, sizes)):
        pattern = exact_pattern(frame.state.shape(sizes))
    else:
        return x
    return declare(
        frame, ArrayForm(None, pattern), x, Subject("The argument", ' of "ensure_shape"')
    )


@model("tfdsl.ops.joining.unstack")
def _unstack(frame: Frame, x: Value, /, *, axis: Value = 0) -> Value:
    shape = _closed(frame, x)
    if shape is None or type(axis) is not int:
        return UNKNOWN
    count = shape[one_axis("unstack", shape, axis)]
    if isinstance(count, int) and count <= MAX_ITEMS:
        return apply_rule(frame, tfdsl.unstack, Arguments((x,), {"axis": axis}))
    return many(evolve(present(x), shape=replace_axis(shape, axis % len(shape), ())), count)


@model("tfdsl.ops.joining.split")
def _split(frame: Frame, x: Value, parts: Value, /, *, axis: Value = 0) -> Value:
    shape = _closed(frame, x)
    if not is_dim(parts) or (isinstance(parts, int) and parts <= MAX_ITEMS):
        return apply_rule(frame, tfdsl.split, Arguments((x, parts), {"axis": axis}))
    if shape is None or type(axis) is not int:
        return UNKNOWN
    axis = one_axis("split", shape, axis)
    return many(evolve(present(x), shape=replace_axis(shape, axis, (shape[axis] // parts,))), parts)


@model("tfdsl.random._keys.split")
def _split_key(frame: Frame, /, key: Value, num: Value = 2) -> Value:
    return many(key, num) if is_dim(num) else UNKNOWN


@model("tfdsl.tree.map")
def _tree_map(frame: Frame, function: Value, tree: Value, /, *rest: Value) -> Value:
    def visit(place: str, leaf: Array, *others: Value) -> Value:
        result = invoke(frame, function, leaf, *others)
        return Array(open=True, host=leaf.host) if result is UNKNOWN else result

    return map_leaves(visit, "tree", tree, *rest)


@model("tfdsl.runtime.feeds.feed")
def _feed(frame: Frame, x: Value, data: Value, /) -> Value:
    if isinstance(data, Items | int | float):
        data = operate(frame, tfdsl.asarray, data)
    feed = Items((x, data))
    _fed_sizes(frame, [feed])
    return feed


def _fed_sizes(frame: Frame, feeds: list[Value]) -> Mapping[Symbol, Dim]:
    """What the names of placeholders come to. All the feeds of a run share them."""
    pairs = [(_closed(frame, x), data) for x, data in map(_pair, feeds)]
    fed = symbols_of(size for shape, _ in pairs for size in shape or ())
    variables = {symbol: Symbol(symbol.name, variable=True) for symbol in fed if symbol.awaited}
    renaming = {symbol: variable.size for symbol, variable in variables.items()}
    matcher = Matcher(frame)
    for shape, data in pairs:
        if shape is not None and isinstance(data, Array):
            pattern = exact_pattern(shape).renamed(renaming)
            matcher.array(pattern, data, Subject(f"The feed for the placeholder {pattern}"))
    binding: Binding = matcher.names.binding
    binding.finish()
    return {s: binding.sizes[v] for s, v in variables.items() if v in binding.sizes}


@model("tfdsl.runtime.run.run")
def _run(frame: Frame, tree: Value, /, feeds: Value = NO_ITEMS, *, backend: Value = None) -> Value:
    sizes = dict(_fed_sizes(frame, list(listed(iterate(frame, feeds)) or ())))

    def visit(place: str, leaf: Array) -> Array:
        for symbol in symbols_of(leaf.shape):
            if symbol.awaited and symbol not in sizes:
                sizes[symbol] = Symbol(symbol.name, loose=True).size
        return evolve(leaf, shape=tuple(substitute(size, sizes) for size in leaf.shape), host=False)

    return map_leaves(visit, "tree", tree)


def _derivative(
    caller: str, assemble: Callable[[Value, Value, bool], Value]
) -> Callable[..., Value]:
    def transform(frame: Frame, f: Value, /, *, has_aux: Value = False) -> Value:
        def derivative(frame: Frame, arguments: Arguments) -> Value:
            result = call(frame, f, arguments)
            shape = _closed(frame, _pair(result)[0] if has_aux else result)
            if shape is not None:
                check_scalar_result(caller, shape)
            return assemble(result, (*arguments.positional, UNKNOWN)[0], has_aux)

        return Function(derivative, pure=True) if isinstance(has_aux, bool) else UNKNOWN

    return transform


model("tfdsl.transforms.grad.grad")(
    _derivative("td.grad", lambda y, x, aux: Items((x, _pair(y)[1])) if aux else x)
)
model("tfdsl.transforms.grad.value_and_grad")(
    _derivative("td.value_and_grad", lambda y, x, aux: Items((y, x)))
)


def _check_cotangent(frame: Frame, caller: str, place: str, value: Value, gradient: Value) -> None:
    _compare(frame, lambda *leaf: rules.check_cotangent(caller, *leaf), place, value, gradient)


@model("tfdsl.transforms.pullbacks.vjp")
def _vjp(frame: Frame, f: Value, x: Value, /) -> Value:
    y = invoke(frame, f, x)

    def pullback(frame: Frame, gradient: Value, /) -> Value:
        _check_cotangent(frame, "td.vjp", "y", y, gradient)
        return x

    return Items((y, modelled(pullback)))


@model("tfdsl.transforms.pullbacks.custom_gradient")
def _custom_gradient(frame: Frame, f: Value, /) -> Value:
    def forward(frame: Frame, arguments: Arguments) -> Value:
        y, pullback = _pair(call(frame, f, arguments))
        x = (*arguments.positional, UNKNOWN)[0]
        _check_cotangent(frame, "td.custom_gradient", "x", x, invoke(frame, pullback, y))
        return y

    return Function(forward, pure=True)


def _mapped_size(frame: Frame, caller: str, trees: list[tuple[str, Value, int]]) -> Dim:
    found = [
        rules.Mapped(place, frame.state.shape(leaf.shape), axis)
        for root, tree, axis in trees
        for place, leaf in leaves(root, tree)
        if not leaf.open
    ]
    return rules.mapped_size(caller, found) if found else unknown_size()


def _slices(tree: Value, axis: int) -> Value:
    def visit(place: str, leaf: Array) -> Array:
        if leaf.open:
            return Array((), leaf.dtype, open=True, origin=leaf.origin)
        return evolve(leaf, shape=replace_axis(leaf.shape, axis % len(leaf.shape), ()), host=False)

    return map_leaves(visit, "", tree)


def _stacked(tree: Value, size: Dim) -> Value:
    return map_leaves(
        lambda place, leaf: leaf if leaf.open else evolve(leaf, shape=(size, *leaf.shape)), "", tree
    )


@model("tfdsl.transforms.vmap.vmap")
def _vmap(frame: Frame, f: Value, /, in_axes: Value = 0) -> Value:
    def mapped(frame: Frame, arguments: Arguments) -> Value:
        given = arguments.positional
        axes = in_axes.items if isinstance(in_axes, Items) else (in_axes,) * len(given)
        if arguments.more or len(axes) != len(given):
            return UNKNOWN
        if not all(axis is None or type(axis) is int for axis in axes):
            return UNKNOWN
        pairs = list(zip(given, axes, strict=True))
        trees = [(f"args[{i}]", *pair) for i, pair in enumerate(pairs) if pair[1] is not None]
        size = _mapped_size(frame, "td.vmap", trees)
        inner = tuple(tree if axis is None else _slices(tree, axis) for tree, axis in pairs)
        return _stacked(call(frame, f, Arguments(inner, arguments.keywords)), size)

    return Function(mapped, pure=True)


def _check_carry(frame: Frame, caller: str, before: Value, after: Value) -> None:
    _compare(frame, lambda *leaf: rules.check_carry(caller, *leaf), "carry", before, after)


def _check_predicate(frame: Frame, caller: str, value: Value) -> None:
    rules.check_predicate(caller, _closed(frame, value) or ())


@model("tfdsl.transforms.scan.scan")
def _scan(
    frame: Frame,
    f: Value,
    init: Value,
    xs: Value,
    /,
    *,
    length: Value = None,
    reverse: Value = False,
) -> Value:
    size = _mapped_size(frame, "td.scan", [("xs", xs, 0)])
    carry, ys = _pair(invoke(frame, f, init, _slices(xs, 0)))
    _check_carry(frame, "td.scan", init, carry)
    return Items((init, _stacked(ys, length if is_dim(length) else size)))


@model("tfdsl.transforms.while_loop.while_loop")
def _while_loop(
    frame: Frame, cond: Value, body: Value, init: Value, /, *, max_steps: Value = None
) -> Value:
    _check_predicate(frame, "td.while_loop", invoke(frame, cond, init))
    _check_carry(frame, "td.while_loop", init, invoke(frame, body, init))
    return init


@model("tfdsl.transforms.cond.cond")
def _cond(frame: Frame, pred: Value, if_true: Value, if_false: Value, /, *operands: Value) -> Value:
    _check_predicate(frame, "td.cond", pred)
    first, second = invoke(frame, if_true, *operands), invoke(frame, if_false, *operands)
    _compare(frame, rules.branch_result, "result", first, second)
    return second if first is UNKNOWN else first if second is UNKNOWN else join(first, second)
