"""`tfdsl check` and `tfdsl shapes`."""

import json
import subprocess
import sys

import pytest

from tests.ops.harness import on_request

WRONG = "import tfdsl as td\ntd.ones(2) + td.ones(3)\n"
ERROR = 'error: Cannot add "2" and "3": the sizes 2 and 3 differ on axis -1  [shape]'
PROVED = "Shapes: 2 demands proved, 0 left to run time"
REFUTED = "Shapes: 4 demands proved, 0 left to run time, 1 refuted"
FUNCTION = 'def f(x: Annotated[td.F32, "{0}"]) -> Annotated[td.F32, "{0}"]:\n    return x\n'


@pytest.fixture(scope="module")
def command_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("command_cache")


@pytest.fixture
def check(tmp_path, command_cache):
    def run(*arguments, name="check"):
        command = [sys.executable, "-m", "tfdsl", name, "--cache-dir", command_cache, *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, (result.stdout + result.stderr).splitlines()

    return run


def notebook(path, *cells, language="python"):
    path.parent.mkdir(exist_ok=True)
    cells = [{"cell_type": "markdown", "source": "# Title"}] + [
        {"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells
    ]
    path.write_text(
        json.dumps({"cells": cells, "metadata": {"kernelspec": {"language": language}}})
    )


def test_it_needs_no_settings_and_exits_as_mypy_does(tmp_path, check):
    (tmp_path / "right.py").write_text("import tfdsl as td\ntd.ones(2) + 1\n")
    (tmp_path / "wrong.py").write_text(WRONG)
    (tmp_path / "broken.py").write_text("def\n")
    assert check("right.py") == (0, [PROVED, "Success: no issues found in 1 source file"])
    summary = "Found 1 error in 1 file (checked 2 source files)"
    assert check("wrong.py", "right.py") == (1, [f"wrong.py:2: {ERROR}", REFUTED, summary])
    assert check("broken.py")[0] == check("missing.py")[0] == 2


@on_request
def test_it_keeps_a_projects_settings(tmp_path, check):
    (tmp_path / "wrong.py").write_text(WRONG)
    (tmp_path / "mypy.ini").write_text("[mypy]\nplugins = tfdsl.mypy\ndisable_error_code = shape\n")
    assert check("wrong.py")[0] == 0
    assert check("--enable-error-code", "shape", "wrong.py")[1][:-2] == [f"wrong.py:2: {ERROR}"]


def test_a_folder_includes_its_notebooks(tmp_path, check):
    notebook(tmp_path / "work" / "my notes.IPYNB", WRONG)
    notebook(tmp_path / "work" / ".ipynb_checkpoints" / "old.ipynb", WRONG)
    notebook(tmp_path / "work" / "other.ipynb", "x <- 1", language="R")
    assert check("work")[1][:-2] == [f"work/my notes.IPYNB:cell 2:2: {ERROR}"]
    # The cache is shared, and mypy would replay the path of another test's "wrong.py".
    (tmp_path / "work" / "beside.py").write_text(WRONG)
    assert check("work")[1][-1] == "Found 2 errors in 2 files (checked 2 source files)"
    assert check("work", "--exclude", "notes")[1][:-2] == [f"work/beside.py:2: {ERROR}"]


def test_a_notebook_may_hold_magics_and_define_names_again(tmp_path, check):
    (tmp_path / "beside.py").write_text("from typing import Final\nN: Final = 3\n")
    notebook(
        tmp_path / "n.ipynb",
        "%matplotlib inline\n!ls \\\n  -l\nfiles = !ls\ntd?",
        "import asyncio\nfrom typing import Annotated\nimport tfdsl as td\nfrom beside import N",
        FUNCTION.format(2) + "display(f(td.ones(2)))\nawait asyncio.sleep(0)",
        "%%bash\necho 'not Python",
        "\n\n%%time\n%time x = f(td.ones(2))\nx + td.ones(N)",
        "from __future__ import annotations\r\n" + FUNCTION.format(3) + "f(td.ones(3))\nf(x)",
    )
    code, said = check("n.ipynb")
    assert code == 1 and said[:-2] == [
        f"n.ipynb:cell 6:5: {ERROR}",
        'n.ipynb:cell 7:5: error: Argument "x" of "f" must have shape "3" (got "2"): '
        "the sizes 3 and 2 differ  [shape]",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"cells": [', "The notebook is not valid JSON"),
        ('{"worksheets": []}', "The file is not a notebook of format 4"),
        (
            '{"metadata": {"kernelspec": {"language": "R"}}}',
            "The notebook must be in Python (got R)",
        ),
    ],
)
def test_a_bad_notebook_is_named(tmp_path, check, content, message):
    (tmp_path / "bad.ipynb").write_text(content)
    code, said = check("bad.ipynb")
    assert code == 2 and said[0].startswith(f"bad.ipynb: error: {message}")


def test_reports_for_programs_include_notebooks_past_a_bad_one(tmp_path, check):
    (tmp_path / "bad.ipynb").write_text("{")
    (tmp_path / "setup.py").write_text("import tfdsl as td\nW = td.ones(3)\n")
    loop = "async def items(): yield 1\nasync for item in items(): pass"
    notebook(tmp_path / "n.ipynb", "%run setup.py", loop, "td.ones(", "%time td.ones(2) + W")
    code, said = check("bad.ipynb", "n.ipynb", "--output", "json", "--junit-xml", "report.xml")
    found = [json.loads(line) for line in said if line.startswith("{")]
    assert code == 2
    assert [(e["file"], e.get("cell"), e["line"], e["column"], e["code"]) for e in found] == [
        ("bad.ipynb", None, -1, -1, None),
        ("n.ipynb", 4, 1, 7, "syntax"),
        ("n.ipynb", 5, 1, 6, "shape"),
    ]
    assert f"n.ipynb:cell 5:1: {ERROR}" in (tmp_path / "report.xml").read_text()


@on_request
def test_sibling_folders_may_have_modules_of_one_name(tmp_path, check):
    for size in (2, 3):
        notebook(tmp_path / f"run{size}" / "n.ipynb", "from model import *\ntd.ones(2) + W")
        (tmp_path / f"run{size}" / "model.py").write_text(
            f"import tfdsl as td\nW = td.ones({size})"
        )
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "shared.py").write_text("N = 1\n")
    (tmp_path / "run2" / "train.py").write_text("import model, shared\n")
    assert check(".")[1][:-2] == [f"run3/n.ipynb:cell 2:2: {ERROR}"]


def test_shapes_are_printed_beside_the_source_or_as_data(tmp_path, check):
    lines = ["import tfdsl as td", "def f(x):", "    y = x[x > 0]", "a = td.ones(2)", "f(a)"]
    (tmp_path / "some.py").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert check("some.py", name="shapes") == (
        0,
        [
            "import tfdsl as td",
            'def f(x):         # x: F32 "2"',
            '    y = x[x > 0]  # y: F32 "_" (unknown since line 3)',
            'a = td.ones(2)    # a: F32 "2"',
            "f(a)",
        ],
    )
    notebook(tmp_path / "n.ipynb", "from some import a", "%time b = a[None]")
    value = {"text": 'F32 "1 2"', "type": "Tensor", "kind": "Build", "dtype": "Float32"}
    assert json.loads("".join(check("n.ipynb", "--json", name="shapes")[1])) == [
        {"file": "n.ipynb", "cell": 3, "line": 1, "column": 6, "name": "b"}
        | {"values": [value | {"shape": "1 2", "lost": []}]}
    ]


def test_shapes_takes_modules_and_packages(tmp_path, check):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg" / "m.py").write_text("import tfdsl as td\nx = td.ones(2)\n")
    for arguments in (["-m", "pkg.m"], ["-p", "pkg"]):
        found = json.loads("".join(check(*arguments, "--json", name="shapes")[1]))
        assert [(each["file"], each["name"]) for each in found] == [("pkg/m.py", "x")]


def test_without_the_extra_a_notebook_is_refused_by_name(tmp_path):
    notebook(tmp_path / "notes.ipynb", WRONG)
    hidden = (
        "import sys; sys.modules.update(IPython=None, PIL=None, fast_sugiyama=None)\n"
        "from tfdsl.__main__ import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", hidden, "check", "."]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert result.stderr.startswith('notes.ipynb: error: Checking a notebook needs the "notebook"')
    assert result.stderr.endswith('pip install "tfdsl[notebook]"\n')
