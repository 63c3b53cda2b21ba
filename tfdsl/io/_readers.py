"""`read_checkpoint`: the tensors of any checkpoint, by name, each read when it is asked for."""

from __future__ import annotations

import errno
import glob
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfdsl.core.build import data
from tfdsl.core.dtypes import HOST_DTYPES, AnyDType, BFloat16
from tfdsl.core.kinds import Value
from tfdsl.core.tensor import Tensor
from tfdsl.io._files import FormatError, PathLike, reason
from tfdsl.runtime.loading import tensorflow
from tfdsl.shapes.errors import ShapeError

# The entry, or in safetensors the item of metadata, that holds a tree's static values.
NOTES = "_tfdsl"
POINTER = "checkpoint"
SAFETENSORS = ".safetensors"

_DTYPES = {dtype.name: dtype for dtype in HOST_DTYPES}
_SHORT = {"float": "F", "bfloat": "BF", "int": "I", "uint": "U", "complex": "C", "bool": "BOOL"}
_DTYPES |= {
    re.sub("[a-z]+", lambda word: _SHORT.get(word[0], word[0]), name): dtype
    for name, dtype in _DTYPES.items()
}


def slice_spec(shape: Sequence[int], starts: Sequence[int], sizes: Sequence[int]) -> str:
    """How TensorFlow's ops are told of a `SaveSliceInfoDef`."""
    info = tensorflow().Variable.SaveSliceInfo("", list(shape), list(starts), list(sizes))
    return str(info.spec) if shape else ""


@contextmanager
def _reading(path: PathLike, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise FormatError(f"Cannot read the checkpoint {path}: {reason(error)}") from None


class _Safetensors:
    separator = "."

    def __init__(self, path: Path) -> None:
        import safetensors

        self.errors: tuple[type[Exception], ...] = (safetensors.SafetensorError,)
        opener: Any = safetensors.safe_open
        with _reading(path, *self.errors):
            # A mapped file would be in memory beside its copy, and crash us if it were cut.
            self._file = opener(path, "np", backend="pread")
        found = {name: self._file.get_slice(name) for name in self._file.keys()}  # noqa: SIM118
        self.entries = {n: (tuple(x.get_shape()), x.get_dtype()) for n, x in found.items()}

    def notes(self) -> str | None:
        return (self._file.metadata() or {}).get(NOTES)

    def read(self, name: str, dtype: AnyDType, block: Any = None) -> Tensor[Value, Any]:
        if dtype is BFloat16:
            import ml_dtypes  # noqa: F401  NumPy knows the dtype by name only after this.
        if block is None or 0 in block[1]:
            array = self._file.get_tensor(name)
            array = array if block is None else array[_index(*block)]
        else:
            array = self._file.get_slice(name)[_index(*block)]
        return data(array, array.shape, dtype)


def _index(starts: Sequence[int], sizes: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))


class _TensorFlow:
    separator = "/"

    def __init__(self, path: Path) -> None:
        tf = self._tf = tensorflow()
        self.errors: tuple[type[Exception], ...] = (tf.errors.OpError, RuntimeError, ValueError)
        with _reading(path, *self.errors):
            prefix = _prefix(path)
            if glob.has_magic(str(prefix.parent)):
                # TensorFlow takes the whole path for a pattern, with no way to escape it.
                self._link = tempfile.TemporaryDirectory()
                Path(self._link.name, "folder").symlink_to(prefix.parent.resolve())
                prefix = Path(self._link.name, "folder", prefix.name)
            self._prefix = str(prefix)
            reader = tf.train.load_checkpoint(self._prefix)
            shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        self.entries = {name: (tuple(shapes[name]), dtypes[name].name) for name in sorted(shapes)}
        self._has_notes = self.entries.pop(NOTES, None) is not None

    def notes(self) -> str | None:
        return self._restore(NOTES, "string", "").numpy().decode() if self._has_notes else None

    def _restore(self, name: str, dtype: str, spec: str) -> Any:
        # Unlike the reader's `get_tensor`, this op joins the slices of a V1 checkpoint.
        return self._tf.raw_ops.RestoreV2(
            prefix=self._prefix, tensor_names=[name], shape_and_slices=[spec], dtypes=[dtype]
        )[0]

    def read(self, name: str, dtype: AnyDType, block: Any = None) -> Tensor[Value, Any]:
        shape = self.entries[name][0] if block is None else block[1]
        spec = "" if block is None else slice_spec(self.entries[name][0], *block)
        if 0 in shape:
            return data(self._tf.zeros(shape, dtype.name), shape, dtype)
        return data(self._restore(name, dtype.name, spec), shape, dtype)


def _prefix(path: Path) -> Path:
    """What TensorFlow calls the checkpoint that a user means by `path`."""
    if (path / "saved_model.pb").is_file():
        return path / "variables" / "variables"
    if path.is_dir():
        state = (path / POINTER).is_file() and tensorflow().train.get_checkpoint_state(
            path.absolute()
        )
        if not state:
            raise ValueError(f'the folder has no file "{POINTER}" that names a checkpoint')
        # The folder may have been moved since an absolute path was written into it.
        nearby = path / Path(state.model_checkpoint_path).name
        path = nearby if Path(f"{nearby}.index").exists() else Path(state.model_checkpoint_path)
    path = path.with_name(re.sub(r"\.(index|data-\d{5}-of-\d{5})$", "", path.name))
    if Path(f"{path}.index").exists() or path.exists():
        return path
    pattern = f"{path.name}-?????-of-?????"
    shards = list(path.parent.glob(glob.escape(path.name) + pattern.removeprefix(path.name)))
    if not shards:
        raise FileNotFoundError(errno.ENOENT, "There is no checkpoint", os.fspath(path))
    if {int(shard.name[-5:]) for shard in shards} != {len(shards)}:
        raise ValueError(f"its shards are not one whole set: {sorted(s.name for s in shards)}")
    return path.with_name(pattern)


class Checkpoint(Mapping[str, Tensor[Value, Any]]):
    """The tensors of a checkpoint, by name. `td.io.read_checkpoint` gives one."""

    __module__ = "tfdsl.io"

    def __init__(self, path: PathLike) -> None:
        self._path = Path(path)
        is_safetensors = self._path.suffix.lower() == SAFETENSORS
        self._source = (_Safetensors if is_safetensors else _TensorFlow)(self._path)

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
        with _reading(self._path, *self._source.errors):
            return self._source.read(name, self.dtype(name))

    def slice(
        self, name: str, starts: Sequence[int], sizes: Sequence[int], /
    ) -> Tensor[Value, Any]:
        """One block of a tensor, however it was sliced when it was saved."""
        shape = self.shape(name)
        if not len(shape) == len(starts) == len(sizes) or not all(
            0 <= start <= start + size <= whole
            for start, size, whole in zip(starts, sizes, shape, strict=True)
        ):
            raise ShapeError(f'"{name}" of shape {shape} has no block of {sizes} at {starts}')
        with _reading(self._path, *self._source.errors):
            return self._source.read(name, self.dtype(name), (tuple(starts), tuple(sizes)))

    def _notes(self) -> str | None:
        with _reading(self._path, *self._source.errors):
            return self._source.notes()

    def __contains__(self, name: object) -> bool:
        return name in self._source.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.entries)

    def __len__(self) -> int:
        return len(self._source.entries)

    def __repr__(self) -> str:
        return f"<Checkpoint of {len(self)} tensors in {self._path}>"


def read_checkpoint(path: PathLike, /) -> Checkpoint:
    """Open a `.safetensors` file, a V2 folder or prefix, a SavedModel, or a V1 file or its shards.

    >>> td.io.save(folder / "model", {"dense": {"w": td.eye(3)}})
    >>> checkpoint = td.io.read_checkpoint(folder / "model")
    >>> list(checkpoint), checkpoint.slice("dense/w", (1, 0), (1, 3)).numpy()
    (['dense/w'], array([[0., 1., 0.]], dtype=float32))
    """
    return Checkpoint(path)
