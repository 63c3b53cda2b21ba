"""Seeded programs that use control flow, mutation, defaults, closures and records.

`python -m tests.mypy.random_programs FIRST LAST` prints each one that is clean under
`unknown-shape`, and yet raises `ShapeError` or breaks its annotation.
"""

import ast
import itertools
import random
import re
import sys
import tempfile
import types
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

import tfdsl as td
from benchmarks.mutations import verdicts

PRELUDE = """\
import contextlib, copy, dataclasses, functools
from collections.abc import Iterator
from typing import Annotated, Any
import attrs
import tfdsl as td
from tfdsl import F32

@dataclasses.dataclass
class Box:
    v: F32
    rows: list[F32] = dataclasses.field(default_factory=list)
    def put(self, t: F32) -> None:
        self.rows.append(self.v)
        self.v = t
    @property
    def turned(self) -> F32:
        return self.v.T

@dataclasses.dataclass(frozen=True)
class Turned:
    v: F32
    def __post_init__(self) -> None:
        object.__setattr__(self, "v", self.v.T)

def twice(t: F32) -> F32:
    return td.concat([t, t])

@attrs.frozen
class Doubled:
    v: F32 = attrs.field(converter=twice)

class Keep:
    def apply(self, t: F32) -> F32:
        return t

class Turn(Keep):
    def apply(self, t: F32) -> F32:
        return t.T

def same(t: Annotated[F32, "p q"]) -> Annotated[F32, "p q"]:
    return t * 2

def loose(t, turn=False):
    return t.T if turn else t

def grow(items: list[F32], t: F32, count: int = 1) -> None:
    for _ in range(count):
        items.append(t)

def flip(items: Any) -> None:
    items[0] = items[0].T

def remember(t: F32, seen: list[F32] = []) -> F32:
    seen.append(t)
    return seen[0]

def some(t: F32, count: int) -> Iterator[F32]:
    yield t
    for _ in range(count):
        yield t.T

def fail(when: bool) -> None:
    if when:
        raise KeyError
"""
START = """\
a: F32 = x
b: F32 = x
m, xs, ys, table, box = k, [x], [x, x], {"p": x, "q": x}, Box(x)
layer, items = Keep(), iter([x, x.T, x, x])
def get() -> F32:
    return a
def push(t: F32 = x) -> None:
    xs.append(t)
"""
# T is a tensor, V a variable, L a list, I an integer, C a test and S a block.
RULES = {
    "V": ["a", "b"],
    "L": ["xs", "xs", "ys", "ys", "box.rows"],
    "I": ["k", "m", "2", "k - 1", "len(L)", "min(k, 2)", "x.shape[0] - 2", "1"],
    "C": ["flag", "flag", "not flag", "k > 1", "m == k", "len(L) > 1", "V.shape == x.shape", "L"],
    "T": [
        *("x", "x", "V", "V", "V", "V.T", "T + T", "L[0]", "L[-1]", "table['p']", "box.v"),
        *(
            "same(T)",
            "loose(T)",
            "loose(T, turn=bool(C))",
            "get()",
            "(T if C else T)",
            "next(items)",
        ),
        *("td.concat(L)", "td.concat([*L, T])", "td.sum(td.stack(L), axis=0)", "box.turned"),
        *("td.zeros((I, x.shape[1]))", "Turned(T).v", "Doubled(T).v", "layer.apply(T)"),
        *("td.concat([t for t in L if C])", "[t.T for t in L][0]", "list(some(T, I))[-1]"),
        *("(lambda t=V: t + b)()", "table.get('r', T)", "functools.reduce(lambda s, t: s + t, L)"),
        *("remember(T)", "td.concat([T for _ in range(I)])", "L[I]", "td.concat(list(items))"),
    ],
    "S": [
        *("V = T", "V = T", "V = T", "a, b = T, V", "V = td.concat([V, x])", "m = I", "m += 1"),
        *("L.append(T)", "L[0] = T", "V = L.pop()", "L.insert(0, T)", "L.reverse()", "L += [T]"),
        *("xs = L", "ys = list(L)", "ys = xs if C else ys", "xs = L[1:]", "del L[0]", "push()"),
        *("push(T)", "grow(L, T)", "grow(L, T, I)", "flip(L)", "box.put(T)", "box.v = T"),
        *("box = copy.copy(box)", "box = Box(T, L)", "table['p'] = T", "table['r'] = T"),
        *("table = {n: t.T for n, t in table.items()}", "table.update(p=T)", "layer = Turn()"),
        *(
            "items = (t for t in L)",
            "list(items)",
            "table = td.tree.map(lambda t: t, table)",
            "ys = td.tree.map(same, L)",
            "vars(box).update(v=T)",
            "box = copy.deepcopy(box)",
            "flag = not flag",
        ),
    ],
    "B": [
        *(
            "if C:\nS",
            "if C:\nS\nelse:\nS",
            "if flag:\nS\nV = T\nif flag:\nS",
            "if C:\n    return T",
        ),
        *("for _ in range(I):\nS", "for _ in range(I):\nS", "for V in list(L):\nS"),
        "for i in range(k):\nS\n    if i == 1 or C:\n        break\nelse:\nS",
        "for i in range(k):\n    if C:\n        continue\nS",
        "j = 0\nwhile j < k:\n    j += 1\nS",
        "try:\nS\n    fail(bool(C))\nS\nexcept KeyError:\nS",
        "try:\nS\nfinally:\nS",
        "with contextlib.suppress(KeyError):\nS\n    fail(bool(C))\nS",
        "match k:\n    case 0:\n        V = T\n    case m:\n        V = T",
    ],
}
RESULTS = ["T", "V + b", "td.concat([*xs, a])", "td.concat([*ys, box.v])", "T + table['p']"]
RUNS = list(itertools.product([(3, 5), (4, 7)], [False, True], [0, 1, 2, 3, 6]))
# These break the assumption that bounds are in range.
OUT_OF_RANGE = re.compile("at least one|no tensors|empty|must not be negative")


class Program(NamedTuple):
    source: str
    # What goes wrong in some run, or None.
    fault: str | None


def _expand(draw, text, depth):
    def choose(match):
        kind = match[0]
        if kind == "S":
            return indent(_block(draw, draw.randint(1, 2), depth + 1), "    ")
        options = (
            RULES[kind][:5] if kind == "T" and (depth > 2 or draw.random() < 0.4) else RULES[kind]
        )
        return _expand(draw, draw.choice(options), depth + 1)

    return re.sub(r"(?<![\w.])[VLICTS]\b", choose, text)


def _block(draw, length, depth):
    kinds = ("B" if depth < 2 and draw.random() < 0.35 else "S" for _ in range(length))
    return "\n".join(_expand(draw, draw.choice(RULES[kind]), depth) for kind in kinds)


def _prelude_for(body):
    """Leave out what is never used, which no call could prove."""
    tree = ast.parse(PRELUDE)
    used = body + " twice" * ("Doubled" in body)
    for owner in [tree, *(node for node in tree.body if isinstance(node, ast.ClassDef))]:
        names = (getattr(node, "name", "__") for node in owner.body)
        kept = [name[0] == "_" or re.search(rf"\b{name}\b", used) for name in names]
        owner.body = list(itertools.compress(owner.body, kept)) or [ast.Pass()]
    return ast.unparse(tree)


def _run(code, runs):
    """The result of each run: a shape, a `ShapeError`'s message, or None for any other error."""
    module = sys.modules["generated"] = types.ModuleType("generated")
    exec(code, vars(module))
    for sizes, flag, k in runs:
        try:
            yield module.f(td.ones(sizes), flag, k).shape
        except td.ShapeError as error:
            yield None if OUT_OF_RANGE.search(str(error)) else str(error)
        except (IndexError, KeyError, StopIteration, TypeError, ValueError):
            yield None


def generate(seed):
    draw = random.Random(seed)
    statements = _block(draw, draw.randint(2, 5), 0)
    body = f"{START}{statements}\nreturn {_expand(draw, draw.choice(RESULTS), 0)}\n"
    head = 'def f(x: Annotated[F32, "n d"], flag: bool, k: int) -> Annotated[F32, "SHAPE"]:\n'
    source = f"{_prelude_for(body)}\n{head}{indent(body, '    ')}"
    # With a `main`, a demand need only hold for the calls that it makes.
    runs = draw.sample(RUNS, draw.randint(1, 2)) if seed % 2 else RUNS
    if seed % 2:
        calls = "".join(f"    f(td.ones({sizes}), {flag}, {k})\n" for sizes, flag, k in runs)
        source += f"\ndef main() -> None:\n{calls}"
    results = list(zip(runs, _run(source, runs), strict=True))
    # The annotation is what one of the runs returns, so that it is often nearly right.
    shapes = [(sizes, shape) for (sizes, _, _), shape in results if isinstance(shape, tuple)]
    if not shapes and not any(result for _, result in results):
        return generate(seed + 10**6)
    (n, d), shape = draw.choice(shapes) if shapes else ((3, 5), (3, 5))
    words = [
        f"{s // d}*d" if s % d == 0 else f"{s // n}*n" if s % n == 0 else str(s) for s in shape
    ]
    faults = (
        f"{run}: {result}"
        for run, result in results
        if result not in (None, tuple(eval(w, dict(zip("nd", run[0], strict=True))) for w in words))
    )
    return Program(source.replace("SHAPE", " ".join(words)), next(faults, None))


def judge(seeds, cache):
    """Each program with the checker's verdict."""
    programs = list(map(generate, seeds))
    return list(zip(programs, verdicts([p.source for p in programs], cache), strict=True))


if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    with tempfile.TemporaryDirectory() as folder:
        judged = judge(seeds, Path(folder))
    missed = [
        (s, p) for s, (p, said) in zip(seeds, judged, strict=True) if p.fault and said == "passed"
    ]
    for seed, program in missed:
        print(
            f"Seed {seed}, {program.fault}",
            program.source.partition(indent(START, "    "))[2],
            sep="\n",
        )
    right = [said for program, said in judged if not program.fault]
    print(f"{len(missed)} of {len(judged) - len(right)} wrong programs are clean.")
    print(f"Of {len(right)} right ones:", {said: right.count(said) for said in sorted(set(right))})
