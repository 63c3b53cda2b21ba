"""A trace: a function's body run once on tracers, and the calls that can reuse its graph."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from tfdsl.core.dtypes import Float64
from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.ir.build import intercepting, parameter
from tfdsl.core.ir.effects import ControlNode, unwrap_token
from tfdsl.core.ir.nodes import Scope, ScopeKind
from tfdsl.core.ir.ops import HANDLE, LITERAL, PARAMETER
from tfdsl.core.ir.tracing import capture_trace, tracing
from tfdsl.core.operands import scalar
from tfdsl.core.records import check_field_kinds
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import container_classes, flatten, unflatten
from tfdsl.effects.aggregation import check_variables
from tfdsl.runtime.backend.replicas import Replicas, plan_replicas
from tfdsl.runtime.jit.calls import Call, is_variable, normalize_leaf
from tfdsl.runtime.jit.guards.recorder import recording
from tfdsl.runtime.options import Distribution
from tfdsl.runtime.run import check_fed, compute, measure_sizes
from tfdsl.shapes.binding import align, pack_variable
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import Axis
from tfdsl.shapes.sizes import (
    Assumptions,
    Dim,
    Expr,
    Shape,
    Symbol,
    evaluate,
    new_pack,
    substitute,
    symbols_of,
)
from tfdsl.shapes.symbolic import FreeFloat, SymbolicSize, public_size
from tfdsl.shapes.text import join_with_and, show
from tfdsl.sharding.collectives import Sharding
from tfdsl.sharding.interceptor import intercept


class Sizes(dict[Symbol, int]):
    """Each symbol's value in one call. A symbol from an earlier trace keeps its old value."""

    def __missing__(self, symbol: Symbol) -> int:
        if symbol.value is None:
            raise ValueError(f"The size {symbol} comes from a placeholder, and has no value here")
        return symbol.value

    def of(self, size: Dim) -> int:
        return int(evaluate(size, self.__getitem__))


class NeedsConcreteValues(Exception):
    """The body tests `type(x)`, so it must be traced with concrete sizes and floats."""


class Trace:
    inputs: list[Any]

    def __init__(
        self,
        function: Callable[..., Any],
        call: Call,
        earlier: Trace | None,
        distribution: Distribution | None = None,
        *,
        symbolic: bool = True,
    ) -> None:
        """Sizes and floats that differ from `earlier`, a trace of equal outline, become symbolic.

        If `symbolic` is false, all stay concrete, even the sizes that annotations name.
        """
        self.outline = call.outline
        self._assumptions = Assumptions()
        binding = call.matcher.binding
        traits: dict[str, Any] = {"trace": self._assumptions}
        self._names = {
            name: Symbol(name.name, value=size, **traits)
            for name, size in binding.sizes.items()
            # Rules take a symbol to be non-negative, so a negative `Size` stays a number.
            if symbolic and not name.loose and isinstance(size, int) and size >= 0
        }
        self._packs = {
            name: new_pack(name.name, len(shape), **traits)
            for name, shape in binding.packs.items()
            if symbolic and not name.loose
        }
        for symbol, value in self._named_values(call).items():
            symbol.value = value
        self._renaming = {name: symbol.size for name, symbol in self._names.items()}
        split = self._sharding = distribution and self._make_sharding(call, distribution)

        try:
            with tracing(f'"{call.signature.name}"', ScopeKind.FUNCTION) as scope:
                before = earlier.inputs if earlier and symbolic else call.leaves
                pairs = enumerate(zip(call.leaves, before, strict=True))
                self.inputs = [self._make_tracer(scope, call, i, *pair) for i, pair in pairs]
                given = self.inputs
                if split:
                    given = [_take_shard(split, x, call.paths[i]) for i, x in enumerate(given)]
                with intercepting(partial(intercept, split)) if split else nullcontext():
                    results = self._run_body(function, call, given)
                shards = list(results)
                if split:
                    results = [split.all_gather(x) if isinstance(x, Tensor) else x for x in results]
                self.measured = measure_sizes(results)
                for i in (i for i, x in enumerate(results) if type(x) is FreeFloat):
                    results[i] = scalar(results[i], Float64)
                    self.measured.append(i)
        finally:
            self._assumptions.closed = True
        check_field_kinds("A compiled function", self.structure)
        self.effects = [i for i, leaf in enumerate(results) if type(leaf) is ControlNode]
        self.results = [normalize_leaf(unwrap_token(leaf)) for leaf in results]
        self._capture(scope)
        self.replicas: Replicas | None = None
        if split and distribution:
            check_variables(self.capture)
            outputs = [
                shard if isinstance(shard, Tensor) else y
                for shard, y in zip(shards, self.results, strict=True)
                if isinstance(y, Tensor)
            ]
            self.replicas = plan_replicas(distribution.strategy, split, self.capture, outputs)
        self._floats: list[tuple[int, Any]] = [
            (i, x) for i, x in enumerate(self.inputs) if isinstance(x, float)
        ]

    def _run_body(self, function: Callable[..., Any], call: Call, given: list[Any]) -> list[Any]:
        """Return the result's leaves, and set `self.guards` from the outside state that is read."""
        roots: list[tuple[str, Any]] = [
            (cls.__name__, cls) for cls in set(container_classes(call.structure))
        ]
        roots += [(call.signature.name, function), *zip(call.paths, call.leaves, strict=True)]
        args, kwargs = unflatten(call.structure, given)
        with recording(roots) as recorder:
            try:
                results, self.structure = flatten(call.signature.call(function, args, kwargs))
            except Exception:
                if not (recorder.tests_number_types and self._has_symbols()):
                    raise
        if recorder.tests_number_types and self._has_symbols():
            raise NeedsConcreteValues
        self.guards = recorder.guards
        return results

    def _has_symbols(self) -> bool:
        """Whether any size or float is symbolic and could be concrete. A sharded size could not."""
        sizes = (size for x in self.inputs if isinstance(x, Tensor) for size in x._shape)
        has_numbers = any(type(x) in (SymbolicFloat, SymbolicSize) for x in self.inputs)
        return not self._sharding and (has_numbers or bool(symbols_of(sizes)))

    def _make_sharding(self, call: Call, distribution: Distribution) -> Sharding:
        named = {symbol.name: symbol for symbol in self._names.values()}
        if distribution.size not in named:
            raise ValueError(
                f'The size to split, "{distribution.size}", must be named in the annotation of an '
                f'argument of "{call.signature.name}" '
                f"(got {join_with_and(named or ['no name'])}).\n"
                f'For a record, put @td.dims("{distribution.size}") on it, and apply that: '
                f'Annotated[Batch, "{distribution.size}"].'
            )
        return Sharding(named[distribution.size], distribution.strategy.num_replicas_in_sync)

    def _named_values(self, call: Call) -> dict[Symbol, Any]:
        binding = call.matcher.binding
        values = {symbol: binding.sizes.get(name) for name, symbol in self._names.items()}
        for name, symbols in self._packs.items():
            values.update(zip(symbols, binding.packs[name], strict=True))
        return values

    def _make_tracer(self, scope: Scope, call: Call, position: int, leaf: Any, before: Any) -> Any:
        pattern = call.matcher.found.get(call.paths[position])
        if is_variable(leaf):
            return leaf
        if isinstance(leaf, Tensor):
            pairs = align(pattern, leaf._shape) if pattern else [(Axis(None), leaf._shape)]
            named = [size for axis, sizes in pairs or () for size in self._named_sizes(axis, sizes)]
            shape = tuple(map(self._axis_size, named, leaf._shape, before._shape))
            return parameter(scope, shape, leaf._dtype)
        if pattern is not None:
            (size,) = self._named_sizes(pattern.axes[0], (leaf,))
            return leaf if size is None else public_size(size)
        if type(leaf) is float and (type(before) is SymbolicFloat or repr(before) != repr(leaf)):
            return SymbolicFloat(leaf, self._assumptions)
        return leaf

    def _named_sizes(self, axis: Axis, sizes: Shape) -> list[Dim | None]:
        """The symbolic sizes that an annotation gives to `sizes`, with None for unnamed ones."""
        named: list[Dim | None] = [None] * len(sizes)
        if axis.size is not None and axis.variadic and pack_variable(axis) in self._packs:
            pack = self._packs[pack_variable(axis)]
            named = [symbol.size for symbol in pack[len(pack) - len(sizes) :]]
        elif axis.size is not None and all(s in self._names for s in symbols_of([axis.size])):
            named = [substitute(axis.size, self._renaming)]
        pairs = zip(named, sizes, strict=True)
        return [1 if axis.broadcastable and size == 1 else name for name, size in pairs]

    def _axis_size(self, named: Dim | None, size: Any, before: Dim) -> Dim:
        if named is not None:
            return named
        if size in (before, 1):
            return size  # type: ignore[no-any-return]
        return Symbol(str(size), loose=True, value=size, trace=self._assumptions).size

    def _capture(self, scope: Scope) -> None:
        outputs = [x for x in self.results if isinstance(x, Tensor)]
        self.capture = capture_trace(scope, outputs)
        arguments = self.capture.arguments
        check_fed(arguments)
        # An expression from outside is the same in every call, so it is computed once.
        input_ops = (PARAMETER, LITERAL, HANDLE)
        outside = [i for i, x in enumerate(arguments) if x._node.op not in input_ops]
        for i, value in zip(outside, compute([arguments[i] for i in outside]), strict=True):
            arguments[i] = value
        self.positions: dict[AnyTensor, int] = {
            x: i for i, x in enumerate(self.inputs) if isinstance(x, Tensor)
        }

    def sizes_for(self, call: Call) -> Sizes | str:
        """The sizes for a call with the same outline, or the reason that it needs a new trace."""
        named = self._named_values(call)
        if any(size is None or size < 0 for size in named.values()):
            return "the set of named sizes in its arguments changes"
        sizes = Sizes(named)
        if self._sharding:
            sizes[self._sharding.total] = sizes[self._sharding.rows]
        for tracer, leaf, path in zip(self.inputs, call.leaves, call.paths, strict=True):
            if isinstance(tracer, Tensor):
                for size, value in zip(tracer._shape, leaf._shape, strict=True):
                    if isinstance(size, Expr) and size.symbol and size.symbol.loose:
                        sizes[size.symbol] = value
                if tuple(map(sizes.of, tracer._shape)) != leaf._shape:
                    return f'the shape of the argument "{path}" changes'
            elif isinstance(tracer, SymbolicSize):
                continue
            elif not isinstance(leaf, float) and tracer != leaf:
                return f'the static argument "{path}" changes; pass it as a tensor'
        for claim, answer in self._assumptions.guards.items():
            if _evaluate_claim(claim, sizes) != answer:
                names = ", ".join(s.name if not s.loose else "_" for s in claim.size.symbols)
                return f"the body uses the value of the size {names}, as range or float does"
        if self.floats_for(call.leaves) is None:
            changed = [call.paths[i] for i, x in self._floats if _float_value(x) != call.leaves[i]]
            return f'the body uses the value of the float "{", ".join(changed)}", as math.sqrt does'
        return sizes

    def floats_for(self, leaves: list[Any]) -> dict[int, Any] | None:
        """Each symbolic float's value in a call, by `id`. None if the call needs a new trace."""
        values: dict[int, Any] = {}
        for position, tracer in self._floats:
            if type(tracer) is SymbolicFloat:
                values[id(tracer)] = leaves[position]
            elif repr(tracer) != repr(leaves[position]):
                return None
        pinned = set(map(id, self._assumptions.pinned)) if values else ()
        for number in self._assumptions.floats:
            try:
                value = values[id(number)] = number.replay(values)
            except (ArithmeticError, ValueError):
                # A new trace will raise the error at the user's line.
                return None
            is_pinned = id(number) in pinned
            if repr(value) != repr(number.value) if is_pinned else type(value) is complex:
                return None
        return values


def _take_shard(split: Sharding, x: Any, path: str) -> Any:
    if not isinstance(x, Tensor):
        return x
    if not split.is_valid(x._shape):
        raise ShapeError(
            f'Cannot split {split.rows} among replicas: the argument "{path}" has shape '
            f"{show(x._shape)}, and it must have one axis of rows or none"
        )
    return split.take_shard(x, x._shape)


def _evaluate_claim(claim: Any, sizes: Sizes) -> bool | None:
    try:
        return bool(claim.holds(sizes.__getitem__))
    except ZeroDivisionError:
        return None


def _float_value(number: Any) -> Any:
    return number.value if type(number) is SymbolicFloat else number
