"""Makes half-typed code valid, keeping every other line where it is, so that it can be checked."""

import ast
import re
import tokenize
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

_MAX_REPAIRS = 20
_DEFINITION = re.compile(r"\s*(?:(?:async +)?def +\w+|(class) +\w+)")
_STATEMENT = re.compile(r"(?!(?:elif|else|except|finally)\b)[^\s#)\]}]")
_ASSIGNMENT = re.compile(r"\s*[^\W\d]\w*(?: *, *[^\W\d]\w*)* *=(?!=)")


def syntax_error(lines: Sequence[str]) -> SyntaxError | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse("\n".join(lines).encode(errors="replace").decode())
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "The code is nested too deeply")
    return None


def _compiler_error(lines: Sequence[str], *, is_cell: bool) -> SyntaxError | None:
    """Also find what parses but does not compile, such as a `return` outside a function."""
    text = "\n".join(lines).encode(errors="replace").decode()
    try:
        with warnings.catch_warnings(action="ignore"):
            # IPython compiles each statement by itself, so `from __future__` may come anywhere.
            statements = ast.parse(text).body if is_cell else []
            units: list[ast.Module | str] = [ast.Module([each], []) for each in statements]
            for unit in units or [text]:
                compile(unit, "<text>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return syntax_error(lines)
    return None


def _count_characters(error: SyntaxError, lines: Sequence[str]) -> SyntaxError:
    """Convert the compiler's columns, which unlike the parser's count bytes."""

    def convert(line: int | None, offset: int | None) -> int | None:
        if not (line and offset):
            return offset
        before = "".join(lines[line - 1 : line]).encode(errors="replace")[: offset - 1]
        return len(before.decode(errors="ignore")) + 1

    error.offset = convert(error.lineno, error.offset)
    error.end_offset = convert(error.end_lineno, error.end_offset)
    return error


def _unclosed_bracket(lines: Sequence[str]) -> int | None:
    """Return the line of the first bracket that is never closed."""
    opened: list[int] = []
    # Without indents, the tokenizer has none to object to.
    readline = (f"{line.lstrip()}\n" for line in lines).__next__
    with suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.generate_tokens(readline):
            if token.type == tokenize.OP and token.string in "([{":
                opened.append(token.start[0])
            elif token.type == tokenize.OP and token.string in ")]}":
                del opened[-1:]
    return opened[0] if opened else None


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _is_code(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _stubs(lines: list[str], index: int) -> Iterator[list[str]]:
    """Yield the text with less and less left of the statement at a line."""
    line, indent = lines[index], _indent(lines[index])
    stubs = [f"{indent}pass", f"{indent}if id:", ""]
    if match := _DEFINITION.match(line):
        header = match[0] + (":" if match[1] else "(*args, **kwargs):")
        stubs = [header, f"{header} pass", *stubs]
    elif match := _ASSIGNMENT.match(line):
        # The name stays defined, with a value of which nothing is known.
        stubs.insert(0, f'{match[0]} eval("")')
    for stub in stubs:
        yield [*lines[:index], stub, *lines[index + 1 :]]
    # Then each statement that encloses it, with all of its lines.
    depth = len(indent) + 1
    for start in range(index, -1, -1):
        indent = _indent(lines[start])
        if _is_code(lines[start]) and len(indent) < depth and lines[start].strip()[0] not in ")]}":
            depth, end = len(indent), index + 1
            while end < len(lines) and (
                not _is_code(lines[end]) or lines[end][depth:][:1] in tuple(" \t)]}")
            ):
                if _is_code(lines[end]) and len(_indent(lines[end])) < depth:
                    break
                end += 1
            yield [*lines[:start], f"{indent}pass", *[""] * (end - start - 1), *lines[end:]]


def _valid_statements(lines: list[str]) -> list[str]:
    """Keep only the top-level statements that are valid by themselves."""
    heads = [i for i, line in enumerate(lines) if _STATEMENT.match(line)]
    starts = [i for before, i in pairwise(heads) if not lines[before].startswith("@")]
    kept: list[str] = []
    for start, end in pairwise([0, *starts, len(lines)]):
        kept += [""] * (end - start) if syntax_error(lines[start:end]) else lines[start:end]
    return [""] * len(lines) if syntax_error(kept) else kept


def without_line(lines: list[str], number: int) -> list[str]:
    """Return valid code without the statement on a line, counted from 1."""
    index = min(max(number, 1), len(lines)) - 1
    attempts = (each for each in _stubs(lines, index) if each != lines)
    return next((each for each in attempts if not syntax_error(each)), [""] * len(lines))


def _repair_grammar(lines: list[str]) -> tuple[list[str], SyntaxError | None]:
    first = error = syntax_error(lines)
    if first is None:
        return lines, None
    for _ in range(_MAX_REPAIRS):
        assert error is not None
        # After an open bracket, Python reads on until a later line makes no sense.
        number = min(error.lineno or 1, _unclosed_bracket(lines) or len(lines))
        # A block that has no body yet is reported at the statement after it.
        if header := re.search(r"expected an indented block .* on line (\d+)", error.msg):
            number = int(header[1])
        progress = None
        for attempt in _stubs(lines, number - 1):
            later = syntax_error(attempt)
            if later is None:
                return attempt, first
            is_new = (later.lineno or 0) > number and not isinstance(later, IndentationError)
            if is_new and "unmatched" not in later.msg:
                progress = attempt, later
                break
        if progress is None:
            break
        lines, error = progress
    return _valid_statements(lines), first


def repair(lines: list[str], *, is_cell: bool = False) -> tuple[list[str], SyntaxError | None]:
    """Return valid code and the first syntax error. Both depend on this text alone."""
    if _compiler_error(lines, is_cell=is_cell) is None:
        return lines, None
    lines, first = _repair_grammar(lines)
    for _ in range(_MAX_REPAIRS):
        if (error := _compiler_error(lines, is_cell=is_cell)) is None:
            break
        first = first or _count_characters(error, lines)
        lines = without_line(lines, error.lineno or 1)
    return lines, first
