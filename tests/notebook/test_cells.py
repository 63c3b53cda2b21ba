"""The check of a cell, given the cells that ran before it."""

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tfdsl.mypy.frontends.history import History, read_cell, unknown_cell
from tfdsl.notebook import extension
from tfdsl.notebook.extension import Checker

HEAD = "from typing import Annotated\nfrom attrs import frozen\nimport tfdsl as td"
FUNCTION = 'def f(x: Annotated[td.F32, "{0}"]) -> Annotated[td.F32, "{0}"]:\n    return x'
RECORD = '@frozen\nclass R:\n    w: Annotated[td.F32, "{0}"]'


@pytest.fixture(scope="module")
def checker():
    checker = Checker()
    checker.ask(ran=HEAD, whole=True)
    yield checker
    checker.close()


# The cells that ran, where "!" marks one that failed, the new cell, and the lines that are wrong.
SESSIONS = {
    "an earlier tensor": (["x = td.ones(2)"], "y = 1\nx + td.ones(3)", [2]),
    "an earlier error is not told again": (["x = td.ones(2)\nif 0 > 1: x @ td.ones(3)"], "x", []),
    "a function": ([FUNCTION.format(2)], "f(td.ones(3))", [1]),
    "a function again": (
        [FUNCTION.format(2), FUNCTION.format(3)],
        "f(td.ones(3))\nf(td.ones(2))",
        [2],
    ),
    "again in this cell": (
        [FUNCTION.format(2), "y = f(td.ones(2))"],
        FUNCTION.format(3) + "\nf(y)",
        [3],
    ),
    "a class again": ([RECORD.format(2), RECORD.format(3)], "R(td.ones(3))\nR(td.ones(2))", [2]),
    "a global again": (["n = 2", "n = 3"], "td.ones(n) + td.ones(3)\ntd.ones(n) + td.ones(2)", [2]),
    "a global of a function": (
        ["w = td.ones(2)", "g = lambda x: x + w", "w = td.ones(3)"],
        "g(td.ones(3))",
        [],
    ),
    "a cell run twice": (
        ["x = td.ones(2)", *["x = td.concat([x, x])"] * 2],
        "x + td.ones(8)\nx + td.ones(4)",
        [2],
    ),
    "a list that grew": (
        ["xs = [td.ones(2)]", "xs.append(td.ones(2))"],
        "td.stack(xs) + td.ones((2, 2))",
        [],
    ),
    "a cell that failed": (["x = td.ones(2)", "!1 / 0\nx = td.ones(3)"], "x + td.ones(2)", []),
    "magics": (["%matplotlib inline\nx = td.ones(2)"], "%%time\n%ls\nx @ td.ones(3)", [3]),
    "libraries": (
        ["import os, matplotlib.pyplot as plt, PIL.Image"],
        "from IPython.display import (\n    HTML,\n)\ntd.ones(plt.n)\ntd.ones(2) + td.ones(3)",
        [5],
    ),
    "not Python": (["def ("], "td.ones(2) +", []),
    "what is not about shapes": ([], "1 + 'a'\nimport nowhere\nundefined", []),
    "a call into an earlier cell": (["def g(x):\n    return x @ x"], "1\ng(td.ones((2, 3)))", [2]),
    "a key": (
        ["k = td.random.key(0)"],
        "td.random.normal(k, (2,))\ntd.random.normal(k, (2,))",
        [2],
    ),
    "a loop that awaits": ([], "async for _ in z:\n    td.ones(2) + td.ones(3)", [2]),
    "a dtype": ([], "td.ones(2) + td.arange(2)", [1]),
    "a lost effect": (["v = td.variable(1.0)"], "td.assign(v, 2.0)", [1]),
}


@pytest.mark.parametrize(("earlier", "cell", "lines"), SESSIONS.values(), ids=SESSIONS)
def test_a_cell_is_checked_as_it_will_run(checker, earlier, cell, lines):
    for text in earlier:
        checker.ask(ran=text.removeprefix("!"), whole=not text.startswith("!"))
    found = checker.ask(check=cell, tensors={}).result()
    assert [line for line, message in found if message.startswith("error")] == lines, found


def test_what_a_variable_holds_counts_for_more_than_its_cell(checker):
    checker.ask(ran="data = td.ones(2)", whole=True)
    tensors = {"data": ["Value", "Float32", [5, 4]]}
    assert checker.ask(check="data @ td.ones((3, 4)).T @ data", tensors=tensors).result() == [
        [1, 'error: Cannot multiply "5 3" by "5 4": the inner sizes 3 and 5 differ  [shape]'],
        [1, "note: Did you mean to transpose the left operand?"],
    ]


def test_the_shapes_magic_prints_a_cells_shapes_and_runs_it(checker, monkeypatch, capsys):
    monkeypatch.setattr(extension, "Checker", lambda: checker)
    monkeypatch.setattr(checker, "close", lambda: None)
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    extension.load(shell)
    try:
        shell.run_cell("import tfdsl as td\ndata = td.ones((len('abc'), 2))")
        shell.run_cell("%%shapes\ngram = data @ data.T\nprint(gram.shape)")
        printed = capsys.readouterr().out
        failed = shell.run_cell("%%shapes\nraise ValueError('boom')")
        assert isinstance(failed.error_in_exec, ValueError)
        assert capsys.readouterr().out.count("Traceback") == 1
        assert shell.run_cell("%%shapes\n1 + 1").result == 2
        assert not shell.run_cell("%%shapes -x\n1").success
        with pytest.raises(ZeroDivisionError):
            shell.run_cell_magic("shapes", "", "1 / 0")
    finally:
        extension.unload(shell)
        InteractiveShell.clear_instance()
    assert printed.splitlines() == [
        'gram = data @ data.T  # gram: F32 "3 3"',
        "print(gram.shape)",
        "(3, 3)",
    ]


def test_a_long_session_costs_only_the_cells_that_are_needed():
    history = History()
    for text in ["import tfdsl as td", "a = 1", *["b = td.ones(a)\ntd.run(b)"] * 500, "c = 2"]:
        history.add(read_cell(text), is_whole=True)
    needed = history.dependencies(read_cell("b"), unknown_cell(frozenset()))
    assert [cell.source for cell in needed] == [
        "import tfdsl as td",
        "a = 1",
        "b = td.ones(a)\ntd.run(b)",
    ]
