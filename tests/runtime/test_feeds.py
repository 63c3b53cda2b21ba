import numpy as np
import pytest

import tfdsl as td

X, Y = td.placeholder("b 2", td.Float32), td.placeholder("b", td.Float32)


@pytest.mark.parametrize(
    "data", [[[1, 2]], np.array([[1, 2]], np.float32), td.asarray([[0.0, 1]]) + 1]
)
def test_lists_arrays_and_expressions(data):
    fed, doubled, size = td.run((X, X * 2, X.shape[0] + 1), [td.feed(X, data)])
    assert (fed.numpy().tolist(), doubled.numpy().tolist(), size) == ([[1, 2]], [[2, 4]], 2)


def test_data_can_be_fed_too():
    w = td.asarray(1.0)
    assert [float(td.run(w + 1, feeds)) for feeds in ([td.feed(w, 5.0)], [])] == [6, 2]


def test_placeholders_in_one_run_share_names():
    with pytest.raises(td.ShapeError, match=r'placeholder "b" .* b is 3 \(from the feed for'):
        td.run(X[:, 0] + Y, [td.feed(X, np.ones((3, 2), "f")), td.feed(Y, [1.0])])


def test_a_bound_out_of_range_is_an_error_and_is_not_clamped():
    part = td.ones(2)[: Y.shape[0]]
    assert td.run(part, [td.feed(Y, [0.0])]).shape == (1,)
    with pytest.raises(td.ShapeError, match=r"test_feeds.py:\d+: .* in this run b is 3"):
        td.run(part, [td.feed(Y, [0.0] * 3)])


def test_a_compiled_function_of_a_placeholder_is_just_a_call():
    result = td.function(lambda y: y + 1)(Y)
    assert td.run(result, [td.feed(Y, [1.0])]).numpy().tolist() == [2]
    result = td.function(lambda y: y + 1)(td.sum(td.ones(Y.shape)))
    assert float(td.run(result, [td.feed(Y, [0.0, 0.0])])) == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: td.feed(X + 1, 0), TypeError, "Only a Value tensor"),
        (lambda: td.feed(X, np.ones((1, 2))), td.DTypeError, r"dtype Float32 \(got Float64\)"),
        (lambda: td.run(Y, [td.feed(Y, [1])] * 2), ValueError, "There are two feeds for"),
        (lambda: td.run(Y, {Y: [1.0]}), TypeError, r"must be a list of td.feed\(x, data\)"),
        (lambda: td.run(td.ones(Y.shape)), ValueError, "No feed gives the size b a value"),
        (lambda: Y.numpy(), ValueError, 'There is no feed for the placeholder "b"'),
        (lambda: td.function(lambda x: x * Y)(td.ones(())), ValueError, "There is no feed"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
