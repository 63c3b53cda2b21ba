"""`td.nn.Sequential`: its values, its checks, and its use as a tree."""

import pickle
from functools import partial
from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32, Size
from tfdsl.nn import Conv1d, Conv2d, Dense, Embedding, LayerNorm, Sequential, relu

KEY = td.random.key(0)
X = td.run(td.random.normal(KEY, (6, 3)))


def dense(i, o):
    return Dense.init(KEY, i, o)


def mlp(key=KEY):
    first, second = td.random.split(key)
    return Sequential(Dense.init(first, 3, 8), Sequential(relu, Dense.init(second, 8, 2)))


def in_numpy(model, x):
    first, (_, second) = model
    hidden = np.maximum(x.numpy() @ first.kernel.numpy() + first.bias.numpy(), 0)
    return hidden @ second.kernel.numpy() + second.bias.numpy()


def double(x: Annotated[F32, "*b d"]) -> Annotated[F32, "*b 2*d"]:
    return td.concat([x, x], axis=-1)


def drop_first(x: Annotated[F32, "n *rest"]) -> Annotated[F32, "*rest"]:
    return x[0]


def from_scalar(x: Annotated[F32, ""]) -> Annotated[F32, "3"]:
    return td.full(3, x)


def stretch(x: Annotated[F32, "*b #d"]) -> Annotated[F32, "*b #d"]:
    return x


@td.dims("n")
@frozen
class Crop:
    size: Annotated[Size, "n"]

    def __call__(self, x: Annotated[F32, "*b _"]) -> Annotated[F32, "*b n"]:
        return x[..., : self.size]


def test_it_applies_its_layers_in_order():
    np.testing.assert_allclose(mlp()(X), in_numpy(mlp(), X), atol=1e-6)
    assert Sequential()(X) is X
    assert mlp()(td.astype(X, td.BFloat16)).dtype is td.BFloat16


def test_it_is_an_immutable_sequence():
    model = Sequential(first := dense(3, 4), relu, last := dense(4, 5))
    assert len(model) == 3 and model[0] is first and model[-1] is last and list(model)[1] is relu
    assert type(model[1:]) is Sequential and td.tree.equal(model[2:](model[:2](X)), model(X))
    with pytest.raises(AttributeError):
        model.layers = ()


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            [dense(3, 4), dense(5, 2)],
            '[1] (Dense) takes "*batch 5", but layer [0] (Dense) gives "... 4"',
        ),
        ([dense(3, 4), relu, td.tanh, LayerNorm.init(5)], 'but layer [2] (tanh) gives "... 4"'),
        ([dense(3, 4), partial(td.nn.gelu, approximate=True), dense(5, 2)], "[1] (gelu) gives"),
        ([dense(3, 4), double, dense(4, 2)], 'but layer [1] (double) gives "... 8"'),
        ([dense(3, 4), td.function(double), dense(4, 2)], 'gives "... 8"'),
        ([Crop(2), dense(3, 1).__call__], 'but layer [0] (Crop) gives "... 2"'),
        ([lambda x: x, Embedding.init(KEY, 9, 4), mlp()], 'layer [2][0] (Dense) takes "*batch 3"'),
        ([mlp(), dense(3, 1)], 'but layer [0][1][1] (Dense) gives "... 2"'),
        (
            [Conv1d.init(KEY, 3, 4, 1), dense(4, 4), Conv2d.init(KEY, 4, 4, 1)],
            '[2] (Conv2d) takes "n h w 4", but layer [1] (Dense) gives "_ _ 4"',
        ),
    ],
)
def test_a_mismatch_for_every_input_is_found_by_the_constructor(layers, message):
    with pytest.raises(td.ShapeError) as caught:
        Sequential(*layers)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("layers", "given", "result"),
    [
        ([dense(3, 4), lambda x: x[:, :2], dense(2, 1)], (6, 3), (6, 1)),
        ([dense(3, 4), double, stretch, dense(8, 1)], (3,), (1,)),
        ([dense(3, 4), drop_first, from_scalar], (3,), (3,)),
        ([drop_first] * 6 + [dense(2, 3)], (1, 1, 1, 1, 1, 1, 2), (3,)),
        ([Conv2d.init(KEY, 3, 3, 3, 2, 1), relu] * 20, (1, 8, 8, 3), (1, 1, 1, 3)),
        ([td.nn.GRU.init(KEY, 3, 4), lambda out: out[1], dense(4, 2)], (5, 2, 3), (5, 2)),
    ],
)
def test_layers_that_fit_some_input_are_accepted(layers, given, result):
    assert Sequential(*layers)(td.ones(given)).shape == result


def test_any_other_mismatch_is_found_by_the_call():
    with pytest.raises(td.ShapeError, match=r"^In layer \[2\]\[0\] \(Dense\) of Sequential: Arg"):
        Sequential(dense(3, 4), lambda x: x, mlp())(X)
    with pytest.raises(TypeError) as caught:
        Sequential(relu, td.nn.BatchNorm.init(3))(X)
    assert caught.value.__notes__ == ["This happened in layer [1] (BatchNorm) of Sequential."]


@pytest.mark.parametrize(
    ("layer", "words"), [([relu], r"\(\*layers\)"), (Dense, "class"), (3, "int")]
)
def test_what_is_not_a_layer_is_refused(layer, words):
    with pytest.raises(TypeError, match=words):
        Sequential(layer)


def test_equal_structures_share_a_trace():
    @td.function
    def f(model: Sequential, x: Annotated[F32, "b 3"]) -> Annotated[F32, "b 2"]:
        return Sequential(*model, td.tanh)(x)

    for seed in (1, 2, 3):
        model = mlp(td.random.key(seed))
        np.testing.assert_allclose(
            f(model, X[:seed]), np.tanh(in_numpy(model, X[:seed])), atol=1e-6
        )
    assert f.trace_count == 1


def test_symbolic_widths_are_checked():
    @td.function
    def f(a: Annotated[Dense, "i h"], b: Annotated[Dense, "k o"]):
        return Sequential(a, relu, b)

    with pytest.raises(td.ShapeError, match=r'takes "\*batch k", but .* gives "... h"'):
        f(dense(3, 4), dense(4, 2))


def test_it_is_stacked_and_mapped():
    keys = td.vmap(lambda i: td.random.fold_in(KEY, i))(td.arange(3))

    @td.function
    def ensemble(models: Annotated[td.Stacked[Sequential], "l"]) -> Annotated[F32, "l 6 2"]:
        return td.vmap(lambda model: model(X))(models[:])

    wanted = [in_numpy(mlp(td.random.fold_in(KEY, i)), X) for i in range(3)]
    np.testing.assert_allclose(ensemble(td.vmap(mlp)(keys)), wanted, atol=1e-6)


def test_it_is_trained_stored_and_described(tmp_path):
    def loss(model: Sequential, x: Annotated[F32, "b 3"], key: td.random.Key):
        return td.mean((model(x) - x[:, :2]) ** 2)

    model, optimizer = mlp(), td.optim.adam(0.05)
    step, data = td.train.descent(loss, optimizer), td.data.batches(X, 6)
    (trained, _), _ = td.train.fit(step, (model, optimizer.init(model)), data, epochs=100)
    assert float(loss(trained, X, KEY)) < float(loss(model, X, KEY)) / 100
    td.io.save(tmp_path / "model", trained)
    assert td.tree.equal(td.io.load(tmp_path / "model", like=model), trained)
    assert td.tree.equal(pickle.loads(pickle.dumps(trained)), trained)
    assert repr(td.describe(model)).startswith("Sequential: 50 elements in 4 tensors")
    assert "relu" in model._repr_html_()
