"""The JSON index of a model that is stored as several safetensors files."""

import json
from pathlib import PureWindowsPath

from tfdsl.io._files import AnyPath, FormatError, is_utf8
from tfdsl.io._identify import SHARD_INDEX, explain_format

INDEX_SUFFIX = ".index.json"


def index_error(index: AnyPath, cause: str) -> FormatError:
    return FormatError(f"Cannot read the checkpoint {index}: {cause}")


def _is_inside(name: str) -> bool:
    # This class knows both kinds of slash, and drives.
    path = PureWindowsPath(name)
    is_plain = is_utf8(name) and "\0" not in name and ":" not in name
    return is_plain and bool(path.parts) and not path.anchor and ".." not in path.parts


def read_index(index: AnyPath) -> dict[str, AnyPath]:
    """The file of each tensor. It may be a link, as in Hugging Face's cache."""
    try:
        content = json.loads(index.read_bytes())
    except (ValueError, RecursionError) as error:
        cause = explain_format(index, f"it is not JSON: {error}", SHARD_INDEX)
        raise index_error(index, cause) from None
    names = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(names, dict) or not all(isinstance(x, str) for x in names.values()):
        raise index_error(index, 'it has no "weight_map" from names of tensors to names of files')
    for name in dict.fromkeys(names.values()):
        if not _is_inside(name):
            raise index_error(index, f"it names {name!r}, which is not inside its folder")
        if not (index.parent / name).is_file():
            raise index_error(index, f'its shard "{name}" is missing')
    return {tensor: index.parent / name for tensor, name in names.items()}
