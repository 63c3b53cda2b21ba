"""Random programs: the plugin, the builder and TensorFlow must agree on every line."""

import random
import re

import numpy as np
import pytest

import tfdsl as td
from tests.mypy.programs import mypy
from tfdsl.shapes.grammar import parse
from tfdsl.shapes.sizes import evaluate

SIZES = {"a": 3, "b": 5, "c": 7}
INPUTS = {"x0": "a b", "x1": "b c", "x2": "a b c", "x3": "b", "x4": "a 1", "x5": "2*a b", "x6": ""}
HEAD = """from typing import Annotated, reveal_type
import tfdsl as td
from tfdsl import F32
@td.checked
def outer(u: Annotated[F32, "n"], v: Annotated[F32, "m"]) -> Annotated[F32, "n m"]:
    return u[:, None] * v[None]
@td.checked
def halve(u: Annotated[F32, "2*n *rest"]) -> Annotated[F32, "n *rest"]:
    return u[::2]
@td.checked
def shift(u: Annotated[F32, "*lead d"], v: Annotated[F32, "#d"]) -> Annotated[F32, "*lead d"]:
    return u + v
"""
# X and Y are tensors, and A and B axes.
TEMPLATES = [
    *("X + Y", "X * Y[None]", "X @ Y", "X @ Y.mT", "X.T", "td.where(X > 0, X, Y)"),
    *("td.sum(X, axis=A)", "td.mean(X, axis=A, keepdims=True)", "td.moveaxis(X, A, B)"),
    *("td.concat([X, Y], axis=A)", "td.stack([X, Y], axis=A)", "td.expand_dims(X, A)"),
    *("td.squeeze(X, A)", "td.split(X, 2, axis=A)[1]", "td.repeat(X, 2, axis=A)"),
    *("X[1:]", "X[..., ::2]", "X[0]", "X[:, None]", "X.at[0].set(Y)"),
    *("td.reshape(X, (-1,))", "td.reshape(X, (X.shape[0], -1))", "td.reshape(X, Y.shape)"),
    *("td.reshape(X, X.shape[::-1])", "td.broadcast_to(X, (2, *Y.shape))"),
    *("td.zeros([n + 1 for n in X.shape])", "td.pad(X, 1)", "td.einsum('ij,kj->ik', X, Y)"),
    *("outer(X, Y)", "halve(X)", "shift(X, v=Y)", "td.vmap(td.matmul)(X, Y)"),
    *("td.vmap(lambda p: p * Y)(X)", "td.grad(lambda p: td.sum(p @ Y))(X)"),
    *("td.scan(lambda h, p: (h + p, h), Y, X)[1]", "td.tree.map(td.matmul, [X], [Y])[0]"),
    *("td.cond(x6 > 0, lambda: X, lambda: Y)", "X[None] if X.ndim < 2 else X[0]"),
    "td.stack([X * i for i in range(3)], axis=A)",
]


def generate(seed, length=25):
    """Each line, with the tensor that the builder makes of it or the error that it raises."""
    draw = random.Random(seed)
    inputs = {name: td.placeholder(shape, td.Float32) for name, shape in INPUTS.items()}
    names = {}
    exec(HEAD, names)
    names |= inputs
    usable, lines = list(inputs), []
    while len(lines) < length:
        fill = {"X": draw.choice(usable), "Y": draw.choice(usable)}
        fill |= {axis: str(draw.randint(-2, 2)) for axis in "AB"}
        source = re.sub(r"\b[XYAB]\b", lambda m, f=fill: f[m[0]], draw.choice(TEMPLATES))
        try:
            outcome = names[f"y{len(lines)}"] = eval(source, names)
        except td.ShapeError as error:
            outcome = error
        except IndexError:
            continue
        else:
            # Sizes that are verified only in a run may fail there, and end the comparison.
            if outcome.ndim > 4 or not runs(outcome):
                continue
            usable.append(f"y{len(lines)}")
        lines.append((source, outcome))
    return inputs, lines


def runs(tensor):
    from tfdsl.core.ir.graph import capture

    conditions = capture([tensor]).conditions
    holds = all(claim.holds(lambda symbol: SIZES[symbol.name]) for (claim, _), _ in conditions)
    return holds and all(0 < value(size) < 100 for size in tensor._shape)


def value(size):
    return evaluate(size, lambda symbol: SIZES[symbol.name])


def text(lines):
    parameters = ", ".join(f'{name}: Annotated[F32, "{shape}"]' for name, shape in INPUTS.items())
    body = "".join(f"    y{i} = reveal_type({source})\n" for i, (source, _) in enumerate(lines))
    return f"{HEAD}def program({parameters}) -> None:\n{body}"


PROGRAMS = {seed: generate(seed) for seed in range(40)}


@pytest.fixture(scope="module")
def messages(cache, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    for seed, (_, lines) in PROGRAMS.items():
        (folder / f"seed{seed}.py").write_text(text(lines))
    return mypy(folder, cache, ".")


@pytest.mark.parametrize("seed", PROGRAMS)
def test_the_plugin_the_builder_and_tensorflow_agree(messages, seed):
    inputs, lines = PROGRAMS[seed]
    accepted = []
    for line, (source, outcome) in enumerate(lines, HEAD.count("\n") + 2):
        said = [message for at, message in messages[f"seed{seed}.py"] if at == line]
        errors = [message for message in said if message.startswith("error")]
        assert len(errors) == isinstance(outcome, Exception), (source, outcome, said)
        if not errors:
            shape = re.search(r"'([^']*)'", said[0])
            assert shape and shape[1] == " ".join(map(str, outcome.shape)), (source, said)
            accepted.append((outcome, tuple(value(axis.size) for axis in parse(shape[1]).axes)))
    data = [np.ones([value(size) for size in x._shape], np.float32) for x in inputs.values()]
    results = td.run([x for x, _ in accepted], list(map(td.feed, inputs.values(), data)))
    assert [result.numpy().shape for result in results] == [shape for _, shape in accepted]
