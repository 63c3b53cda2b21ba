"""The variables and attributes that a code object can read."""

import dis
import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType
from typing import Any, Literal, NamedTuple

ANY_ATTRIBUTE = "*"
"""Stands for an attribute whose name is computed."""

SHAPE_ATTRIBUTES = ("shape", "ndim", "size", "dtype")
_APPENDERS = ("append", "appendleft", "extend", "add")
_REFLECTORS = ("getattr", "hasattr", "vars")
# Code that names one of these can read attributes that it does not name.
_OPEN_ENDED = (*_REFLECTORS, "dir", "attrgetter", "methodcaller", "__getattribute__")
_FORMAT_FIELD = re.compile(r"\{\w*((?:\.\w+)+)")
_IGNORED = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "RESUME")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM")

Scope = Literal["global", "free", "parameter", "local", "unknown"]


class Use(IntEnum):
    """How much of a list, a dict, a set or an array an expression depends on."""

    WRITE = 0
    SHAPE = 1
    READ = 2


class Access(NamedTuple):
    """A chain of loads, as in `config.model.depth`."""

    scope: Scope
    # The variable and then each attribute. The variable is "" if the scope is unknown.
    steps: tuple[tuple[str, Use], ...]
    # Whether it is the argument of a `type(...)` whose result may be compared.
    is_type_test: bool = False


class CodeReads(NamedTuple):
    accesses: tuple[Access, ...]
    # Each import statement's module, with its leading dots.
    imports: tuple[str, ...]
    # Whether it may compare the type of any value with `int` or `float`.
    tests_number_types: bool


class _Instruction(NamedTuple):
    name: str
    value: Any
    stack_effect: int
    # The first line, last line, first column and last column of its source.
    span: tuple[int | None, ...]


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    for each in dis.get_instructions(code):
        span = tuple(each.positions or (None,) * 4)
        if "_FAST" in each.opname and isinstance(each.argval, tuple):
            # Python 3.13 merges two instructions, as in STORE_FAST_LOAD_FAST.
            names = re.findall("(?:LOAD|STORE)_FAST", each.opname)
            for name, value in zip(names, each.argval, strict=True):
                yield _Instruction(name, value, 1 if name == "LOAD_FAST" else -1, (None,) * 4)
        elif each.opname not in _IGNORED:
            yield _Instruction(
                each.opname, each.argval, dis.stack_effect(each.opcode, each.arg), span
            )


class _Parser:
    def __init__(self, code: CodeType) -> None:
        self._code = code
        self.instructions = [*_instructions(code), _Instruction("END", None, 0, (None,) * 4)]
        stores = [each for each in self.instructions if each.name.startswith(("STORE", "DELETE"))]
        # The load in `count += 1` has the span of its store, and feeds only that.
        self._updated = {(s.value, s.span) for s in stores if s.span[2] is not None}
        self._item_stores = {s.span[::2] for s in stores if s.name == "STORE_SUBSCR"}
        self._item_stores.discard((None, None))
        count = code.co_argcount + code.co_kwonlyargcount
        count += bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
        rebound = {s.value for s in stores if "FAST" in s.name or "DEREF" in s.name}
        self._parameters = set(code.co_varnames[:count]) - rebound

    def _scope(self, load: _Instruction) -> Scope | None:
        if load.name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            return "global"
        if load.name.startswith("LOAD") and ("FAST" in load.name or "DEREF" in load.name):
            if load.value in self._code.co_freevars:
                return "free" if "DEREF" in load.name else None
            return "parameter" if load.value in self._parameters else "local"
        return "unknown" if load.name in _ATTRIBUTE_LOADS else None

    def _call_end(self, start: int, count: int) -> int | None:
        """The call's position, if the last `count` values pushed are its whole first arguments."""
        depth = 0
        for position, each in enumerate(self.instructions[start:], start):
            if each.name in ("PRECALL", "CALL") and each.value == depth + count:
                return position + (each.name == "PRECALL")
            depth += each.stack_effect
            if depth < 1 or "JUMP" in each.name:
                break
        return None

    def accesses(self) -> Iterator[Access]:
        position = 0
        # The builtin that was loaded just before, and so may take the next chain as its argument.
        callee = None
        while position < len(self.instructions):
            first, scope = self.instructions[position], self._scope(self.instructions[position])
            end = position + 1
            while scope and self.instructions[end].name in ("LOAD_ATTR", "LOAD_METHOD"):
                end += 1
            call = self._call_end(end, 1) if callee and scope else None
            if callee in _OPEN_ENDED and (call is None or callee not in _REFLECTORS):
                yield unknown_access(ANY_ATTRIBUTE)
            if scope:
                yield self._access(scope, position, end, callee if call else None, call or 0)
            is_bare = scope == "global" and end == position + 1
            position, callee = end, first.value if is_bare else None

    def _access(self, scope: Scope, start: int, end: int, callee: str | None, call: int) -> Access:
        loads = self.instructions[start:end]
        names = [""] * (scope == "unknown") + [load.value for load in loads]
        last = Use.SHAPE if callee == "len" else Use.READ
        if (loads[-1].value, loads[-1].span) in self._updated and loads[-1].name != "IMPORT_FROM":
            names.pop()
        elif loads[-1].span[::2] in self._item_stores:
            last = Use.WRITE
        if callee in _REFLECTORS:
            given = self.instructions[end]
            is_constant = given.name == "LOAD_CONST" and self._call_end(end + 1, 2) is not None
            names.append(given.value if is_constant else ANY_ATTRIBUTE)
        uses = [*map(_use_before, names[1:]), last]
        is_compared = callee == "type" and self.instructions[call + 1].name != "LOAD_ATTR"
        return Access(scope, tuple(zip(names, uses, strict=False)), is_compared)


def _use_before(attribute: str) -> Use:
    if attribute in _APPENDERS:
        return Use.WRITE
    return Use.SHAPE if attribute in SHAPE_ATTRIBUTES else Use.READ


def unknown_access(*attributes: str) -> Access:
    """An access to these attributes on an unknown object."""
    return Access("unknown", tuple((name, Use.READ) for name in ("", *attributes)))


def _indirect_accesses(code: CodeType, instructions: list[_Instruction]) -> Iterator[Access]:
    """The reads made on the code's behalf by `str.format`, class patterns and `attrgetter`."""
    # These hooks give `object.__getattribute__` a name that their caller has loaded, or a constant.
    is_hook = code.co_name in ("__getattr__", "__getattribute__")
    for position, each in enumerate(instructions):
        if each.name == "LOAD_CONST" and isinstance(each.value, str):
            for path in _FORMAT_FIELD.findall(each.value):
                yield unknown_access(*path[1:].split("."))
            if is_hook and each.value.isidentifier():
                yield unknown_access(each.value)
        elif each.name == "MATCH_CLASS":
            keywords = instructions[position - 1].value
            yield unknown_access(*keywords, *["__match_args__"] * bool(each.value))
        elif each.name in _ATTRIBUTE_LOADS and each.value in _OPEN_ENDED and not is_hook:
            yield unknown_access(ANY_ATTRIBUTE)


@lru_cache(maxsize=4096)
def reads_of(code: CodeType) -> CodeReads:
    """What `code` can read, on any of its paths. The functions nested in it are not included."""
    parser = _Parser(code)
    instructions = parser.instructions
    accesses = dict.fromkeys((*parser.accesses(), *_indirect_accesses(code, instructions)))
    imports = [
        "." * instructions[position - 2].value + each.value
        for position, each in enumerate(instructions)
        if each.name == "IMPORT_NAME"
    ]
    named = {access.steps[0][0] for access in accesses if access.scope == "global" and access.steps}
    tests = "type" in named and bool(named & {"int", "float"})
    return CodeReads(tuple(access for access in accesses if access.steps), tuple(imports), tests)
