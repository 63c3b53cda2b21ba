"""TFRecord files of `tf.train.Example`, with one feature for each field of a record."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, Literal, TypeVar

from tfdsl.core.dtypes import Bool, Float32, Int64
from tfdsl.core.host import to_array
from tfdsl.core.operands import from_host
from tfdsl.core.records import checked_record
from tfdsl.core.tensor import AnyTensor
from tfdsl.io._features import FeatureSpec, get_layout
from tfdsl.io._files import FormatError, PathLike
from tfdsl.io._records import scan_records, write_records
from tfdsl.io._shards import Files, list_shards
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.run import run
from tfdsl.shapes.errors import RuleError

T = TypeVar("T")


def _read_values(feature: Any, spec: FeatureSpec, location: str) -> list[Any]:
    if (found := feature.WhichOneof("kind")) not in (spec.kind, None):
        raise FormatError(f'{location}: "{spec.name}" must be a {spec.kind} (got a {found})')
    return list(getattr(feature, spec.kind).value)


def _read_steps(steps: Any, spec: FeatureSpec, location: str) -> list[Any]:
    values, count = [], math.prod(spec.shape[1:])
    for number, step in enumerate(steps):
        values += (found := _read_values(step, spec, location))
        if len(found) != count:
            raise FormatError(
                f'{location}: "{spec.name}" must be {spec.form.pattern}, with {count} values in '
                f"each step (got {len(found)} in step {number})"
            )
    return values


def _read_field(example: Any, spec: FeatureSpec, location: str) -> AnyTensor:
    context, lists = example.context.feature, example.feature_lists.feature_list
    features, others = (lists, context) if spec.sequence else (context, lists)
    feature, form = features.get(spec.name), spec.form
    # As in TensorFlow, a feature that has no list at all takes the default too.
    is_blank = feature is None or not (spec.sequence or feature.WhichOneof("kind"))
    is_misplaced = feature is None and spec.name in others and (spec.sequence or -1 in spec.shape)
    if is_blank and spec.default is not None and not is_misplaced:
        return from_host(spec.default, form.dtype)
    if feature is None:
        advice = f"It has {sorted(features)}."
        if spec.name in others:
            advice = f"To read the one it has, use td.io.Feature(sequence={not spec.sequence})."
        kind = "feature list" if spec.sequence else "feature"
        raise FormatError(f'{location} has no {kind} "{spec.name}". {advice}')
    if spec.sequence:
        values = _read_steps(feature.feature, spec, location)
    else:
        values = _read_values(feature, spec, location)
    try:
        if form.dtype is Bool and set(values) <= {0, 1}:
            values = list(map(bool, values))
        return from_host(to_array(values, form.dtype)[0].reshape(spec.shape), form.dtype)
    except (RuleError, ValueError) as error:
        raise FormatError(f'{location}: "{spec.name}" must be {form.pattern}: {error}') from None


def parse_example(
    content: bytes, record: type[T], layout: dict[str, FeatureSpec], location: str
) -> T:
    from google.protobuf.message import DecodeError

    try:
        # An `Example` is encoded as a `SequenceExample` that has only a context.
        example = tensorflow().train.SequenceExample.FromString(content)
    except DecodeError:
        raise FormatError(f"{location} is not an Example") from None
    fields = {name: _read_field(example, spec, location) for name, spec in layout.items()}
    try:
        return checked_record(record, fields)
    except RuleError as error:
        raise FormatError(f"{location}: {error}") from None


def read_examples(path: Files, record: type[T], /) -> Iterator[T]:
    """Yield each `Example` in TFRecord files as a `record` instance, checking dtypes and shapes.

    `path` is a path or a pattern such as `"train-*"`, or a list of them. A `Feature` in a field's
    annotation gives it another name or a default, or reads it from a `SequenceExample`.

    >>> @frozen
    ... class Review:
    ...     words: Annotated[I32, "t"]
    ...     stars: Annotated[F32, ""]
    >>> td.io.write_examples(folder / "reviews", [Review(td.arange(3), td.asarray(4.5))])
    >>> next(td.io.read_examples(folder / "reviews", Review)).words.numpy()
    array([0, 1, 2], dtype=int32)
    """
    layout = get_layout(record)
    for shard in list_shards(path):
        for stored in scan_records(shard):
            assert stored.content is not None
            yield parse_example(stored.content, record, layout, f"{shard}: record {stored.number}")


def _write_values(feature: Any, values: Any, kind: str) -> None:
    if kind != "bytes_list":
        values = to_array(values, Int64 if kind == "int64_list" else Float32)[0]
    getattr(feature, kind).value.extend(values.ravel().tolist())


def _serialize(record: Any, layout: dict[str, FeatureSpec]) -> bytes:
    example = tensorflow().train.SequenceExample()
    computed = run(record)
    fields = run({name: getattr(computed, name) for name in layout})
    checked_record(type(record), fields)
    for name, spec in layout.items():
        values = fields[name].numpy()
        if spec.sequence:
            steps = example.feature_lists.feature_list[spec.name].feature
            for i in range(len(values)):
                _write_values(steps.add(), values[i : i + 1], spec.kind)
        else:
            _write_values(example.context.feature[spec.name], values.ravel(), spec.kind)
    serialized: bytes = example.SerializeToString(deterministic=True)
    return serialized


def write_examples(
    path: PathLike,
    records: Iterable[object],
    /,
    *,
    compression: Literal["gzip", "zlib"] | None = None,
) -> None:
    """Like `write_records`, but write each record as an `Example` with one feature per field."""
    layout_of: Any = cache(get_layout)
    contents = (_serialize(record, layout_of(type(record))) for record in records)
    write_records(path, contents, compression=compression)
