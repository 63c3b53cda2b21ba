"""Builds one call of an op from TensorFlow's registry, and the `td.raw` function that makes it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from tfdsl.context import context
from tfdsl.core.boundary import public
from tfdsl.core.ir.build import apply_many, data_dependent_size
from tfdsl.core.ir.effects import ControlNode, apply_control, apply_rendered
from tfdsl.core.ir.graph import Graph
from tfdsl.core.ir.nodes import user_line
from tfdsl.core.ir.rendering import check_name
from tfdsl.core.ir.resources import Stateful, new_handle, stateful_of
from tfdsl.core.listof import ListOf
from tfdsl.core.tensor import AnyTensor
from tfdsl.effects.building import expr
from tfdsl.effects.variables import check_not_tracing, handle_of, new_variable
from tfdsl.ops.declared import bind_size_sources
from tfdsl.raw_ops.attributes import convert_attribute
from tfdsl.raw_ops.definitions import Definition
from tfdsl.raw_ops.functions import trace
from tfdsl.raw_ops.inference import Inferred, Input, infer
from tfdsl.raw_ops.inputs import convert_inputs, is_variable_handle
from tfdsl.raw_ops.lowering import AttributeValues, emit, raw_op
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Shape, Symbol
from tfdsl.shapes.unranked import UNRANKED


def _convert_attributes(
    op: Definition, given: Mapping[str, Any], lists: Sequence[Sequence[Input]]
) -> tuple[dict[str, Any], dict[str, Graph]]:
    if unknown := sorted(given.keys() - op.settings.keys()):
        known = ", ".join(op.settings) or "none"
        raise TypeError(f'{op.name} has no attribute "{unknown[0]}" to set. It has {known}.')
    type_lists = [xs for arg, xs in zip(op.inputs, lists, strict=True) if arg.type_list_attr]
    default_inputs = [x.tensor for x in type_lists[0]] if len(type_lists) == 1 else None
    settings: dict[str, Any] = {}
    graphs: dict[str, Graph] = {}

    def trace_attribute(name: str, f: Any) -> Any:
        key = f"function{len(graphs)}"
        value, graphs[key] = trace(f'"{name}" of {op.name}', key, f, default_inputs)
        return value

    for name, attribute in op.settings.items():
        if name not in given and attribute.is_required:
            raise TypeError(f'{op.name} needs the attribute "{name}"')
        if name in given:
            value = convert_attribute(op.name, attribute, given[name], given.get("dtype"))
            if attribute.type == "list(func)":
                value = tuple(trace_attribute(name, f) for f in value)
            settings[name] = trace_attribute(name, value) if attribute.type == "func" else value
    return settings, graphs


def _create(tf: Any, name: str, *, op: Definition, settings: AttributeValues) -> Any:
    return emit(tf, op, (), (), (*settings, ("shared_name", name)), str)[0]


def _create_resource(op: Definition, settings: dict[str, Any], name: str | None) -> AnyTensor:
    if op.makes_variable:
        if settings["shape"] is None or None in settings["shape"]:
            raise ShapeError(f"{op.name} must be given each size (got {settings['shape']})")
        return new_variable(settings["shape"], settings["dtype"], name)
    check_not_tracing(f"a {op.name}")
    shared_name = check_name(settings.pop("shared_name", None) or None)
    create = partial(_create, op=op, settings=tuple(settings.items()))
    (((shape, dtype),),) = infer(op, (), (), (*settings.items(), ("shared_name", "handle")))
    site = context.placement.site(name or op.name)._replace(waits=0)
    stateful = Stateful(create, site, user_line(), shared_name, op.name == "VarHandleOp")
    return new_handle(stateful, shape or (), dtype)  # type: ignore[arg-type]


def _split_refs(inputs: Sequence[Input], flags: Sequence[bool]) -> tuple[list[AnyTensor], Any]:
    """Return the node's input tensors, and what its lowering needs to know about each reference."""
    tensors, refs = [], []
    for position, ((x, is_ref, _), is_variable) in enumerate(zip(inputs, flags, strict=True)):
        tensors.append(handle_of(x) if is_variable else x)
        if is_ref:
            has_initial = is_variable and stateful_of(x).initial is not None
            refs.append((position, x._dtype, x._shape, is_variable, has_initial))
    return tensors, tuple(refs)


def build_call(
    op: Definition,
    values: Sequence[Any],
    attributes: Mapping[str, Any],
    name: str | None,
    *,
    effect: bool,
) -> list[list[AnyTensor]] | ControlNode:
    """Return the tensors of each output, or a `ControlNode` if the op has no outputs."""
    lists = convert_inputs(op, values)
    settings, graphs = _convert_attributes(op, attributes, lists)
    if op.makes_variable or op.makes_handle:
        return [[_create_resource(op, settings, name)]]
    arg_lists = list(zip(op.inputs, lists, strict=True))
    counts = tuple(len(items) if arg.is_list else None for arg, items in arg_lists)
    inputs = [given for items in lists for given in items]
    groups = infer(op, inputs, counts, tuple(settings.items()))
    tensors, refs = _split_refs(inputs, [arg.is_variable for arg, xs in arg_lists for _ in xs])
    new: list[Symbol] = []

    def shape_of(inferred: Inferred) -> Shape:
        if inferred is None:
            return UNRANKED
        fresh = [data_dependent_size() for size in inferred if size is None]
        new.extend(fresh)
        return tuple(fresh.pop().size if size is None else size for size in inferred)

    found = [result for group in groups for result in group]
    results = [(shape_of(shape), dtype) for shape, dtype in found]
    params: dict[str, Any] = {"counts": counts, "settings": tuple(settings.items()), "refs": refs}
    params |= {"shapes": tuple(shape for shape, _ in found), "name": check_name(name), **graphs}
    has_effects = effect or any(graph.has_effects for graph in graphs.values())
    node = raw_op(op, has_effects, has_effects and not any(map(is_variable_handle, tensors)))
    if has_effects and not results:
        return apply_control(node, tensors, name, **params)
    outputs: Sequence[AnyTensor]
    if has_effects:
        outputs = apply_rendered(node, tensors, results, name, **params)
    else:
        outputs = apply_many(node, tensors, results, **params)
    bind_size_sources(outputs, new)
    remaining = iter(outputs if effect else map(expr, outputs))
    return [[next(remaining) for _ in group] for group in groups]


def pack_outputs(op: Definition, built: list[list[AnyTensor]] | ControlNode) -> Any:
    """Pack each output as a tensor, a list or a `ListOf`, and several outputs as a tuple."""
    if isinstance(built, ControlNode):
        return built
    parts = [
        ListOf(*group) if arg.type_list_attr else group if arg.number_attr else group[0]
        for arg, group in zip(op.outputs, built, strict=True)
    ]
    return parts[0] if len(parts) == 1 else tuple(parts)


def make_wrapper(op: Definition) -> Callable[..., Any]:
    parameters = [Parameter(arg.name, Parameter.POSITIONAL_OR_KEYWORD) for arg in op.inputs]
    parameters += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if a.is_required else ...)
        for name, a in op.settings.items()
    ]
    signature = Signature([*parameters, Parameter("name", Parameter.KEYWORD_ONLY, default=None)])

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{op.name}() {error}") from None
        values, name = [given.pop(arg.name) for arg in op.inputs], given.pop("name", None)
        return pack_outputs(op, build_call(op, values, given, name, effect=op.is_effect))

    call.__name__ = call.__qualname__ = op.name
    call.__module__ = "tfdsl.raw"
    sort = "effect" if op.is_effect else "pure op"
    call.__doc__ = f"TensorFlow's {sort} {op.name}. `tf.raw_ops.{op.name}` describes it."
    call.__signature__ = signature  # type: ignore[attr-defined]
    return public(call)
