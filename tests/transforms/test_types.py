"""The transforms' own annotations, with no plugin: a tensor's kind must not get in the way."""

from pathlib import Path

from mypy import api

import tfdsl as td

PROGRAM = """
from collections.abc import Callable
from typing import assert_type

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32
from tfdsl.optim import OptState

value, build, count = td.placeholder("", td.Float32), td.zeros(3), td.zeros((), td.Int32)

assert_type(td.scan(lambda c, x: (c + x, c), value, build), tuple[F32, F32])
assert_type(td.scan(lambda c, x: (value, None), build, None, length=3), tuple[F32, None])
pair, _ = td.scan(lambda c, x: ((c[0] + x, c[1] + 1), None), (value, count), build)
assert_type(pair, tuple[F32, I32])
assert_type(td.while_loop(lambda c: c < 3, lambda c: c + 1, value), F32)
pair = td.while_loop(lambda c: c[1] < 3, lambda c: (c[0] * 2, c[1] + 1), (value, count))
assert_type(td.cond(value > 0, lambda: value, lambda: value + 1), F32)
assert_type(td.cond(value > 0, lambda x: x, lambda x: x + 1, value), F32)


@td.custom_gradient
def rounded(x: F32) -> tuple[F32, Callable[[F32], F32]]:
    return td.round(x), lambda gradient: gradient


assert_type(td.vjp(rounded, value)[1](build), F32)
assert_type(td.grad(rounded)(value), F32)
assert_type(td.vmap(rounded)(build), F32)


@frozen
class Model:
    w: F32


def layer(model: Model, x: tuple[F32, I32]) -> tuple[Model, F32]:
    return model, x[0]


assert_type(td.scan(layer, Model(value), (build, count)), tuple[Model, F32])

optimizer, model = td.optim.adam(0.1), Model(value)
assert_type(optimizer.update(model, optimizer.init(model), model), tuple[Model, OptState[Model]])
state = optimizer.init(build)
updates, state = optimizer.update(td.asarray([1.0]), state, build)
"""

CONFIGURATION = """
[mypy]
strict = True
follow_imports = silent
mypy_path = {root}
[mypy-tensorflow.*,jaxtyping.*,beartype.*,ml_dtypes.*]
follow_imports = skip
ignore_missing_imports = True
"""


def test_mypy_strict_accepts_any_kind(tmp_path):
    configuration = tmp_path / "mypy.ini"
    configuration.write_text(CONFIGURATION.format(root=Path(td.__file__).parent.parent))
    options = ["--config-file", str(configuration), "--cache-dir", str(tmp_path / "cache")]
    output, errors, _ = api.run([*options, "-c", PROGRAM])
    assert output + errors == "Success: no issues found in 1 source file\n"
