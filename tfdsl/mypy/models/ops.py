"""Registers each exported op as its own model: the plugin calls the op to apply its rule."""

import inspect

import tfdsl as td
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.models import layers
from tfdsl.mypy.semantics.registry import MODELS
from tfdsl.mypy.semantics.rules import rule

# The plugin must not call these, which are not ops. It checks calls against their signatures.
_NOT_OPS: set[object] = {
    *(td.add_initializer, td.colocate_with, td.control_dependencies, td.device, td.group),
    *(td.name_scope, td.no_op, td.variables, td.build_op, td.pure_op),
    *(td.describe, td.devices, td.dims, td.to_device),
    *layers.NOT_OPS,
}

for _namespace in (td, td.nn, td.random, td.linalg, td.fft):
    for _export in map(vars(_namespace).get, _namespace.__all__):
        if inspect.isfunction(_export) and _export not in _NOT_OPS:
            # A model written with `@model` takes precedence.
            MODELS.setdefault(fullname(_export), rule(_export))
