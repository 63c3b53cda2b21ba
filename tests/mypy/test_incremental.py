"""After each edit, a run with a warm cache and the daemon say what a cold run says."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.mypy.programs import PLUGIN, ROOT, mypy, parse
from tests.ops.harness import on_request, sample

HEAD = "from typing import Annotated, Final\nfrom attrs import frozen\nimport tfdsl as td\n"
FILES = {
    "layers.py": HEAD
    + """WIDTH: Final = 8
Row = Annotated[td.F32, "n"]
@td.dims("i o")
@frozen
class Linear:
    w: Annotated[td.F32, "i o"]
    def __call__(self, x: Annotated[td.F32, "n i"]) -> Annotated[td.F32, "n o"]:
        return x @ self.w
@td.function
def table() -> Annotated[td.F32, "5 8"]:
    return td.zeros((5, 8))
""",
    "models.py": HEAD
    + """from layers import Linear
@frozen
class Model:
    head: Annotated[Linear, "8 2"]
""",
    "use.py": HEAD
    + """import layers
from models import Model
GRAM = layers.table().T @ layers.table()
GRAM @ td.zeros((8, 3))
def apply(model: Model) -> Annotated[td.F32, "3 2"]:
    return model.head(td.zeros((3, layers.WIDTH)))
def same(x: layers.Row) -> Annotated[td.F32, "n"]:
    return x
def reads_global() -> Annotated[td.F32, "8 8"]:
    return GRAM
def ignored(x: Annotated[td.F32, "a b"]) -> None:
    x @ x  # type: ignore[shape]
""",
}
# The file, the change, and the lines of use.py that are then wrong.
EDITS = [
    ("layers.py", '@td.dims("i o")', '@td.dims("o i")', [9]),
    ("layers.py", "Final = 8", "Final = 16", [9]),
    ("layers.py", 'td.F32, "n"]', 'td.F32, "n 1"]', [11]),
    (
        "layers.py",
        '"5 8"]:\n    return td.zeros((5, 8',
        '"5 9"]:\n    return td.zeros((5, 9',
        [7, 13],
    ),
    ("models.py", '"8 2"', '"8 4"', [9]),
    ("use.py", "x @ x ", "x @ x.T ", [15]),
]


BODIES = {
    "helpers.py": HEAD + "def widen(x: td.F32) -> td.F32:\n    return td.concat([x, x])\n",
    "middle.py": HEAD
    + "from helpers import widen\ndef twice(x: td.F32) -> td.F32:\n    return widen(widen(x))\n",
    "use.py": HEAD
    + """from middle import twice
def local(x: td.F32) -> td.F32:
    return x + td.ones(8)
def main() -> None:
    local(twice(td.ones(2)))
""",
}
BODY_EDITS = [
    ("helpers.py", "[x, x]", "[x, x, x]", [6]),
    ("helpers.py", "td.concat([x, x])", "x + td.ones(3)", [8]),
    ("use.py", "td.ones(8)", "td.ones(9)", [6]),
]
PROGRAMS = {
    "signatures": (FILES, sample(EDITS, 3), PLUGIN),
    "bodies": (BODIES, BODY_EDITS, PLUGIN + "enable_error_code = unknown-shape\n"),
}


@pytest.fixture(params=["bodies", pytest.param("signatures", marks=on_request)])
def program(request):
    return PROGRAMS[request.param]


@pytest.fixture
def daemon(tmp_path, program):
    def dmypy(*arguments):
        command = [sys.executable, "-m", "mypy.dmypy", *arguments]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, env=environment
        )

    (tmp_path / "mypy.ini").write_text(program[2])
    assert dmypy("start", "--timeout", "300", "--", "--no-error-summary").returncode == 0
    yield lambda: parse(dmypy("check", *program[0]).stdout)
    dmypy("kill")


def test_cold_warm_and_daemon_agree(tmp_path, cache, program, daemon):
    files, edits, config = program
    clock = iter(range(1_700_000_000, 1_800_000_000, 10))

    def write(name, text):
        (tmp_path / name).write_text(text)
        # An edit of the same size within a second would look like none.
        os.utime(tmp_path / name, (moment := next(clock), moment))

    def run(cache):
        return mypy(tmp_path, cache, *files, config=config)

    # A cache that holds only tfdsl and the libraries is cold for these files, and quicker.
    write("empty.py", HEAD)
    libraries = shutil.copytree(cache, tmp_path / ".libraries")
    mypy(tmp_path, libraries, "empty.py", config=config)
    warm = shutil.copytree(libraries, tmp_path / ".warm")
    for name, text in files.items():
        write(name, text)
    # A helper that its own module never calls is unproved there.
    before = run(warm)
    assert daemon() == before and "use.py" not in before
    for number, (name, old, new, lines) in enumerate(edits):
        assert old in files[name]
        write(name, files[name].replace(old, new))
        cold = run(shutil.copytree(libraries, tmp_path / f".cold{number}"))
        assert [line for line, message in cold["use.py"] if message.startswith("error")] == lines
        assert run(warm) == cold
        assert daemon() == cold
        write(name, files[name])
        assert daemon() == run(warm) == before
