"""Wraps TensorFlow functions as ops, typed by the annotations of a stub function."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeVar

from tfdsl.core.annotations.collect import field_forms
from tfdsl.core.annotations.forms import (
    ContainerForm,
    Form,
    RecordForm,
    StackedForm,
    TensorForm,
    check_resolved,
)
from tfdsl.core.annotations.matching import Matcher, Names, names_inside
from tfdsl.core.annotations.namespaces import mentioned_locals, signature_of
from tfdsl.core.boundary import caller_frame
from tfdsl.core.ir.axis_rules import OPAQUE
from tfdsl.core.ir.build import apply_many, data_dependent_size
from tfdsl.core.ir.effects import apply_rendered
from tfdsl.core.ir.nodes import STATEFUL
from tfdsl.core.ir.ops import Op
from tfdsl.core.listof import ListOf
from tfdsl.core.signatures import Signature
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.core.trees.flatten import flatten, replace_at, unflatten
from tfdsl.ops.declared import bind_size_sources, conform, static_sizes
from tfdsl.raw_ops.quantized import BY_NAME
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.jit.calls import normalize_leaf
from tfdsl.shapes.binding import Subject
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Symbol
from tfdsl.shapes.text import show
from tfdsl.shapes.unranked import UNRANKED

F = TypeVar("F", bound=Callable[..., Any])

# TensorFlow marks these as stateful, but running one twice, or not at all, changes nothing.
_PURE_OPS = {"Assert", "CheckNumerics", "CheckNumericsV2", "DisableCopyOnRead", "ReadVariableOp"}
_PURE_OPS |= {"ResourceGather", "ResourceGatherNd", "VariableShape", "VarIsInitializedOp"}
_PURE_OPS |= {"LookupTableFindV2", "LookupTableSizeV2"}
_HAS_SUBGRAPHS = {"Case", "If", "StatefulPartitionedCall", "While"}


def is_effect(node_type: str) -> bool:
    if node_type in _PURE_OPS | _HAS_SUBGRAPHS:
        return False
    try:
        return bool(tensorflow().Graph().op_def_for_type(node_type).is_stateful)
    except tensorflow().errors.NotFoundError:
        # The node calls a library function, whose own nodes are checked too.
        return False


class ForeignOp:
    """A function of TensorFlow's tensors, traced for some dtypes and shapes."""

    def __init__(self, name: str, body: Callable[..., Any], specs: Sequence[Any]) -> None:
        tf = tensorflow()
        self._function = tf.function(body, autograph=False).get_concrete_function(*specs)
        graph = self._function.graph.as_graph_def()
        inner = (node for function in graph.library.function for node in function.node_def)
        effect = any(map(is_effect, {node.op for node in (*graph.node, *inner)}))
        self.op = Op(name, self._lower, vectorizes=False, effect=effect, axes=OPAQUE, xla=False)
        self._body = body

    def _lower(self, tf: Any, *inputs: Any) -> Any:
        results = tf.nest.flatten(self._body(*inputs))
        templates = tf.nest.flatten(self._function.structured_outputs)
        for y, traced in zip(results, templates, strict=True):
            if y is not None:
                y.set_shape(traced.shape)
        return [y for y in results if y is not None]

    def apply(self, inputs: Sequence[AnyTensor]) -> Any:
        """Apply the op, and return its results in the structure that the function gives them."""
        tf, template = tensorflow(), self._function.structured_outputs
        new: list[Symbol] = []

        def size(known: int | None) -> Any:
            new.extend([data_dependent_size()] if known is None else [])
            return new[-1].size if known is None else known

        results = [
            (UNRANKED if y.shape.rank is None else tuple(map(size, y.shape)), BY_NAME[y.dtype.name])
            for y in tf.nest.flatten(template)
            if y is not None
        ]
        if self.op.effect:
            outputs: Sequence[AnyTensor] = apply_rendered(self.op, inputs, results)
        else:
            outputs = apply_many(self.op, inputs, results)
            if any(x.dtype == tf.resource for x in self._function.captured_inputs):
                # TensorFlow code may change its variables between two runs.
                outputs[0]._node.scope = outputs[0]._node.scope or STATEFUL
        bind_size_sources(outputs, new)
        left = iter(outputs)
        return tf.nest.map_structure(lambda y: None if y is None else next(left), template)


def spec_of(x: AnyTensor) -> Any:
    return tensorflow().TensorSpec(static_sizes(x._shape), x._dtype.name)


def _as_declared(
    form: Form | None, found: Any, matcher: Matcher, subject: Subject, names: Names
) -> Any:
    """Convert TensorFlow's results to the structure that an annotation declares."""

    def inner(form: Form | None, found: Any, step: str, names: Names = names) -> Any:
        return _as_declared(form, found, matcher, subject.within(step), names)

    check_resolved(form)
    items = list(found.values()) if isinstance(found, Mapping) else found
    if isinstance(form, TensorForm):
        while isinstance(items, list | tuple) and len(items) == 1:
            (items,) = items
        if not isinstance(items, Tensor):
            raise TypeError(f"{subject} is declared as one tensor, but TensorFlow gives {found!r}")
        matcher.match(form._replace(pattern=None), items, subject, "return")
        pattern = form.pattern and matcher.with_leading_axes(names.translate(form.pattern))
        return items if pattern is None else conform(items, pattern, matcher.binding, subject)
    if isinstance(form, StackedForm):
        with matcher.stacking(form, names):
            stack = _as_declared(form.form, found, matcher, subject, names)
        matcher.match(form, stack, subject, "return", names)
        return stack
    if isinstance(form, RecordForm):
        forms, inside = field_forms(form.cls), names_inside(form, names)
        if not isinstance(found, Mapping):
            found = dict(zip(forms, _check_items(subject, items, len(forms)), strict=True))
        if absent := [name for name in forms if name not in found]:
            raise TypeError(f'{subject} has no "{absent[0]}". TensorFlow gives {sorted(found)}.')
        fields = [inner(forms[name], found[name], f".{name}", inside) for name in forms]
        return unflatten((form.cls, None, (None,) * len(fields)), fields)
    if not isinstance(form, ContainerForm):
        return found
    if issubclass(form.cls, Mapping) and isinstance(found, Mapping):
        return {key: inner(form.items[0], item, f"[{key!r}]") for key, item in found.items()}
    if isinstance(found, Mapping):
        items = _sort_by_number(subject, found)
    items = _check_items(subject, items, None if form.repeats else len(form.items))
    items = [inner(form.items[0 if form.repeats else i], x, f"[{i}]") for i, x in enumerate(items)]
    return ListOf(*items) if form.cls is ListOf else tuple(items) if form.cls is tuple else items


def _sort_by_number(subject: Subject, found: Mapping[Any, Any]) -> list[Any]:
    """Sort the values by the numbers in their keys. TensorFlow does not order other keys."""
    numbers = {key: re.fullmatch(r"(?:output_)?(\d+)", str(key)) for key in found}
    if len(found) > 1 and not all(numbers.values()):
        raise TypeError(
            f"{subject} is declared as a sequence, but TensorFlow gives {sorted(found)} by name, "
            "in no order.\nDeclare a record with those fields, or a dict."
        )
    order = {key: int(number[1]) if number else 0 for key, number in numbers.items()}
    return [found[key] for key in sorted(found, key=order.__getitem__)]


def _check_items(subject: Subject, found: Any, count: int | None) -> Sequence[Any]:
    items = found if isinstance(found, list | tuple) else [found]
    if count not in (None, len(items)):
        raise TypeError(
            f"{subject} is declared as {count} items, but TensorFlow gives {len(items)}"
        )
    return items


def stub_decorator(call: Callable[[inspect.BoundArguments], Any]) -> Callable[[F], F]:
    """A decorator that replaces a stub's body with `call`, which gets TensorFlow tensors."""

    def decorate(f: Any) -> Any:
        signature = Signature(f, mentioned_locals(f, caller_frame()))

        @lru_cache(maxsize=64)
        def trace(structure: Any, leaves: tuple[Any, ...], positions: tuple[int, ...]) -> ForeignOp:
            def body(*values: Any) -> Any:
                args, kwargs = unflatten(structure, replace_at(leaves, positions, values))
                bound = signature_of(f).bind(*args, **kwargs)
                bound.apply_defaults()
                return call(bound)

            return ForeignOp(signature.name, body, [leaves[i] for i in positions])

        @wraps(f)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            leaves, structure = flatten((args, kwargs))
            leaves = list(map(normalize_leaf, leaves))
            matcher = signature.match_arguments(*unflatten(structure, leaves))
            positions = tuple(i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor))
            inputs = [leaves[i] for i in positions]
            specs = tuple(replace_at(leaves, positions, map(spec_of, inputs)))
            try:
                op = trace(structure, specs, positions)
            except (TypeError, ValueError) as error:
                given = ", ".join(f"{x._dtype} {show(x._shape)}" for x in inputs)
                raise ShapeError(
                    f'TensorFlow cannot apply "{signature.name}" to {given}: {error}'
                ) from None
            subject = Subject("The result", f' of "{signature.name}"')
            return _as_declared(
                signature.forms.get("return"), op.apply(inputs), matcher, subject, Names()
            )

        return wrapper

    return decorate


def from_tensorflow(function: Callable[..., Any], /) -> Callable[[F], F]:
    """Give a typed signature to a `tf.function`, a Keras model or any function of TensorFlow's.

    The body of the decorated function is never run. The result is differentiable, and reads the
    current values of TensorFlow's variables in each run.

    >>> import tensorflow as tf
    >>> @td.io.from_tensorflow(tf.image.rgb_to_grayscale)
    ... def grey(images: Annotated[F32, "n h w 3"]) -> Annotated[F32, "n h w 1"]: ...
    >>> grey(td.ones((2, 4, 4, 3))).shape
    (2, 4, 4, 1)
    """
    if not callable(function):
        raise TypeError(f"from_tensorflow takes a function or a model (got {function!r})")
    return stub_decorator(lambda bound: function(*bound.args, **bound.kwargs))
