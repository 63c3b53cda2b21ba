"""The tour in a real kernel, and then what else a session may do."""

import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.mypy.programs import ROOT

MORE = {
    "helper": "gain = 2\ndef helper(x):\n    return x * gain",
    "compiled": "f = td.function(lambda x: helper(x))\nint(f(td.asarray(1)))",
    "a global again": "gain = 3\nint(f(td.asarray(1)))",
    "a function again": "def helper(x):\n    return x - gain\nint(f(td.asarray(1)))",
    "error": "images @ td.ones(3)",
    "foreign html": "from IPython.display import HTML\nHTML('<b>own</b>')",
    "plain": "[1, 2]",
    "unload": "%unload_ext tfdsl",
    "unchecked": "lambda: td.ones(2) + td.ones(3)",
}


@pytest.fixture(scope="module")
def outputs():
    """Those of the tour's cells together, and those of each of the others."""
    tour = nbformat.read(ROOT / "examples" / "tour.ipynb", 4)
    count = len(tour.cells)
    tour.cells += map(nbformat.v4.new_code_cell, MORE.values())
    NotebookClient(tour, timeout=300, allow_errors=True).execute()
    found = [cell.get("outputs", []) for cell in tour.cells]
    return dict(
        zip(MORE, found[count:], strict=True), tour=[o for each in found[:count] for o in each]
    )


def shown(outputs, kind):
    return [output.data[kind] for output in outputs if kind in output.get("data", {})]


def test_the_tour_catches_its_bug_and_trains(outputs):
    tour = outputs["tour"]
    assert not [output for output in tour if output.output_type == "error"]
    (caught,) = [text for text in shown(tour, "text/plain") if "error:" in text]
    assert caught.startswith('line 3: error: Cannot compare "n 1" and "n"')
    html = "".join(shown(tour, "text/html"))
    assert html.count("<svg") == 2 and "Model: 7,510 elements" in html and "<img" in html
    assert len(shown(tour, "image/png")) == 1
    text = "".join(output.get("text", "") for output in tour)
    assert float(re.search(r"([\d.]+)% of the held-out", text)[1]) > 88
    assert "Warning" not in text


def test_what_is_defined_again_takes_effect(outputs):
    names = "compiled", "a global again", "a function again"
    assert [shown(outputs[name], "text/plain") for name in names] == [["2"], ["3"], ["-2"]]


def test_an_error_is_shown_before_the_run_and_its_traceback_is_the_cells(outputs):
    before, raised = outputs["error"]
    assert 'Cannot multiply "1797 8 8 1" by "3"' in before.data["text/plain"]
    assert raised.ename == "ShapeError" and "File " not in "".join(raised.traceback)


def test_other_values_are_shown_as_ever_and_the_extension_unloads(outputs):
    assert shown(outputs["foreign html"], "text/html") == ["<b>own</b>"]
    assert not shown(outputs["plain"], "text/html") and not outputs["unload"]
    assert len(outputs["unchecked"]) == 1
