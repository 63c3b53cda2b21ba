"""Checks values against ordinary types, which have no shapes, with beartype."""

from __future__ import annotations

import warnings
from collections import deque
from functools import cache, partial
from typing import Any, Never, NoReturn

from typing_extensions import get_protocol_members, is_protocol

from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.ir.nodes import user_line
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import field_names
from tfdsl.shapes.binding import Subject
from tfdsl.shapes.relations import has_value, peek
from tfdsl.shapes.symbolic import SymbolicSize


@cache
def _load_beartype() -> Any:
    # Importing beartype takes longer than the rest of tfdsl together.
    from beartype import BeartypeConf
    from beartype.door import is_bearable

    return partial(is_bearable, conf=BeartypeConf(is_pep484_tower=True))


@cache
def warn_once(message: str) -> None:
    warnings.warn_explicit(message, UserWarning, *user_line())


def describe_hint(hint: Any) -> str:
    if isinstance(hint, tuple):
        return " or ".join(map(describe_hint, hint))
    return hint.__name__ if isinstance(hint, type) else str(hint).replace("typing.", "")


def type_error(subject: Subject, hint: Any, value: object) -> TypeError:
    found = type(value).__name__
    if isinstance(value, Tensor):
        found = f"Tensor[{value.kind.__name__}, {value.dtype}]"
    elif hasattr(value, "dtype"):
        found = f"{found} of {value.dtype}"
    advice = ".\nMake one with td.asarray." if hint is Tensor else ""
    return TypeError(f"{subject} must be {describe_hint(hint)} (got {found}){advice}")


def holds_tensors(value: Any) -> bool:
    """Whether `value` contains a tensor. Unlike `flatten`, this also accepts invalid trees."""
    seen, pending = set(), [value]
    while pending:
        if isinstance(value := pending.pop(), Tensor):
            return True
        if id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                pending += value.values()
            elif isinstance(value, list | tuple | set | frozenset | deque):
                pending += value
            else:
                pending += [getattr(value, name, None) for name in field_names(type(value)) or ()]
    return False


def fits_hint(value: Any, hint: Any, subject: Subject) -> bool:
    if hint is Any:
        return True
    if type(value) is SymbolicFloat:
        value = value.value
    elif isinstance(value, SymbolicSize):
        value = peek(value.dim) if has_value(value.dim) else 1
    if is_protocol(hint):
        # `isinstance` only accepts protocols that are marked `runtime_checkable`.
        return all(hasattr(value, name) for name in get_protocol_members(hint))
    if hint is Never or hint is NoReturn:
        return False
    check = _load_beartype()
    from beartype.roar import BeartypeDecorHintException

    try:
        return bool(check(value, hint))
    except BeartypeDecorHintException:
        problem = f"{describe_hint(hint)} cannot be checked at run time"
        if holds_tensors(value):
            raise TypeError(f"{subject} holds tensors, but its annotation {problem}") from None
        warn_once(f"{subject} is not checked: {problem}")
        return True
