"""The rows of the table, and short ways to write them. `table.py` describes the fields."""

import ast
import re
from collections.abc import Mapping

from attrs import frozen

import tfdsl as td
from tests.ops import references

# Cases may rely on d <= a < b < c, except where a size is made 0.
SIZES = {"a": 3, "b": 4, "c": 5, "d": 2}

ANY = td.DType
COUNTABLE = (td.Numeric, td.Bool)
BITS = (td.Integer, td.Bool)


@frozen
class Input:
    shape: str
    dtype: type = td.Float32
    values: str = "r"


@frozen
class Row:
    source: str
    inputs: Mapping[str, Input]

    @property
    def sizes(self) -> tuple[str, ...]:
        names = {node.id for node in ast.walk(ast.parse(self.source)) if type(node) is ast.Name}
        return tuple(name for name in SIZES if name in names)

    def __str__(self):
        inputs = ", ".join(f'{name}: {x.dtype} "{x.shape}"' for name, x in self.inputs.items())
        return f"{self.source} ({inputs})"


@frozen
class Case(Row):
    shapes: tuple[str, ...]
    dtypes: tuple[type, ...]
    many: bool
    reference: str
    admits: type | tuple[type, ...] | None = None
    elementwise: bool = False
    gradient: bool = True
    empty: bool = True
    xla: type | tuple[type, ...] = ANY


@frozen
class Rejection(Row):
    error: type[Exception]
    message: str
    hint: str | None = None
    static: bool = False


@frozen
class Failure(Row):
    message: str


def floats(shape, values):
    return Input(shape, td.Float32, values)


def ints(shape, values="r"):
    return Input(shape, td.Int32, values)


def bools(shape, values="r"):
    return Input(shape, td.Bool, values)


def complexes(shape, values="r"):
    return Input(shape, td.Complex64, values)


def _take_inputs(keywords):
    """The keywords of one letter are inputs. A bare shape string stands for floats."""
    given = {name: keywords.pop(name) for name in list(keywords) if len(name) == 1}
    return {name: Input(x) if isinstance(x, str) else x for name, x in given.items()}


def _in_numpy(source):
    def translate(match):
        return f"ref.{match[1]}" if hasattr(references, match[1]) else f"np.{match[1].lower()}"

    source = re.sub(r"(\w+)\.at\[", r"ref.At(\1)[", source)
    return re.sub(r"td\.(?:nn\.)?(\w+)", translate, source)


def case(source, shape, reference=None, *, dtype=None, **keywords):
    """By default the dtype is the first input's, and the reference is the source in NumPy."""
    inputs = _take_inputs(keywords)
    shapes = shape if isinstance(shape, tuple) else (shape,)
    dtype = dtype or next((x.dtype for x in inputs.values()), td.Float32)
    dtypes = dtype if isinstance(dtype, tuple) else (dtype,) * len(shapes)
    reference = reference or _in_numpy(source)
    return Case(source, inputs, shapes, dtypes, isinstance(shape, tuple), reference, **keywords)


def rejection(source, error, message, hint=None, **keywords):
    return Rejection(source, _take_inputs(keywords), error, message, hint, **keywords)


def failure(source, message, **keywords):
    return Failure(source, _take_inputs(keywords), message, **keywords)
