"""Inlines expressions and functions into a TensorFlow graph that tfdsl does not own."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfdsl.core.annotations.forms import Form, TensorForm, check_resolved
from tfdsl.core.annotations.namespaces import signature_of
from tfdsl.core.dtypes import Inexact, as_dtype
from tfdsl.core.ir.build import parameter
from tfdsl.core.ir.effects import unwrap_token
from tfdsl.core.ir.graph import Capture
from tfdsl.core.ir.nodes import Scope, ScopeKind
from tfdsl.core.ir.ops import LITERAL
from tfdsl.core.ir.resources import is_handle
from tfdsl.core.ir.tracing import capture_trace, tracing
from tfdsl.core.signatures import Signature
from tfdsl.core.tensor import AnyTensor, Tensor, host_view
from tfdsl.core.trees.flatten import container_classes, flatten, replace_at, unflatten
from tfdsl.ops.declared import static_sizes
from tfdsl.ops.inputs import asarray
from tfdsl.raw_ops.quantized import BY_NAME
from tfdsl.runtime.backend.cache import LruCache
from tfdsl.runtime.backend.corrections.exports import hide_from_grappler
from tfdsl.runtime.backend.corrections.rounding import hide_from_xla
from tfdsl.runtime.backend.executables import run_error
from tfdsl.runtime.backend.internals import private_api
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.backend.lowering import Lowering, LoweringError, Target
from tfdsl.runtime.jit.calls import Call, normalize_leaf
from tfdsl.runtime.jit.guards.recorder import recording
from tfdsl.runtime.run import check_fed, compute, device_tensor
from tfdsl.runtime.sessions.stores import current_store
from tfdsl.shapes.errors import ShapeError, UndecidedError
from tfdsl.shapes.relations import value_of
from tfdsl.shapes.sizes import Expr, Symbol
from tfdsl.shapes.symbolic import SymbolicSize

# Returns the TensorFlow tensor for a graph argument that is data or a variable's handle.
Supply = Callable[[AnyTensor], Any]

_DYNAMIC_SIZE_HINT = (
    "A size that is dynamic in an export may be used in arithmetic and as a tensor operand. Write "
    "n ** 0.5 for math.sqrt(n), x.shape[0] for len(x), and td.log(td.asarray(n * 1.0)) for "
    "math.log(n), or give the size a number in the annotation."
)


def inline(
    captured: Capture, given: Mapping[AnyTensor, Any], supply: Supply, *, xla: bool = False
) -> list[Any]:
    """Lower into the current graph. Checks become assertions there, except under XLA."""
    tf, graph = tensorflow(), captured.graph
    by_node = {x._node: value for x, value in given.items()}
    check_fed([x for x in captured.arguments if x._node not in by_node])
    sizes = _bind_sizes(tf, given)

    def argument(x: AnyTensor) -> Any:
        if x._node in by_node:
            return by_node[x._node]
        return _literal(x, xla) if x._node.op is LITERAL else supply(x)

    def size(symbol: Symbol) -> Any:
        return sizes[symbol] if symbol in sizes else value_of(symbol.size)

    target, arguments = Target(tf, xla, exported=True), list(map(argument, captured.arguments))
    checks = [
        tf.debugging.Assert(claim.holds(size), [message])
        for (claim, message), _ in captured.conditions
    ]
    try:
        with tf.control_dependencies(checks):
            lowering = Lowering(target, graph)
            for index in lowering.start(arguments, list(map(size, captured.sizes))):
                lowering.step(index)
                if lowering.failure is not None and not xla:
                    _assert_success(lowering, index)
            return [tf.identity(lowering.values[port]) for port in graph.outputs]
    except LoweringError as error:
        raise run_error(graph, error.path, error.message) from error.__cause__


def _assert_success(lowering: Lowering, index: int) -> None:
    """Stop only the ops that depend on the failed step, as in any TensorFlow graph."""
    tf, failure, lowering.failure = lowering.tf, lowering.failure, None
    texts = ["", *(text.replace("{}", "_") for _, text in lowering.target.checks.values())]
    details = [tf.gather(texts, failure[0]), failure[1:]]
    with tf.control_dependencies([tf.raw_ops.Assert(condition=failure[0] < 1, data=details)]):
        ports = ((index, i) for i in itertools.count())
        for port in itertools.takewhile(lowering.values.__contains__, ports):
            lowering.values[port] = tf.identity(lowering.values[port])


def _bind_sizes(tf: Any, given: Mapping[AnyTensor, Any]) -> dict[Symbol, Any]:
    sizes = {}
    for x, value in given.items():
        for axis, size in enumerate(x._shape):
            if isinstance(size, Expr) and size.symbol and size.symbol not in sizes:
                sizes[size.symbol] = tf.shape(value)[axis]
    return sizes


def constant(x: AnyTensor) -> Any:
    """Embed data in the graph as a constant."""
    if is_handle(x):
        raise TypeError(
            f"Cannot export the state made at {x._node.where} in this form.\n"
            "Run it, and use its value. A SavedModel or a GraphDef can hold a variable."
        )
    return tensorflow().constant(host_view(x), x._dtype.name)


def _literal(x: AnyTensor, xla: bool) -> Any:
    """Hide a float literal from Grappler or XLA, which would fold an epsilon away."""
    tf, value = tensorflow(), constant(x)
    if xla or private_api("is_under_xla")(tf.compat.v1.get_default_graph()):
        return hide_from_xla([value])[0]
    return hide_from_grappler(tf, value) if issubclass(x._dtype, Inexact) else value


def _make_tracer(scope: Scope, value: Any, path: str, form: Form | None) -> AnyTensor:
    """A dynamic size has the name that `form` gives it, or else one such as `x.shape[0]`."""
    if value.shape.rank is None:
        raise ShapeError("A tensor from TensorFlow must have a known rank", "Use tf.ensure_shape.")
    names = [f"{path}.shape[{axis}]" for axis in range(value.shape.rank)]
    axes = form.pattern.axes if isinstance(form, TensorForm) and form.pattern else ()
    if len(axes) == len(names) and not any(axis.variadic for axis in axes):
        for i, (size, _, _) in enumerate(axes):
            names[i] = size.symbol.name if isinstance(size, Expr) and size.symbol else names[i]
    pairs = zip(names, value.shape, strict=True)
    shape = tuple(Symbol(x, loose=True, awaited=True).size if n is None else n for x, n in pairs)
    return parameter(scope, shape, BY_NAME[value.dtype.name])


def as_output(leaf: Any) -> Any:
    """A graph returns only tensors, so convert a number or a string among its results."""
    is_scalar = isinstance(leaf, int | float | complex | str | bytes | np.generic | SymbolicSize)
    return asarray(leaf) if is_scalar or isinstance(leaf, np.ndarray) else leaf


def is_output(name: str, value: Any) -> bool:
    """Whether a result is a tensor. Only None and functions may be left out."""
    is_tensor = isinstance(value, Tensor) or tensorflow().is_tensor(value)
    if not (is_tensor or value is None or callable(value)):
        raise TypeError(
            f'Cannot export the result "{name}", which is a {type(value).__name__}.\n'
            "Return a tensor, a number or a string."
        )
    return bool(is_tensor)


class Inlinable:
    """`f`, traced for `(args, kwargs)` that hold TensorFlow tensors or specs."""

    def __init__(
        self, f: Callable[..., Any], arguments: Any, *, only_tensors: bool = False
    ) -> None:
        tf, signature = tensorflow(), Signature(f, {})
        leaves, structure = flatten(arguments)
        positions = [i for i, x in enumerate(leaves) if tf.is_tensor(x) or type(x) is tf.TensorSpec]
        paths = Call(signature, leaves, structure).paths
        with tf.init_scope(), tracing(f'"{signature.name}"', ScopeKind.FUNCTION) as scope:
            self._inputs = [
                _make_tracer(scope, leaves[i], paths[i], signature.forms.get(paths[i]))
                for i in positions
            ]
            leaves = list(map(normalize_leaf, replace_at(leaves, positions, self._inputs)))
            try:
                result = signature.call(f, *unflatten(structure, leaves))
            except UndecidedError as error:
                error.hint, error.args = _DYNAMIC_SIZE_HINT, (error.message, _DYNAMIC_SIZE_HINT)
                raise
            results, self._structure = flatten(result)
            results = list(map(as_output, results)) if only_tensors else results
        self._results = [normalize_leaf(unwrap_token(leaf)) for leaf in results]
        self._positions = [i for i, leaf in enumerate(self._results) if isinstance(leaf, Tensor)]
        outputs = [self._results[i] for i in self._positions]
        captured = capture_trace(scope, outputs)
        lazy = [i for i, x in enumerate(captured.arguments) if x._node.op.lower is not None]
        with tf.init_scope():
            values = compute([captured.arguments[i] for i in lazy])
        self.captured = captured._replace(arguments=replace_at(captured.arguments, lazy, values))

    def __call__(self, values: Sequence[Any], supply: Supply, *, xla: bool = False) -> Any:
        """Inline `f` into the current graph, given a tensor for each traced input."""
        given = dict(zip(self._inputs, values, strict=True))
        outputs = inline(self.captured, given, supply, xla=xla)
        for i, y in zip(self._positions, outputs, strict=True):
            y.set_shape(static_sizes(self._results[i]._shape))
        return unflatten(self._structure, replace_at(self._results, self._positions, outputs))


def input_specs(f: Callable[..., Any]) -> dict[str, Any]:
    """A `tf.TensorSpec` for each parameter that has no default. Named sizes are dynamic."""
    signature, specs = Signature(f, {}), {}
    for name, given in signature_of(f).parameters.items():
        form = signature.forms.get(name)
        if given.default is not given.empty:
            continue
        check_resolved(form)
        axes = form.pattern.axes if isinstance(form, TensorForm) and form.pattern else None
        if axes is None or any(axis.variadic for axis in axes):
            raise TypeError(
                f'To export "{signature.name}", its parameter "{name}" must be a tensor with a '
                'dtype and a rank, as Annotated[F32, "n 784"] is.\nClose over a model, or bind it '
                "with functools.partial."
            )
        shape = static_sizes([axis.size for axis in axes])
        specs[name] = tensorflow().TensorSpec(shape, as_dtype(form.dtype).name, name)  # type: ignore[union-attr]
    return specs


def _live_argument(x: AnyTensor) -> Any:
    with tensorflow().init_scope():
        if is_handle(x):
            return current_store().handles([x._node.payload], compute)[0]
        return device_tensor(x)


def to_tensorflow(f: Callable[..., Any], /) -> Callable[..., Any]:
    """Wrap `f` to take and return trees of `tf.Tensor`, eagerly or in a graph.

    A gradient tape can differentiate it, and its annotations are checked.

    >>> import tensorflow as tf
    >>> td.io.to_tensorflow(lambda x: td.sum(x * x))(tf.constant([1.0, 2.0])).numpy()
    np.float32(5.0)
    """
    traces: LruCache[Any, Any] = LruCache(64)

    def call(*args: Any, **kwargs: Any) -> Any:
        tf = tensorflow()
        leaves, structure = flatten((args, kwargs))
        indices = [i for i, x in enumerate(leaves) if tf.is_tensor(x) or isinstance(x, np.ndarray)]
        tensors = [tf.convert_to_tensor(leaves[i]) for i in indices]

        def inlined(values: Sequence[Any]) -> Any:
            arguments = unflatten(structure, replace_at(leaves, indices, values))
            return Inlinable(f, arguments)(values, _live_argument)

        if not tf.executing_eagerly():
            return inlined(tensors)
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in tensors]
        statics = [(x._node, x._index) if isinstance(x, Tensor) else (type(x), x) for x in leaves]
        key = (structure, current_store(), *replace_at(statics, indices, specs))
        found = traces.get(key)
        if found is None or found.guards.changed():
            others = replace_at(leaves, indices, [None] * len(indices))
            roots = [("an argument", x) for x in (f, *container_classes(structure), *others)]
            found = traces.put(key, _FlatFunction(inlined, specs, roots))
        return found(tensors)

    # Inside a `tf.function`, AutoGraph would rewrite all of tfdsl that this calls.
    return tensorflow().autograph.experimental.do_not_convert(call)  # type: ignore[no-any-return]


class _FlatFunction:
    """A `tf.function` over a flat list, since TensorFlow would flatten a tree differently."""

    def __init__(self, f: Callable[[Any], Any], specs: list[Any], roots: list[Any]) -> None:
        tf = tensorflow()

        def flat(*values: Any) -> list[Any]:
            with recording(roots) as recorder:
                self._atoms, self._structure = flatten(f(values))
            self.guards = recorder.guards
            self._positions = [i for i, leaf in enumerate(self._atoms) if tf.is_tensor(leaf)]
            return [self._atoms[i] for i in self._positions]

        self._function = tf.function(flat, autograph=False).get_concrete_function(*specs)

    def __call__(self, tensors: list[Any]) -> Any:
        outputs = self._function(*tensors)
        return unflatten(self._structure, replace_at(self._atoms, self._positions, outputs))
