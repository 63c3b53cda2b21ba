"""`td.Stacked`: records in which each leaf has a leading axis."""

import pickle
from typing import Annotated, Any, Generic, TypeVar

import numpy as np
import pytest
import tensorflow as tf
from attrs import frozen

import tfdsl as td
from tfdsl import F32, Size, Stacked
from tfdsl.nn import Conv1d, Dense

T = TypeVar("T")
KEY = td.random.key(0)
X = td.reshape(td.astype(td.arange(8), td.Float32), (2, 4)) / 8
Layers = Annotated[Stacked[Dense], "l d d"]


def stack(make, count):
    return td.run(td.vmap(lambda i: make(td.random.fold_in(KEY, i)))(td.arange(count)))


def dense(count, i=4, o=4):
    return stack(lambda key: Dense.init(key, i, o), count)


def in_numpy(layers, x):
    x = x.numpy()
    for kernel, bias in zip(layers.kernel.numpy(), layers.bias.numpy(), strict=True):
        x = np.tanh(x @ kernel + bias)
    return x


def forward(layers: Layers, x: Annotated[F32, "b d"]) -> Annotated[F32, "b d"]:
    return td.scan(lambda x, layer: (td.tanh(layer(x)), None), x, layers)[0]


@frozen
class Block:
    convs: list[Annotated[Conv1d, "2 2 3 1 1"]]
    gain: Annotated[F32, "*s"] | None
    width: Annotated[Size, "w"]
    extra: Any


@frozen
class Box(Generic[T]):
    items: Stacked[T]


@td.dims("l d")
@frozen
class Tower:
    layers: Layers
    scales: Annotated[F32, "l"]


def block(key):
    return Block([Conv1d.init(key, 2, 2, 3, 1, 1)], td.ones(5), 7, {"x": td.ones((2, 2))})


def accept(hint, value, wrap=td.checked):
    def f(x: hint):
        return [repr(leaf.shape[0]) for leaf in td.tree.leaves(x)]

    return wrap(f)(value)


def nested(key):
    return td.vmap(lambda i: Dense.init(td.random.fold_in(key, i), 4, 5))(td.arange(2))


@pytest.mark.parametrize("wrap", [td.checked, td.function])
@pytest.mark.parametrize(
    ("hint", "make"),
    [
        (Stacked[Dense], lambda key: Dense.init(key, 4, 5)),
        (Stacked[Annotated[Dense, "4 5"]], lambda key: Dense.init(key, 4, 5, bias=False)),
        (Stacked[Block], block),
        (Stacked[td.random.Key], lambda key: key),
        (Stacked[tuple[Annotated[F32, ""], dict[str, F32]]], lambda _: (td.ones(()), {"a": X})),
        (Stacked[Box[Annotated[Dense, "4 5"]]], lambda key: Box(nested(key))),
        (Stacked, lambda _: [X]),
    ],
)
def test_every_leaf_has_the_leading_axis(hint, make, wrap):
    value = stack(make, 3)
    assert set(accept(hint, value, wrap)) == {"3"}
    text = "l _ 5" if hint == Stacked[Dense] else "l"
    named = accept(Annotated[hint, text], value, wrap)
    assert set(named) == {"l" if wrap is td.function else "3"}
    with pytest.raises(td.ShapeError):
        accept(Annotated[hint, text.replace("l", "4")], value, wrap)


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[Stacked[Stacked[Dense]], "3 2 4 5"],
        Annotated[Stacked[Annotated[Stacked[Dense], "2 4 5"]], "3"],
        Annotated[Stacked[Stacked[Dense]] | None, "m l 4 m+l"],
        Stacked[Stacked[Dense]],
    ],
)
def test_stacks_nest(hint):
    accept(hint, stack(nested, 3), td.function)
    with pytest.raises(td.ShapeError, match="it needs 4 axes"):
        accept(hint, dense(3))


def test_the_leaves_must_agree():
    uneven = td.tree.map(lambda x: x[:2] if x.ndim == 2 else x, dense(3))
    with pytest.raises(td.ShapeError, match=r'"x.bias" .* the sizes 3 and 2 differ'):
        accept(Stacked[Dense], uneven)
    with pytest.raises(td.ShapeError, match=r'"x\[1\]" of "f" must have shape "l ..." \(got "3"\)'):
        accept(Annotated[Stacked[Any], "l"], [X, np.ones(3)])
    accept(list[Stacked[Dense]], [dense(2), dense(3)])


def test_a_class_that_is_not_resolved_is_found_through_its_stack():
    hint = 'Annotated[Stacked[Tower2], "3 2"]'
    cls = td.dims("n")(frozen(type("Tower2", (), {"__annotations__": {"w": Annotated[F32, "n"]}})))
    accept(hint, stack(lambda _: cls(td.ones(2)), 3))
    with pytest.raises(td.ShapeError, match='must have shape "3 2"'):
        accept(hint, stack(lambda _: cls(td.ones(2)), 4))


@pytest.mark.parametrize(
    ("hint", "message"),
    [
        (Annotated[Stacked[Dense], "4 4"], 'its leading axis, then one for each of "i o"'),
        (Annotated[Stacked[Block], "l 4"], r"Stacked\[Block\] takes one size for its leading axis"),
        (Annotated[Stacked[Block], "*l"], "takes one size for its leading axis"),
        (Annotated[Stacked[Stacked[Block]], "l"], "takes 2 leading sizes"),
    ],
)
def test_a_wrong_count_of_sizes_is_refused(hint, message):
    with pytest.raises(td.ShapeError, match=message):
        accept(hint, None)


def test_a_stack_in_place_of_one_record_gets_a_hint():
    def hint_of(call, *args):
        with pytest.raises(td.ShapeError) as caught:
            call(*args)
        return caught.value.hint or ""

    assert 'Annotated[td.Stacked[Dense], "l i o"]' in hint_of(accept, Dense, dense(3), td.function)
    assert 'Annotated[td.Stacked[Dense], "l i o"]' in hint_of(dense(3), X)
    assert 'Annotated[td.Stacked[Block], "l"]' in hint_of(accept, Block | None, stack(block, 3))
    assert "td.Stacked[td.Stacked[Dense]]" in hint_of(accept, Stacked[Dense], stack(nested, 3))
    assert "Stacked" not in hint_of(accept, Annotated[Dense, "4 5"], Dense.init(KEY, 4, 4))


def test_the_leading_size_is_symbolic_in_a_trace():
    f = td.function(forward)
    for count in (1, 3, 5):
        np.testing.assert_allclose(f(dense(count), X), in_numpy(dense(count), X), atol=1e-6)
    assert f.trace_count == 1


def test_a_stack_is_a_field_of_a_record():
    assert accept(Annotated[Tower, "n 4"], Tower(dense(3), td.ones(3)), td.function) == ["n"] * 3
    with pytest.raises(td.ShapeError, match='"scales" of "Tower" must have shape "l"'):
        Tower(dense(3), td.ones(2))


def test_a_stack_is_trained():
    def loss(layers: Layers, x: Annotated[F32, "b d"], key: td.random.Key) -> Annotated[F32, ""]:
        return td.mean((forward(layers, x) - 0.5) ** 2)

    optimizer, layers = td.optim.adam(0.05), dense(2)
    State = td.optim.OptState[Layers]

    def step(state: tuple[Layers, State], x, key) -> tuple[tuple[Layers, State], Any]:
        return td.train.descent(loss, optimizer)(state, x, key)

    state = (layers, optimizer.init(layers))
    (trained, _), _ = td.train.fit(step, state, td.data.batches(X, 2), epochs=100)
    assert float(loss(trained, X, KEY)) < float(loss(layers, X, KEY)) / 100


def test_a_stack_is_stored_exported_and_described(tmp_path):
    tower = Tower(dense(3), td.ones(3))
    td.io.save(tmp_path / "tower", tower)
    blank = td.tree.map(td.zeros_like, tower)
    assert td.tree.equal(td.io.load(tmp_path / "tower", like=blank), tower)
    assert td.tree.equal(pickle.loads(pickle.dumps(tower)), tower)
    assert '"3 4 4"' in repr(td.describe(tower))

    def serve(x: Annotated[F32, "b 4"]):
        return td.checked(forward)(tower.layers, x)

    td.io.export_saved_model(tmp_path / "served", serve)
    loaded = tf.saved_model.load(str(tmp_path / "served"))
    (y,) = loaded.signatures["serving_default"](x=X.numpy()).values()
    np.testing.assert_allclose(y, in_numpy(tower.layers, X), atol=1e-6)


def test_tensorflow_may_return_a_stack():
    @td.io.from_tensorflow(lambda w: {"kernel": w, "bias": w[:, 0]})
    def wrap(w: Annotated[F32, "l _ _"]) -> Annotated[Stacked[Dense], "l 4 4"]: ...

    assert wrap(td.ones((3, 4, 4))).bias.shape == (3, 4)
    with pytest.raises(td.ShapeError, match='must have shape "l 4 4"'):
        wrap(td.ones((3, 5, 4)))
