"""Pads examples of different lengths to one of a few lengths, in a `tf.data` pipeline."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import field, frozen

from tfdsl.core.annotations.collect import tensor_fields
from tfdsl.core.annotations.forms import TensorForm
from tfdsl.core.dtypes import Bool, String
from tfdsl.core.host import to_array
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.shapes.errors import DTypeError, RuleError, ShapeError
from tfdsl.shapes.text import join_with_and


def _sort_lengths(lengths: Iterable[int]) -> tuple[int, ...]:
    if not isinstance(lengths, Iterable):
        raise TypeError(f"The lengths of Padding must be a list such as [32, 64] (got {lengths!r})")
    found = tuple(sorted(set(map(operator.index, lengths))))
    if not found or found[0] < 1:
        raise ValueError(f"Padding needs one or more positive lengths (got {list(found)})")
    return found


@frozen
class Padding:
    """Pad each batch along one axis, to the smallest of `lengths` that holds all its examples.

    - `axis` is a size name in the batch's annotations. Every field that has it is padded at the
      end. An example that is longer than all `lengths` is an error.
    - `mask` names a field of the batch, such as an `Annotated[Mask, "n t"]`, that the examples do
      not have. It is true where they have data.
    - `value` fills the numeric fields. A dict gives a value for each field that it names. Other
      fields are filled with 0, false or the empty string.
    - `bucket=True` batches together the examples that need the same length.

    >>> import tensorflow as tf
    >>> @frozen
    ... class Sentences:
    ...     words: Annotated[I32, "n t"]
    ...     mask: Annotated[td.Mask, "n t"]
    >>> dataset = tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[7], [8, 9]]))
    >>> pad = td.data.Padding("t", [3, 6], mask="mask")
    >>> (batch,) = td.data.from_dataset(dataset, Sentences, 2, pad=pad)
    >>> batch.words.numpy().tolist(), batch.mask.numpy().tolist()
    ([[7, 0, 0], [8, 9, 0]], [[True, False, False], [True, True, False]])
    """

    __module__ = "tfdsl.data"

    axis: str
    lengths: tuple[int, ...] = field(converter=_sort_lengths)
    mask: str | None = field(default=None, kw_only=True)
    value: float | Mapping[str, float | bytes] = field(default=0, kw_only=True)
    bucket: bool = field(default=False, kw_only=True)


class Batcher:
    """Batches dicts of examples for `record`, with padding. Other keys are only stacked."""

    def __init__(self, record: type, pad: Padding | Sequence[Padding] | None) -> None:
        pads = [] if pad is None else list(pad) if isinstance(pad, list | tuple) else [pad]
        self.pads: list[Padding] = [each for each in pads if isinstance(each, Padding)]
        if len(self.pads) < len(pads):
            raise TypeError(f"pad must be a td.data.Padding, or a list of them (got {pad!r})")
        if len({each.axis for each in self.pads}) < len(self.pads):
            raise ValueError("pad must have only one Padding for each axis")
        self._record, self._forms = record.__name__, tensor_fields(record)
        masks = {each.mask for each in self.pads}
        # The fields that an example must supply.
        self.names = [name for name in self._forms if name not in masks]
        # For each padded field, the padding of each such axis of one example.
        self._axes: dict[str, dict[int, Padding]] = {}
        self._values: dict[str, Any] = {}
        for each in self.pads:
            self._add_padding(each)
        # Whether the examples of a batch decide its shape, and whether they decide their batch.
        self.has_varying_shape = any(len(each.lengths) > 1 for each in self.pads)
        self.reorders = any(each.bucket and len(each.lengths) > 1 for each in self.pads)

    def _add_padding(self, pad: Padding) -> None:
        found = {name: _find_axes(form, pad.axis) for name, form in self._forms.items()}
        padded = [name for name in self.names if found[name]]
        if not padded:
            raise ShapeError(
                f'Cannot pad "{pad.axis}": no field of {self._record}, other than a mask, has it '
                "after the batch axis"
            )
        if pad.mask is not None:
            form = self._forms.get(pad.mask)
            if form is None or form.dtype is not Bool or found[pad.mask] != [0]:
                raise TypeError(
                    f'The mask "{pad.mask}" must be a field of {self._record}, declared as '
                    f'Annotated[td.Mask, "n {pad.axis}"]'
                )
            self._axes[pad.mask], self._values[pad.mask] = {0: pad}, False
        if isinstance(pad.value, Mapping) and (unknown := sorted(set(pad.value) - set(padded))):
            raise ValueError(f'Padding has a value for "{unknown[0]}", but pads only {padded}')
        for name in padded:
            self._axes.setdefault(name, {}).update(dict.fromkeys(found[name], pad))
            value = _fill_value(pad, name, self._forms[name].dtype)
            if repr(self._values.setdefault(name, value)) != repr(value):
                raise ValueError(f'"{name}" is padded along two axes, which need the same value')

    def prepare(self, example: dict[str, Any]) -> dict[str, Any]:
        """Check the lengths of one example, and add its masks."""
        if not self.pads:
            return example
        tf = tensorflow()
        example = example | {name: self._fix_shape(name, example[name]) for name in self.names}
        for pad in self.pads:
            lengths = self._lengths(example, pad, 0)
            length, names = lengths[0][1], join_with_and(f'"{name}"' for name, _ in lengths)
            each = tf.stack([size for _, size in lengths])
            differ = f'{names} must have the same length "{pad.axis}", but have'
            too_long = (
                f'The longest padding of "{pad.axis}" is {pad.lengths[-1]}, but {names} reached'
            )
            checks = [
                tf.debugging.Assert(tf.reduce_all(each == length), [differ, each]),
                tf.debugging.Assert(length <= pad.lengths[-1], [too_long, length]),
            ]
            with tf.control_dependencies(checks):
                example = {name: tf.identity(x) for name, x in example.items()}
            if pad.mask is not None:
                example[pad.mask] = tf.ones([length], tf.bool)
        return example

    def _fix_shape(self, name: str, x: Any) -> Any:
        """Give each other axis a static size, since `padded_batch` would pad it with no mask."""
        form, subject = self._forms[name], f'The field "{name}" of {self._record}'
        if x.dtype.name != form.dtype.name:
            raise DTypeError(f"{subject} must have dtype {form.dtype} (got {x.dtype.name})")
        if form.pattern is None or any(axis.variadic for axis in form.pattern.axes):
            shape = x.shape
        elif x.shape.rank in (None, len(form.pattern.axes) - 1):
            declared = [axis.size for axis in form.pattern.axes[1:]]
            known = x.shape.with_rank(len(declared))
            pairs = zip(known, declared, strict=True)
            shape = [d if n is None and isinstance(d, int) else n for n, d in pairs]
        else:
            raise ShapeError(f"{subject} is {form.pattern}, but an example has the shape {x.shape}")
        x, padded = tensorflow().ensure_shape(x, shape), self._axes.get(name, {})
        if x.shape.rank is None or any(n is None for i, n in enumerate(x.shape) if i not in padded):
            raise ShapeError(
                f"{subject} has an axis that is not padded, and may vary (got {x.shape})",
                "Give it a number in the annotation, or a Padding of its own.",
            )
        return x

    def _lengths(self, fields: dict[str, Any], pad: Padding, skip: int) -> list[tuple[str, Any]]:
        return [
            (name, tensorflow().shape(fields[name])[axis + skip])
            for name in self.names
            for axis, each in self._axes.get(name, {}).items()
            if each is pad
        ]

    def _bucket(self, fields: dict[str, Any], pad: Padding, skip: int) -> Any:
        """The index of the smallest length that is enough. `skip` counts the batch axes."""
        tf, length = tensorflow(), self._lengths(fields, pad, skip)[0][1]
        return tf.reduce_sum(tf.cast(tf.constant(pad.lengths) < length, tf.int64))

    def _bucket_key(self, example: dict[str, Any]) -> Any:
        key: Any = 0
        for pad in self.pads:
            if pad.bucket:
                key = key * len(pad.lengths) + self._bucket(example, pad, 0)
        return key

    def _pad_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        tf, result = tensorflow(), dict(batch)
        lengths = {p.axis: tf.gather(p.lengths, self._bucket(batch, p, 1)) for p in self.pads}
        for name, axes in self._axes.items():
            x = batch[name]
            widths = [[0, 0] for _ in x.shape]
            for axis, pad in axes.items():
                widths[axis + 1][1] = lengths[pad.axis] - tf.shape(x)[axis + 1]
            result[name] = tf.pad(x, widths, constant_values=self._values[name])
        return result

    def batch(self, examples: Any, size: int, drop_last: bool) -> Any:
        """Batch a dataset whose examples have been through `prepare`."""
        if not self.pads:
            return examples.batch(size, drop_last)
        tf, specs = tensorflow(), examples.element_spec
        values = {
            name: tf.constant(self._values[name], x.dtype)
            if name in self._values
            else tf.zeros((), x.dtype)
            for name, x in specs.items()
        }

        def stack(part: Any) -> Any:
            return part.padded_batch(size, padding_values=values, drop_remainder=drop_last)

        if self.reorders:
            key, reduce = map(as_traced, (self._bucket_key, lambda _, part: stack(part)))
            return examples.group_by_window(key, reduce, size).map(as_traced(self._pad_batch))
        return stack(examples).map(as_traced(self._pad_batch))


def as_traced(f: Any) -> Any:
    """`f` for a stage of a dataset, where AutoGraph would rewrite all of tfdsl that it calls."""
    return tensorflow().autograph.experimental.do_not_convert(lambda *args: f(*args))


def _find_axes(form: TensorForm, name: str) -> list[int]:
    """The axes of one example that are called `name`."""
    axes = form.pattern.axes[1:] if form.pattern else ()
    found = [i for i, axis in enumerate(axes) if not axis.variadic and str(axis.size) == name]
    if found and form.pattern and any(axis.variadic for axis in form.pattern.axes[: found[-1] + 1]):
        raise ShapeError(f'Cannot pad "{name}" in {form.pattern}, where its position is not fixed')
    return found


def _fill_value(pad: Padding, name: str, dtype: Any) -> Any:
    blank = {String: b"", Bool: False}
    if isinstance(pad.value, Mapping):
        value = pad.value.get(name, blank.get(dtype, 0))
    else:
        value = blank.get(dtype, pad.value)
    try:
        return to_array(value, dtype)[0].reshape(())
    except (RuleError, ValueError) as error:
        raise DTypeError(f'Cannot pad "{name}" with {value!r}: {error}') from None
