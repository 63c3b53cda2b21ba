"""The models of library functions stay attached to the functions that they describe."""

import re
import subprocess
import sys

import pytest
from mypy import build
from mypy.modulefinder import BuildSource
from mypy.options import Options

import tfdsl as td
import tfdsl.mypy.models  # Registers the models.
from tests.mypy.programs import ROOT, expected, mypy
from tests.ops.table import CASES
from tfdsl.mypy.adapter import fullnames
from tfdsl.mypy.semantics.registry import MODELS, model
from tfdsl.mypy.semantics.type_hooks import HOOKS

STRATEGY = """
from typing import Annotated
import tfdsl as td

def total(x: Annotated[td.F32, "n 4"]) -> Annotated[td.F32, "4"]:
    return td.sum(x, axis=0)

def main(strategy: object) -> None:
    td.function(lambda x: x @ x, strategy=strategy, split="n")(td.ones((2, 3)))
    # error: Cannot multiply "2 3" by "2 3": the inner sizes 3 and 2 differ  [shape]
    # note: Did you mean to transpose the right operand?

    @td.function(strategy=strategy, split="n")
    def step(x: Annotated[td.F32, "n 4"]) -> Annotated[td.F32, "4"]:
        return total(x)

    td.function(total, strategy=strategy, split="n")(td.ones((2, 3)))  # wrong
    step(td.ones((2, 3)))  # wrong
"""


@pytest.fixture(scope="module")
def defined(tmp_path_factory):
    """The fullname of each definition that mypy finds in tfdsl and the modelled libraries."""
    options = Options()
    options.mypy_path = [str(ROOT)]
    options.cache_dir = str(tmp_path_factory.mktemp("cache"))
    # The first to have `copy.replace`.
    options.python_version = max(sys.version_info[:2], (3, 13))
    text = (
        "import argparse, attrs, copy, dataclasses, functools, itertools, math, numpy, tfdsl, tqdm"
    )
    result = build.build([BuildSource(None, "main", text)], options)
    result.manager.metastore.close()
    nodes = [symbol.node for tree in result.files.values() for symbol in tree.names.values()]
    classes = [node for node in nodes if hasattr(node, "mro")]
    nodes += [symbol.node for info in classes for symbol in info.names.values()]
    # NumPy's functions are known by the names that it exports.
    exported = {f"{m}.{name}" for m in ("numpy", "numpy.random") for name in result.files[m].names}
    exported |= {f"{c.fullname}.{name}" for c in classes for base in c.mro for name in base.names}
    return exported | {node.fullname for node in nodes if node is not None}


def test_mypy_defines_every_name_that_the_plugin_looks_for(defined):
    constants = [v for name, v in vars(fullnames).items() if name.isupper() and type(v) is str]
    assert {*MODELS, *HOOKS, *fullnames.DTYPES, *constants} - defined == set()


def test_the_plugin_spells_no_path_to_a_module_of_tfdsl():
    sources = "".join(path.read_text() for path in (ROOT / "tfdsl" / "mypy").rglob("*.py"))
    assert set(re.findall(r'"(tfdsl\.\w+)', sources)) == {"tfdsl.mypy", "tfdsl.raw"}


def test_a_model_cannot_name_a_parameter_that_its_function_lacks():
    with pytest.raises(TypeError, match=r"vmap lacks parameters .*: \['out_axes'\]"):
        model(td.vmap)(lambda frame, f, out_axes: f)


def test_the_plugin_calls_only_ops():
    """Any other new export needs a model, or a place in `_NOT_OPS`."""
    called = {name for name, f in MODELS.items() if "rule.<locals>" in repr(f.call)}
    in_table = set(re.findall(r"\.(\w+)", " ".join(case.source for case in CASES)))
    initializers = {"glorot_uniform", "he_normal", "lecun_normal", "orthogonal"}
    ops = in_table | initializers | {"placeholder", *td.random.__all__}
    assert fullnames.fullname(td.matmul) in called
    assert {name.rpartition(".")[2] for name in called} - ops == set()


def test_a_function_with_a_strategy_is_checked(tmp_path, cache):
    (tmp_path / "strategy.py").write_text(STRATEGY)
    found = mypy(tmp_path, cache, "strategy.py")["strategy.py"]
    wrong = [n for n, line in enumerate(STRATEGY.splitlines(), 1) if line.endswith("# wrong")]
    assert found[:2] == expected(STRATEGY)
    assert [line for line, message in found[2:] if message.endswith("[shape]")] == wrong


def test_the_models_do_not_import_tensorflow():
    code = "import sys, tfdsl.mypy.models; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
