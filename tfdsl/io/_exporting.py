"""Exports a typed function: as a SavedModel, a `FunctionDef` or StableHLO."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tfdsl.core.annotations.namespaces import signature_of
from tfdsl.core.dtypes import Inexact
from tfdsl.core.ir.nodes import Node, user_line
from tfdsl.core.ir.ops import DATA
from tfdsl.core.ir.resources import is_handle
from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees.flatten import LEAF_TYPES, flatten, replace_at, unflatten
from tfdsl.effects.variables import build_read
from tfdsl.io._files import PathLike, parse_path, tf_error_reason
from tfdsl.io._inlining import Inlinable, constant, input_specs, is_output
from tfdsl.io._naming import collect_entries, reject_hidden_entries
from tfdsl.io._saved_models import write_saved_model
from tfdsl.ops.inputs import asarray
from tfdsl.runtime.backend.internals import private_api
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.run import compute, device_tensor
from tfdsl.transforms.backward import gradients_for, is_float
from tfdsl.transforms.pullbacks import CUSTOM_GRADIENT


def _split_arguments(f: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    kinds = {name: p.kind for name, p in signature_of(f).parameters.items()}
    named = {n: x for n, x in values.items() if kinds[n] is inspect.Parameter.KEYWORD_ONLY}
    return tuple(x for name, x in values.items() if name not in named), named


def _named_outputs(tree: Any) -> dict[str, Any]:
    found = collect_entries(tree, ".")
    others = {n: e for n, e in found.items() if not tensorflow().is_tensor(e.value)}
    reject_hidden_entries("export", others)
    return {name: e.value for name, e in found.items() if is_output(name, e.value)}


class _Weights:
    """Holds data in `tf.Variable`s, so that it does not count toward the size limit of a graph."""

    def __init__(self) -> None:
        self.variables: dict[Node, Any] = {}

    def prepare(self, arguments: Iterable[AnyTensor]) -> None:
        for x in arguments:
            if x._node in self.variables:
                continue
            if is_handle(x):
                self.variables[x._node] = _copy_variable(x)
            elif x._node.op is DATA and x._shape and issubclass(x._dtype, Inexact):
                self.variables[x._node] = tensorflow().Variable(device_tensor(x))

    def __call__(self, x: AnyTensor) -> Any:
        if x._node not in self.variables:
            return constant(x)
        variable = self.variables[x._node]
        return variable.handle if is_handle(x) else variable.read_value()


def _copy_variable(handle: AnyTensor) -> Any:
    stateful = handle._node.payload
    if stateful.traits is None:
        raise TypeError(f"Cannot export the queue or table made at {stateful.where}")
    value = device_tensor(compute([build_read(stateful)])[0])
    return tensorflow().Variable(value, **stateful.traits.options(tensorflow()))


def _resources(function: Any) -> list[Any]:
    """The variables and tables that `function` uses, including those of imported code."""
    owners = (getattr(x, "_parent_trackable", lambda: None)() for x in function.captured_inputs)
    return [*function.variables, *(owner for owner in owners if owner is not None)]


def export_saved_model(
    path: PathLike, signatures: Callable[..., Any] | Mapping[str, Callable[..., Any]], /
) -> None:
    """Write a SavedModel. `signatures` maps names to functions, or is just "serving_default".

    Named sizes in a function's annotations are dynamic. Data that it closes over becomes variables.
    An earlier export at `path` is replaced, and any other files in its folder are kept.

    >>> w = td.ones((3, 2))
    >>> def predict(x: Annotated[F32, "n 3"]) -> Annotated[F32, "n 2"]:
    ...     return x @ w
    >>> td.io.export_saved_model(folder / "served", predict)
    """
    tf, weights, target = tensorflow(), _Weights(), parse_path(path).resolve()

    def concrete(f: Callable[..., Any]) -> Any:
        specs = input_specs(f)
        traced = Inlinable(f, _split_arguments(f, specs), only_tensors=True)
        weights.prepare(traced.captured.arguments)

        def body(**given: Any) -> dict[str, Any]:
            return _named_outputs(traced([given[name] for name in specs], weights))

        return tf.function(body, autograph=False).get_concrete_function(**specs)

    named = signatures if isinstance(signatures, Mapping) else {"serving_default": signatures}
    functions, root = {name: concrete(f) for name, f in named.items()}, tf.Module()
    held = [*weights.variables.values(), *(x for f in functions.values() for x in _resources(f))]
    root.weights = list({id(x): x for x in held}.values())
    write_saved_model(target, lambda temp: tf.saved_model.save(root, temp, signatures=functions))


def strip_python_gradients(nodes: Any) -> None:
    """These attributes name gradients that only this process has registered."""
    for node in nodes:
        if "_gradient_op_type" in node.attr:
            del node.attr["_gradient_op_type"]


def export_function(f: Callable[..., Any], name: str, /) -> Any:
    """A `FunctionDefLibrary` that has `f` under `name`. What it closes over becomes constants.

    If `f` uses a custom gradient, the library also has `name_gradient` and a `GradientDef` for it.

    >>> def double(x: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
    ...     return 2 * x
    >>> td.io.export_function(double, "Double").function[0].signature.name
    'Double'
    """
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
        raise ValueError(f"The name of a function must be an ASCII identifier (got {name!r})")
    tf, specs = tensorflow(), input_specs(f)
    traced = Inlinable(f, _split_arguments(f, specs), only_tensors=True)

    def forward(*xs: Any) -> list[Any]:
        return list(_named_outputs(traced(xs, constant)).values())

    def backward(*given: Any) -> list[Any]:
        xs, cotangents = list(given[: len(specs)]), given[len(specs) :]
        pairs = [(y, g) for y, g in zip(forward(*xs), cotangents, strict=True) if is_float(y)]
        return gradients_for(tf, [y for y, _ in pairs], xs, [g for _, g in pairs])

    library = private_api("FunctionDefLibrary")()

    def add(body: Any, inputs: list[Any], function_name: str) -> Any:
        function = tf.function(body, autograph=False).get_concrete_function(*inputs)
        library.function.append(function.function_def)
        library.function[-1].signature.name = function_name
        known = {each.signature.name for each in library.function}
        inner = function.graph.as_graph_def().library.function
        library.function.extend(each for each in inner if each.signature.name not in known)
        return function

    outputs = add(forward, list(specs.values()), name).outputs
    if any(step.op is CUSTOM_GRADIENT for step in traced.captured.graph.all_steps()):
        cotangents = [tf.TensorSpec(y.shape, y.dtype) for y in outputs]
        add(backward, [*specs.values(), *cotangents], f"{name}_gradient")
        library.gradient.add(function_name=name, gradient_func=f"{name}_gradient")
    for function in library.function:
        strip_python_gradients(function.node_def)
    return library


def _use_full_precision(module: str) -> str:
    """At the default precision, a GPU rounds the operands of a float32 product to TF32.

    The reader of a module cannot turn that off, and TensorFlow's switch is for the whole process.
    """
    products = module.replace("precision = [DEFAULT, DEFAULT]", "precision = [HIGHEST, HIGHEST]")
    return products.replace("#stablehlo<precision DEFAULT>", "#stablehlo<precision HIGHEST>")


def export_stablehlo(f: Callable[..., Any], /, *args: object, **kwargs: object) -> str:
    """The text of a StableHLO module for `f`, at the shapes of these arguments.

    Its `main` takes their leaves in order. StableHLO has no assertions, so checks are dropped.
    Products and convolutions ask for the full precision of their dtype.

    >>> "stablehlo.sine" in td.io.export_stablehlo(td.sin, td.ones(3))
    True
    """
    tf, (leaves, structure) = tensorflow(), flatten((args, kwargs))
    positions = [i for i, leaf in enumerate(leaves) if isinstance(leaf, LEAF_TYPES)]
    tensors = [asarray(leaves[i]) for i in positions]

    def main(*xs: Any) -> list[Any]:
        arguments = unflatten(structure, replace_at(leaves, positions, xs))
        traced = Inlinable(f, arguments, only_tensors=True)
        return list(_named_outputs(traced(xs, constant, xla=True)).values())

    specs = [tf.TensorSpec(x.shape, x.dtype.name) for x in tensors]
    compiled = tf.function(main, autograph=False, jit_compile=True)
    ir = compiled.experimental_get_compiler_ir(*specs)
    try:
        return _use_full_precision(str(ir(stage="stablehlo")))
    except (ValueError, tf.errors.OpError) as error:
        raise RunError(
            f"{user_line()}: XLA cannot compile this: {tf_error_reason(error)}"
        ) from None
