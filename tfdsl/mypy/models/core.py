"""Models of `td.function`, `td.run`, feeds, trees, and ops with a variable number of results."""

from collections.abc import Mapping

from attrs import evolve

import tfdsl as td
from tfdsl.mypy.domain.forms import ArrayForm
from tfdsl.mypy.domain.trees import map_leaves
from tfdsl.mypy.domain.values import (
    MAX_ITEMS,
    UNKNOWN,
    Arguments,
    Array,
    FixedSeq,
    Value,
    all_dims,
    is_dim,
    non_none,
    uniform_seq,
)
from tfdsl.mypy.semantics.calls import invoke
from tfdsl.mypy.semantics.declarations import declare
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.matching import Matcher, exact_pattern
from tfdsl.mypy.semantics.registry import as_function, as_pair, known_shape, model
from tfdsl.mypy.semantics.rules import apply_op, apply_rule
from tfdsl.mypy.semantics.sequences import iterate, known_items
from tfdsl.runtime.feeds import check_fed_dtype
from tfdsl.shapes.axes import normalize_axis, replace_axis
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.grammar import parse
from tfdsl.shapes.sizes import Dim, Symbol, substitute, symbols_of


@model(td.function)
def _function(frame: Frame, f: Value) -> Value:
    return as_function(_function) if f is None else f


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
        return x
    subject = Subject("The argument", ' of "ensure_shape"')
    return declare(frame, ArrayForm(None, pattern), x, subject)


@model(td.unstack)
def _unstack(frame: Frame, x: Value, axis: Value) -> Value:
    array, shape = non_none(x), known_shape(frame, x)
    if not isinstance(array, Array) or shape is None or type(axis) is not int:
        return UNKNOWN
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
        return UNKNOWN
    axis = normalize_axis("split", shape, axis)
    part = evolve(array, shape=replace_axis(shape, axis, (shape[axis] // parts,)))
    return uniform_seq(part, parts)


@model(td.random.split)
def _split_key(frame: Frame, key: Value, num: Value) -> Value:
    return uniform_seq(key, num) if is_dim(num) else UNKNOWN


@model(td.tree.map)
def _tree_map(frame: Frame, function: Value, tree: Value, rest: tuple[Value, ...]) -> Value:
    def visit(path: str, leaf: Array, *others: Value) -> Value:
        result = invoke(frame, function, leaf, *others)
        return Array(open=True, host=leaf.host) if result is UNKNOWN else result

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
