"""`make install-check`: installs tfdsl as a user does, then checks and trains the tutorial.

For each interpreter that is named, it installs a wheel of the working tree, and the last commit by
its git URL. Each goes into an empty environment, with the newest dependencies that pip resolves.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
VERSIONS = """
import importlib.metadata, platform
versions = (f"{name} {importlib.metadata.version(name)}" for name in ("tensorflow", "numpy"))
print(f"Python {platform.python_version()}", *versions, sep=", ")
"""


def run(*command, cwd, status=0):
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "MYPYPATH")}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    if done.returncode != status:
        words = " ".join(map(str, command))
        sys.exit(f"{words} exited with {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def check(python, package, folder):
    scripts = folder / "venv" / "bin"
    run(python, "-m", "venv", "venv", cwd=folder)
    run(scripts / "pip", "install", "--only-binary", ":all:", package, cwd=folder)

    page = (ROOT / "docs" / "tutorial.md").read_text()
    program = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    command = scripts / "tfdsl", "check", "--strict", "spirals.py"
    (folder / "spirals.py").write_text(program.replace("radius[:, None]", "radius"))
    message = run(*command, cwd=folder, status=1).splitlines()[0]
    if message not in page:
        sys.exit(f"The tutorial does not give this message for its mistake:\n{message}")
    (folder / "spirals.py").write_text(program)
    run(*command, cwd=folder)

    score = run(scripts / "python", "spirals.py", cwd=folder).splitlines()[-1]
    if int(score.partition("%")[0]) < 95:
        sys.exit(f"The tutorial's model gets only {score}")
    return f"{run(scripts / 'python', '-c', VERSIONS, cwd=folder).strip()}: checked, {score}"


def main(names):
    if missing := [name for name in names if shutil.which(name) is None]:
        sys.exit(f"Cannot find {missing[0]}. Put it on PATH, or list its path in INSTALL_PYTHONS.")
    with tempfile.TemporaryDirectory() as dist:
        run(sys.executable, "-m", "build", "--outdir", dist, cwd=ROOT)
        (wheel,) = Path(dist).glob("*.whl")
        commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
        for name in names:
            python = Path(shutil.which(name)).absolute()
            for way, package in (("wheel", wheel), ("git", f"git+{ROOT.as_uri()}@{commit}")):
                with tempfile.TemporaryDirectory() as folder:
                    print(f"{way}: {check(python, package, Path(folder))}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
