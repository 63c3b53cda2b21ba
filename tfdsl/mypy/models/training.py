"""Models of batching, the training loop and typed file readers."""

from functools import partial

from attrs import evolve

import tfdsl as td
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.domain.trees import leaves, map_leaves, rebuild
from tfdsl.mypy.domain.values import UNKNOWN, Array, FixedSeq, Value, is_dim
from tfdsl.mypy.models.core import ensure_shape
from tfdsl.mypy.models.transforms import leading_size
from tfdsl.mypy.semantics.calls import invoke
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

_BATCHES = fullname(td.data.batches)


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
    after = as_pair(invoke(frame, step, state, summary_item(iterate(frame, batches)), UNKNOWN))[0]
    compare_leaves(frame, lambda *leaf: check_carry("td.train.fit", *leaf), "state", state, after)
    invoke(frame, evaluate, state)
    return FixedSeq((state, UNKNOWN))


@model(td.train.evaluate)
def _evaluate(frame: Frame, metrics: Value, model: Value, batches: Value) -> Value:
    invoke(frame, metrics, model, summary_item(iterate(frame, batches)))
    return UNKNOWN
