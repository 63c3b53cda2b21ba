"""Installed away from the checkout, the plugin and training both work on the README's example."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.mypy.programs import ROOT
from tests.ops.harness import on_request

TRAINING = """
x, y = td.random.normal(td.random.key(0), (32, 784)), td.arange(32) % 10
before = Dense(td.zeros((784, 10)), td.zeros(10))
print(float(loss(step(before, x, y), x, y)) < float(loss(before, x, y)), td.__file__)
"""


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize("way", ["wheel", pytest.param("git", marks=on_request)])
def test_an_installed_copy_checks_and_trains(tmp_path, way):
    source, target, work = (tmp_path / name for name in ("source", "target", "work"))
    shutil.copytree(ROOT / "tfdsl", source / "tfdsl")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source, check=True)
        (package,) = (source / "dist").glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            run(*git, *step, cwd=source, check=True)
        package = f"git+{source.as_uri()}"
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    run(*pip, "--target", target, package, check=True)

    work.mkdir()
    readme = (ROOT / "README.md").read_text()
    model = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    (work / "pyproject.toml").write_text('[tool.mypy]\nplugins = ["tfdsl.mypy"]\n')
    here = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(target)}}
    (work / "model.py").write_text(model + TRAINING)
    assert run(sys.executable, "-m", "mypy", "--strict", "model.py", **here).returncode == 0
    trained = run(sys.executable, "model.py", **here)
    assert trained.stdout == f"True {target / 'tfdsl' / '__init__.py'}\n"
    (work / "model.py").write_text(model.replace("self.w +", "self.w.T +"))
    said = run(target / "bin" / "tfdsl", "check", "--strict", "model.py", **here).stdout
    assert "[shape]" in said and all(line in readme for line in said.splitlines()[:-2])
