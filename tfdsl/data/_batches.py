"""Batches of examples, in an order that depends only on a key and the number of the epoch."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np

from tfdsl import random, tree
from tfdsl.core.annotations import tensor_fields
from tfdsl.core.build import apply, data, from_host
from tfdsl.core.nodes import lowering
from tfdsl.core.records import check_fields, checked_record
from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees import LEAF_TYPES, TREES, field_names, flatten, paths
from tfdsl.io._files import reason
from tfdsl.random import Key
from tfdsl.registry.quantized import BY_NAME
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.loading import tensorflow
from tfdsl.runtime.run import run
from tfdsl.shapes.binding import Subject
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.text import listing

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class Block(NamedTuple):
    """Batches of one size, which a compiled loop can take one after another."""

    examples: Any
    # The rows of `examples` that each batch has, or None if `examples` is one whole batch.
    rows: AnyTensor | None

    @property
    def steps(self) -> int:
        return 1 if self.rows is None else self.rows.shape[0]


@lowering("batch")
def _batch(tf: Any, x: Any, rows: Any, number: Any) -> Any:
    return tf.gather(x, tf.gather(rows, number))


def batch_of(examples: Any, rows: AnyTensor | None, number: AnyTensor) -> Any:
    """One batch of a block, or several. The rows are ours, so unlike `td.take` this checks none."""
    if rows is None:
        return examples
    leading = (*number._shape, rows._shape[1])
    return tree.map(
        lambda x: apply(_batch, (x, rows, number), (*leading, *x._shape[1:]), x._dtype), examples
    )


class Batches(Generic[T_co]):
    """Batches of type `T`. `td.data.batches` and `td.data.from_dataset` make them."""

    __module__ = "tfdsl.data"

    # Given the number of an epoch, its blocks.
    _blocks: Callable[[int], Iterator[Block]]
    _count: int | None
    _size: int

    def __init__(self, *args: NoReturn) -> None:
        raise TypeError("Batches cannot be called; make them with td.data.batches")

    def epoch(self, number: int, /) -> Iterator[T_co]:
        """One pass over the examples. If they are shuffled, each `number` has its own order."""
        for block in self._blocks(number):
            for i in range(block.steps):
                yield run(batch_of(block.examples, block.rows, from_host(i)))

    def __iter__(self) -> Iterator[T_co]:
        """Epoch 0."""
        return self.epoch(0)

    def __len__(self) -> int:
        if self._count is None:
            raise TypeError("TensorFlow cannot tell the length of this data set")
        return self._count

    def __repr__(self) -> str:
        return f"<{'some' if self._count is None else self._count} batches of {self._size}>"


def _new(blocks: Callable[[int], Iterator[Block]], count: int | None, size: int) -> Batches[Any]:
    made: Batches[Any] = object.__new__(Batches)
    made._blocks, made._count, made._size = blocks, count, size
    return made


def _need_size(size: int, key: Key | None) -> None:
    if not isinstance(size, int | np.integer) or size < 1:
        raise ValueError(f"The size of a batch must be a positive int (got {size!r})")
    if key is not None and not isinstance(key, Key):
        raise TypeError(f"shuffle must be a key, such as td.random.key(0), or None (got {key!r})")


def _empty(size: int, drop_last: bool) -> ValueError:
    fewer = f", or has fewer than the {size} examples of one batch" if drop_last else ""
    return ValueError(f"The data set is empty{fewer}")


def _length(examples: Any) -> int:
    atoms, structure = flatten(examples)
    named = zip(paths(structure, "examples"), atoms, strict=True)
    shapes = {path: atom.shape for path, atom in named if isinstance(atom, LEAF_TYPES)}
    if not shapes:
        raise TypeError(
            f"The examples must be a tree of tensors or arrays (got none in it).\n{TREES}"
        )
    if len({shape[:1] for shape in shapes.values()}) > 1 or () in shapes.values():
        found = listing(
            f'{shape[0] if shape else "a scalar"} in "{path}"' for path, shape in shapes.items()
        )
        raise ShapeError(f"The arrays of a data set must be equally long (got {found})")
    return next(iter(shapes.values()))[0]


def batches(
    examples: T, size: int, /, *, shuffle: Key | None = None, drop_last: bool = False
) -> Batches[T]:
    """Batches of the rows of a tree. It stays on the device, and the last batch may be short.

    >>> [x.numpy() for x in td.data.batches(td.arange(5), 2)]
    [array([0, 1], dtype=int32), array([2, 3], dtype=int32), array([4], dtype=int32)]
    """
    _need_size(size, shuffle)
    examples = run(examples)
    length = _length(examples)
    if field_names(type(examples)):
        check_fields(examples, Subject('The data set "examples"'))
    full, spare = divmod(length, size)
    count = full + bool(spare and not drop_last)
    if not count:
        raise _empty(size, drop_last)

    def blocks(epoch: int) -> Iterator[Block]:
        order = np.arange(length, dtype=np.int32)
        if shuffle is not None:
            order = random.permutation(random.fold_in(shuffle, epoch), length).numpy()
        if full:
            yield Block(examples, from_host(order[: full * size].reshape(full, size)))
        if count > full:
            yield Block(
                run(batch_of(examples, from_host(order[None, -spare:]), from_host(0))), None
            )

    return _new(blocks, count, size)


def _record(cls: type, names: list[str], batch: Any, number: int) -> Any:
    subject = Subject(f'Batch {number} of "{cls.__name__}"')
    if isinstance(batch, Mapping) and set(names) <= batch.keys():
        batch = [batch[name] for name in names]
    values = tensorflow().nest.flatten(batch)
    if isinstance(batch, Mapping) or len(values) != len(names):
        found = sorted(batch) if isinstance(batch, Mapping) else f"{len(values)} tensors"
        raise TypeError(f"Each item of the data set must have {names} (got {found})")
    fields = (data(x, tuple(x.shape), BY_NAME[x.dtype.name]) for x in values)
    return checked_record(cls, dict(zip(names, fields, strict=True)), subject)


def from_dataset(
    dataset: Any,
    record: type[T],
    size: int,
    /,
    *,
    shuffle: Key | None = None,
    buffer: int = 10_000,
    drop_last: bool = False,
) -> Batches[T]:
    """Prefetched batches from a `tf.data.Dataset` of single examples, each checked as a `record`.

    An example is a dict with the record's fields, or a tuple of them in order. Shuffling draws from
    the next `buffer` examples.

    >>> import tensorflow as tf
    >>> @frozen
    ... class Numbers:
    ...     values: Annotated[td.I64, "n"]
    >>> [batch.values.shape for batch in td.data.from_dataset(tf.data.Dataset.range(5), Numbers, 3)]
    [(3,), (2,)]
    """
    _need_size(size, shuffle)
    tf, names = tensorflow(), list(tensor_fields(record))
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(f"from_dataset takes a tf.data.Dataset (got {type(dataset).__name__})")
    count = int(dataset.batch(size, drop_last).cardinality())
    if not count:
        raise _empty(size, drop_last)

    def blocks(epoch: int) -> Iterator[Block]:
        source, number = dataset, -1
        if shuffle is not None:
            source = dataset.shuffle(buffer, int(random.fold_in(shuffle, epoch).bits), False)
        try:
            for number, batch in enumerate(source.batch(size, drop_last).prefetch(2)):
                yield Block(_record(record, names, batch, number), None)
        except tf.errors.OpError as error:
            raise RunError(f"Batch {number + 1} of the data set failed: {reason(error)}") from None
        if number < 0:
            raise _empty(size, drop_last)

    return _new(blocks, count if count > 0 else None, size)
