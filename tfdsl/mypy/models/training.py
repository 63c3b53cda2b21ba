"""Models of batching, the training loop and typed file readers."""

from functools import partial

from attrs import evolve
from mypy.nodes import TypeInfo

import tfdsl as td
from tfdsl.mypy.adapter.fullnames import KEY, fullname
from tfdsl.mypy.domain.forms import RecordForm
from tfdsl.mypy.domain.instances import field_names, field_of, instantiate_record
from tfdsl.mypy.domain.trees import leaves, map_leaves, rebuild
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    Array,
    ClassValue,
    DictValue,
    FixedSeq,
    Function,
    NameEnv,
    Record,
    TypedFunction,
    Value,
    is_dim,
)
from tfdsl.mypy.models.core import ensure_shape
from tfdsl.mypy.models.transforms import leading_size
from tfdsl.mypy.semantics.calls import call, invoke
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.registry import (
    as_function,
    as_pair,
    check_scalar,
    compare_leaves,
    model,
)
from tfdsl.mypy.semantics.sequences import iterate, summary_item
from tfdsl.mypy.semantics.signatures import typed_function
from tfdsl.shapes.sizes import unknown_size
from tfdsl.transforms.grad import check_scalar_result
from tfdsl.transforms.rules import check_carry

_BATCHES, _FROM_DATASET = fullname(td.data.batches), fullname(td.data.from_dataset)
_MAX_BATCHES = 8


@model(td.data.batches)
def _batches(frame: Frame, examples: Value, size: Value, drop_last: Value) -> Value:
    """Set the leading axis, which the signature alone would leave at the dataset's length."""
    # A NumPy scalar is copied into each batch, as a number is.
    columns = {path: x for path, x in leaves("", examples) if x.shape or x.open or not x.host}
    leading_size(
        frame, "td.data.batches", [(f"examples{path}", x, 0) for path, x in columns.items()]
    )
    rows = size if drop_last is True and is_dim(size) else unknown_size()

    def visit(path: str, leaf: Array) -> Array:
        if leaf.open or not leaf.shape:
            return Array((), leaf.dtype, open=True, origin=leaf.origin)
        return evolve(leaf, shape=(rows, *leaf.shape[1:]), host=False)

    symbol = frame.target.lookup(_BATCHES)
    batches = typed_function(frame, symbol.node if symbol else None)
    return invoke(frame, batches, map_leaves(visit, "examples", examples), size)


@model(td.data.from_records)
def _from_records(
    frame: Frame, stored: Value, record: Value, size: Value, decode: Value, pad: Value
) -> Value:
    key, example = frame.target.lookup(KEY), UNKNOWN if decode is not None else _instance(stored)
    if decode is not None and key is not None and isinstance(key.node, TypeInfo):
        example = invoke(frame, decode, _instance(stored), _instance(ClassValue(key.node)))
    if pad is None and isinstance(record, ClassValue):
        _check_example(frame, record, example)
    symbol = frame.target.lookup(_FROM_DATASET)
    return invoke(
        frame, typed_function(frame, symbol.node if symbol else None), UNKNOWN, record, size
    )


def _instance(cls: Value) -> Value:
    return (
        instantiate_record(RecordForm(cls.info), NameEnv())
        if isinstance(cls, ClassValue)
        else UNKNOWN
    )


def _check_example(frame: Frame, record: ClassValue, example: Value) -> None:
    """Check a stack of examples, if their sizes are numbers. The files decide any other size."""
    names = field_names(record.info) or []
    if isinstance(example, Record) and set(names) <= set(field_names(example.info) or ()):
        parts = [field_of(example, name) for name in names]
    elif isinstance(example, DictValue) and set(names) <= set(example.entries):
        parts = [example.entries[name] for name in names]
    else:
        parts = list(example.items) if isinstance(example, FixedSeq) else [example]
    arrays = [x for x in parts if isinstance(x, Array) and not x.open]
    if len(arrays) == len(parts) == len(names) and all(
        type(n) is int for x in arrays for n in x.shape
    ):
        rows = unknown_size()
        stacks = (evolve(x, shape=(rows, *x.shape), host=False) for x in arrays)
        call(frame, record, Arguments((), dict(zip(names, stacks, strict=True))))


def _batches_in(frame: Frame, batches: Value) -> tuple[Value, ...]:
    """Each batch of a short list, since their shapes may differ, or one that stands for all."""
    is_callable = isinstance(batches, Record) and not batches.info.get("__iter__")
    if isinstance(batches, Function | TypedFunction) or is_callable:
        batches = invoke(frame, batches, UNKNOWN)
    items = iterate(frame, batches)
    is_short = isinstance(items, FixedSeq) and 0 < len(items.items) <= _MAX_BATCHES
    found = items.items if isinstance(items, FixedSeq) and is_short else (summary_item(items),)
    # NumPy's arrays become tensors.
    return tuple(
        map_leaves(_to_tensor, "", x) if any(y.host for _, y in leaves("", x)) else x for x in found
    )


def _to_tensor(path: str, leaf: Array) -> Array:
    return evolve(leaf, host=False)


@model(td.data.read_idx, td.io.ImportedGraph.tensor)
def _read_tensor(frame: Frame, shape: Value) -> Value:
    return ensure_shape(frame, UNKNOWN, shape)


@model(td.train.descent)
def _descent(frame: Frame, loss: Value) -> Value:
    def step(frame: Frame, state: Value, batch: Value, key: Value, /) -> Value:
        model = state.items[0] if isinstance(state, FixedSeq) and state.items else UNKNOWN
        result = invoke(frame, loss, model, batch, key)
        value = as_pair(result)[0] if isinstance(result, FixedSeq) else result
        check_scalar(frame, partial(check_scalar_result, "td.train.descent"), value, "the loss")
        return FixedSeq((rebuild(state), UNKNOWN))

    return as_function(step)


@model(td.train.fit)
def _fit(frame: Frame, step: Value, state: Value, batches: Value, evaluate: Value) -> Value:
    for batch in _batches_in(frame, batches):
        after = as_pair(invoke(frame, step, state, batch, UNKNOWN))[0]
        compare_leaves(frame, partial(check_carry, "td.train.fit"), "state", state, after)
    invoke(frame, evaluate, state)
    return FixedSeq((state, UNKNOWN))


@model(td.train.evaluate)
def _evaluate(frame: Frame, metrics: Value, model: Value, batches: Value) -> Value:
    for batch in _batches_in(frame, batches):
        invoke(frame, metrics, model, batch)
    return UNKNOWN
