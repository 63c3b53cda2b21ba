"""Registers each exported op as its own model: the plugin calls the op to apply its rule."""

import inspect

import tfdsl as td
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.domain.values import UNKNOWN, FixedSeq, Value
from tfdsl.mypy.models import layers
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.registry import MODELS, known_shape, model
from tfdsl.mypy.semantics.rules import apply_op, rule

# The plugin must not call these, which are not ops. It checks calls against their signatures.
_NOT_OPS: set[object] = {
    *(td.add_initializer, td.colocate_with, td.control_dependencies, td.device, td.group),
    *(td.name_scope, td.no_op, td.variables, td.build_op, td.pure_op),
    *(td.describe, td.devices, td.dims, td.to_device),
    *(td.can_cast, td.finfo, td.from_dlpack, td.iinfo, td.isdtype, td.result_type),
    *layers.NOT_OPS,
}


@model(td.broadcast_shapes)
def _broadcast_shapes(frame: Frame, shapes: tuple[Value, ...]) -> Value:
    if not shapes:
        return FixedSeq(())
    arrays = [apply_op(frame, td.zeros, shape) for shape in shapes]
    results = apply_op(frame, td.broadcast_arrays, *arrays)
    shape = known_shape(frame, results.items[0]) if isinstance(results, FixedSeq) else None
    return UNKNOWN if shape is None else FixedSeq(shape)


for _namespace in (td, td.nn, td.random, td.linalg, td.fft, td.special, td.signal):
    for _export in map(vars(_namespace).get, _namespace.__all__):
        if inspect.isfunction(_export) and _export not in _NOT_OPS:
            # A model written with `@model` takes precedence.
            MODELS.setdefault(fullname(_export), rule(_export))
