"""Traces the functions that raw ops take as attributes."""

from collections.abc import Callable, Sequence
from typing import Any

from tfdsl.context import context
from tfdsl.core.annotations.forms import TensorForm, check_resolved
from tfdsl.core.annotations.namespaces import signature_of
from tfdsl.core.dtypes import AnyDType, as_dtype
from tfdsl.core.ir.build import data_dependent_size, parameter
from tfdsl.core.ir.effects import collect_runnables
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import ScopeKind
from tfdsl.core.ir.rendering import ROOT_PLACEMENT, placed_in
from tfdsl.core.ir.tracing import capture_trace, tracing
from tfdsl.core.signatures import Signature
from tfdsl.core.tensor import AnyTensor
from tfdsl.ops.declared import bind_size_sources, declared_shapes, static_sizes
from tfdsl.raw_ops.attributes import EmbeddedArray, TracedFunction
from tfdsl.shapes.binding import Binding
from tfdsl.shapes.relations import value_of
from tfdsl.shapes.sizes import Dim, Shape


def _parameter_specs(
    subject: str, f: Callable[..., Any], default_inputs: Sequence[AnyTensor] | None
) -> list[tuple[Shape, AnyDType]]:
    signature, known = signature_of(f), Signature(f, {}).forms
    forms: list[Any] = [
        known.get(n) for n, p in signature.parameters.items() if p.default is p.empty
    ]
    for form in forms:
        check_resolved(form)
    if all(isinstance(form, TensorForm) and form.pattern is not None for form in forms):
        shapes = declared_shapes([form.pattern for form in forms], Binding())
        return [(shape, as_dtype(form.dtype)) for shape, form in zip(shapes, forms, strict=True)]
    try:
        signature.bind(*default_inputs)  # type: ignore[misc]
    except TypeError:
        raise TypeError(
            f"The function {subject} must say what it takes, since the op's inputs do not.\n"
            'Give each parameter a dtype and a shape, as in Annotated[F32, "n 3"].'
        ) from None
    new: dict[Dim, Dim] = {}

    def inner_size(size: Dim) -> Dim:
        return size if isinstance(size, int) else new.setdefault(size, data_dependent_size().size)

    return [(tuple(map(inner_size, x._shape)), x._dtype) for x in default_inputs or ()]


def trace(
    subject: str, key: str, f: Callable[..., Any], default_inputs: Sequence[AnyTensor] | None
) -> tuple[TracedFunction, Graph]:
    """Trace `f` on the shapes in its annotations, or else on those of `default_inputs`."""
    specs = _parameter_specs(subject, f, default_inputs)
    with tracing(subject, ScopeKind.FUNCTION) as scope:
        given = [parameter(scope, *spec) for spec in specs]
        bind_size_sources(given)
        outputs = collect_runnables(f"The result of {subject}", f(*given))
    captured = capture_trace(scope, outputs, given)
    closure = captured.arguments[len(given) :]
    if any(x._node.scope is not None for x in closure):
        raise TypeError(
            f"The function {subject} must not close over a placeholder, a traced tensor or state."
            "\nPass that among the op's inputs, and take it as a parameter."
        )
    with placed_in(ROOT_PLACEMENT):
        constants = tuple(EmbeddedArray(x.numpy(), x._dtype) for x in closure)
    context.conditions += tuple(condition for condition, _ in captured.conditions)
    static = tuple((dtype, static_sizes(shape)) for shape, dtype in specs)
    sizes = tuple(value_of(symbol.size) for symbol in captured.sizes)
    return TracedFunction(key, static, constants, sizes), captured.graph
