"""Starts a checker process for each program that is being edited, and again if it crashes."""

import asyncio
import os
import pickle
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

_SETTINGS = ("mypy.ini", ".mypy.ini", "pyproject.toml", "setup.cfg")
# The most seconds that a request may take, after which the checker counts as crashed.
_TIMEOUT = 300


class CrashError(Exception):
    pass


class Project(NamedTuple):
    """One program. Scripts in different folders are apart, since their modules' names may clash."""

    # The folder with mypy's settings, and the one that modules are named from.
    root: str
    folder: str


def project_of(path: str, text: str, workspace: str) -> Project:
    parents = list(Path(path).parents)
    existing = [parent for parent in parents if parent.is_dir()]
    folder = existing[0]
    # A relative import shows that its folder is a package, even without an `__init__.py`.
    dots = re.findall(r"^from +(\.+)", text, re.MULTILINE)
    depth = max(map(len, dots), default=0)
    if depth and path.endswith((".py", ".pyi")):
        folder = existing[min(depth, len(existing) - 1)]
    if path.endswith((".py", ".pyi")):
        for parent in existing[existing.index(folder) :]:
            if not parent.name.isidentifier():
                break
            if (parent / "__init__.py").is_file():
                folder = parent.parent
    has_settings = (p for p in existing if any((p / name).is_file() for name in _SETTINGS))
    inside = Path(workspace) if Path(path).is_relative_to(workspace) else folder
    root = next(has_settings, inside)
    return Project(str(root), str(folder))


class Worker:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes]
        self._settings: list[int] = []

    def _stamp_settings(self) -> list[int]:
        root = Path(self._project.root)
        paths = (folder / name for folder in (root, *root.parents) for name in _SETTINGS)
        return [path.stat().st_mtime_ns for path in paths if path.is_file()]

    @property
    def is_current(self) -> bool:
        """Whether the process is running, with the settings that the project has now."""
        is_running = self._process is not None and self._process.poll() is None
        return is_running and self._settings == self._stamp_settings()

    def start(self) -> None:
        self.stop()
        self._settings, self._log = self._stamp_settings(), tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            # `-P` keeps a user's file, such as random.py, from being run in place of a library.
            [sys.executable, "-P", "-m", "tfdsl.mypy.frontends.worker", self._project.folder],
            cwd=self._project.root,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )

    def stop(self) -> None:
        if self._process is not None:
            with suppress(OSError), self._process, self._log:
                self._process.kill()
        self._process = None

    def _exchange(self, request: object) -> Any:
        process = self._process
        if process is None or process.stdin is None or process.stdout is None:
            raise EOFError
        pickle.dump(request, process.stdin)
        process.stdin.flush()
        return pickle.load(process.stdout)

    async def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the process's `Worker`. Only one call may be waiting at a time."""
        try:
            exchange = asyncio.to_thread(self._exchange, (method, arguments))
            return await asyncio.wait_for(exchange, _TIMEOUT)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            said = ""
            if self._process is not None:
                self._process.kill()
                self._log.seek(0, os.SEEK_SET)
                said = self._log.read().decode(errors="replace").strip()
            self.stop()
            raise CrashError(
                said or f"It ended without a message ({type(error).__name__})"
            ) from None
