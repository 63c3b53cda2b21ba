"""Runs mypy on programs, and reads the messages that their comments expect."""

import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
PLUGIN = "[mypy]\nplugins = tfdsl.mypy\nstrict = True\n"

_EXPECTED = re.compile(r"\s*# ((?:error|note): .*)")
_MESSAGE = re.compile(r"(.+?):(\d+): ((?:error|note): .*)")


def expected(text):
    """A `# error:` or `# note:` comment belongs to the last line before it that is neither."""
    found, line = [], 0
    for number, content in enumerate(text.splitlines(), 1):
        if match := _EXPECTED.fullmatch(content):
            found.append((line, match[1]))
        else:
            line = number
    return found


def parse(output):
    """The (line, message) pairs for each file's name."""
    found = defaultdict(list)
    for line in output.splitlines():
        match = _MESSAGE.fullmatch(line)
        assert match, output
        found[Path(match[1]).name].append((int(match[2]), match[3]))
    return found


def mypy(folder, cache, *arguments, config=PLUGIN):
    """Check files in `folder`. One `cache` saves each run from reading NumPy's stubs again."""
    settings = cache / "mypy.ini"
    settings.write_text(config)
    command = [sys.executable, "-m", "mypy", "--config-file", settings, "--cache-dir", cache]
    result = subprocess.run(
        [*command, "--no-error-summary", "--show-traceback", *arguments],
        cwd=folder,
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert result.returncode in (0, 1) and not result.stderr, result.stdout + result.stderr
    return parse(result.stdout)
