"""Models of `td.function`, `td.run`, feeds, trees, and ops with a variable number of results."""

from collections.abc import Callable, Mapping

from attrs import evolve

import tfdsl as td
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.domain.forms import ArrayForm
from tfdsl.mypy.domain.objects import reachable
from tfdsl.mypy.domain.trees import map_leaves
from tfdsl.mypy.domain.values import (
    MAX_ITEMS,
    UNKNOWN,
    Arguments,
    Array,
    FixedSeq,
    Function,
    Record,
    SymbolicSeq,
    TypedFunction,
    UnionValue,
    Value,
    all_dims,
    is_dim,
    is_untyped,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.semantics.calls import invoke
from tfdsl.mypy.semantics.declarations import declare
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.host import as_array
from tfdsl.mypy.semantics.matching import Matcher, exact_pattern
from tfdsl.mypy.semantics.registry import MODELS, as_function, as_pair, known_shape, model
from tfdsl.mypy.semantics.rules import apply_op, apply_rule
from tfdsl.mypy.semantics.sequences import iterate, known_items
from tfdsl.runtime.feeds import check_fed_dtype
from tfdsl.shapes.axes import normalize_axis, replace_axis
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.grammar import parse
from tfdsl.shapes.ordering import merge_sizes
from tfdsl.shapes.sizes import Dim, Symbol, exact_quotient, substitute, symbols_of


@model(td.function)
def _function(frame: Frame, f: Value) -> Value:
    if f is None:
        return as_function(lambda frame, f, /: _function(frame, f))
    return evolve(f, compiled=True) if isinstance(f, TypedFunction) else f


@model(td.checked)
def _checked(frame: Frame, function: Value) -> Value:
    return function


@model(td.ListOf)
def _list_of(frame: Frame, members: tuple[Value, ...]) -> Value:
    return FixedSeq(members)


@model(td.ensure_shape)
def ensure_shape(frame: Frame, x: Value, shape: Value) -> Value:
    x = x if isinstance(x := non_none(x), Array) else Array(open=True)
    sizes = None if isinstance(shape, str) else known_items(iterate(frame, shape))
    if isinstance(shape, str):
        pattern = parse(shape)
    elif sizes is not None and all_dims(sizes):
        pattern = exact_pattern(frame.state.shape(tuple(sizes)))
    else:
        return Array((), x.dtype, open=True) if x.open else x
    subject = Subject("The argument", ' of "ensure_shape"')
    return declare(frame, ArrayForm(None, pattern), x, subject, trusted=True)


@model(td.unstack)
def _unstack(frame: Frame, x: Value, axis: Value) -> Value:
    array, shape = non_none(x), known_shape(frame, x)
    if not isinstance(array, Array) or shape is None or type(axis) is not int:
        return apply_rule(frame, td.unstack, Arguments((UNKNOWN,)))
    count = shape[normalize_axis("unstack", shape, axis)]
    if isinstance(count, int) and count <= MAX_ITEMS:
        return apply_rule(frame, td.unstack, Arguments((x,), {"axis": axis}))
    return uniform_seq(evolve(array, shape=replace_axis(shape, axis % len(shape), ())), count)


@model(td.split)
def _split(frame: Frame, x: Value, sections_or_sizes: Value, axis: Value) -> Value:
    array, shape, parts = non_none(x), known_shape(frame, x), sections_or_sizes
    if not is_dim(parts) or (isinstance(parts, int) and parts <= MAX_ITEMS):
        return apply_rule(frame, td.split, Arguments((x, parts), {"axis": axis}))
    if not isinstance(array, Array) or shape is None or type(axis) is not int:
        return apply_rule(frame, td.split, Arguments((UNKNOWN,)))
    axis = normalize_axis("split", shape, axis)
    part = evolve(array, shape=replace_axis(shape, axis, (shape[axis] // parts,)))
    return uniform_seq(part, parts)


def _with_order(frame: Frame, x: Value, result: Value, *, is_count_first: bool) -> Value:
    """Record how each axis that has grown was merged from its old size and a count."""
    old = known_shape(frame, x)
    if old is None or not isinstance(result, Array) or len(result.shape) != len(old):
        return result

    def size(before: Dim, after: Dim) -> Dim:
        count = exact_quotient(after, before)
        if count is None or count == 1:
            return before if count else after
        return merge_sizes((count, before) if is_count_first else (before, count))

    return evolve(result, shape=tuple(map(size, old, result.shape)))


def _ordering(op: Callable[..., object], *, is_count_first: bool) -> None:
    def call(frame: Frame, arguments: Arguments) -> Value:
        x, result = (*arguments.positional, UNKNOWN)[0], apply_rule(frame, op, arguments)
        return _with_order(frame, x, result, is_count_first=is_count_first)

    MODELS[fullname(op)] = Function(call)


_ordering(td.tile, is_count_first=True)
_ordering(td.repeat, is_count_first=False)


@model(td.asarray)
def _asarray(frame: Frame, data: Value, dtype: Value) -> Value:
    """Data of unknown shape demands nothing here, but only where it is used."""
    if isinstance(data := non_none(data), Array) and data.host and dtype is not None:
        return data.replace(host=False, dtype=dtype if isinstance(dtype, type) else None)
    parts = list(reachable(data))
    is_vague = any(is_untyped(x) or isinstance(x, Record | SymbolicSeq | UnionValue) for x in parts)
    if not is_vague or any(isinstance(x, Array) and not x.host for x in parts):
        return apply_op(frame, td.asarray, data, dtype)
    return as_array(data).replace(host=False, dtype=dtype if isinstance(dtype, type) else None)


@model(td.tree.map)
def _tree_map(frame: Frame, function: Value, tree: Value, rest: tuple[Value, ...]) -> Value:
    def visit(path: str, leaf: Array, *others: Value) -> Value:
        result = invoke(frame, function, leaf, *others)
        return Array(open=True, host=leaf.host) if result is UNKNOWN else result

    if is_untyped(tree):
        invoke(frame, function, *[Array(open=True, origin=frame.site) for _ in (tree, *rest)])
    return map_leaves(visit, "tree", tree, *rest)


@model(td.feed)
def _feed(frame: Frame, x: Value, data: Value) -> Value:
    if isinstance(data, FixedSeq | int | float):
        data = apply_op(frame, td.asarray, data)
    elif isinstance(x, Array) and isinstance(data, Array) and x.dtype and data.dtype:
        check_fed_dtype("The feed", x.dtype, data.dtype)
    feed = FixedSeq((x, data))
    _fed_sizes(frame, [feed])
    return feed


def _fed_sizes(frame: Frame, feeds: list[Value]) -> Mapping[Symbol, Dim]:
    """Solve for the placeholders' size names, which all the feeds of a run share."""
    pairs = [(known_shape(frame, x), data) for x, data in map(as_pair, feeds)]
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


@model(td.run, td.Session.run)
def _run(frame: Frame, tree: Value, feeds: Value) -> Value:
    sizes = dict(_fed_sizes(frame, list(known_items(iterate(frame, feeds)) or ())))

    def visit(path: str, leaf: Array) -> Array:
        for symbol in symbols_of(leaf.shape):
            if symbol.awaited and symbol not in sizes:
                sizes[symbol] = Symbol(symbol.name, loose=True).size
        return evolve(leaf, shape=tuple(substitute(size, sizes) for size in leaf.shape), host=False)

    return map_leaves(visit, "tree", tree)
