"""Streams TFRecord files through `tf.data`, which parses, decodes, batches and prefetches.

The records are framed in Python, by `io/_records.py`, so that each keeps its file and its number.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from tfdsl.core.forks import check_not_forked, leak_in_child
from tfdsl.core.records import checked_record
from tfdsl.core.signatures import checked
from tfdsl.data._batches import (
    Batches,
    batch_error,
    check_options,
    describe_minimum,
    empty_error,
    failure_reason,
    make_batches,
    pipeline_errors,
    record_builder,
)
from tfdsl.data._blocks import Block, Share
from tfdsl.data._columns import match_record_fields
from tfdsl.data._fingerprints import Fingerprints
from tfdsl.data._padding import Batcher, Padding, as_traced
from tfdsl.data._pipelines import find_stateful_random_op
from tfdsl.data._reading import ExampleKeys, order_records
from tfdsl.io._examples import parse_example
from tfdsl.io._features import get_layout
from tfdsl.io._files import FormatError
from tfdsl.io._inlining import as_output, to_tensorflow
from tfdsl.io._parsing import is_fixed, parse
from tfdsl.io._records import StoredRecord, read_contents
from tfdsl.io._shards import Files, list_shards
from tfdsl.random import Key
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.errors import RunError

S = TypeVar("S")
T = TypeVar("T")

# The column that carries each example's position in the epoch. No field can have this name.
_POSITION = "position in epoch"
_END = np.empty(0, object), np.empty(0, np.int64), np.empty(0, np.int64)


class _Chunk(NamedTuple):
    """The records of one global batch, before any bucketing, and the bits of their keys."""

    start: int
    records: list[StoredRecord]
    keys: NDArray[np.int64]


def _fingerprint(records: list[StoredRecord]) -> Fingerprints:
    """Every worker knows these of every record, even if it reads only the framing."""
    return {"records": np.array([x.length << 32 | x.checksum for x in records], np.uint64)}


class _Decoder:
    """Turns serialized records into batches, and explains a failure."""

    def __init__(self, stored: type, decode: Callable[..., Any] | None, batcher: Batcher) -> None:
        tf, self._stored, self._batcher = tensorflow(), stored, batcher
        self._layout = layout = get_layout(stored)
        checked_decode = None if decode is None else checked(decode)

        def decode_example(features: dict[str, Any], bits: Any) -> dict[str, Any]:
            example: Any = checked_record(stored, {name: features[name] for name in layout})
            result = features if checked_decode is None else checked_decode(example, Key(bits))
            return {k: as_output(x) for k, x in match_record_fields(result, batcher.names).items()}

        def transform(features: dict[str, Any], bits: Any) -> dict[str, Any]:
            return batcher.prepare(to_tensorflow(decode_example)(features, bits))

        specs = {
            name: tf.TensorSpec([None if n < 0 else n for n in spec.shape], spec.form.dtype.name)
            for name, spec in layout.items()
        }
        traced = tf.function(transform, autograph=False)
        self._transform = traced.get_concrete_function(specs, tf.TensorSpec((), tf.int64))
        if op := find_stateful_random_op(self._transform):
            raise ValueError(
                f"decode uses TensorFlow's {op}, whose results cannot be repeated.\nDraw from its "
                "key, with td.random or one of TensorFlow's stateless ops."
            )
        self._only_parses = decode is None and not batcher.pads
        # The pipelines of finished passes. Building one takes as long as many steps.
        self.idle: dict[tuple[int, bool], tuple[int, Any]] = {}

    def take_pipeline(self, size: int, drop_last: bool) -> tuple[int, Any]:
        """A dataset that no pass is using, and the token with which it asks for its input."""
        if found := self.idle.pop((size, drop_last), None):
            return found
        tf, token = tensorflow(), next(_tokens)
        with tf.device("/cpu:0"):
            tokens = tf.data.Dataset.from_tensors(np.int64(token)).repeat()
            chunks = tokens.map(as_traced(_feeding_function()))
            chunks = chunks.take_while(as_traced(lambda contents, *_: tf.size(contents) > 0))
            # Autotuning would start each epoch on one thread. Without it, a map uses them all.
            options = tf.data.Options()
            options.autotune.enabled = False
            return token, self._batch(chunks, size, drop_last).prefetch(2).with_options(options)

    def _batch(self, chunks: Any, size: int, drop_last: bool) -> Any:
        """Take a dataset of arrays of records, keys and positions."""
        tf, layout = tensorflow(), self._layout

        def transform(item: Any, bits: Any, position: Any) -> Any:
            features = item if is_fixed(layout) else parse(item, layout)
            return self._transform(features, bits) | {_POSITION: position}

        def select(features: Any, bits: Any, positions: Any) -> Any:
            return match_record_fields(features, self._batcher.names) | {_POSITION: positions}

        if is_fixed(layout):
            # Parsing a batch at once is several times faster.
            chunks = chunks.map(as_traced(lambda content, *rest: (parse(content, layout), *rest)))
            if self._only_parses:
                return chunks.map(as_traced(select))
        examples = chunks.unbatch().map(as_traced(transform), tf.data.AUTOTUNE, deterministic=True)
        return self._batcher.batch(examples, size, drop_last)

    def explain(self, record: StoredRecord, bits: int) -> Exception | None:
        """The error that this record causes by itself, if any."""
        tf, location = tensorflow(), f"{record.path}: record {record.number}"
        try:
            (content,) = read_contents([record])
            parse_example(content, self._stored, self._layout, location)
            features = parse(tf.constant(content), self._layout)
        except (FormatError, OSError) as error:
            return error
        except pipeline_errors() as error:
            return FormatError(f"{location}: {failure_reason(error)}")
        try:
            self._transform(features, tf.constant(bits, tf.int64))
        except pipeline_errors() as error:
            return RunError(f"{location} cannot be decoded: {failure_reason(error)}")
        return None


class _Pass:
    """One epoch of one worker. `tf.data` calls `feed` on a thread of its own."""

    def __init__(self, chunks: Iterator[_Chunk], share: Share) -> None:
        self._chunks, self._share = chunks, share
        # The records and keys that have been fed but not yet returned, by position.
        self._pending: dict[int, tuple[StoredRecord, int]] = {}
        self._failure: Exception | None = None

    def _own_rows(self, total: int) -> slice:
        """A worker with no rows decodes one all the same, to learn the shapes."""
        first, stop = self._share.bounds(total)
        return slice(first, stop) if first < stop else slice(0, 1)

    def feed(self) -> tuple[Any, Any, Any]:
        """The contents, keys and positions of the next chunk. They are empty at the end."""
        try:
            if (chunk := next(self._chunks, None)) is None:
                return _END
            start, records, keys = chunk
            own, positions = self._own_rows(len(records)), range(start, start + len(records))
            contents = np.array(read_contents(records[own]), object)
        except Exception as error:
            # TensorFlow would keep only the text of the error.
            self._failure = error
            return _END
        entries = zip(records, keys.tolist(), strict=True)
        self._pending.update(zip(positions, entries, strict=True))
        return contents, keys[own], np.array(positions[own], np.int64)

    def batches(
        self, decoder: _Decoder, size: int, drop_last: bool
    ) -> Iterator[tuple[dict[str, Any], list[StoredRecord]]]:
        """Yield this worker's rows of each batch, with the records of the global batch."""
        own = self._own_rows(size)
        options = own.stop - own.start, drop_last
        token, dataset = decoder.take_pipeline(*options)
        _passes[token] = self
        iterator, number = leak_in_child(iter(dataset)), 0
        try:
            for batch in iterator:
                positions = batch.pop(_POSITION).numpy().tolist()
                if self._share.workers > 1:
                    start = positions[0] - positions[0] % size
                    positions = [i for i in range(start, start + size) if i in self._pending]
                    batch = self._complete(batch, iterator, len(positions))
                if self._failure is not None and len(positions) < size:
                    # This is what was left in a bucket when the input failed.
                    break
                yield batch, [self._pending.pop(i)[0] for i in positions]
                number += 1
                check_not_forked()
        except pipeline_errors() as error:
            causes = itertools.starmap(decoder.explain, list(self._pending.values()))
            raise next(filter(None, causes), None) or batch_error(number, error) from None
        if self._failure is not None:
            raise self._failure
        decoder.idle[options] = token, dataset

    def _complete(self, batch: dict[str, Any], iterator: Any, total: int) -> dict[str, Any]:
        """By rounding, a worker may have no row of a batch, or more of the last than of others."""
        first, stop = self._share.bounds(total)
        if first == stop:
            return {name: x[:0] for name, x in batch.items()}
        while len(next(iter(batch.values()))) < stop - first:
            more = next(iterator)
            batch = {name: tensorflow().concat([x, more[name]], 0) for name, x in batch.items()}
        return batch


_tokens = itertools.count()
_passes: WeakValueDictionary[int, _Pass] = WeakValueDictionary()


@cache
def _feeding_function() -> Any:
    """One function feeds every pass, since TensorFlow never frees a Python function that it calls.

    `Dataset.from_generator` would do, but it sets glibc's trim threshold for the whole process,
    after which each large tensor of a training step is mapped and faulted in anew.
    """
    tf = tensorflow()

    def feed(token: Any) -> Any:
        found = _passes.get(int(token))
        return _END if found is None else found.feed()

    def traced(token: Any) -> Any:
        columns = tf.numpy_function(feed, [token], [tf.string, tf.int64, tf.int64])
        return tuple(tf.ensure_shape(x, [None]) for x in columns)

    return tf.function(traced, autograph=False).get_concrete_function(tf.TensorSpec((), tf.int64))


def from_records(
    files: Files,
    stored: type[S],
    record: type[T],
    size: int,
    /,
    *,
    decode: Callable[[S, Key], object] | None = None,
    shuffle: Key | None = None,
    buffer: int = 10_000,
    drop_last: bool = False,
    pad: Padding | Sequence[Padding] | None = None,
) -> Batches[T]:
    """Stream the `Example`s of TFRecord files as prefetched batches, each checked as a `record`.

    - `files` is a path or a pattern such as `"train-*"`, or a list of them.
    - `stored` describes one `Example` or `SequenceExample`, as for `td.io.read_examples`.
    - `decode(example, key)` is a pure function that decodes and augments one example. Its result
      fills the fields of `record`, as an example does in `from_dataset`. Each example gets its own
      key in each epoch, which is derived from `shuffle`.
      With no `decode`, each field of `record` is the field of `stored` that has its name.
    - `shuffle` reorders the files in each epoch, and draws from the next `buffer` records.
    - `size`, `drop_last` and `pad` are as for `from_dataset`.

    >>> @frozen
    ... class Stored:
    ...     value: Annotated[I32, "", td.io.Feature("number/value")]
    >>> @frozen
    ... class Squares:
    ...     values: Annotated[I32, "n"]
    >>> td.io.write_examples(folder / "numbers-0", map(Stored, td.arange(3)))
    >>> data = td.data.from_records(
    ...     folder / "numbers-*", Stored, Squares, 2, decode=lambda x, key: x.value**2
    ... )
    >>> [batch.values.numpy().tolist() for batch in data]
    [[0, 1], [4]]
    """
    check_options(size, shuffle)
    if not isinstance(buffer, int | np.integer) or buffer < 1:
        raise ValueError(f"buffer must be a positive int (got {buffer!r})")
    shards, batcher, build = list_shards(files), Batcher(record, pad), record_builder(record)
    decoder = _Decoder(stored, decode, batcher)

    def read_chunks(epoch: int, *, lazy: bool) -> Iterator[_Chunk]:
        records = order_records(shards, epoch, shuffle, buffer, lazy=lazy)
        keys = ExampleKeys(epoch, shuffle)
        return _split(records, keys, size, drop_last and not batcher.reorders)

    def blocks(epoch: int, share: Share, skip: int) -> Iterator[Block]:
        check_not_forked()
        # If the lengths of a batch's examples decide its shape, every worker must decode them all.
        reader = Share() if batcher.has_varying_shape else share
        chunks, number = read_chunks(epoch, lazy=reader.workers > 1), 0
        for chunk in itertools.islice(chunks, 0 if batcher.reorders else skip // size):
            yield Block(None, None, len(chunk.records), fingerprints=_fingerprint(chunk.records))
            number += 1
        stream = _Pass(chunks, reader).batches(decoder, size, drop_last and batcher.reorders)
        for batch, records in stream:
            block = Block(build(batch, number), None, fingerprints=_fingerprint(records))
            if reader.workers > 1:
                yield block._replace(total=len(records), offset=reader.bounds(len(records))[0])
            else:
                yield share.cut(block)
            number += 1
        if not number:
            raise empty_error(describe_minimum(size, drop_last))

    return make_batches(blocks, None, size, [int(shuffle.bits), int(buffer)] if shuffle else [])


def _split(
    records: Iterator[StoredRecord], keys: ExampleKeys, size: int, drop_last: bool
) -> Iterator[_Chunk]:
    for start in itertools.count(0, size):
        taken = list(itertools.islice(records, size))
        if not taken or (drop_last and len(taken) < size):
            return
        yield _Chunk(start, taken, keys.take(len(taken)))
