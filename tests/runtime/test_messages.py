"""The usual mistakes: the exact words, and that the traceback leads to the user's line."""

import traceback
from typing import Annotated

import numpy as np
import pytest

import tfdsl as td
from tfdsl import F32


def place(function, offset):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def make_input():
    return td.placeholder("b 784", td.Float32)


def wrong_feed():
    td.feed(make_input(), np.ones((5, 28), np.float32))


def missing_feed():
    td.run(make_input() + 1)


def mixed_dtypes():
    td.ones(2) + np.ones(2)


def literal_too_large():
    td.ones(2, td.UInt8) + 256


def float_into_integers():
    td.arange(2) * 0.5


def branch_on_a_tensor():
    td.function(lambda x: x if x > 0 else -x)(td.ones(()))


def item_assignment():
    td.ones(2)[0] = 1


def malformed_shape():
    td.placeholder("b, 784", td.Float32)


def malformed_annotation():
    @td.function
    def f(x: Annotated[F32, "n+"]): ...


def leak():
    kept = []
    td.function(lambda x: kept.append(x * 2))(td.ones(()))
    return kept[0]


def used_after_its_trace():
    leak() + 1


MESSAGES = {
    wrong_feed: (
        td.ShapeError,
        f'The feed for the placeholder "b 784" made at {place(make_input, 1)} must have shape '
        '"b 784" (got "5 28"): the sizes 784 and 28 differ',
    ),
    missing_feed: (
        ValueError,
        f'There is no feed for the placeholder "b 784" made at {place(make_input, 1)}.\n'
        "Pass one, as in td.run(tree, feeds=[td.feed(x, data)]).",
    ),
    mixed_dtypes: (
        td.DTypeError,
        "Cannot apply add to Float32 and Float64: dtypes are never promoted\n"
        "Convert one of them, as in td.astype(x, td.Float32).",
    ),
    literal_too_large: (
        td.DTypeError,
        "The value 256 does not fit UInt8, which holds 0 to 255\n"
        "Use a value in that range or a wider dtype.",
    ),
    float_into_integers: (
        td.DTypeError,
        "The float 0.5 does not fit Int32\n"
        "Dtypes are never promoted. Convert the tensor with td.astype(x, td.Float32).",
    ),
    branch_on_a_tensor: (
        TypeError,
        'Cannot use a traced tensor in `if` or bool(): it has no value while "<lambda>" is being '
        "traced.\nTo choose by a tensor, use td.where or td.cond. To see one, return it.",
    ),
    item_assignment: (
        TypeError,
        "Tensors are immutable, so they do not support item assignment.\n"
        "Write x = x.at[index].set(value), or .add(value).",
    ),
    malformed_shape: (
        td.ShapeError,
        'Malformed shape string "b, 784": separate axes with spaces, not commas',
    ),
    malformed_annotation: (
        td.ShapeError,
        'Malformed shape string "n+": a name or a number is missing '
        '(in the annotation of "x" of f)',
    ),
    used_after_its_trace: (
        RuntimeError,
        f'This tensor was made at {place(leak, 2)} while "<lambda>" was being traced, and it has '
        "no value now that the trace has ended.\n"
        "Return it from the function, and do not store it in a global, a list or an object.",
    ),
}


@pytest.mark.parametrize("mistake", MESSAGES)
def test_message(mistake):
    error, message = MESSAGES[mistake]
    with pytest.raises(error) as caught:
        mistake()
    assert (type(caught.value), str(caught.value)) == (error, message)
    mine = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert f"{__file__}:{mine[-1].lineno}" == place(mistake, 1)


@pytest.mark.parametrize(
    "use",
    [
        td.run,
        float,
        td.function(lambda x: x),
        lambda x: td.function(lambda: x)(),
        lambda x: td.cond(True, lambda: x, lambda: x),
        td.grad(lambda x: x),
    ],
)
def test_every_use_of_a_tensor_after_its_trace(use):
    with pytest.raises(RuntimeError, match="now that the trace has ended"):
        use(leak())
