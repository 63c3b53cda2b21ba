"""Whether a `tf.data.Dataset` yields its examples in a fixed order, judging by its stages.

This reads private attributes of TensorFlow's datasets. An unknown stage is assumed to be unordered.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

# A map yields one element for each input element, in order, even if its function is random.
_MAPS = {"Map", "ParallelMap"}
_ORDERED = _MAPS | {
    *("Tensor", "TensorSlice", "Range", "TextLine", "TFRecord", "FixedLengthRecord"),
    *("Batch", "ParallelBatch", "PaddedBatch", "Unbatch", "Rebatch", "Window", "Restructured"),
    *("Cache", "Prefetch", "Options", "Repeat", "Take", "Skip", "Shard", "Zip", "Concatenate"),
    *("Filter", "FlatMap", "Interleave", "DirectedInterleave", "TakeWhile", "Scan"),
}
_RANDOM_OPS = ("Random", "Multinomial", "TruncatedNormal", "SampleDistorted", "RngReadAndSkip")
_UNORDERED_OPS = (*_RANDOM_OPS, "Shuffle", "PyFunc", "Generator")


def _walk_stages(dataset: Any) -> Iterator[Any]:
    yield dataset
    for source in dataset._inputs():
        yield from _walk_stages(source)


def _kind(stage: Any) -> str:
    return type(stage).__name__.removeprefix("_").removesuffix("V2").removesuffix("Dataset")


def _may_be_random(function: Any) -> bool:
    """Whether the function has a random op, or captures a dataset that might have one."""
    if any(x.dtype.name == "variant" for x in function.function.captured_inputs):
        return True
    return any(part in op for op in _list_ops(function.function) for part in _UNORDERED_OPS)


def _list_ops(function: Any) -> list[str]:
    graph = function.graph.as_graph_def()
    nodes = (*graph.node, *(node for inner in graph.library.function for node in inner.node_def))
    return [node.op for node in nodes]


def find_stateful_random_op(function: Any) -> str | None:
    """The first op of a concrete function that draws random numbers with no key."""
    found = (op for op in _list_ops(function) if any(part in op for part in _RANDOM_OPS))
    return next((op for op in found if not op.startswith("Stateless")), None)


def has_fixed_order(dataset: Any) -> bool:
    """Whether every pass yields the same examples in the same order, ignoring augmentation."""
    return dataset.options().deterministic is not False and all(
        _kind(stage) in _ORDERED
        and getattr(stage, "_deterministic", None) != "false"
        and (_kind(stage) in _MAPS or not any(map(_may_be_random, stage._functions())))
        for stage in _walk_stages(dataset)
    )


def skip_pass(dataset: Any) -> None:
    """Advance each shuffle's seed as a full pass would."""
    stages = list(_walk_stages(dataset))
    shuffles = [stage for stage in stages if _kind(stage) == "Shuffle"]
    if shuffles and any(_kind(stage) == "Repeat" for stage in stages):
        # Each repetition shuffles anew, and only a real pass shows how many there are.
        deque(dataset, maxlen=0)
        return
    for stage in shuffles:
        iter(stage)
