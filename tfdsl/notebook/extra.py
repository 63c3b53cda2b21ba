"""Imports the libraries of the `notebook` extra, with an error that says how to install them."""

import importlib
from typing import Any


class MissingExtraError(ModuleNotFoundError):
    pass


def import_extra(module: str, purpose: str) -> Any:
    """Import by name, which also keeps mypy from analysing the library on every check."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{purpose} needs the "notebook" extra ({error}). '
            'Install it with: pip install "tfdsl[notebook]"',
            name=error.name,
        ) from None
