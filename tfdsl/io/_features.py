"""How the fields of a record map to the features of an `Example` or a `SequenceExample`."""

import warnings
from typing import Any, ForwardRef, NamedTuple

import numpy as np
from attrs import field, frozen, validators
from numpy.typing import NDArray

from tfdsl.core.annotations.collect import tensor_fields
from tfdsl.core.annotations.forms import TensorForm
from tfdsl.core.annotations.namespaces import raw_annotations
from tfdsl.core.annotations.parsing import Context
from tfdsl.core.dtypes import BFloat16, Bool, Float16, Float32, Integer, String
from tfdsl.core.host import to_array
from tfdsl.shapes.errors import DTypeError, RuleError, ShapeError

_LISTS: dict[Any, str] = {Integer: "int64_list", Bool: "int64_list", String: "bytes_list"}
_LISTS |= dict.fromkeys((Float32, Float16, BFloat16), "float_list")


# `Annotated` caches by equality, which would confuse the defaults 1, 1.0 and True.
@frozen(eq=False)
class Feature:
    """Says how a field is stored in a `tf.train.Example`. Put it last in the field's `Annotated`.

    - `name` is the name of the feature, if that is not the field's.
    - `default` is the value of a feature that is absent, which is otherwise an error. It is
      broadcast to the field's shape. For a field of variable length, it must be `[]`.
    - `sequence=True` reads a feature list of a `SequenceExample`. The field's first axis counts the
      steps, and its other axes are fixed.

    >>> @frozen
    ... class Photo:
    ...     label: Annotated[I32, "", td.io.Feature("image/class/label")]
    >>> @frozen
    ... class Weighted(Photo):
    ...     weight: Annotated[F32, "", td.io.Feature("image/weight", default=1.0)]
    >>> td.io.write_examples(folder / "photos", [Photo(td.asarray(7))])
    >>> float(next(td.io.read_examples(folder / "photos", Weighted)).weight)
    1.0
    """

    __module__ = "tfdsl.io"

    name: str | None = field(
        default=None, validator=validators.optional(validators.instance_of(str))
    )
    default: object = field(default=None, kw_only=True)
    sequence: bool = field(default=False, kw_only=True)


class FeatureSpec(NamedTuple):
    name: str
    form: TensorForm
    # The type of its list, such as "int64_list".
    kind: str
    # With -1 for the axis of variable length.
    shape: list[int]
    default: NDArray[Any] | None
    sequence: bool


def _find_features(cls: type) -> dict[str, Feature]:
    found = {}
    for base in reversed(cls.__mro__):
        for name, hint in raw_annotations(base).items():
            # Look through postponed annotations and `type` aliases.
            while isinstance(hint, str | ForwardRef) or hasattr(hint, "__value__"):
                is_text = isinstance(hint, str | ForwardRef)
                namespace = Context(warnings.warn).namespace(base)
                hint = namespace.evaluate(hint) if is_text else hint.__value__
            features = [x for x in getattr(hint, "__metadata__", ()) if isinstance(x, Feature)]
            found[name] = features[-1] if features else Feature()
    return found


def _convert_default(subject: str, default: Any, form: TensorForm, shape: list[int]) -> Any:
    if default is None:
        return None
    if -1 in shape:
        if np.size(default):
            raise ValueError(f"{subject} has a variable length, so its default must be []")
        return np.zeros([max(size, 0) for size in shape], form.dtype.type)
    try:
        return np.broadcast_to(to_array(default, form.dtype)[0], shape)
    except (RuleError, ValueError) as error:
        raise ValueError(
            f"{subject} is {form.pattern}, and cannot default to {default!r}: {error}"
        ) from None


def get_layout(cls: type) -> dict[str, FeatureSpec]:
    """Map each field of a record to its feature."""
    forms = tensor_fields(cls)
    features, layout = _find_features(cls), dict[str, FeatureSpec]()
    for name, form in forms.items():
        subject, feature = f'The field "{name}" of {cls.__name__}', features[name]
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
        if feature.sequence and (not shape or -1 in shape[1:]):
            raise ShapeError(
                f"{subject} is a sequence, so it must have a first axis for its steps, and no "
                f"other of variable length (got {form.pattern})"
            )
        stored = name if feature.name is None else feature.name
        if any((x.name, x.sequence) == (stored, feature.sequence) for x in layout.values()):
            raise ValueError(f'{subject} repeats the feature "{stored}" of another field')
        default = _convert_default(subject, feature.default, form, shape)
        layout[name] = FeatureSpec(stored, form, kind, shape, default, feature.sequence)
    return layout
