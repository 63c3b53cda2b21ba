"""Batches of examples, in an order that depends only on a key and the number of the epoch."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from tfdsl import random
from tfdsl.core.annotations.collect import tensor_fields
from tfdsl.core.forks import check_not_forked, leak_in_child
from tfdsl.core.operands import data, from_host, is_host_leaf
from tfdsl.core.records import check_fields, checked_record
from tfdsl.core.tensor import AnyTensor, host_view
from tfdsl.core.trees.flatten import field_names, flatten, unflatten
from tfdsl.data._blocks import Block, Share, batch_of
from tfdsl.data._columns import count_rows, match_record_fields
from tfdsl.data._fingerprints import (
    Fingerprints,
    hash_batch,
    hash_rows,
    unordered_digest,
    view_rows,
)
from tfdsl.data._padding import Batcher, Padding, as_traced
from tfdsl.data._pipelines import has_fixed_order, skip_pass
from tfdsl.io._files import tf_error_reason
from tfdsl.random import Key
from tfdsl.raw_ops.quantized import BY_NAME
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.run import run
from tfdsl.shapes.binding import Subject

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

# Maps an epoch's number to a worker's blocks. The last argument counts the examples that the caller
# will skip, whose blocks need only their fingerprints and their size.
BlockSource: TypeAlias = Callable[[int, Share, int], Iterator[Block]]


class Batches(Generic[T_co]):
    """Batches of type `T`. `batches`, `from_dataset` and `from_records` make them."""

    __module__ = "tfdsl.data"

    _blocks: BlockSource
    _count: int | None
    # 0 if the user made the batches.
    _size: int
    # All the examples, if they are in memory. The `rows` of a block are rows of these.
    _examples: Any
    # What determines the order, besides the data: the shuffle key and buffer size, where used.
    _shuffle: list[int]
    _dataset: Any
    # Whether a batch may have any form, and so has one fingerprint instead of one for each row.
    _hashes_batches = False
    # Computes a checksum of all the batches, if they are in a list.
    _digest_all: Callable[[], int] | None = None

    def __init__(self, *args: NoReturn) -> None:
        raise TypeError("Batches cannot be called; make them with td.data.batches")

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        return hash_rows(self._examples)

    def _fingerprints_of(self, block: Block, first: int, count: int) -> Fingerprints:
        """The fingerprints of the examples in `count` batches of a block, on all workers."""
        block = block.whole or block
        if block.fingerprints is not None:
            return block.fingerprints
        if self._hashes_batches:
            return {"batches": hash_batch(block.examples)}
        if block.rows is None:
            return (view_rows if self._examples is None else hash_rows)(block.examples)
        rows = host_view(block.rows)[first : first + count].ravel()
        return {path: column[rows] for path, column in self._fingerprints.items()}

    @cached_property
    def _whole_digest(self) -> int | None:
        if self._digest_all is not None:
            return self._digest_all()
        return None if self._examples is None else unordered_digest(self._fingerprints)

    def _has_fixed_order(self) -> bool:
        return self._dataset is None or has_fixed_order(self._dataset)

    def epoch(self, number: int, /) -> Iterator[T_co]:
        """One pass over the examples. If they are shuffled, each `number` has its own order."""
        for block in self._blocks(number, Share(), 0):
            for i in range(block.steps):
                yield run(batch_of(block.examples, block.rows, from_host(i)))

    def __iter__(self) -> Iterator[T_co]:
        """Iterate over epoch 0."""
        return self.epoch(0)

    def __len__(self) -> int:
        if self._count is None:
            raise TypeError("TensorFlow cannot tell the length of this data set")
        return self._count

    def __repr__(self) -> str:
        size = f" of {self._size}" if self._size else ""
        return f"<{'some' if self._count is None else self._count} batches{size}>"


def make_batches(
    blocks: BlockSource,
    count: int | None,
    size: int,
    shuffle: list[int],
    *,
    examples: Any = None,
    dataset: Any = None,
) -> Batches[Any]:
    result: Batches[Any] = object.__new__(Batches)
    result._blocks, result._count, result._size, result._shuffle = blocks, count, size, shuffle
    result._examples, result._dataset = examples, dataset
    return result


def check_options(size: int, key: Key | None) -> None:
    if not isinstance(size, int | np.integer) or size < 1:
        raise ValueError(f"The size of a batch must be a positive int (got {size!r})")
    if key is not None and not isinstance(key, Key):
        raise TypeError(f"shuffle must be a key, such as td.random.key(0), or None (got {key!r})")


def describe_minimum(size: int | None, drop_last: bool) -> str:
    return f", or has fewer than the {size} examples of one batch" if drop_last else ""


def empty_error(minimum: str) -> ValueError:
    return ValueError(f"The data set is empty{minimum}")


def batches(
    examples: T, size: int, /, *, shuffle: Key | None = None, drop_last: bool = False
) -> Batches[T]:
    """Split the rows of a tree into batches of `size`. The data stays on the device.

    With a key for `shuffle`, each epoch has its own order. `drop_last` drops a short last batch.
    Static values are copied into each batch unchanged, so convert a list of labels to a tensor.

    >>> [x.numpy() for x in td.data.batches(td.arange(5), 2)]
    [array([0, 1], dtype=int32), array([2, 3], dtype=int32), array([4], dtype=int32)]
    """
    check_options(size, shuffle)
    leaves, structure = flatten(examples)
    # A NumPy scalar has no rows, so it goes into each batch as a number does.
    leaves = [x.item() if isinstance(x, np.generic) and is_host_leaf(x) else x for x in leaves]
    examples = run(unflatten(structure, leaves))
    length = count_rows(examples)
    if field_names(type(examples)):
        check_fields(examples, Subject('The data set "examples"'))
    full, remainder = divmod(length, size)
    count = full + bool(remainder and not drop_last)
    if not count:
        raise empty_error(describe_minimum(size, drop_last))

    def blocks(epoch: int, share: Share, skip: int) -> Iterator[Block]:
        order = np.arange(length, dtype=np.int32)
        if shuffle is not None:
            order = random.permutation(random.fold_in(shuffle, epoch), length).numpy()
        if full:
            yield share.cut(Block(examples, from_host(order[: full * size].reshape(full, size))))
        if count > full:
            last = batch_of(examples, from_host(order[None, -remainder:]), from_host(0))
            yield share.cut(Block(run(last), None))

    seed = [int(shuffle.bits)] if shuffle else []
    return make_batches(blocks, count, size, seed, examples=examples)


def wrap_tensor(x: Any) -> AnyTensor:
    return data(x, tuple(x.shape), BY_NAME[x.dtype.name])


def record_builder(cls: type) -> Callable[[Any, int], Any]:
    """Return a function that checks a batch from TensorFlow, given its number, as a `cls`."""
    names = list(tensor_fields(cls))

    def build(batch: Any, number: int) -> Any:
        fields = {name: wrap_tensor(x) for name, x in match_record_fields(batch, names).items()}
        return checked_record(cls, fields, Subject(f'Batch {number} of "{cls.__name__}"'))

    return build


def pipeline_errors() -> tuple[type[Exception], ...]:
    """TensorFlow fails to decode its own message if that quotes the bytes of a record."""
    return tensorflow().errors.OpError, UnicodeDecodeError


def failure_reason(error: Exception) -> str:
    """The words of the kernel that failed, without the stages and the traceback around them."""
    if isinstance(error, UnicodeDecodeError):
        return ascii(error.object.decode(errors="replace").partition("\n")[0])[1:-1][:300]
    text = str(getattr(error, "message", error))
    if failed := re.search(r"assertion failed: \[(.*)\]", text):
        return re.sub(r"\\(['\"])", r"\1", failed[1]).replace("] [", " ")
    if text.startswith("Graph execution error"):
        return text.partition("\n\t [[")[0].strip().rpartition("\n")[2]
    return re.sub(r"^Error in user-defined function .*? Iterator::\S+ ", "", tf_error_reason(error))


def batch_error(number: int, error: Exception) -> RunError:
    reason = failure_reason(error)
    if re.search("different shapes|Cannot add tensor to the batch", reason):
        reason += "\nTo batch examples of different lengths, pass pad=td.data.Padding(...)."
    return RunError(f"Batch {number} of the data set failed: {reason}")


# How many passes each data set has had. Its shuffles keep their state from one `fit` to the next.
_passes: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def dataset_blocks(
    dataset: Any, batched: Callable[[int], Any], convert: Callable[[Any, int], Any], minimum: str
) -> BlockSource:
    """The blocks of `batched(epoch)`, which is derived from `dataset`."""

    def blocks(epoch: int, share: Share, skip: int) -> Iterator[Block]:
        check_not_forked()
        passes = _passes.get(dataset, 0)
        # In a resumed run, advance the data set's own shuffles past the epochs that are done.
        for _ in range(epoch - passes):
            skip_pass(dataset)
        number, _passes[dataset] = -1, max(passes, epoch) + 1
        try:
            for number, batch in enumerate(leak_in_child(iter(batched(epoch).prefetch(2)))):
                yield share.cut(Block(convert(batch, number), None))
                check_not_forked()
        except pipeline_errors() as error:
            raise batch_error(number + 1, error) from None
        if number < 0:
            raise empty_error(minimum)

    return blocks


def from_dataset(
    dataset: Any,
    record: type[T],
    size: int | None = None,
    /,
    *,
    shuffle: Key | None = None,
    buffer: int = 10_000,
    drop_last: bool = False,
    pad: Padding | Sequence[Padding] | None = None,
) -> Batches[T]:
    """Prefetched batches from a `tf.data.Dataset` of single examples, each checked as a `record`.

    An example is a dict with the record's fields, a tuple of them in order, or a mix such as
    `(features, label)`: a name goes to its field, and the rest fill the other fields in order.
    `shuffle` and `drop_last` are as for `batches`. Shuffling draws from the next `buffer` examples.
    `pad` has a `Padding` for each axis whose length varies. With no `size`, the dataset is already
    batched, and `shuffle` changes only the order of its batches.

    >>> import tensorflow as tf
    >>> @frozen
    ... class Numbers:
    ...     values: Annotated[td.I64, "n"]
    >>> [batch.values.shape for batch in td.data.from_dataset(tf.data.Dataset.range(5), Numbers, 3)]
    [(3,), (2,)]
    """
    check_options(1 if size is None else size, shuffle)
    if size is None and (drop_last or pad):
        raise TypeError("drop_last and pad need the size of a batch")
    tf, batcher = tensorflow(), Batcher(record, pad)
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"from_dataset takes a tf.data.Dataset (got {type(dataset).__name__})")

    def select(*item: Any) -> dict[str, Any]:
        is_tuple = type(dataset.element_spec) is tuple
        return batcher.prepare(match_record_fields(item if is_tuple else item[0], batcher.names))

    for name, spec in match_record_fields(dataset.element_spec, batcher.names).items():
        # A row of a ragged tensor is dense, though its spec is not.
        is_row = pad and isinstance(spec, tf.RaggedTensorSpec) and not spec.ragged_rank
        if not (isinstance(spec, tf.TensorSpec) or is_row):
            raise TypeError(f'"{name}" in the data set must be a dense tensor (got {spec})')
    examples = dataset.map(as_traced(select)) if pad else dataset

    def batch(source: Any) -> Any:
        return source if size is None else batcher.batch(source, size, drop_last)

    def batched(epoch: int) -> Any:
        if shuffle is None:
            return in_order
        return batch(examples.shuffle(buffer, int(random.fold_in(shuffle, epoch).bits), False))

    in_order, minimum = batch(examples), describe_minimum(size, drop_last)
    if not (count := int(in_order.cardinality())):
        raise empty_error(minimum)
    blocks = dataset_blocks(dataset, batched, record_builder(record), minimum)
    order = [int(shuffle.bits), int(buffer)] if shuffle else []
    return make_batches(blocks, count if count > 0 else None, size or 0, order, dataset=dataset)
