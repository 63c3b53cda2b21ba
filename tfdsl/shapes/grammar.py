"""Shape strings, in jaxtyping's grammar. They are parsed, never evaluated."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.sizes import Dim, Expr, Symbol, substitute, symbols_of

MAX_LENGTH = 500
MAX_NESTING = 16
MAX_SIZE = 2**63 - 1

_TOKEN = re.compile(r"[0-9]+|[^\W\d]\w*|//|.")
_PREFIX = re.compile(r"([#*]*)(?:\w+=)?([#*]*)(.*)")
_ADVICE = {
    ",": "separate axes with spaces, not commas",
    "/": "write // to divide sizes",
    "{": "names in shape strings are not Python variables; "
    'annotate the argument as Annotated[Size, "n"] and write n',
    "?": "jaxtyping's ? is not supported",
}


class Axis(NamedTuple):
    """One axis of a shape string. `size` is None for `_` and `...`."""

    size: Dim | None
    variadic: bool = False
    broadcastable: bool = False


class Pattern(NamedTuple):
    """A parsed shape string. Its names are variables, for a `Binding` to solve."""

    axes: tuple[Axis, ...]
    text: str

    def __str__(self) -> str:
        return f'"{self.text}"'

    @property
    def variables(self) -> tuple[Symbol, ...]:
        return _variables(self.axes)

    def renamed(self, names: Mapping[Symbol, Dim]) -> Pattern:
        """Rewrite a record field's pattern with the sizes that the record's annotation supplies."""
        axes = [
            axis if axis.size is None else axis._replace(size=substitute(axis.size, names))
            for axis in self.axes
        ]
        return Pattern(tuple(axes), " ".join(map(_format_axis, axes)))


@lru_cache(maxsize=4096)
def _variables(axes: tuple[Axis, ...]) -> tuple[Symbol, ...]:
    sizes = [axis.size for axis in axes if axis.size is not None]
    return tuple(symbol for symbol in symbols_of(sizes) if symbol.variable)


def _format_axis(axis: Axis) -> str:
    if axis.size is None:
        return "..." if axis.variadic else "_"
    return "#" * axis.broadcastable + str(axis.size)


@cache
def variable(name: str) -> Symbol:
    """The variable that `name` means in any shape string. A `*name` keeps its star."""
    return Symbol(name, variable=True)


@lru_cache(maxsize=4096)
def parse(text: str) -> Pattern:
    """Parse a shape string, or raise `ShapeError` saying what is wrong with it."""
    if not isinstance(text, str):
        raise TypeError(f'A shape string must be a string such as "b 784" (got {text!r})')
    if len(text) > MAX_LENGTH:
        raise ShapeError(
            f"A shape string must be at most {MAX_LENGTH} characters long (got {len(text)})"
        )
    text = " ".join(text.split())
    try:
        axes = tuple(map(_parse_axis, text.split()))
        if sum(axis.variadic for axis in axes) > 1:
            raise ShapeError("only one *name or ... is allowed")
    except ShapeError as error:
        shown = text if text.isprintable() else text.encode("unicode_escape").decode()
        problem = error.message[0].lower() + error.message[1:]
        raise ShapeError(f'Malformed shape string "{shown}": {problem}') from None
    return Pattern(axes, text)


def parse_size(text: str) -> Pattern:
    """Parse the string of an `Annotated[Size, ...]`: exactly one plain axis."""
    pattern = parse(text)
    if len(pattern.axes) != 1 or pattern.axes[0].variadic or pattern.axes[0].broadcastable:
        raise ShapeError(f'A Size takes one size, such as "n" or "2*n" (got {pattern})')
    return pattern


@lru_cache(maxsize=4096)
def parse_names(text: str) -> tuple[Symbol, ...]:
    """Parse the string of a `@td.dims`: distinct plain names."""
    pattern = parse(text)
    if not all(word.isidentifier() and word[0] != "_" for word in pattern.text.split()):
        raise ShapeError(f'dims takes plain names, such as "i o" (got {pattern})')
    if len(pattern.variables) != len(pattern.axes):
        raise ShapeError(f"dims takes each name once (got {pattern})")
    return pattern.variables


def parse_arguments(text: str, record: str, names: tuple[Symbol, ...]) -> Pattern:
    """Parse the string of an `Annotated[Record, ...]`: one plain size or `_` for each name."""
    pattern = parse(text)
    if len(pattern.axes) != len(names) or any(a.variadic or a.broadcastable for a in pattern.axes):
        raise ShapeError(
            f'{record} takes one size for each of "{" ".join(map(str, names))}" (got {pattern})'
        )
    return pattern


def parse_stacked(
    text: str, record: str, names: tuple[Symbol, ...] = (), depth: int = 1
) -> tuple[tuple[Pattern, ...], Pattern]:
    """Parse the string of an `Annotated[Stacked[Record], ...]`, with `depth` nested `Stacked`.

    Return the leading axis of each, outermost first, and the sizes for the record's dims `names`.
    """
    pattern = parse(text)
    axes, words = pattern.axes, pattern.text.split()
    if len(axes) != depth + len(names) or any(a.variadic or a.broadcastable for a in axes):
        wanted = "one size for its leading axis" if depth == 1 else f"{depth} leading sizes"
        if names:
            wanted += f', then one for each of "{" ".join(map(str, names))}"'
        raise ShapeError(
            f"{'Stacked[' * depth}{record}{']' * depth} takes {wanted} (got {pattern})"
        )
    return tuple(map(parse, words[:depth])), parse(" ".join(words[depth:]))


def _parse_axis(word: str) -> Axis:
    for character, advice in _ADVICE.items():
        if character in word.replace("//", ""):
            raise ShapeError(advice)
    if word == "...":
        return Axis(None, variadic=True)
    if "..." in word:
        raise ShapeError("... must stand alone")
    if word in ("+", "-", "*", "//"):
        raise ShapeError("write arithmetic without spaces, as in a+b")
    match = _PREFIX.fullmatch(word)
    assert match is not None
    marks, body = match[1] + match[2], match[3]
    if len(set(marks)) != len(marks):
        raise ShapeError("an axis takes at most one * and one #")
    variadic, stretches = "*" in marks, "#" in marks
    if body.startswith("_") and body.isidentifier():
        return Axis(None, variadic)
    if variadic:
        if not body.isidentifier():
            raise ShapeError("a leading * must be followed by a name")
        return Axis(variable(f"*{body}").size, variadic, stretches)
    if body.startswith("-"):
        raise ShapeError("a size cannot be negative; write _ for a size that does not matter")
    size = _Arithmetic(body).parse()
    if isinstance(size, int) and not 0 <= size <= MAX_SIZE:
        raise ShapeError(f"{body} must be between 0 and 2**63-1")
    return Axis(size, variadic, stretches)


class _Arithmetic:
    """Recursive descent over `+ - * //` and brackets. `ast` would reject names such as `in`."""

    def __init__(self, text: str) -> None:
        self._tokens = _TOKEN.findall(text)[::-1]
        self._divisions = 0

    def parse(self) -> Dim:
        size = self._sum(0)
        if self._tokens:
            raise ShapeError(f"unexpected {self._tokens[-1]!r}")
        return size

    def _take(self, *options: str) -> str | None:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in options else None

    def _sum(self, depth: int) -> Dim:
        size = self._product(depth)
        while sign := self._take("+", "-"):
            term = self._product(depth)
            size = size + term if sign == "+" else size - term
        return size

    def _product(self, depth: int) -> Dim:
        size = self._factor(depth)
        while sign := self._take("*", "//"):
            factor = self._factor(depth)
            size = size * factor if sign == "*" else self._divide(size, factor)
        return size

    def _divide(self, size: Dim, factor: Dim) -> Dim:
        self._divisions += 1
        if self._divisions > MAX_NESTING:
            raise ShapeError(f"an axis may hold at most {MAX_NESTING} divisions")
        if factor == 0:
            raise ShapeError("it divides by zero")
        result = size // factor
        if isinstance(result, Expr) and len(str(result)) > 4 * MAX_LENGTH:
            raise ShapeError("an axis is too long once multiplied out")
        return result

    def _factor(self, depth: int) -> Dim:
        if not self._tokens:
            raise ShapeError("a name or a number is missing")
        token: str = self._tokens.pop()
        if token == "(":
            if depth == MAX_NESTING:
                raise ShapeError(f"brackets may nest at most {MAX_NESTING} deep")
            size = self._sum(depth + 1)
            if not self._take(")"):
                raise ShapeError("a bracket is not closed")
            return size
        if token.isascii() and token.isdigit():
            return int(token)
        if token.startswith("_"):
            raise ShapeError(f"{token} stands for any size, so it cannot be used in arithmetic")
        if token.isidentifier():
            return variable(token).size
        raise ShapeError(f"unexpected {token!r}")
