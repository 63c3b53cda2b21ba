"""Each program in typecheck/ must give exactly the messages that its comments hold."""

import inspect
import typing

import pytest

import tfdsl as td
from tests.mypy.programs import ROOT, expected, mypy
from typecheck import faults

FOLDER = ROOT / "typecheck"
PROGRAMS = sorted(path.name for path in FOLDER.glob("*.py"))
FAULTS = [name for name, f in vars(faults).items() if inspect.isfunction(f) and name[0] != "_"]
# The builder takes these: a size of 1 is legal, and Python ignores a variable's annotation.
STATIC_ONLY = {"argmax_of_one", "softmax_of_one", "summed_too_far"}


@pytest.fixture(scope="module")
def messages(cache):
    return mypy(FOLDER, cache, *PROGRAMS)


@pytest.mark.parametrize("name", PROGRAMS)
def test_messages(messages, name):
    assert messages[name] == expected((FOLDER / name).read_text())


def test_nothing_else_is_reported(messages):
    assert set(messages) <= set(PROGRAMS)


@pytest.mark.parametrize("name", FAULTS)
def test_the_builder_says_the_same_of_each_fault(name):
    function = getattr(faults, name)
    hints = typing.get_type_hints(function, include_extras=True)
    del hints["return"]
    inputs = [td.placeholder(h.__metadata__[0], h.__origin__.dtype) for h in hints.values()]
    said = [message for _, message in expected(inspect.getsource(function))]
    assert bool(said) != name.endswith("_fixed")
    if not said or name in STATIC_ONLY:
        assert isinstance(td.checked(function)(*inputs), td.Tensor)
    elif name == "one_example":
        with pytest.raises(td.ShapeError, match='must have shape "1 k"'):
            td.checked(function)(*inputs)
    else:
        with pytest.raises((td.ShapeError, td.DTypeError)) as error:
            td.checked(function)(*inputs)
        words = [message.partition(": ")[2].partition("  [")[0] for message in said]
        assert str(error.value).splitlines() == words
