"""`read_checkpoint`: lazy access by name to the tensors of a checkpoint in any format."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from tfdsl.core.dtypes import HOST_DTYPES, AnyDType, BFloat16
from tfdsl.core.forks import check_not_forked
from tfdsl.core.kinds import Value
from tfdsl.core.operands import data
from tfdsl.core.tensor import Tensor
from tfdsl.io._file_sets import Snapshot
from tfdsl.io._files import AnyPath, FormatError, PathLike, parse_path, tf_error_reason
from tfdsl.io._identify import SAFETENSORS_FILE, explain_format, is_safetensors, is_table
from tfdsl.io._layouts import PREFIX, SAFETENSORS, checkpoint_files
from tfdsl.io._metadata import METADATA_KEY, STAMPS, VERSION, Metadata, parse_metadata
from tfdsl.io._shard_index import INDEX_SUFFIX, index_error, read_index
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.shapes.errors import ShapeError

_DTYPES = {dtype.name: dtype for dtype in HOST_DTYPES}
_CODES = {"float": "F", "bfloat": "BF", "int": "I", "uint": "U", "complex": "C", "bool": "BOOL"}
_DTYPES |= {
    re.sub("[a-z]+", lambda word: _CODES.get(word[0], word[0]), name): dtype
    for name, dtype in _DTYPES.items()
}


def slice_spec(shape: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> str:
    """Format a slice as the `shape_and_slices` string of TensorFlow's save and restore ops."""
    info = tensorflow().Variable.SaveSliceInfo("", list(shape), list(starts), list(sizes))
    return str(info.spec) if shape else ""


@contextmanager
def _wrap_errors(path: AnyPath, source: _Source) -> Iterator[None]:
    try:
        yield
    except FormatError:
        raise
    except source.errors as error:
        # The file is not at fault if this process cannot use TensorFlow.
        check_not_forked()
        raise FormatError(f"Cannot read the checkpoint {path}: {source.cause(error)}") from None


class _Safetensors:
    separator = "."

    def __init__(self, path: AnyPath) -> None:
        import safetensors

        self.path = path
        self.errors: tuple[type[Exception], ...] = (safetensors.SafetensorError,)
        opener: Any = safetensors.safe_open
        self._copy = None if isinstance(path, Path) else Snapshot(lambda: {PREFIX: path})
        local = path if self._copy is None else self._copy.folder / PREFIX
        with _wrap_errors(path, self):
            # A memory map would double the memory used, and crash if the file were truncated.
            self._file = opener(local, "np", backend="pread")
        found = {name: self._file.get_slice(name) for name in self._file.keys()}  # noqa: SIM118
        self.entries = {n: (tuple(x.get_shape()), x.get_dtype()) for n, x in found.items()}

    def close(self) -> None:
        del self._file
        if self._copy is not None:
            self._copy.discard()

    def cause(self, error: Exception) -> str:
        return explain_format(self.path, tf_error_reason(error), SAFETENSORS_FILE)

    def metadata(self) -> str | None:
        return (self._file.metadata() or {}).get(METADATA_KEY)

    def read(self, name: str, dtype: AnyDType, block: Any = None) -> Tensor[Value, Any]:
        if dtype is BFloat16:
            import ml_dtypes  # noqa: F401  NumPy knows the dtype by name only after this.
        if block is None or 0 in block[1]:
            array = self._file.get_tensor(name)
            array = array if block is None else array[_index(*block)]
        else:
            array = self._file.get_slice(name)[_index(*block)]
        return data(array, array.shape, dtype)


class _ShardedSafetensors:
    separator = "."

    def __init__(self, index: AnyPath) -> None:
        listed = read_index(index)
        self._files = {file: _Safetensors(file) for file in dict.fromkeys(listed.values())}
        self._shards = {name: self._files[file] for name, file in listed.items()}
        for name, file in listed.items():
            if name not in self._shards[name].entries:
                raise index_error(index, f'its shard "{file.name}" has no tensor "{name}"')
        for shard in self._files.values():
            for name in shard.entries.keys() - listed.keys():
                if self._shards.setdefault(name, shard) is not shard:
                    raise index_error(index, f'several shards have "{name}", and it lists none')
        self.entries = {name: self._shards[name].entries[name] for name in sorted(self._shards)}
        # Each shard reports its own errors.
        self.errors: tuple[type[Exception], ...] = ()

    def close(self) -> None:
        for shard in self._files.values():
            shard.close()

    def cause(self, error: Exception) -> str:
        return str(error)

    def metadata(self) -> str | None:
        return None

    def read(self, name: str, dtype: AnyDType, block: Any = None) -> Tensor[Value, Any]:
        with _wrap_errors((shard := self._shards[name]).path, shard):
            return shard.read(name, dtype, block)


def _index(starts: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


class _TensorFlow:
    separator = "/"

    def __init__(self, path: AnyPath) -> None:
        tf = tensorflow()
        self.errors: tuple[type[Exception], ...] = (tf.errors.OpError, RuntimeError, ValueError)
        self._snapshot = Snapshot(lambda: checkpoint_files(path))
        is_sharded_v1 = any(name.startswith(f"{PREFIX}-") for name in self._snapshot.files)
        self._prefix = str(self._snapshot.folder / PREFIX) + ("-*" if is_sharded_v1 else "")
        with _wrap_errors(path, self):
            reader = tf.train.load_checkpoint(self._prefix)
            shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        self.entries = {name: (tuple(shapes[name]), dtypes[name].name) for name in sorted(shapes)}
        self._has_meta = self.entries.pop(METADATA_KEY, None) is not None
        if self.entries.pop(STAMPS, None) and is_sharded_v1:
            with _wrap_errors(path, self):
                if len(set(self._restore(STAMPS, "int64").numpy())) > 1:
                    raise ValueError("its shards are from different saves")

    def close(self) -> None:
        self._snapshot.discard()

    def cause(self, error: Exception) -> str:
        return self._snapshot.with_real_paths(tf_error_reason(error))

    def metadata(self) -> str | None:
        return self._restore(METADATA_KEY, "string").numpy().decode() if self._has_meta else None

    def _restore(self, name: str, dtype: str, spec: str = "") -> Any:
        # Unlike the reader's `get_tensor`, this op joins the slices of a V1 checkpoint.
        return tensorflow().raw_ops.RestoreV2(
            prefix=self._prefix, tensor_names=[name], shape_and_slices=[spec], dtypes=[dtype]
        )[0]

    def read(self, name: str, dtype: AnyDType, block: Any = None) -> Tensor[Value, Any]:
        shape = self.entries[name][0] if block is None else block[1]
        spec = "" if block is None else slice_spec(self.entries[name][0], *block)
        if 0 in shape:
            return data(tensorflow().zeros(shape, dtype.name), shape, dtype)
        return data(self._restore(name, dtype.name, spec), shape, dtype)


_Source: TypeAlias = _Safetensors | _ShardedSafetensors | _TensorFlow


def _open_source(path: AnyPath) -> _Source:
    if path.is_file():
        if path.suffix.lower() == SAFETENSORS or is_safetensors(path):
            return _Safetensors(path)
        if path.name.lower().endswith(INDEX_SUFFIX) and not is_table(path):
            return _ShardedSafetensors(path)
    return _TensorFlow(path)


class Checkpoint(Mapping[str, Tensor[Value, Any]]):
    """A mapping from names to a checkpoint's tensors, returned by `td.io.read_checkpoint`."""

    __module__ = "tfdsl.io"

    def __init__(self, path: PathLike) -> None:
        self._path = parse_path(path)
        self._source = _open_source(self._path)

    def _entry(self, name: str) -> tuple[tuple[int, ...], str]:
        if name not in self._source.entries:
            raise KeyError(f'The checkpoint {self._path} has no tensor "{name}"')
        return self._source.entries[name]

    def shape(self, name: str, /) -> tuple[int, ...]:
        return self._entry(name)[0]

    def dtype(self, name: str, /) -> AnyDType:
        stored = self._entry(name)[1]
        if stored not in _DTYPES:
            raise FormatError(f'"{name}" in {self._path} has the dtype {stored}, which tfdsl lacks')
        return _DTYPES[stored]

    def __getitem__(self, name: str, /) -> Tensor[Value, Any]:
        with _wrap_errors(self._path, self._source):
            return self._source.read(name, self.dtype(name))

    def slice(
        self, name: str, starts: Sequence[int], sizes: Sequence[int], /
    ) -> Tensor[Value, Any]:
        """Read the block of shape `sizes` at offset `starts`, however it was partitioned."""
        shape = self.shape(name)
        if not len(shape) == len(starts) == len(sizes) or not all(
            0 <= start <= start + size <= whole
            for start, size, whole in zip(starts, sizes, shape, strict=True)
        ):
            raise ShapeError(f'"{name}" of shape {shape} has no block of {sizes} at {starts}')
        with _wrap_errors(self._path, self._source):
            return self._source.read(name, self.dtype(name), (tuple(starts), tuple(sizes)))

    def _metadata(self) -> Metadata:
        with _wrap_errors(self._path, self._source):
            text = self._source.metadata()
        try:
            metadata = parse_metadata(text)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise FormatError(f"The metadata in {self._path} is corrupt: {error}") from None
        if metadata.version > VERSION:
            raise FormatError(f"{self._path} has format version {metadata.version}. Upgrade tfdsl.")
        return metadata

    def __contains__(self, name: object) -> bool:
        return name in self._source.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.entries)

    def __len__(self) -> int:
        return len(self._source.entries)

    def __repr__(self) -> str:
        return f"<Checkpoint of {len(self)} tensors in {self._path}>"


@contextmanager
def open_checkpoint(path: PathLike) -> Iterator[Checkpoint]:
    """Open a checkpoint, and close its files after the block instead of at garbage collection."""
    checkpoint = Checkpoint(path)
    with closing(checkpoint._source):
        yield checkpoint


def read_checkpoint(path: PathLike, /) -> Checkpoint:
    """Open a checkpoint as a mapping from names to tensors.

    `path` is a `.safetensors` file, the `.index.json` of several, a V2 folder or prefix, a
    SavedModel, or a V1 file or the prefix of its shards.
    Tensors are read on demand from the version that was opened, even after a later save.

    >>> td.io.save(folder / "model", {"dense": {"w": td.eye(3)}})
    >>> checkpoint = td.io.read_checkpoint(folder / "model")
    >>> list(checkpoint), checkpoint.slice("dense/w", (1, 0), (1, 3)).numpy()
    (['dense/w'], array([[0., 1., 0.]], dtype=float32))
    """
    return Checkpoint(path)
