"""For generated trees and paths, `save` refuses or `load` gives back an equal tree."""

import collections
import dataclasses
import enum
import functools
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tests.ops.harness import sample
from tfdsl.core.trees.flatten import flatten


@frozen
class Record:
    a: object
    b: object


@dataclasses.dataclass
class Data:
    a: object
    b: object


class Named(NamedTuple):
    a: object
    b: object


class Plain:
    def __init__(self, held):
        self.held = held

    def __eq__(self, other):
        return type(other) is type(self) and td.tree.equal(self.held, other.held)

    def method(self): ...


class Callable(Plain):
    def __call__(self): ...


class Mode(enum.Enum):
    A = 1
    B = 2


class Flags(enum.IntFlag):
    A = 1
    B = 2
    C = 4


def _tensor(n):
    return td.asarray(np.full(2, n, np.float32))


# A tree is saved with an `n` of 1, and loaded like one with 0.
STORABLE = [
    _tensor,
    lambda n: td.asarray(n),
    lambda n: td.asarray([b"\0" * n]),
    lambda n: td.asarray(np.zeros((0, 2), np.int8)),
    lambda n: td.random.key(n),
    lambda n: td.io.Partitioned([_tensor(n), td.asarray(np.zeros(0, np.float32)), _tensor(2 * n)]),
    lambda n: td.io.Partitioned([td.asarray(np.zeros((2, 0), np.int8))] * 2),
    lambda n: np.full((2, 3), n, np.uint8).T,
    lambda n: np.array([n], ">f8"),
    lambda n: np.array(["\u00e9" * 3 * n]),
    lambda n: np.array([b"x" * 3 * n]),
    lambda n: np.array([str(n)], object),
    *(int, bool, str, np.float32, np.float64, np.int8, np.uint64, np.bool_, np.str_),
    lambda n: n * 2**70,
    lambda n: -np.inf if n else 0.1,
    lambda n: "\udcff\0" * n,
    lambda n: None,
    lambda n: None if n else 0.5,
    lambda n: "set" if n else None,
    lambda n: Mode(n + 1),
    lambda n: Flags(3 * n),
    lambda n: Path(f"a/{n}"),
    lambda n: td.nn.relu,
    lambda n: td.Float32,
]
AWKWARD = [
    lambda n: Plain(_tensor(n)),
    lambda n: Plain(n),
    lambda n: Callable([{"w": _tensor(n)}]),
    lambda n: Callable(np.full(1, n)),
    lambda n: Plain(_tensor(n)).method,
    lambda n: functools.partial(td.add, _tensor(n)),
    lambda n: (lambda w: lambda x: x * w)(_tensor(n)),
    lambda n: {_tensor(n)},
    lambda n: collections.deque([_tensor(n)]),
    lambda n: np.array([n, "a"], object),
    lambda n: np.array([n], "M8[s]"),
    lambda n: np.datetime64(n, "ns"),
    *(complex, bytes, range, np.complex64, np.longdouble),
    lambda n: {Plain: _tensor(n), object(): 1},
]
KEYS = ["a", "b", "", "a/b", "a.b", "0", 0, 1.5, None, (1, 2), Mode.A, "\u00fc *", "a\0", "value"]
ODD_KEYS = ["_tfdsl", "__metadata__", "\0", "\udcff", "_CHECKPOINTABLE_OBJECT_GRAPH"]
PATHS = ["m", "m[1]", "m*", "m?", "a\\b", "\u00fc \u4e16", "[a]/b", ".m", "m:1", "m\n", "m" * 220]


def generate(chance, depth=3):
    """A function from `n` to a tree."""
    if not depth or chance.random() < 0.25:
        return chance.choice(AWKWARD if chance.random() < 0.05 else STORABLE)
    a, b = generate(chance, depth - 1), generate(chance, depth - 1)
    j, k = chance.sample(KEYS + ODD_KEYS * (chance.random() < 0.3), 2)
    return chance.choice(
        [
            *(lambda n, cls=cls: cls(a(n), b(n)) for cls in (Record, Data, Named, td.ListOf)),
            lambda n: [a(n), b(n)],
            lambda n: {j: a(n), k: b(n)} if n else {k: b(n), j: a(n)},
            lambda n: collections.OrderedDict({j: a(n), k: b(n)}),
        ]
    )


def _types(tree):
    return collections.Counter(type(atom) for atom in flatten(tree)[0])


def _save_shards(path, tree):
    td.io.save_v1(path, {"tree": tree, "w": _tensor(0), "v": _tensor(0)}, shards=2)


def _load_shards(path, like):
    return td.io.load(path, like={"tree": like, "w": _tensor(0), "v": _tensor(0)})["tree"]


FORMATS = {
    "v2": ("", td.io.save, td.io.load),
    "safetensors": (".safetensors", td.io.save, td.io.load),
    "v1": ("", td.io.save_v1, td.io.load),
    "shards": ("", _save_shards, _load_shards),
}


@pytest.mark.parametrize("form", FORMATS)
def test_save_refuses_or_load_gives_an_equal_tree(tmp_path, form):
    (suffix, save, load), last, saved = FORMATS[form], {}, 0
    seeds = sample(range(2000), 40)
    for seed in seeds:
        chance = random.Random(seed)
        make, path = generate(chance), tmp_path / (chance.choice(PATHS) + suffix)
        try:
            save(path, make(1))
            last[path], saved = make, saved + 1
        except (TypeError, ValueError, td.DTypeError):
            if path not in last:
                assert not path.exists(), seed
                continue
        # After a refusal, this is the tree that was there before.
        loaded, wanted = load(path, last[path](0)), last[path](1)
        assert td.tree.equal(loaded, wanted) and _types(loaded) == _types(wanted), seed
    print(f"{form}: {saved} of {len(seeds)} saved")
    assert len(seeds) / 3 < saved < len(seeds)


@pytest.mark.parametrize("form", ["v2", "v1"])
def test_every_storable_value_is_stored(tmp_path, form):
    _, save, load = FORMATS[form]
    save(tmp_path / "m", [make(1) for make in STORABLE])
    loaded = load(tmp_path / "m", [make(0) for make in STORABLE])
    for found, make in zip(loaded, STORABLE, strict=True):
        assert td.tree.equal(found, make(1)) and type(found) is type(make(1))


@pytest.mark.parametrize("make", AWKWARD)
def test_every_awkward_value_is_refused(tmp_path, make):
    with pytest.raises((TypeError, td.DTypeError)):
        td.io.save(tmp_path / "m", {"w": _tensor(1), "odd": make(1)})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("saved", "like", "words"),
    [
        ({"words": ("a", "b")}, {"words": ("a",)}, "words.1: not in the tree"),
        ({"n": 1}, {"n": 1, "m": 2}, "m: not in the checkpoint"),
        ({}, {"best": None}, "best: not in the checkpoint"),
        ({"f": td.tanh}, {}, "f: not in the tree"),
        ({"f": td.tanh}, {"f": None}, "f: stored as a function, but the tree has None"),
        ({"f": "tanh"}, {"f": td.tanh}, "f: stored as 'tanh', but the tree has <function tanh"),
        (
            {"mode": Mode.B},
            {"mode": "A"},
            "mode: stored as the enum member B, but the tree has 'A'",
        ),
        ({"b": None}, {"b": _tensor(0)}, 'b: stored as None, but the tree has Float32 "2"'),
        ({"f": Callable(2.0)}, {"f": Callable(3.0)}, r'callable has \[2.0\] in "held"'),
    ],
)
def test_a_setting_that_cannot_come_back_is_a_mismatch(tmp_path, form, saved, like, words):
    suffix, save, load = FORMATS[form]
    save(tmp_path / f"m{suffix}", saved | {"w": _tensor(1)})
    with pytest.raises(td.io.MismatchError, match=words):
        load(tmp_path / f"m{suffix}", like | {"w": _tensor(0)})
    if form != "shards":
        loaded = load(tmp_path / f"m{suffix}", like | {"w": _tensor(0)}, partial=True)
        assert td.tree.equal(loaded, like | {"w": _tensor(1)})


def test_functions_come_from_like(tmp_path):
    td.io.save(tmp_path, [td.tanh, functools.partial(td.pow, 2), Callable(2.0)])
    like = [td.sin, functools.partial(td.pow, 2), Callable(2.0), td.cos]
    assert td.io.load(tmp_path, like=like) == like


def test_restore_cannot_assign_a_setting(tmp_path):
    td.io.save(tmp_path, {"w": _tensor(1), "epoch": 7, "best": float("nan")})
    state = td.variables({"w": _tensor(0), "epoch": 0, "best": float("nan")})
    with pytest.raises(
        td.io.MismatchError, match=r"fit:\n  epoch: stored as 7, but the tree has 0.*\nTo"
    ):
        td.io.restore(tmp_path, state)
    assert not state.read()["w"].numpy().any()
    td.io.restore(tmp_path, state, partial=True)
    assert state.read()["w"].numpy().all()
