"""Worker processes, each of which runs only while it answers a request."""

import compileall
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
REQUEST_LIMIT_SECONDS = 900


class ContenderError(Exception):
    pass


def check_out(revision, folder):
    """Put that git revision of tfdsl in `folder`."""
    archive = subprocess.check_output(["git", "archive", revision, "tfdsl"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    # Or its time to the first result would include compiling its source.
    compileall.compile_dir(folder, quiet=1)


class Process:
    """It is stopped between requests, so no thread of it can spin or compile in another's turn."""

    def __init__(self, library, checkout=None):
        self.connection, theirs = multiprocessing.Pipe()
        arguments = [theirs.fileno(), library, time.time(), *filter(None, [checkout])]
        with theirs:
            # With a group of its own, its children stop too, and it is hung up on if we are killed.
            self.child = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.speed.worker", *map(str, arguments)],
                cwd=ROOT,
                env={"TF_CPP_MIN_LOG_LEVEL": "3"} | dict(os.environ),
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    @property
    def is_alive(self):
        return self.child.poll() is None

    def _signal(self, number):
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, number)

    def ask(self, method, *arguments):
        self._signal(signal.SIGCONT)
        try:
            self.connection.send((method, arguments))
            if not self.connection.poll(REQUEST_LIMIT_SECONDS):
                self.close()
                raise ContenderError(f"no answer in {REQUEST_LIMIT_SECONDS} s")
            result, error = self.connection.recv()
        except (EOFError, OSError):
            self.close()
            raise ContenderError(f"its process ended with code {self.child.returncode}") from None
        self._signal(signal.SIGSTOP)
        if error:
            raise ContenderError(error.strip())
        return result

    def close(self):
        self._signal(signal.SIGKILL)
        self.child.wait()
        self.connection.close()
