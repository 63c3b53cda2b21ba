"""What the table cannot say of indexing: every small index, and bounds that wait for values."""

import itertools
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import F32
from tfdsl.core.ir.graph import capture

ARRAY = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
BOUNDS = (None, -6, -4, -3, -1, 0, 1, 3, 4, 6)
SLICES = [slice(*parts) for parts in itertools.product(BOUNDS, BOUNDS, (None, 2, -1, -3))]
ITEMS = (0, slice(None), slice(None, None, -2), None, ..., np.array([1, 0, 1]))
INDICES = [
    index
    for length in range(5)
    for index in itertools.product(ITEMS, repeat=length)
    if sum(item is ... for item in index) < 2
]


def test_every_literal_slice_has_numpys_elements():
    array = np.arange(4)
    x = td.asarray(array)
    built = [x[item] for item in SLICES]
    assert [y.shape for y in built] == [array[item].shape for item in SLICES]
    results = td.run(built, backend="graph")
    assert [y.numpy().tolist() for y in results] == [array[item].tolist() for item in SLICES]


def test_every_mix_of_items_has_numpys_shape_and_can_be_updated():
    x = td.asarray(ARRAY)
    for index in INDICES:
        assert x[index].shape == ARRAY[index].shape, index
        assert x.at[index].set(x[index]).shape == ARRAY.shape, index


def test_a_sample_of_the_mixes_reads_and_writes_numpys_elements():
    x, sample = td.asarray(ARRAY), INDICES[::83]
    results = td.run([(x[i], x.at[i].set(-x[i])) for i in sample], backend="graph")
    for index, (read, written) in zip(sample, results, strict=True):
        wanted = ARRAY.copy()
        wanted[index] = -ARRAY[index]
        np.testing.assert_array_equal(read, ARRAY[index])
        np.testing.assert_array_equal(written, wanted)


def test_the_batches_of_some_data_share_one_graph():
    x = td.asarray(np.arange(100))
    assert len({capture([x[i : i + 10]]).graph for i in range(0, 100, 10)}) == 1
    assert len({capture([row]).graph for row in x}) == 1


def test_an_unannotated_size_clamps_as_it_does_outside_a_trace():
    first_three = td.function(lambda x: x[:3])
    assert [first_three(td.ones(n)).shape for n in (5, 2, 3, 0)] == [(3,), (2,), (3,), (0,)]


def test_a_named_size_is_never_clamped():
    @td.function
    def first(x: Annotated[F32, "n"], y: Annotated[F32, "t"]) -> Annotated[F32, "t"]:
        return x[: y.shape[0]]

    assert first(td.ones(3), td.ones(3)).shape == (3,)
    with pytest.raises(td.ShapeError, match="t is out of range for the size n"):
        first(td.ones(3), td.ones(4))


@pytest.mark.parametrize("index", [2, -3, slice(3), slice(-3, None)], ids=str)
def test_a_bound_on_a_placeholder_is_verified_when_it_is_fed(index):
    x = td.placeholder("n", td.Float32)
    with pytest.raises(td.ShapeError, match="but in this run n is 2"):
        td.run(x[index], feeds=[td.feed(x, [1, 2])])


def test_a_bound_on_a_masked_tensor_is_verified_in_the_run():
    x = td.asarray([1, -1, 2])
    with pytest.raises(td.RunError, match="must be at most"):
        td.run(x[x > 0][:3])


def test_a_negative_count_of_repeats_fails_the_run():
    with pytest.raises(td.RunError, match="repeat failed: the count -2 is negative"):
        td.run(td.repeat(td.ones(2), td.asarray([1, -2])))


def test_a_size_that_stretches_does_so_in_indices_and_under_einsums_dots():
    @td.function
    def f(x: Annotated[F32, "#n k"], y: Annotated[F32, "n k"], i: Annotated[td.I32, "n 1"]):
        return td.einsum("...k,...k->...", x, y), td.take_along_axis(x, i)

    for rows in (1, 2):
        dots, taken = f(td.ones((rows, 3)), td.ones((2, 3)), td.zeros((2, 1), td.Int32))
        assert (dots.numpy().tolist(), taken.numpy().tolist()) == ([3, 3], [[1], [1]])


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_offsets_that_change_round_a_loop_have_gradients(backend):
    def total(x):
        def step(buffer, i):
            pair = td.dynamic_slice(x, (i,), (2,))
            return td.dynamic_update_slice(buffer, pair * pair, (i,)).at[i].add(x[i]), ()

        return td.sum(td.scan(step, td.zeros(4), td.asarray([0, 2]))[0])

    gradient = td.run(td.grad(total)(td.asarray([1.0, 2.0, 3.0, 4.0])), backend=backend)
    assert gradient.numpy().tolist() == [3, 4, 7, 8]


def test_at_cannot_be_iterated():
    with pytest.raises(TypeError):
        iter(td.ones(2).at)
