"""Imports a `GraphDef`. Each requested tensor becomes one op, made of the nodes that it needs."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from tfdsl.core.dtypes import AnyDType, D, as_dtype
from tfdsl.core.ir.effects import ControlNode
from tfdsl.core.ir.traversal import toposort
from tfdsl.core.kinds import Ref
from tfdsl.core.operands import tensor as as_tensor
from tfdsl.core.tensor import AnyTensor, Of, Tensor
from tfdsl.effects.building import group
from tfdsl.effects.variables import handle_of, new_variable
from tfdsl.io._files import FormatError, tf_error_reason
from tfdsl.io._foreign import ForeignOp, spec_of
from tfdsl.io._identify import META_FILE
from tfdsl.io._importing import explain_source, read_graph, uniquify_functions
from tfdsl.ops.declared import conform
from tfdsl.raw_ops.quantized import BY_NAME
from tfdsl.runtime.backend.internals import private_api
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.grammar import parse
from tfdsl.shapes.text import show

_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")


class ImportedGraph:
    """A TensorFlow graph whose tensors are looked up by name. `import_graph` returns one."""

    __module__ = "tfdsl.io"

    def __init__(self, source: Any, variable_defs: Iterable[Any] = ()) -> None:
        tf = self._tf = tensorflow()
        definition, stored_defs = read_graph(source)
        self._definition = uniquify_functions(definition)
        self._nodes = {node.name: node for node in self._definition.node}
        try:
            if not self._nodes:
                raise ValueError("it has no nodes")
            with tf.Graph().as_default() as self._graph:
                tf.graph_util.import_graph_def(self._definition, name="")
            for function in self._definition.library.function:
                private_api("context")().add_function_def(function)
        except (ValueError, tf.errors.OpError) as error:
            subject = source if isinstance(source, str | os.PathLike) else "the graph"
            cause = explain_source(source, tf_error_reason(error), META_FILE)
            raise FormatError(f"Cannot import {subject}: {cause}") from None
        self._variable_defs = {
            each.variable_name.partition(":")[0]: each for each in (*stored_defs, *variable_defs)
        }
        self._variables: dict[str, Any] = {}
        self._ops: dict[Any, ForeignOp] = {}

    @property
    def names(self) -> list[str]:
        """The names of the graph's nodes."""
        return list(self._nodes)

    def _operation(self, name: str) -> Any:
        if name not in self._nodes:
            close = difflib.get_close_matches(name, self._nodes, 1)
            hint = f'. Did you mean "{close[0]}"?' if close else ""
            raise LookupError(f'The graph has no node "{name}"{hint}')
        return self._graph.get_operation_by_name(name)

    def _output(self, name: str) -> Any:
        node, _, number = name.partition(":")
        outputs = self._operation(node).outputs
        if not (number or "0").isdigit() or int(number or 0) >= len(outputs):
            raise LookupError(
                f'The graph has no tensor "{name}": that node has {len(outputs)} outputs'
            )
        return outputs[int(number or 0)]

    def variable(self, name: str, /) -> Tensor[Ref, Any]:
        """The variable for a node. Its initial value comes from the graph's own initializer."""
        name = name.removesuffix(":0")
        if name not in self._variables:
            op = self._operation(name)
            if op.type not in _VARIABLES:
                raise TypeError(f'"{name}" is not a variable, but a {op.type}')
            self._variables[name] = None
            try:
                self._variables[name] = self._new_variable(op)
            except BaseException:
                del self._variables[name]
                raise
        if self._variables[name] is None:
            raise FormatError(f'The initial value of the variable "{name}" depends on itself')
        return self._variables[name]  # type: ignore[no-any-return]

    @property
    def variables(self) -> dict[str, Tensor[Ref, Any]]:
        """Each variable by the name of its node, which `td.io.restore` uses as its key."""
        return {n: self.variable(n) for n, node in self._nodes.items() if node.op in _VARIABLES}

    def _new_variable(self, op: Any) -> Any:
        tf, options = self._tf, {}
        first = f"{op.name}/Assign"
        if definition := self._variable_defs.get(op.name):
            first = definition.initializer_name
            synchronization = tf.VariableSynchronization(definition.synchronization)
            options = {
                "trainable": definition.trainable,
                "synchronization": synchronization.name.lower(),
                "aggregation": tf.VariableAggregation(definition.aggregation).name.lower(),
            }
        dtype, shape = BY_NAME[op.get_attr("dtype").name], tf.TensorShape(op.get_attr("shape"))
        initial, sizes = None, shape.as_list() if shape.is_fully_defined() else None
        if first in self._nodes and self._nodes[first].op in ("Assign", "AssignVariableOp"):
            source = self._operation(first).inputs[1]
            sizes = source.shape.as_list() if source.shape.is_fully_defined() else sizes
            # A variable that is initialized from a placeholder has no initial value here.
            if sizes is not None and not self._dependencies([source.op], {})[2]:
                initial = self.tensor(source.name, " ".join(map(str, sizes)), dtype)
        if sizes is None:
            raise ShapeError(f'The variable "{op.name}" must have a fixed shape (got {shape})')
        return new_variable(tuple(sizes), dtype, op.name, initial, **options)

    def _dependencies(
        self, roots: list[Any], fed: Mapping[str, Any]
    ) -> tuple[set[str], list[Any], list[str]]:
        """The nodes that `roots` need, the variables among them, and the unfed placeholders."""
        found = toposort(
            roots, lambda op: [*(x.op for x in op.inputs if x.name not in fed), *op.control_inputs]
        )
        unfed = [op.name for op in found if op.type in ("Placeholder", "PlaceholderV2")]
        return {op.name for op in found}, [op for op in found if op.type in _VARIABLES], unfed

    def _check_input(self, name: str, value: Any) -> tuple[str, AnyTensor]:
        wanted, x = self._output(name), as_tensor("tensor", value)
        dtype = BY_NAME[wanted.dtype.base_dtype.name]
        if x._dtype is not dtype:
            raise DTypeError(f'The input "{name}" must have dtype {dtype} (got {x._dtype})')
        if not wanted.shape.is_compatible_with(spec_of(x).shape):
            raise ShapeError(
                f'The input "{name}" must have shape {wanted.shape} (got {show(x._shape)})'
            )
        return wanted.name, x

    def _apply(self, root: Any, inputs: Mapping[str, Any]) -> AnyTensor:
        is_tensor = self._tf.is_tensor(root)
        fed = dict(self._check_input(name, value) for name, value in inputs.items())
        if is_tensor and root.name in fed:
            return fed[root.name]
        nodes, variables, unfed = self._dependencies([root.op if is_tensor else root], fed)
        if unfed:
            raise ValueError(
                f'"{root.name}" needs the placeholders {sorted(unfed)}. Pass them as inputs.'
            )
        for op in variables:
            fed |= self._variable_feeds(op, nodes)
        if is_tensor and root.name in fed:
            return fed[root.name]
        nodes = self._dependencies([root.op if is_tensor else root], fed)[0]
        key = (root.name, *((name, spec_of(x)) for name, x in fed.items()))
        if key not in self._ops:
            body = self._build_body(root.name, nodes, list(fed))
            try:
                self._ops[key] = ForeignOp(root.name, body, list(map(spec_of, fed.values())))
            except ValueError as error:
                raise ShapeError(
                    f'Cannot compute "{root.name}" from these inputs: {tf_error_reason(error)}'
                ) from None
        result: AnyTensor = self._ops[key].apply(list(fed.values()))
        return result

    def _variable_feeds(self, op: Any, nodes: set[str]) -> dict[str, AnyTensor]:
        """The feeds that replace a variable. If only read, its value is fed, so gradients flow."""
        ref, (output,) = self.variable(op.name), op.outputs
        users = [user for user in output.consumers() if user.name in nodes]
        if op.type == "VarHandleOp":
            if users and all(u.type == "ReadVariableOp" and not u.control_inputs for u in users):
                return {user.outputs[0].name: ref for user in users}
            return {output.name: handle_of(ref)}
        for user in users:
            if any(arg.is_ref for arg in user.op_def.input_arg):
                raise TypeError(
                    f'"{user.name}" changes "{op.name}", a TF1 reference variable, which an '
                    "imported graph can only read.\nChange it with td.assign."
                )
        return {output.name: ref}

    def _build_body(self, root: str, nodes: set[str], fed: list[str]) -> Any:
        tf, whole = self._tf, self._definition
        part = tf.compat.v1.GraphDef(library=whole.library, versions=whole.versions)
        renamed = {name: f"tfdsl_input_{i}" for i, name in enumerate(fed)}
        for name, new in renamed.items():
            dtype = self._output(name).dtype.base_dtype.as_datatype_enum
            part.node.add(name=new, op="Placeholder").attr["dtype"].type = dtype
        for node in (node for node in whole.node if node.name in nodes):
            part.node.append(node)
            copy = part.node[-1]
            copy.input[:] = [renamed.get(x if ":" in x else f"{x}:0", x) for x in node.input]
            # Drop the devices of another machine, and colocation with nodes that may be absent.
            copy.device = ""
            copy.attr.pop("_class", None)

        def body(*values: Any) -> Any:
            given = dict(zip(renamed.values(), values, strict=True))
            (found,) = tf.graph_util.import_graph_def(part, given, [root])
            with tf.control_dependencies([found]):
                return tf.identity(found if tf.is_tensor(found) else True)

        return body

    def tensor(
        self, name: str, shape: str, dtype: type[D], /, inputs: Mapping[str, Of[Any]] = {}
    ) -> Of[D]:
        """The tensor "node" or "node:1", checked against `shape` and `dtype`.

        `inputs` maps the names of placeholders, or of other tensors, to their replacements.
        """
        output = self._output(name)
        found: AnyDType = BY_NAME[output.dtype.base_dtype.name]
        if as_dtype(dtype) is not found:
            raise DTypeError(f'The tensor "{name}" has dtype {found}, not {dtype}')
        subject = Subject(f'The tensor "{name}"')
        return conform(self._apply(output, inputs), parse(shape), Binding(), subject)

    def effect(self, name: str, /, inputs: Mapping[str, Of[Any]] = {}) -> ControlNode:
        """An effect that runs a node, such as a training step. `inputs` is as for `tensor`."""
        return group(self._apply(self._operation(name), inputs))


def import_graph(source: Any, /, *, variable_defs: Iterable[Any] = ()) -> ImportedGraph:
    """Import a `GraphDef` or a `MetaGraphDef`, or a binary or text file of either.

    `variable_defs` are `VariableDef`s, which give the variables' initializers and options. A
    `.meta` file has its own, and `td.io.restore(prefix, graph.variables)` loads its weights.

    >>> graph = td.io.import_graph(td.io.export_graph({"product": td.asarray(5) * 10}))
    >>> int(graph.tensor("product", "", td.Int32))
    50
    """
    return ImportedGraph(source, variable_defs)
