"""Exports expressions as a `GraphDef`, and variables as `VariableDef`s that refer to it."""

from typing import Any

from tfdsl.core.ir.effects import Effect, unwrap_token
from tfdsl.core.ir.graph import capture
from tfdsl.core.ir.ops import PLACEHOLDER
from tfdsl.core.ir.rendering import check_name
from tfdsl.core.ir.resources import Stateful, is_handle, stateful_of
from tfdsl.core.tensor import AnyTensor, Tensor
from tfdsl.effects.variables import check_variable
from tfdsl.io._exporting import strip_python_gradients
from tfdsl.io._inlining import as_output, constant, inline, is_output
from tfdsl.io._naming import Partitioned, collect_entries, reject_hidden_entries
from tfdsl.ops.declared import static_sizes
from tfdsl.runtime.backend.internals import private_api
from tfdsl.runtime.backend.loader import tensorflow


def _variable_name(stateful: Stateful) -> str:
    return stateful.site.scope + (stateful.site.name or f"variable_{stateful.serial}")


class _Exporter:
    def __init__(self) -> None:
        self._tf = tensorflow()
        self._placeholders: dict[AnyTensor, Any] = {}
        self._handles: dict[Stateful, Any] = {}
        self.initializers: list[Any] = []

    def placeholder(self, x: AnyTensor, name: str | None) -> None:
        if all(x._node is not known._node for known in self._placeholders):
            shape = static_sizes(x._shape)
            self._placeholders[x] = self._tf.compat.v1.placeholder(x.dtype.name, shape, name)

    def lower(self, tensors: list[AnyTensor]) -> list[Any]:
        captured = capture(tensors)
        for x in captured.arguments:
            if x._node.op is PLACEHOLDER:
                self.placeholder(x, "input")
        return inline(captured, self._placeholders, self._supply)

    def _supply(self, x: AnyTensor) -> Any:
        if not is_handle(x):
            return constant(x)
        stateful = x._node.payload
        if stateful not in self._handles:
            with self._tf.device(stateful.site.device):
                self._handles[stateful] = self._variable(stateful)
        return self._handles[stateful]

    def _variable(self, stateful: Stateful) -> Any:
        ops, name, traits = self._tf.raw_ops, _variable_name(stateful), stateful.traits
        if traits is None:
            return stateful.create(self._tf, stateful.shared_name or name)
        dtype = traits.dtype.name
        handle = ops.VarHandleOp(dtype=dtype, shape=traits.shape, shared_name=name, name=name)
        if handle.op.name != name:
            raise ValueError(
                f'The variable made at {stateful.where} shares its name "{name}" with another node'
            )
        ops.ReadVariableOp(resource=handle, dtype=dtype, name=f"{name}/Read")
        if stateful.initial is not None:
            with self._tf.control_dependencies(self.initializers):
                first = self._tf.identity(self.lower([stateful.initial])[0], f"{name}/Initial")
            assignment = ops.AssignVariableOp(resource=handle, value=first, name=f"{name}/Assign")
            self.initializers.append(assignment)
        return handle


def export_graph(outputs: object, /, inputs: object = None) -> Any:
    """Export a tree of expressions as a `GraphDef`. Each output is named after its path.

    `inputs` is a tree of placeholders, which are also named after their paths. Data becomes
    constants. If there are variables, the op "init" initializes them.

    >>> x = td.placeholder("n 2", td.Float32)
    >>> graph = td.io.export_graph({"total": td.sum(x)}, inputs={"x": x})
    >>> graph.node[0].name, graph.node[-1].name
    ('x', 'total')
    """
    tf = tensorflow()
    entries = collect_entries(outputs, "/")
    found = {n: e._replace(value=unwrap_token(e.value)) for n, e in entries.items()}
    reject_hidden_entries("export", found)
    converted = {name: as_output(e.value) for name, e in found.items()}
    wanted = {name: x for name, x in converted.items() if is_output(name, x)}
    given = {} if inputs is None else {n: e.value for n, e in collect_entries(inputs, "/").items()}
    if not wanted:
        raise TypeError(f"export_graph takes a tree of tensors or effects (got {outputs!r})")
    with tf.Graph().as_default() as graph:
        exporter = _Exporter()
        for name, x in given.items():
            if not isinstance(x, Tensor) or x._node.op is not PLACEHOLDER:
                raise TypeError(f'The input "{name}" must be a placeholder (got {x!r})')
            exporter.placeholder(x, check_name(name))
        # Reserve these names. TensorFlow would give them to other nodes, and it ignores their case.
        for name in (*wanted, "init"):
            if graph.unique_name(check_name(name)) != name:
                raise ValueError(f'The name "{name}" is taken (TensorFlow ignores case)')
        for (name, x), y in zip(wanted.items(), exporter.lower(list(wanted.values())), strict=True):
            if x._dtype is Effect:
                tf.group(y, name=f"{name}/")
            else:
                tf.identity(y, f"{name}/")
        if exporter.initializers:
            tf.group(exporter.initializers, name="init/")
    result = graph.as_graph_def()
    for nodes in (result.node, *(function.node_def for function in result.library.function)):
        strip_python_gradients(nodes)
    return result


def variable_defs(variables: object, /) -> list[Any]:
    """A `VariableDef` for each variable in a tree, which names its nodes in an exported graph.

    Each part of a `Partitioned` has a `SaveSliceInfoDef`, named after its path in the tree.

    >>> td.io.variable_defs(td.variable(0.0, name="w"))[0].initializer_name
    'w/Assign'
    """
    defs, named = [], collect_entries(variables, "/")
    reject_hidden_entries("describe", named)
    for name, value, _ in named.values():
        if isinstance(value, Partitioned):
            shape, starts = value._blocks()
            for start, part in zip(starts, value.parts, strict=True):
                info = {"full_name": name, "full_shape": shape, "var_offset": start}
                info["var_shape"] = part.shape
                defs.append(_variable_def(part, save_slice_info_def=info))
        elif isinstance(value, Tensor):
            defs.append(_variable_def(value))
    return defs


def _variable_def(ref: AnyTensor, **fields: Any) -> Any:
    stateful = stateful_of(check_variable("td.io.variable_defs", ref))
    assert stateful.traits is not None
    name, options = _variable_name(stateful), stateful.traits.options(tensorflow())
    if stateful.initial is not None:
        fields |= {"initializer_name": f"{name}/Assign", "initial_value_name": f"{name}/Initial:0"}
    return private_api("VariableDef")(
        variable_name=f"{name}:0",
        snapshot_name=f"{name}/Read:0",
        is_resource=True,
        **{key: getattr(value, "value", value) for key, value in options.items()},
        **fields,
    )
