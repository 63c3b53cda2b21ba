"""`td.tree.replace`, `map_with_path`, `partition` and `combine`."""

import pickle
from typing import Annotated, NamedTuple

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32


@td.dims("i o")
@frozen
class Linear:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"] | None = None
    gain: float = 1.0


@frozen
class Adapted(Linear):
    extra: Annotated[F32, "o"] | None = None


@frozen
class Net:
    first: Annotated[Linear, "2 3"]
    stack: Annotated[td.Stacked[Linear], "4 3 3"]
    heads: dict[str, Annotated[Linear, "3 1"]]


class Pair(NamedTuple):
    a: object
    b: object


SHARED = td.ones((3, 1))
NET = Net(
    Linear(td.ones((2, 3))),
    td.vmap(Linear)(td.ones((4, 3, 3))),
    {"x": Linear(SHARED), "y": Linear(SHARED)},
)


def changed(tree):
    before, after = {}, {}
    td.tree.map_with_path(before.__setitem__, NET)
    td.tree.map_with_path(after.__setitem__, tree)
    return [path for path, x in after.items() if x is not before.get(path)]


@pytest.mark.parametrize(
    ("part", "value", "paths"),
    [
        (lambda m: m.heads["y"].w, td.zeros((3, 1)), ["heads.y.w"]),
        (lambda m: m.first, Linear(td.zeros((2, 3)), td.zeros(3)), ["first.w", "first.b"]),
        (lambda m: m.first.b, td.zeros(3), ["first.b"]),
        (lambda m: m.stack.b, td.zeros((4, 3)), ["stack.b"]),
        (lambda m: m.first.w, np.zeros((2, 3), np.float32), ["first.w"]),
        (lambda m: m.first, Adapted(NET.first.w, extra=td.ones(3)), ["first.extra"]),
        (
            lambda m: [head.w for head in m.heads.values()],
            (td.zeros((3, 1)), SHARED),
            ["heads.x.w"],
        ),
    ],
)
def test_replace_changes_only_that_part(part, value, paths):
    assert changed(td.tree.replace(NET, part, value)) == paths


def test_replace_reaches_static_values_and_the_root():
    net = td.tree.replace(NET, lambda m: m.heads["x"].gain, 2.0)
    assert [head.gain for head in net.heads.values()] == [2.0, 1.0]
    assert td.tree.replace(Pair((), ()), lambda p: p.b, (1,)) == ((), (1,))
    assert td.tree.replace(Pair(1, [SHARED, SHARED]), lambda p: p.b[p.a], None).b[1] is None
    assert td.tree.replace(1, lambda x: x, 2) == 2


@pytest.mark.parametrize(
    ("part", "value", "error", "message"),
    [
        (lambda m: m.first.w, td.ones((3, 2)), td.ShapeError, r'"tree.first.w" must have shape "2'),
        (lambda m: m.first, Linear(SHARED), td.ShapeError, r'"tree.first.w" must have shape "2 3"'),
        (lambda m: m.first.w, np.ones((2, 3)), td.DTypeError, r"must be Float32 \(got Float64\)"),
        (lambda m: m.first.w, 0.0, TypeError, "must be a tensor"),
        (lambda m: m.first.w, None, TypeError, "tree.first.w"),
        (lambda m: m.first.b, td.ones(2), td.ShapeError, "tree.first.b"),
        (lambda m: m.stack.b, td.ones(3), td.ShapeError, "tree.stack.b"),
        (lambda m: m.first, "layer", TypeError, "Linear"),
        (lambda m: m.first.w * 2, td.ones((2, 3)), ValueError, "compute nothing"),
        (lambda m: NET.first.w, td.ones((2, 3)), ValueError, "compute nothing"),
        (lambda m: (m.first, m.first.w), (NET.first, NET.first.w), ValueError, "not overlap"),
        (lambda m: (m.first, m.stack), (NET.first,), ValueError, r"tuple of 2 \(got tuple of 1\)"),
        (NET.first, NET.first, TypeError, "takes a function"),
    ],
)
def test_replace_refuses(part, value, error, message):
    with pytest.raises(error, match=message):
        td.tree.replace(NET, part, value)


def test_replace_checks_a_stack_by_itself_and_leaves_a_mask_alone():
    assert td.tree.replace(NET.stack, lambda s: s.b, td.ones((4, 3))).b.shape == (4, 3)
    with pytest.raises(td.ShapeError):
        td.tree.replace(NET.stack, lambda s: s.b, td.ones((5, 3)))
    mask = td.tree.map(lambda _: True, NET)
    assert td.tree.replace(mask, lambda m: m.first.w, False).first.w is False


def test_replace_works_on_tracers():
    @td.function
    def scale(layer: Annotated[Linear, "i o"]) -> Annotated[Linear, "i o"]:
        return td.tree.replace(layer, lambda m: m.w, 2 * layer.w)

    assert [float(td.sum(scale(Linear(td.ones((n, 2)))).w)) for n in (2, 3)] == [8, 12]
    assert scale.trace_count == 1


def test_paths_are_the_names_in_a_safetensors_file(tmp_path):
    tree, seen = {"net": NET, "pairs": [Pair(np.ones(1), 3)]}, []
    td.io.save(tmp_path / "x.safetensors", tree)
    td.tree.map_with_path(lambda path, a, b: seen.append(path), tree, tree)
    assert sorted(seen) == sorted(td.io.read_checkpoint(tmp_path / "x.safetensors"))


def test_a_partition_has_each_tensor_once_and_combines_in_either_order():
    chosen, rest = td.tree.partition(NET, lambda m: (m.first, m.heads["y"].w))
    assert [x.shape for x in td.tree.leaves(chosen)] == [(2, 3), (3, 1)]
    assert [x.shape for x in td.tree.leaves(rest)] == [(4, 3, 3), (3, 1)]
    assert changed(td.tree.combine(chosen, rest)) == changed(td.tree.combine(rest, chosen)) == []
    assert td.tree.equal(pickle.loads(pickle.dumps(td.run(chosen))), chosen)
    with pytest.raises(ValueError, match=r'Both parts of tree.combine have "tree.first.w"'):
        td.tree.combine(chosen, chosen)
    with pytest.raises(TypeError, match=r"that tree.partition made \(got Net\)"):
        td.tree.combine(chosen, NET)
    with pytest.raises(ValueError, match="has no tensor"):
        td.tree.partition(NET, lambda m: m.first.b)


def test_a_part_chosen_by_path_is_differentiated_under_its_annotation():
    def heads(net):
        return td.tree.map_with_path(lambda path, x: x if "heads" in path else None, net)

    @td.function
    def gradient(chosen: td.tree.Part[Net], rest: td.tree.Part[Net]) -> td.tree.Part[Net]:
        return td.grad(lambda part: 3 * td.sum(td.tree.combine(part, rest).heads["x"].w))(chosen)

    found = td.tree.leaves(gradient(*td.tree.partition(NET, heads)))
    assert [x.numpy().ravel().tolist() for x in found] == [[3, 3, 3], [0, 0, 0]]


def test_parts_that_do_not_fit_each_other_are_not_combined():
    def parts(o):
        layer = Linear(td.ones((4, o)), td.ones(o))
        return td.tree.partition({"layers": [layer]}, lambda m: m["layers"][0].w)

    (w, b), (_, wider) = parts(2), parts(3)
    stacked = td.tree.map(lambda x: td.stack([x] * 5), (w, b))
    for other in (wider, stacked[1]):
        with pytest.raises(td.ShapeError, match=r"layers.*tree.combine"):
            td.tree.combine(w, other)
    assert td.tree.combine(*stacked)["layers"][0].b.shape == (5, 2)
    assert float(td.tree.combine(*td.tree.map(td.sum, (w, b)))["layers"][0].w) == 8


@pytest.mark.parametrize("name", ["part", "part.safetensors"])
def test_a_saved_part_loads_into_the_model(tmp_path, name):
    part = td.tree.map(lambda x: x + 1, td.tree.partition(NET, lambda m: m.first)[0])
    td.io.save(tmp_path / name, part)
    loaded = td.io.load(tmp_path / name, like=NET, partial=True)
    assert td.tree.equal(loaded, td.tree.replace(NET, lambda m: m.first.w, NET.first.w + 1))
    assert td.tree.equal(td.io.load(tmp_path / name, like=td.tree.map(td.zeros_like, part)), part)
    assert td.tree.map_with_path(lambda path, _: path, part).part.first.w == "first.w"
