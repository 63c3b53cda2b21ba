"""A writer for each checkpoint format. Each replaces the previous checkpoint and no other file."""

import re
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from tfdsl.core.dtypes import Int64
from tfdsl.core.operands import from_host
from tfdsl.core.tensor import AnyTensor, host_view
from tfdsl.io._atomic import (
    check_replaceable,
    copy_permissions,
    fsync_path,
    locked_temp_folder,
    make_hidden_path,
    move_atomically,
    move_unused,
    replace_file,
)
from tfdsl.io._file_sets import list_folder
from tfdsl.io._files import AnyPath, FormatError, wrap_write_errors
from tfdsl.io._identify import is_safetensors, is_table
from tfdsl.io._layouts import (
    JOURNAL,
    OWN_PREFIX,
    POINTER,
    SAFETENSORS,
    V1_SUFFIX,
    V2_SUFFIX,
    is_own_pointer,
    journal_names,
    pointer_names,
    v1_set,
)
from tfdsl.io._metadata import METADATA_KEY, STAMPS, Metadata
from tfdsl.io._readers import open_checkpoint, slice_spec
from tfdsl.io._remote import RemotePath
from tfdsl.runtime.backend.internals import private_api
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.run import device_tensor

# TensorFlow appends ".tempstate<n>" while it writes.
_OWN_V2_FILE = re.compile(rf"({OWN_PREFIX}){V2_SUFFIX}(\.tempstate\d+)?")


class Piece(NamedTuple):
    name: str
    # Empty for a whole tensor.
    spec: str
    tensor: AnyTensor


def _inputs(pieces: list[Piece], meta: Metadata | None, specs: str, tensors: str) -> dict[str, Any]:
    if meta is not None:
        pieces = [*pieces, Piece(METADATA_KEY, "", from_host(meta.dumps()))]
    return {
        "tensor_names": [piece.name for piece in pieces],
        specs: [piece.spec for piece in pieces],
        tensors: [device_tensor(piece.tensor) for piece in pieces],
    }


def _has_metadata(file: AnyPath) -> bool:
    try:
        with open_checkpoint(file) as checkpoint:
            return checkpoint._source.metadata() is not None
    except FormatError:
        return False


def _check_safetensors(file: AnyPath) -> None:
    kind = "a safetensors file that tfdsl wrote"
    check_replaceable(file, kind, lambda file: is_safetensors(file) and _has_metadata(file))


def _check_v2(folder: AnyPath) -> None:
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(
            f"Cannot save to {folder}: it is a file, and a checkpoint is a folder.\n"
            f'Choose another path. For a single file, end it in "{SAFETENSORS}".'
        )
    check_replaceable(folder / POINTER, "the pointer file of a tfdsl checkpoint", is_own_pointer)


def check_target(path: AnyPath, safetensors: bool) -> None:
    """Raise if `path` cannot be written as safetensors or, if that is false, as a V2 checkpoint."""
    target = path.resolve()
    (_check_safetensors if safetensors else _check_v2)(target)
    file = target if safetensors else target / POINTER
    with locked_temp_folder(file):
        if isinstance(file, RemotePath):
            # The temporary folder is local, so it does not show that we may write here.
            (probe := make_hidden_path(file, ".part")).touch()
            probe.unlink(missing_ok=True)


def write_safetensors(path: AnyPath, pieces: list[Piece], metadata: Metadata) -> None:
    import safetensors.numpy

    arrays = {name: host_view(x) for name, _, x in pieces}
    with replace_file(path, _check_safetensors) as temp:
        try:
            safetensors.numpy.save_file(arrays, temp, {METADATA_KEY: metadata.dumps()})
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def write_v2(path: AnyPath, pieces: list[Piece], metadata: Metadata) -> None:
    """Write under a fresh prefix, then commit by replacing the pointer file."""
    folder, name = path.resolve(), f"tfdsl-{uuid.uuid4().hex}"
    pointer, inputs = folder / POINTER, _inputs(pieces, metadata, "shape_and_slices", "tensors")
    state = private_api("CheckpointState")(
        model_checkpoint_path=name, all_model_checkpoint_paths=[name]
    )
    _check_v2(folder)
    with wrap_write_errors(path), locked_temp_folder(pointer) as temp:
        # Clean up first, so that files left by a killed writer do not fill the disk.
        _remove_unused(folder)
        try:
            tensorflow().raw_ops.SaveV2(prefix=str(temp / name), **inputs)
            files = list(temp.iterdir())
            (temp / JOURNAL).write_text("\n".join({name, *pointer_names(pointer)}))
            move_atomically(temp / JOURNAL, folder / JOURNAL)
            for file in files:
                for old in pointer_names(pointer):
                    copy_permissions(folder / (old + file.suffix), file)
                fsync_path(file)
                move_unused(file, folder / file.name)
            (temp / POINTER).write_text(str(state))
            copy_permissions(pointer, temp / POINTER)
            fsync_path(temp / POINTER)
            fsync_path(folder)
            _check_v2(folder)
            move_atomically(temp / POINTER, pointer)
            fsync_path(folder)
        finally:
            _remove_unused(folder)


def _remove_unused(folder: AnyPath) -> None:
    """Remove only what a save replaced or left unfinished. Users may have copied other files in."""
    unused = journal_names(folder) - pointer_names(folder / POINTER)
    for name in list_folder(folder):
        if (own := _OWN_V2_FILE.fullmatch(name)) and (own[1] in unused or own[3]):
            (folder / name).unlink()
    (folder / JOURNAL).unlink(missing_ok=True)


def _check_v1_path(path: AnyPath) -> None:
    if path.suffix.lower() == SAFETENSORS or re.search(f"{V2_SUFFIX}$", path.name):
        raise ValueError(f"Cannot save V1 to {path}: that name would be read as another format")
    if path.with_name(f"{path.name}.index").exists():
        raise FileExistsError(
            f"Cannot save V1 to {path}: a V2 checkpoint has that name, and would be read instead."
            "\nChoose another path."
        )


def _check_v1_owner(path: AnyPath, old: dict[str, AnyPath], new: list[str]) -> None:
    """A V1 file with no metadata may be an older tfdsl's, so a same-named file may replace it."""
    pointed = {Path(name).name.split("-?????")[0] for name in pointer_names(path.parent / POINTER)}
    is_savers = path.name in pointed or path.with_name(f"{path.name}.meta").exists()
    for name, file in old.items():
        if (is_savers or name not in new) and file.stat().st_size:
            is_shard = re.fullmatch(V1_SUFFIX, name.removeprefix(path.name))
            first = path.with_name(f"{path.name}-00000{name[-9:]}") if is_shard else file
            if not (first.exists() and _has_metadata(first)):
                raise FileExistsError(
                    f"Cannot save V1 to {path}: it would replace {file}, which may not have been "
                    "written by tfdsl.\nChoose another path, or remove that checkpoint."
                )


def write_v1(path: AnyPath, pieces: list[Piece], metadata: Metadata, shards: int) -> None:
    """Store the metadata in the first shard. If there are several, stamp each with a save id."""
    stamp = from_host([uuid.uuid4().int >> 65], Int64)

    def write(file: Path, shard: int) -> None:
        stamps = [Piece(STAMPS, slice_spec([shards], [shard], [1]), stamp)] * (shards > 1)
        inputs = _inputs(
            pieces[shard::shards] + stamps, None if shard else metadata, "shapes_and_slices", "data"
        )
        tensorflow().raw_ops.SaveSlices(filename=str(file), **inputs)

    # A symbolic link can be read by its own name or its target's, so check both.
    _check_v1_path(path)
    _check_v1_path(path := path.resolve())
    files = v1_set(path)
    names = [f"{path.name}-{i:05}-of-{shards:05}" for i in range(shards)]
    names = names if shards > 1 else [path.name]
    with wrap_write_errors(path), locked_temp_folder(path) as temp:
        for file in (path, *files.installed().values()):
            check_replaceable(file, "a V1 checkpoint", is_table)
        files.finish()
        _check_v1_owner(path, files.installed(), names)
        (new := temp / "new").mkdir()
        for shard, name in enumerate(names):
            # Use a short name, because TensorFlow appends a suffix while it writes.
            write(temp / "shard", shard)
            (temp / "shard").rename(new / name)
        files.replace(new)
