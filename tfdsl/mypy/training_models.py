"""What batches, the training loop and typed readers of files do with shapes."""

from __future__ import annotations

from attrs import evolve

from tfdsl.mypy.calls import call, invoke
from tfdsl.mypy.frame import Frame
from tfdsl.mypy.models import Models, as_pair, compare_leaves, known_shape, modelled
from tfdsl.mypy.sequences import iterate, typical
from tfdsl.mypy.tfdsl_models import ensure_shape
from tfdsl.mypy.trees import map_leaves
from tfdsl.mypy.values import UNKNOWN, Arguments, Array, Items, Record, Value, is_dim
from tfdsl.shapes.sizes import unknown_size
from tfdsl.transforms.grad import check_scalar_result
from tfdsl.transforms.rules import check_carry

MODELS = Models()
model = MODELS.of

BATCHES = "tfdsl.data._batches.batches"


def batches(declared: Value) -> Value:
    """By its signature alone, a batch would be as long as the data set."""

    def cut(
        frame: Frame,
        examples: Value,
        size: Value,
        /,
        *,
        shuffle: Value = None,
        drop_last: Value = False,
    ) -> Value:
        rows = size if drop_last is True and is_dim(size) else unknown_size()

        def visit(place: str, leaf: Array) -> Array:
            if leaf.open or not leaf.shape:
                return Array((), leaf.dtype, open=True, origin=leaf.origin)
            return evolve(leaf, shape=(rows, *leaf.shape[1:]), host=False)

        return call(frame, declared, Arguments((map_leaves(visit, "examples", examples), size)))

    return modelled(cut)


@model("tfdsl.data._idx.read_idx")
def _read_idx(frame: Frame, path: Value, shape: Value, dtype: Value, /) -> Value:
    return ensure_shape(frame, UNKNOWN, shape)


def graph_method(record: Record, name: str) -> Value:
    """`ImportedGraph.tensor`, or None for any other method."""
    if (record.info.fullname, name) != ("tfdsl.io._imported_graphs.ImportedGraph", "tensor"):
        return None

    def tensor(
        frame: Frame, name: Value, shape: Value, dtype: Value, /, inputs: Value = None
    ) -> Value:
        return ensure_shape(frame, UNKNOWN, shape)

    return modelled(tensor)


@model("tfdsl.train._steps.descent")
def _descent(frame: Frame, loss: Value, optimizer: Value, /) -> Value:
    def step(frame: Frame, state: Value, batch: Value, key: Value, /) -> Value:
        result = invoke(frame, loss, as_pair(state)[0], batch, key)
        shape = known_shape(frame, as_pair(result)[0] if isinstance(result, Items) else result)
        check_scalar_result("td.train.descent", shape or ())
        return Items((state, UNKNOWN))

    return modelled(step)


@model("tfdsl.train._fit.fit")
def _fit(frame: Frame, step: Value, state: Value, data: Value, /, **options: Value) -> Value:
    after = as_pair(invoke(frame, step, state, typical(iterate(frame, data)), UNKNOWN))[0]
    compare_leaves(frame, lambda *leaf: check_carry("td.train.fit", *leaf), "state", state, after)
    invoke(frame, options.get("evaluate"), state)
    return Items((state, UNKNOWN))


@model("tfdsl.train._steps.evaluate")
def _evaluate(frame: Frame, metrics: Value, trained: Value, data: Value, /) -> Value:
    invoke(frame, metrics, trained, typical(iterate(frame, data)))
    return UNKNOWN
