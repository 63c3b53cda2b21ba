"""`tfdsl lsp`, driven over the protocol."""

from pathlib import Path

import pytest

from tests.editor.client import Editor
from tests.ops.harness import on_request
from tfdsl.mypy.adapter.internals.terminal import read_settings

HEAD = "from typing import Annotated\nimport tfdsl as td\n"
LAYERS = (
    HEAD
    + """def table() -> Annotated[td.F32, "5 8"]:
    return td.zeros((5, 8))
def project(x, w):
    h = x @ w
    return h
"""
)
TRAP = 'open(__file__ + ".ran", "w")\n'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("editor") / "my modèls"
    folder.mkdir()
    (folder / "layers.py").write_text(LAYERS)
    (folder / "broken.py").write_text(HEAD + "def (\nbreak\n")
    for name in ("pickle.py", "hook.py"):
        (folder / name).write_text(TRAP)
    (folder / "mypy.ini").write_text(
        "[mypy]\nplugins = hook.py\n[mypy-proof]\nenable_error_code = unknown-shape\n"
    )
    return folder


@pytest.fixture(scope="module")
def server(project):
    editor = Editor(project)
    yield editor
    assert editor.quit() == 0


@pytest.fixture
def editor(server):
    yield server
    for uri in list(server.texts):
        server.close(uri)


def test_an_edit_gives_errors_and_hints_and_writes_nothing(editor, project):
    before = sorted(project.rglob("*"))
    text = HEAD + "import hook\nx = td.ones((2, 3))\ny = x @ x\nname: int = ''\n"
    uri = editor.open(project / "new file.py", text)
    assert editor.errors(uri) == [("shape", "x @ x")]
    assert editor.diagnostics(uri)[0]["message"].splitlines() == [
        'Cannot multiply "2 3" by "2 3": the inner sizes 3 and 2 differ',
        "Did you mean to transpose the right operand?",
    ]
    editor.replace(uri, "x @ x", "x @ x.T")
    assert editor.errors(uri) == []
    assert editor.hints(uri) == ['x: F32 "2 3"', 'y: F32 "2 2"']
    editor.replace(uri, "x @ x.T", "x @ x  # type: ignore[shape]")
    assert editor.errors(uri) == []
    # Neither the imported module, the plugin nor the file that shadows a library has run.
    assert sorted(project.rglob("*")) == before
    libraries = [each.path for worker in editor.workers() for each in worker.memory_maps()]
    assert not [path for path in libraries if "tensorflow" in path]


def test_columns_count_utf_16(editor, project):
    text = "\ufeffimport tfdsl as td; a = td.ones(2)\r\n\f\r\n"
    text += "'😀é\u2028'; é = a[:1]; a @ td.ones(3)\r\n"
    uri = editor.open(project / "wide.py", text)
    assert editor.hints(uri) == ['a: F32 "2"', 'é: F32 "1"']
    assert editor.errors(uri) == [("shape", "a @ td.ones(3)")]
    editor.replace(uri, "a[:1]", "a[None]")
    assert (
        editor.hover(uri, "[None]") == '`F32 "1 2"`\n\nkind `Build`, dtype `Float32`, shape `"1 2"`'
    )


def test_a_half_typed_line_hides_no_other_edit(editor, project):
    uri = editor.open(project / "two.py", HEAD + "x = td.ones((5, 3))\nb = x.T @ x\ny = x\n")
    assert editor.errors(uri) == []
    editor.replace(uri, "y = x", "y = x @ ")
    assert len(editor.errors(uri)) == 1
    editor.replace(uri, "x.T @ x", "x @ x")
    assert editor.errors(uri)[1:] == [("shape", "x @ x")]


def test_a_return_outside_a_function_hides_nothing(editor, project):
    uri = editor.open(project / "stray.py", HEAD + "x = td.ones((5, 3))\nreturn x\nx @ x\n")
    assert editor.errors(uri) == [("syntax", "return x"), ("shape", "x @ x")]


@pytest.mark.parametrize("typed", ["z = td.sum(", "z = y @", "if y", "def g(", "z = '", "break"])
def test_hints_survive_half_typed_code(editor, project, typed):
    text = HEAD + "def f():\n    x = td.ones(2)\n    # here\n    y = x[None]\n    y @ y\n"
    uri = editor.open(project / "typing_now.py", text)
    assert editor.errors(uri) == [("shape", "y @ y")]
    editor.replace(uri, "# here", typed)
    assert editor.hints(uri) == ['x: F32 "2"', 'y: F32 "1 2"']
    assert [d["range"]["start"]["line"] for d in editor.diagnostics(uri)] == [4, 6]
    editor.replace(uri, typed, "pass")
    assert editor.errors(uri) == [("shape", "y @ y")]


def test_a_change_in_an_imported_file(editor, project):
    text = HEAD + "import broken, layers\nx = layers.table()\nx @ td.ones(8)\n"
    uri = editor.open(project / "use.py", text)
    assert editor.errors(uri) == []
    layers = editor.open(project / "layers.py")
    editor.replace(layers, '8"]:\n    return td.zeros((5, 8', '9"]:\n    return td.zeros((5, 9')
    assert editor.errors(uri, 1) == [("shape", "x @ td.ones(8)")]
    assert editor.hints(uri) == ['x: F32 "5 9"']
    editor.close(layers)
    assert editor.errors(uri, 0) == []
    for size, count in (("7", 1), ("8", 0)):
        (project / "layers.py").write_text(LAYERS.replace("8", size))
        change = {"uri": layers, "type": 2}
        editor.notify("workspace/didChangeWatchedFiles", changes=[change])
        editor.errors(uri, count)
        assert editor.hints(uri) == [f'x: F32 "5 {size}"']


def test_a_helper_gets_the_shapes_and_errors_of_its_calls(editor, project):
    layers = editor.open(project / "layers.py")
    text = HEAD + "from layers import project\nproject(td.ones((2, 3)), td.ones((3, 4)))\n"
    uri = editor.open(project / "calls.py", text)
    editor.errors(uri)
    assert editor.hints(layers) == ['x: F32 "2 3"', 'w: F32 "3 4"', 'h: F32 "2 4"']
    editor.replace(uri, "(3, 4)", "(5, 4)")
    assert editor.errors(layers, 1) == [("shape", "x @ w")]
    assert editor.errors(uri, 1) == [("shape", "project(td.ones((2, 3)), td.ones((5, 4)))")]
    assert editor.diagnostics(layers)[0]["relatedInformation"][0]["location"]["uri"] == uri


def test_hovers_and_the_projects_settings(editor, project):
    text = HEAD + (
        "layer = td.nn.Dense.init(td.random.key(0), 784, 10)\n"
        "def f(x: td.F32):\n"
        "    y = x + 1\n"
        "    return y @ td.ones(3)\n"
    )
    uri = editor.open(project / "proof.py", text)
    assert editor.hints(uri) == ['layer: Dense "784 10"', 'y: F32 "..."']
    assert "sizes `i = 784`, `o = 10`" in editor.hover(uri, "layer")
    assert editor.hover(uri, "y = ").endswith("Not proved: unknown since line 4.")
    assert editor.hover(uri, "import") is None
    assert editor.errors(uri) == [("unknown-shape", "y @ td.ones(3)")]


@pytest.mark.parametrize(
    ("wrong", "title", "right"),
    [
        ("x @ (x + 1)", "Transpose `x + 1`", "x @ ((x + 1).mT)"),
        (
            "x + td.arange(3)",
            "Convert `td.arange(3)` to Float32",
            "x + td.astype(td.arange(3), td.Float32)",
        ),
        ("x.T @ x.T", "Remove the transpose from `x.T`", "x.T @ x"),
        ("td.squeeze(x[None], axis=1)", "Use axis=0", "td.squeeze(x[None], axis=0)"),
    ],
)
def test_advice_becomes_a_fix(editor, project, wrong, title, right):
    text = HEAD + "x = td.ones((2, 3))\ny = {}\n"
    uri = editor.open(project / "fix.py", text.format(wrong))
    assert editor.fixes(uri, wrong)[title] == text.format(right)
    assert len(editor.errors(uri)) == 1


@pytest.mark.parametrize(
    ("body", "signature"),
    [
        (
            "x @ w * scale",
            '(x: Annotated[td.F32, "n d"], w: Annotated[td.F32, "d k"], scale: float = 2.0)'
            ' -> Annotated[td.F32, "n k"]',
        ),
        # With names for its sizes, this one would fail the check.
        (
            "x @ w + td.ones(4) * scale",
            '(x: Annotated[td.F32, "2 3"], w: Annotated[td.F32, "3 4"], scale: float = 2.0)'
            ' -> Annotated[td.F32, "2 4"]',
        ),
    ],
)
def test_a_signature_is_written_from_calls(editor, project, body, signature):
    text = "import tfdsl as td\ndef f{}:\n    return {}\nf(td.ones((2, 3)), td.ones((3, 4)))\n"
    uri = editor.open(project / "bare.py", text.format("(x, w, scale=2.0)", body))
    fixed = "from typing import Annotated\n" + text.format(signature, body)
    assert editor.fixes(uri, "def f") == {"Annotate `f` from its calls": fixed}


def test_a_signature_keeps_line_endings_and_imports_before_use(editor, project):
    text = "def f{}:\r\n    return a.T\r\nimport tfdsl as td\r\nf(td.ones((2, 3)))\r\n"
    uri = editor.open(project / "late.py", text.format("(a)"))
    signature = '(a: Annotated[td.F32, "n d"]) -> Annotated[td.F32, "d n"]'
    fixed = HEAD.replace("\n", "\r\n") + text.format(signature)
    assert editor.fixes(uri, "def f") == {"Annotate `f` from its calls": fixed}


def test_an_error_in_an_f_string(editor, project):
    text = HEAD + 'x = td.ones((5, 3))\nprint(f"é {x} is {x @ x}")\n'
    uri = editor.open(project / "formatted.py", text)
    assert editor.errors(uri) == [("shape", "x @ x")]
    assert editor.fixes(uri, "x @ x")["Transpose `x`"] == text.replace("@ x", "@ x.mT")


def test_a_burst_of_edits_ends_with_the_last_ones_results(editor, project):
    uri = editor.open(project / "burst.py", HEAD + "x = td.ones(1000)\nx + td.ones(1000)\n")
    assert editor.errors(uri) == []
    for size in range(1000, 1100):
        editor.replace(uri, str(size), str(size + 1))
    assert editor.hints(uri) == ['x: F32 "1100"']
    assert "the sizes 1100 and 1000 differ" in editor.diagnostics(uri)[0]["message"]


def test_a_notebooks_cells(editor, project):
    texts = [
        "%matplotlib inline\n" + HEAD + "%run layers.py\nkey = td.random.key(0)",
        "def f(): return td.ones(2)\n%time a = td.random.normal(key, (2,))",
        "b = f() + table()",
        "def f(): ...\nc = td.random.normal(key, (2,))",
    ]
    uris = [f"cell:{n}" for n in range(len(texts))]
    cells = [{"kind": 1, "document": "cell:title"}, *({"kind": 2, "document": u} for u in uris)]
    notebook = {"uri": (project / "n.ipynb").as_uri(), "version": 1}
    items = list(map(editor.item, uris, texts))
    whole = notebook | {"notebookType": "jupyter-notebook", "cells": cells}
    editor.notify("notebookDocument/didOpen", notebookDocument=whole, cellTextDocuments=items)
    assert editor.hints(uris[1]) == ['a: F32 "2"']
    assert editor.errors(uris[2]) == [("shape", "f() + table()")]
    assert "on line 2 of cell 3" in editor.diagnostics(uris[3])[0]["message"]
    document, changes = editor.change(uris[2], "table()", "table()[0, :2]")
    change = {"cells": {"textContent": [{"document": document, "changes": changes}]}}
    editor.notify("notebookDocument/didChange", notebookDocument=notebook, change=change)
    assert editor.hints(uris[2]) == ['b: F32 "2"'] and editor.errors(uris[2]) == []
    closed = [{"uri": uri} for uri in uris]
    editor.notify("notebookDocument/didClose", notebookDocument=notebook, cellTextDocuments=closed)


def test_it_recovers_when_the_checker_crashes(editor, project):
    uri = editor.open(project / "crash.py", HEAD + "x = td.ones(2)\n")
    assert editor.hints(uri) == ['x: F32 "2"']
    for worker in editor.workers():
        worker.kill()
    editor.replace(uri, "2", "3")
    assert editor.hints(uri) == ['x: F32 "3"']


@on_request
def test_sibling_folders_may_have_modules_of_one_name(editor, project):
    for size in (2, 3):
        folder = Path(project, f"run {size}")
        folder.mkdir()
        (folder / "model.py").write_text(f"{HEAD}W = td.ones({size})\n")
        uri = editor.open(folder / "train.py", HEAD + "import model\nx = model.W\n")
        assert editor.hints(uri) == [f'x: F32 "{size}"']


@on_request
def test_bad_settings_are_reported_and_read_again(tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\nenable_error_code = nonsense\n")
    editor = Editor(tmp_path)
    uri = editor.open("untitled:Untitled-1", HEAD + "x = td.ones(2)\n")
    assert 'mypy.ini: Unknown error code "nonsense"' in editor.diagnostics(uri)[0]["message"]
    assert editor.hints(uri) == ['x: F32 "2"']
    (tmp_path / "mypy.ini").write_text("[mypy]\n")
    editor.replace(uri, "2", "3")
    assert editor.hints(uri) == ['x: F32 "3"'] and editor.errors(uri) == []
    assert editor.quit() == 0


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("pyproject.toml", '[tool.mypy]\nenable_error_code = ["shape"\n', "Unclosed array"),
        ("pyproject.toml", '[tool.mypy]\nenable_error_code = ["shapes"]', 'you mean "shape"?'),
        ("mypy.ini", "[mypy]\n[mypy-a]\ndisable_error_code = shapes", 'error code "shapes"'),
        ("mypy.ini", "[mypy]\nstrickt = True", "Unrecognized option: strickt"),
        ("mypy.ini", "strict = True", "no section headers"),
    ],
)
def test_a_fault_in_the_settings_names_its_file(tmp_path, monkeypatch, name, text, cause):
    (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPY_CONFIG_FILE_DIR", "")
    options, [fault] = read_settings("tfdsl lsp")
    assert fault.startswith(f"{name}: ") and cause in fault
    assert "shapes" not in options.enable_error_code


@on_request
def test_a_library_gets_the_shapes_of_a_caller_in_another_folder(tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\nmypy_path = src\n")
    for folder in ("src", "scripts"):
        (tmp_path / folder).mkdir()
    (tmp_path / "src/lib.py").write_text(HEAD + "def f(a):\n    h = a @ td.ones((3, 2))\n")
    editor = Editor(tmp_path)
    script = editor.open(tmp_path / "scripts/t.py", HEAD + "import lib\nlib.f(td.ones((5, 3)))\n")
    library = editor.open(tmp_path / "src/lib.py")
    assert editor.errors(script) == editor.errors(library) == []
    assert editor.hints(library) == ['a: F32 "5 3"', 'h: F32 "5 2"']
    assert editor.hover(library, "h =").startswith('`F32 "5 2"`')
    assert editor.hover(library, "a @").startswith('`F32 "5 3"`')
    assert editor.quit() == 0
