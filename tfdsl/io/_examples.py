"""TFRecord files of `tf.train.Example`, with one feature for each field of a record."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeVar

from tfdsl.core.annotations.collect import tensor_fields
from tfdsl.core.annotations.forms import TensorForm
from tfdsl.core.dtypes import BFloat16, Bool, Float16, Float32, Int64, Integer, String
from tfdsl.core.host import to_array
from tfdsl.core.operands import from_host
from tfdsl.core.records import checked_record
from tfdsl.io._files import FormatError, PathLike
from tfdsl.io._records import read_records, write_records
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.run import run
from tfdsl.shapes.errors import DTypeError, RuleError, ShapeError

T = TypeVar("T")

_LISTS: dict[Any, str] = {Integer: "int64_list", Bool: "int64_list", String: "bytes_list"}
_LISTS |= dict.fromkeys((Float32, Float16, BFloat16), "float_list")


def _get_layout(cls: type) -> dict[str, tuple[TensorForm, str, list[int]]]:
    """Map each field to its annotation, its feature list type, and its shape (-1 if named)."""
    layout = {}
    for name, form in tensor_fields(cls).items():
        subject = f'The field "{name}" of {cls.__name__}'
        kind = next((k for family, k in _LISTS.items() if issubclass(form.dtype, family)), None)
        if kind is None:
            raise DTypeError(f"{subject} is {form.dtype}, which an Example cannot hold exactly")
        axes = form.pattern.axes if form.pattern else None
        shape = [axis.size if isinstance(axis.size, int) else -1 for axis in axes or ()]
        if axes is None or shape.count(-1) > 1 or any(axis.variadic for axis in axes):
            raise ShapeError(
                f"{subject} must have a shape with at most one variable-length axis",
                "An Example holds only a flat list for each feature.",
            )
        layout[name] = form, kind, shape
    return layout


def read_examples(path: PathLike, record: type[T], /) -> Iterator[T]:
    """Yield each `Example` in a TFRecord file as a `record` instance, checking dtypes and shapes.

    >>> @frozen
    ... class Review:
    ...     words: Annotated[I32, "t"]
    ...     stars: Annotated[F32, ""]
    >>> td.io.write_examples(folder / "reviews", [Review(td.arange(3), td.asarray(4.5))])
    >>> next(td.io.read_examples(folder / "reviews", Review)).words.numpy()
    array([0, 1, 2], dtype=int32)
    """
    from google.protobuf.message import DecodeError

    layout = _get_layout(record)
    for number, content in enumerate(read_records(path)):
        location, fields = f"{path}: record {number}", {}
        try:
            features = tensorflow().train.Example.FromString(content).features.feature
        except DecodeError:
            raise FormatError(f"{location} is not an Example") from None
        for name, (form, kind, shape) in layout.items():
            if name not in features:
                raise FormatError(f'{location} has no feature "{name}". It has {sorted(features)}.')
            if (found := features[name].WhichOneof("kind")) not in (kind, None):
                raise FormatError(f'{location}: "{name}" must be a {kind} (got a {found})')
            values = list(getattr(features[name], kind).value)
            try:
                if form.dtype is Bool and set(values) <= {0, 1}:
                    values = list(map(bool, values))
                fields[name] = from_host(to_array(values, form.dtype)[0].reshape(shape), form.dtype)
            except (RuleError, ValueError) as error:
                raise FormatError(f'{location}: "{name}" must be {form.pattern}: {error}') from None
        try:
            yield checked_record(record, fields)
        except RuleError as error:
            raise FormatError(f"{location}: {error}") from None


def _serialize(record: Any) -> bytes:
    example, layout = tensorflow().train.Example(), _get_layout(type(record))
    computed = run(record)
    fields = run({name: getattr(computed, name) for name in layout})
    checked_record(type(record), fields)
    for name, (_, kind, _) in layout.items():
        values = fields[name].numpy().ravel()
        if kind != "bytes_list":
            values = to_array(values, Int64 if kind == "int64_list" else Float32)[0]
        getattr(example.features.feature[name], kind).value.extend(values.tolist())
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
    write_records(path, map(_serialize, records), compression=compression)
