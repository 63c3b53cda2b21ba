"""Summaries, which are expressions, and the event files that TensorBoard reads them from."""

import socket
import time
import uuid
from typing import Annotated, Any, Self, TypeAlias

from tfdsl.core.dtypes import Float32, Float64, Floating, Real, RealT, String, UInt8
from tfdsl.core.forks import fork_safe_lock
from tfdsl.core.ir.axis_rules import UNBATCHED
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import tensor
from tfdsl.core.tensor import Built, Of
from tfdsl.io._files import PathLike, parse_path, wrap_write_errors
from tfdsl.io._graphs import export_graph
from tfdsl.ops.conversion import astype
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.text import show

Summary: TypeAlias = Annotated[Of[String], ""]


@define_op("summary", axes=UNBATCHED, xla=True, vectorizes=False)
def _summary(tf: Any, x: Any, *, kind: str, tag: str, **options: Any) -> Any:
    if kind == "scalar":
        return tf.raw_ops.ScalarSummary(tags=tag, values=x)
    if kind == "histogram":
        return tf.raw_ops.HistogramSummary(tag=tag, values=x)
    return tf.raw_ops.ImageSummary(tag=tag, tensor=x, **options)


@define_op("merge_summaries", axes=UNBATCHED, xla=True, vectorizes=False)
def _merge(tf: Any, *summaries: Any) -> Any:
    return tf.raw_ops.MergeSummary(inputs=list(summaries) or [""])


def _build_summary(kind: str, tag: str, x: Any, **options: Any) -> Built[String]:
    if not isinstance(tag, str) or not tag:
        raise TypeError(f"The first argument of {kind}_summary must be its tag (got {tag!r})")
    return apply(_summary, (x,), (), String, kind=kind, tag=tag, **options)


def scalar_summary(tag: str, x: Annotated[Of[RealT], ""] | float, /) -> Summary:
    """A summary that adds one point to the curve named `tag`."""
    x = tensor("scalar_summary", x, Real)
    if x._shape:
        raise ShapeError(f"Cannot apply scalar_summary to {show(x._shape)}: it needs a scalar")
    return _build_summary("scalar", tag, astype(x, Float32))


def histogram_summary(tag: str, x: Of[RealT], /) -> Summary:
    """A histogram of all the elements of `x`. A NaN or an infinity makes the run fail."""
    return _build_summary("histogram", tag, astype(tensor("histogram_summary", x, Real), Float64))


def image_summary(tag: str, x: Annotated[Of[RealT], "n h w c"], /, *, limit: int = 3) -> Summary:
    """The first `limit` images, with 1, 3 or 4 channels: `UInt8`, or floats from 0 to 1."""
    x = tensor("image_summary", x, (UInt8, Floating))
    if len(x._shape) != 4 or (isinstance(x._shape[3], int) and x._shape[3] not in (1, 3, 4)):
        raise ShapeError(
            f'Cannot apply image_summary to {show(x._shape)}: it needs "n h w c", with c 1, 3 or 4'
        )
    pixels = x if x.dtype is UInt8 else astype(astype(x, Float32) * 255 + 0.5, UInt8)
    return _build_summary("image", tag, pixels, max_images=limit)


def merge_summaries(*summaries: Summary) -> Summary:
    """One summary that holds all of these, whose tags must differ."""
    return apply(_merge, [tensor("merge_summaries", x, String) for x in summaries], (), String)


class EventWriter:
    """A new event file in `folder`. Each event is flushed before its method returns.

    >>> with td.io.EventWriter(folder / "logs") as writer:
    ...     writer.write(td.io.scalar_summary("loss", 0.25), step=1)
    >>> len(list(td.io.read_records(writer.path)))
    2
    """

    __module__ = "tfdsl.io"

    def __init__(self, folder: PathLike, /) -> None:
        name = f"events.out.tfevents.{time.time():010.0f}.{socket.gethostname()}"
        self.path = parse_path(folder) / f"{name}.{uuid.uuid4().hex[:8]}"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = fork_safe_lock()
        with wrap_write_errors(self.path):
            self._file = tensorflow().io.TFRecordWriter(str(self.path))
        self._emit({"file_version": "brain.Event:2"})

    def _emit(self, *events: dict[str, Any]) -> None:
        with self._lock, wrap_write_errors(self.path):
            if self._file is None:
                raise ValueError(f"The EventWriter of {self.path} is closed")
            for fields in events:
                event = tensorflow().compat.v1.Event(wall_time=time.time(), **fields)
                self._file.write(event.SerializeToString())
            self._file.flush()

    def write(self, summary: Summary, /, step: int) -> None:
        """Record a summary at training step `step`. An unevaluated summary is run first."""
        content = tensor("write", summary, String).numpy().item()
        message = tensorflow().compat.v1.Summary.FromString(content)
        self._emit({"step": int(step), "summary": message})

    def write_graph(self, tree: object, /) -> None:
        """Record the graph of a tree of expressions, or a `GraphDef`."""
        is_graph = isinstance(tree, tensorflow().compat.v1.GraphDef)
        graph: Any = tree if is_graph else export_graph(tree)
        self._emit({"graph_def": graph.SerializeToString()})

    def close(self) -> None:
        with self._lock, wrap_write_errors(self.path):
            file, self._file = self._file, None
            if file is not None:
                file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()


def log_numbers(writer: EventWriter, rows: dict[int, dict[str, float]]) -> None:
    """Write the scalars of several steps at once, without building a graph."""
    values = {i: [{"tag": k, "simple_value": x} for k, x in row.items()] for i, row in rows.items()}
    writer._emit(*({"step": step, "summary": {"value": row}} for step, row in values.items()))
