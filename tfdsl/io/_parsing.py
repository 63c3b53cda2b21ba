"""Parses `Example`s with TensorFlow's ops, and rejects the same records as `_examples.py` does.

The errors here are terse. A reader explains one by parsing that record again in Python.
"""

from typing import Any

from tfdsl.core.dtypes import Bool
from tfdsl.io._features import FeatureSpec
from tfdsl.runtime.backend.loader import tensorflow

_STORED = {"int64_list": "int64", "float_list": "float32", "bytes_list": "string"}
# The way from a `SequenceExample` to the names in it. Its context is encoded as an `Example` is.
_CONTEXT = ("SequenceExample", "context"), ("Features", "feature"), ("Features.FeatureEntry", "key")
_LISTS = (
    ("SequenceExample", "feature_lists"),
    ("FeatureLists", "feature_list"),
    ("FeatureLists.FeatureListEntry", "key"),
)


def is_fixed(layout: dict[str, FeatureSpec]) -> bool:
    """Whether `parse` can take a whole batch of records."""
    return not any(spec.sequence or -1 in spec.shape for spec in layout.values())


def _describe(spec: FeatureSpec) -> Any:
    io, dtype = tensorflow().io, _STORED[spec.kind]
    if spec.sequence:
        return io.FixedLenSequenceFeature(spec.shape[1:], dtype, allow_missing=True)
    if -1 in spec.shape:
        return io.VarLenFeature(dtype)
    default = spec.default
    if default is not None:
        default = default.astype(object if dtype == "string" else dtype)
    return io.FixedLenFeature(spec.shape, dtype, default)


def _has_feature(serialized: Any, spec: FeatureSpec) -> Any:
    tf, found = tensorflow(), serialized
    for message, name in _LISTS if spec.sequence else _CONTEXT:
        found = tf.io.decode_proto(found, f"tensorflow.{message}", [name], [tf.string])[1][0]
    return tf.reduce_any(found == spec.name)


def _require(condition: Any, x: Any, problem: str) -> Any:
    tf = tensorflow()
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[problem])]):
        return tf.identity(x)


def _convert(x: Any, spec: FeatureSpec) -> Any:
    tf, dtype = tensorflow(), spec.form.dtype
    if x.dtype.name == dtype.name:
        return x
    y = tf.cast(x, dtype.name)
    if x.dtype.is_floating:
        fits = tf.math.is_finite(x) == tf.math.is_finite(tf.cast(y, x.dtype))
    else:
        fits = tf.cast(y, x.dtype) == x
        fits = fits & (x >= 0) if dtype is Bool or y.dtype.is_unsigned else fits
    return _require(tf.reduce_all(fits), y, f'"{spec.name}" does not fit {dtype}')


def _shape_values(serialized: Any, x: Any, spec: FeatureSpec) -> Any:
    """Finish a feature that TensorFlow reads as an empty list if it is absent."""
    tf = tensorflow()
    x = x if spec.sequence else x.values
    is_empty = tf.size(x) == 0
    if spec.default is None:
        is_found = tf.cond(is_empty, lambda: _has_feature(serialized, spec), lambda: True)
        x = _require(is_found, x, f'"{spec.name}" is absent')
        return tf.reshape(x, spec.shape)

    def is_in_place() -> Any:
        other = spec._replace(sequence=not spec.sequence)
        return _has_feature(serialized, spec) | ~_has_feature(serialized, other)

    # A default must not hide a wrong `sequence=`.
    x = _require(tf.cond(is_empty, is_in_place, lambda: True), x, f'"{spec.name}" is misplaced')
    if -1 not in spec.shape:
        steps, default = x, tf.constant(_describe(spec._replace(sequence=False)).default_value)
        x = tf.cond(_has_feature(serialized, spec), lambda: steps, lambda: default)
    return tf.reshape(x, spec.shape)


def parse(serialized: Any, layout: dict[str, FeatureSpec]) -> dict[str, Any]:
    """Parse one record into a tensor for each field."""
    io = tensorflow().io
    context, lists = (
        {spec.name: _describe(spec) for spec in layout.values() if spec.sequence == is_list}
        for is_list in (False, True)
    )
    if lists:
        found = io.parse_single_sequence_example(serialized, context, lists)
    else:
        found = (io.parse_example(serialized, context),)
    fields = {}
    for name, spec in layout.items():
        x = found[spec.sequence][spec.name]
        is_list = spec.sequence or -1 in spec.shape
        fields[name] = _convert(_shape_values(serialized, x, spec) if is_list else x, spec)
    return fields
