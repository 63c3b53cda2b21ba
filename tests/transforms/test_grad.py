from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32


@frozen
class Model:
    w: F32
    unused: F32
    steps: I32
    name: str


def test_a_gradient_has_the_structure_of_its_input(backend):
    model = Model(td.asarray([1.0, 2.0]), td.ones((2, 2)), td.asarray(7), "m")
    gradient = td.run(td.grad(lambda m: td.sum(m.w * m.w))(model), backend=backend)
    expected = Model(td.asarray([2.0, 4.0]), td.zeros((2, 2)), td.asarray(7), "m")
    assert td.tree.equal(gradient, expected)


def test_zero_through_an_integer():
    gradient = td.grad(lambda x: td.astype(td.astype(x, td.Int32), td.Float32))(td.asarray(2.5))
    assert float(gradient) == 0


def test_a_tree_with_no_float_passes_through():
    assert int(td.grad(lambda n: td.astype(n, td.Float32))(td.asarray(3))) == 3


def test_a_closure_over_the_same_tensor_is_a_constant():
    x = td.asarray(3.0)
    assert float(td.grad(lambda y: y * x)(x)) == 3


def test_one_tensor_in_two_places_gets_two_gradients():
    x = td.asarray(3.0)
    assert [float(g) for g in td.grad(lambda p: p[0] * 2 + p[1] * 5)((x, x))] == [2, 5]


def test_nested_derivatives_are_not_confused():
    one = td.asarray(1.0)
    assert float(td.grad(lambda x: x * td.grad(lambda y: x + y)(one))(one)) == 1


def test_the_gradient_of_a_lookup_is_dense(backend):
    gradient = td.grad(lambda table: td.sum(table[td.asarray([2, 2, 0])]))(td.ones((3, 2)))
    assert td.run(gradient, backend=backend).numpy().tolist() == [[1, 1], [0, 0], [2, 2]]


def test_aux_and_other_arguments():
    def f(x, scale, *, shift):
        return x * scale + shift, {"twice": x * 2}

    x = td.asarray(3.0)
    gradient, aux = td.grad(f, has_aux=True)(x, 5.0, shift=1.0)
    assert (float(gradient), float(aux["twice"])) == (5, 6)
    (value, aux), gradient = td.value_and_grad(f, has_aux=True)(x, 5.0, shift=1.0)
    assert (float(value), float(aux["twice"]), float(gradient)) == (16, 6, 5)


def test_arrays_placeholders_and_compiled_functions():
    square = td.function(lambda x: td.sum(x * x))
    assert td.grad(square)(np.array([1.0, 2.0])).numpy().tolist() == [2, 4]
    x = td.placeholder("n", td.Float32)
    assert td.run(td.grad(square)(x), [td.feed(x, [3.0])]).numpy().tolist() == [6]
    assert square.trace_count == 0


def test_a_record_with_a_narrow_field_is_refused():
    @frozen
    class Recipe:
        w: Annotated[td.Tensor[td.Build, td.Float32], ""]

    with pytest.raises(TypeError, match='cannot return a Recipe: its field "w" is declared as a'):
        td.grad(lambda recipe: recipe.w)(Recipe(td.ones(())))


@pytest.mark.parametrize(
    ("f", "args", "error", "message"),
    [
        (lambda x: x, (td.ones(2),), td.ShapeError, 'returns "2": it needs a scalar'),
        (lambda x: td.asarray(1), (td.ones(2),), td.DTypeError, "returns Int32: it needs a float"),
        (lambda x: (x, x), (td.ones(()),), TypeError, "Pass has_aux=True"),
        (lambda x: x, (3.0,), TypeError, r"must be a tensor or a tree of them \(got float\)"),
        (lambda: 1, (), TypeError, "first positional argument, but got none"),
    ],
)
def test_refusals(f, args, error, message):
    with pytest.raises(error, match=message):
        td.grad(f)(*args)


def test_has_aux_needs_a_pair():
    with pytest.raises(TypeError, match=r"must return \(value, aux\) \(got Tensor\)"):
        td.grad(lambda x: x, has_aux=True)(td.ones(()))


def test_a_tensor_in_place_of_the_function():
    with pytest.raises(TypeError, match=r'"f" of td.grad must be a function \(got a tensor\)'):
        td.grad(td.ones(()))


@pytest.mark.parametrize("read", [float, np.sin, td.run, lambda x: x.numpy()])
def test_reading_a_value_cannot_cut_the_gradient_silently(read):
    x = td.asarray(2.0)
    with pytest.raises(TypeError, match=r"td\.grad would take the result for a constant"):
        td.grad(lambda x: x * read(x * 1))(x)
    gradient = td.grad(lambda x: x * read(td.stop_gradient(x)))(x)
    assert float(gradient) == float(read(x))


def test_python_may_branch_on_a_comparison():
    assert float(td.grad(lambda x: x if x > 0 else -x)(td.asarray(-2.0))) == -1


def test_a_tree_of_python_floats_is_refused():
    with pytest.raises(TypeError, match=r"\(got dict with no tensor\)"):
        td.grad(lambda p: p["a"] * td.ones(()))({"a": 1.0})
