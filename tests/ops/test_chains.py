"""Seeded chains of ops, which an optimizer might merge, against each step in float64."""

import itertools
import random
import re
from functools import cache

import numpy as np
import pytest

import tfdsl as td
from tests.ops import harness, references
from tests.ops.extremes import BACKENDS, SPECIAL, is_close, mismatch, quietly

CONSTANTS = (0.0, 1.0, -1.0, 2.0, 0.5, 1e-8, 1e8, 1e30, float("inf"))
# Each gets the library, and its operands. Sums and products are the most often rewritten.
STEPS = {
    "-{}": lambda xp, a: -a,
    "{} + {}": lambda xp, a, b: a + b,
    "{} - {}": lambda xp, a, b: a - b,
    "{} * {}": lambda xp, a, b: a * b,
    "{} / {}": lambda xp, a, b: a / b,
    "pow({}, {})": lambda xp, a, b: xp.pow(a, b),
    "{} * ({} > 0)": lambda xp, a, b: a * xp.astype(b > 0, a.dtype),
    "where(~({} < {}), {}, 0)": lambda xp, a, b, c: xp.where(~(a < b), c, xp.zeros_like(c)),
    "max({})": lambda xp, a: xp.max(xp.stack([a, xp.flip(a)]), axis=0),
    "min({})": lambda xp, a: xp.min(xp.stack([a, xp.flip(a)]), axis=0),
    "relu({})": lambda xp, a: (td.nn if xp is td else references).relu(a),
    "sigmoid({})": lambda xp, a: (td.nn if xp is td else references).sigmoid(a),
    "rsqrt({})": lambda xp, a: (td if xp is td else references).rsqrt(a),
    **{
        f"{name}({{}})": lambda xp, a, name=name: getattr(xp, name)(a)
        for name in ("sqrt", "exp", "log", "log1p", "expm1", "square", "reciprocal", "abs", "tanh")
    },
    **{
        f"{name}({{}}, {{}})": lambda xp, a, b, name=name: getattr(xp, name)(a, b)
        for name in ("maximum", "minimum")
    },
}
WEIGHTS = [5 if text[3:4] in "+-*/" and len(text) == 7 else 1 for text in STEPS]
INPUTS = dict(zip("xy", (x.ravel() for x in np.meshgrid(SPECIAL, SPECIAL)), strict=True))

X, Y = "xy"
# The rewrites that Grappler and XLA are known to have.
KNOWN = [
    ("log({})", ("{} + {}", ("{} - {}", 1.0, X), 1e-8)),
    ("{} - {}", ("{} + {}", X, 1e8), 1e8),
    ("{} * {}", ("{} * {}", X, 1e30), 1e-8),
    ("{} * {}", X, 0.0),
    ("{} / {}", 0.0, X),
    ("{} / {}", ("{} / {}", X, Y), Y),
    ("{} / {}", X, ("{} / {}", Y, X)),
    ("{} * ({} > 0)", X, Y),
    ("sqrt({})", ("{} - {}", ("square({})", X), ("square({})", Y))),
    ("{} + {}", ("{} * {}", X, 2.0), ("{} * {}", Y, 2.0)),
    ("log({})", ("pow({}, {})", X, Y)),
    ("log({})", ("exp({})", X)),
    ("log({})", ("{} + {}", 1.0, X)),
    ("{} - {}", ("exp({})", X), 1.0),
    ("{} * {}", ("exp({})", X), ("exp({})", Y)),
    ("{} * {}", X, ("sigmoid({})", X)),
    ("maximum({}, {})", X, ("{} * {}", X, 0.5)),
    ("max({})", ("sqrt({})", X)),
    ("where(~({} < {}), {}, 0)", X, 1.0, Y),
]


def _draw(rng, depth):
    if depth == 0:
        return rng.choice("xy")
    (step,) = rng.choices(list(STEPS), WEIGHTS)
    operands = [_draw(rng, depth - 1)]
    for _ in range(step.count("{}") - 1):
        is_constant = rng.random() < 0.4 and step.count("{}") == 2 and ">" not in step
        operands.append(rng.choice(CONSTANTS) if is_constant else _draw(rng, rng.randrange(depth)))
    if ">" not in step and rng.random() < 0.3:
        operands.reverse()
    return step, *operands


def _text(chain):
    if not isinstance(chain, tuple):
        return str(chain)
    return f"({chain[0].format(*map(_text, chain[1:]))})"


def _evaluate(chain, xp, inputs, finish=lambda step, y: y):
    if not isinstance(chain, tuple):
        constant = float if xp is td else lambda c: np.float64(np.float32(c))
        return inputs[chain] if isinstance(chain, str) else constant(chain)
    operands = [_evaluate(operand, xp, inputs, finish) for operand in chain[1:]]
    return finish(chain[0], STEPS[chain[0]](xp, *operands))


def _reference(chain, error=None):
    """Each step in float64, and then rounded. `error` gives the last digits of an inexact step."""

    def finish(step, y):
        is_exact = step in ("{} + {}", "{} - {}", "{} * {}", "square({})", "-{}") or "where" in step
        if step in ("max({})", "min({})") and error is not None:
            # Of 0.0 and -0.0, a reduction may give either.
            y = np.where(y == 0, np.copysign(0, error() - 1), y)
        y = (y if is_exact or error is None else y * error()).astype(np.float32)
        return np.where(abs(y) < 1.2e-38, 0 * y, y).astype(np.float64)

    wide = {name: x.astype(np.float64) for name, x in INPUTS.items()}
    return quietly(_evaluate, chain, np, wide, finish)


def _is_stable(chain):
    """Where an error in the last digit of a function does not change the result."""
    rng, plain = np.random.default_rng(0), _reference(chain)
    errors = [lambda: 1 + 4e-7, lambda: 1 - 4e-7]
    errors += [lambda: 1 + 4e-7 * rng.choice([-1, 1], plain.shape)] * 6
    others = [_reference(chain, error).astype(np.float32) for error in errors]
    return np.all([is_close(other, plain, 1e-4) for other in others], axis=0)


@cache
def _chains(seed):
    rng = random.Random(seed)
    return KNOWN if seed is None else [_draw(rng, rng.randint(2, 4)) for _ in range(40)]


def _numbered(chain, numbers):
    if isinstance(chain, tuple):
        return chain[0], *(_numbered(operand, numbers) for operand in chain[1:])
    return f"{chain}{next(numbers)}" if isinstance(chain, str) else chain


def _slopes(chain, inputs, cotangent):
    """For each use of an input on its own, since in their sum large terms may cancel."""
    numbers = itertools.count()
    chain = _numbered(chain, numbers)
    uses = {name: inputs[name[0]] for name in re.findall(r"[xy]\d+", _text(chain))}
    return td.vjp(lambda uses: _evaluate(chain, td, uses), uses)[1](cotangent)


@pytest.mark.parametrize("seed", [None, *range(30 if harness.EXHAUSTIVE else 1)])
def test_values_and_gradients(seed):
    chains = _chains(seed)

    def body(inputs, cotangent):
        return [(_evaluate(c, td, inputs), _slopes(c, inputs, cotangent)) for c in chains]

    # Every other element has a cotangent of zero, as if a `where` had dropped it.
    cotangent = np.float32(np.arange(SPECIAL.size**2) % 2)
    runs = {name: td.function(body, backend=name)(INPUTS, cotangent) for name in BACKENDS}
    if seed is None or harness.EXHAUSTIVE:
        runs["td.run"] = td.run(body(*td.tree.map(td.asarray, (INPUTS, cotangent))))
    runs = td.tree.map(np.asarray, runs)
    problems = []
    for (i, chain), name in itertools.product(enumerate(chains), runs):
        (got, slopes), (_, on_graph) = runs[name][i], runs["graph"][i]
        wanted, is_loose = _reference(chain), ~_is_stable(chain)
        found = [mismatch(got, wanted, INPUTS.values(), is_loose | is_close(got, wanted, 1e-3))]
        for key, slope in slopes.items():
            ok = is_loose | is_close(slope, on_graph[key], 1e-2, 1e-5)
            if "max(" not in _text(chain) and "min(" not in _text(chain):
                ok &= (cotangent != 0) | (slope == 0)
            found.append(mismatch(slope, on_graph[key], INPUTS.values(), ok))
        problems += [f"{_text(chain)} {name} {j}: {p}" for j, p in enumerate(found) if p]
    assert not problems, "\n".join(problems)
