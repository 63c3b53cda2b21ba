"""Weights inside an object that is not a tree are refused wherever they would be passed over."""

import collections
import functools
import logging
import types
from typing import Annotated, NamedTuple

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td

W = td.asarray([2.0])


class Plain:
    def __init__(self, w):
        self.w = w

    def __call__(self, x):
        return x * self.w


class Slotted:
    __slots__ = ("unset", "w")

    def __init__(self, w):
        self.w = w


HOLDERS = {
    ".w": Plain(W),
    ".w[0].kernel": Slotted([td.nn.Dense(td.ones((1, 1)))]),
    ".<closure>.w": (lambda w: lambda x: x * w)(W),
    ".__defaults__[0]": lambda x, w=W: x * w,
    ".keywords['y']": functools.partial(td.add, y=W),
    ".__self__.w": Plain(np.ones(1)).__call__,
    ".__wrapped__.w": td.function(Plain(W)),
    ".a": types.SimpleNamespace(a=W),
    "[0]": frozenset([W]),
    "[1]": collections.deque([1, W]),
    "['a']": types.MappingProxyType({"a": W}),
}


def _loss(params, *rest):
    return td.sum(params["w"])


@pytest.mark.parametrize("place", HOLDERS)
def test_hidden_weights_are_refused_by_name(tmp_path, place):
    tree, variable = {"w": W, "model": HOLDERS[place]}, td.variable(W)
    variables, data = tree | {"w": variable}, td.data.batches(W, 1)
    td.io.save(tmp_path, {"w": W})
    for call in [
        lambda: td.io.save(tmp_path, tree),
        lambda: td.io.save_v1(tmp_path / "v1", tree),
        lambda: td.io.load(tmp_path, like=tree),
        lambda: td.io.restore(tmp_path, variables),
        lambda: td.io.export_graph(tree),
        lambda: td.io.variable_defs(variables),
        lambda: td.grad(_loss)(tree),
        lambda: td.vjp(_loss, tree),
        lambda: td.gradients(variable * 2, variables),
        lambda: td.variables(tree),
        lambda: td.optim.sgd(0.1).init(tree),
        lambda: td.optim.apply_updates(tree, tree),
        lambda: td.optim.minimize(td.optim.sgd(0.1), variable * 2, variables),
        lambda: td.data.batches(tree, 1),
        lambda: td.train.fit(lambda state, x, key: (state, {}), tree, data),
    ]:
        with pytest.raises(TypeError, match=r"model.*not a tree") as caught:
            call()
        assert f'at "{place}"' in str(caught.value) and "a dataclass" in str(caught.value)


def test_a_result_that_hides_a_tensor_is_not_exported():
    def f(x: Annotated[td.F32, "1"]):
        return x, Plain(2 * x)

    with pytest.raises(TypeError, match='Cannot export "1", which is a Plain'):
        td.io.export_function(f, "F")


def test_functions_with_no_weights_are_static(tmp_path):
    compiled, logged = td.function(lambda x: x * W), Plain(2.0)
    compiled(W)
    logged.log, logged.itself, logged.library = logging.getLogger(), logged, np
    functions = [td.nn.relu, compiled, logged, functools.partial(td.pow, 2), np.tanh, td.Float32]
    tree = {"w": W, "functions": functions, "optimizer": td.optim.adam(0.1)}
    td.io.save(tmp_path, tree)
    assert td.tree.equal(td.io.load(tmp_path, like=tree | {"w": 0 * W}), tree)
    assert td.tree.equal(td.grad(_loss)(tree), tree | {"w": td.ones(1)})


def test_fixed_weights_may_be_beside_trainable_ones():
    step = td.function(td.grad(lambda w, fixed: td.sum(fixed(w))))
    assert float(step(td.ones(1), Plain(W))) == 2
    # Integers have no gradient to lose.
    assert float(td.grad(_loss)({"w": W, "order": Plain(td.arange(2))})["w"]) == 1


def test_traced_numbers_are_not_weights():
    @td.function
    def gradient(w: Annotated[td.F32, "n"], scale):
        n = w.shape[0]
        return td.grad(_loss)({"w": w, "numbers": (n, scale), "f": lambda x: x * scale / n})["w"]

    assert [float(gradient(W, scale)) for scale in (0.5, 1.5)] == [1, 1]


def test_a_subclass_of_a_container_must_not_hold_weights_in_attributes():
    @frozen
    class Record:
        a: int
        b: int

    class Pair(NamedTuple):
        a: int
        b: int

    for base, items in [(list, [[W]]), (dict, [{"a": W}]), (Record, [1, 2]), (Pair, [1, 2])]:
        model = type("Model", (base,), {})(*items)
        vars(model)["head"] = [W]
        with pytest.raises(TypeError, match=r'Model has .* attribute "head"'):
            td.tree.leaves(model)

    class Attributes(dict):
        def __init__(self, items):
            super().__init__(items)
            self.__dict__ = self

    assert float(td.tree.map(td.negative, Attributes({"a": W})).a) == -2
