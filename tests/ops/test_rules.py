"""The rules alone, on named sizes. Nothing here is run."""

import inspect
import re
import subprocess
import sys
from contextlib import suppress

import pytest

import tfdsl as td
from tests.ops import harness
from tests.ops.table import CASES, REJECTIONS, SIZES
from tfdsl.core.operands import data
from tfdsl.shapes.errors import UndecidedError
from tfdsl.shapes.relations import static_checking
from tfdsl.shapes.sizes import Symbol, is_loose, unknown_size
from tfdsl.shapes.symbolic import public_size
from tfdsl.shapes.text import show

NAMED = {name: Symbol(name).size for name in SIZES}


def _shape(text):
    return harness.shape_in(text, NAMED)


def _show(shape):
    return show(tuple(unknown_size() if is_loose(size) else size for size in shape))


def _check_statically(row, hidden=()):
    """Call the rule as the plugin does: on tensors with no data, and sizes with no value."""

    def blur(name, size):
        return unknown_size() if name in hidden else size

    names = {name: public_size(blur(name, size)) for name, size in NAMED.items()}
    for name, x in row.inputs.items():
        names[name] = data(None, tuple(blur(name, size) for size in _shape(x.shape)), x.dtype)
    with static_checking():
        return harness.evaluate(row.source, names)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_shapes_and_dtypes_in_names(case):
    for result in (
        _check_statically(case),
        harness.evaluate(case.source, harness.placeholders_of(case)),
    ):
        assert isinstance(result, tuple) == case.many
        tensors = harness.as_tuple(result)
        assert [_show(x._shape) for x in tensors] == [show(_shape(s)) for s in case.shapes]
        assert tuple(x.dtype for x in tensors) == case.dtypes


@pytest.mark.parametrize("case", [c for c in CASES if c.inputs or c.sizes], ids=str)
def test_an_unknown_size_is_never_an_error(case):
    names = [*case.inputs, *case.sizes]
    for hidden in [names, *([name] for name in names)]:
        with suppress(UndecidedError):
            result = _check_statically(case, hidden)
            assert [x.ndim for x in harness.as_tuple(result)] == [
                len(s.split()) for s in case.shapes
            ]


@pytest.mark.parametrize("row", REJECTIONS, ids=str)
def test_rejections(row):
    checks = [
        _check_statically,
        lambda _: harness.evaluate(row.source, harness.placeholders_of(row)),
    ]
    if row.static:
        checks.pop()(row)
    for check in checks:
        with pytest.raises(row.error) as caught:
            check(row)
        assert type(caught.value) is row.error
        assert str(caught.value) == "\n".join(filter(None, (row.message, row.hint)))


def _public_ops():
    modules = {"td": td, "td.nn": td.nn, "td.linalg": td.linalg, "td.fft": td.fft}
    modules |= {"td.special": td.special, "td.signal": td.signal}
    return {
        f"{prefix}.{name}"
        for prefix, module in modules.items()
        for name in module.__all__
        if inspect.isfunction(op := getattr(module, name))
        and op.__module__.startswith("tfdsl.ops.")
    }


def test_every_public_op_has_a_case():
    used = {name for case in CASES for name in re.findall(r"td[.\w]+", case.source)}
    ops = _public_ops()
    assert len(ops) > 150
    # Half of the tests here are built on placeholders.
    assert ops - used == {"td.placeholder"}


def test_the_table_and_the_rules_load_no_tensorflow(pytestconfig):
    program = (
        "import sys\n"
        "from tests.ops import harness, table\n"
        "for case in table.CASES:\n"
        "    harness.evaluate(case.source, harness.tensors_of(case) | table.SIZES)\n"
        "print('tensorflow' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], cwd=pytestconfig.rootpath)
    assert output.strip() == b"False"


def test_the_docs_list_every_op(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "operations.md").read_text()
    listed = set(re.findall(r"\w+", page.partition("## Indexing")[0]))
    assert {name.rpartition(".")[2] for name in _public_ops()} <= listed
