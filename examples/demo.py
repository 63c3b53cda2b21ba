"""Shows mypy rejecting `digits.py` with a slip in it, accepting it as it is, and then trains it."""

import subprocess
import sys
import tempfile
from pathlib import Path

DIGITS = Path(__file__).with_name("digits.py")
# Left alone, this would compare each prediction with every label, and report about 10%.
RIGHT = "td.argmax(net(x), axis=1) == y"
WRONG = "td.argmax(net(x), axis=1, keepdims=True) == y"


def check(folder: str, source: str) -> int:
    Path(folder, "digits.py").write_text(source)
    command = [sys.executable, "-m", "tfdsl", "check", "--strict", "--ignore-missing-imports"]
    return subprocess.run([*command, "digits.py"], cwd=folder).returncode


def main() -> int:
    source = DIGITS.read_text()
    with tempfile.TemporaryDirectory() as folder:
        print(f"1. Checking the model with a slip:  {WRONG}", flush=True)
        rejected = check(folder, source.replace(RIGHT, WRONG)) == 1
        print(f"\n2. Checking it with the slip fixed:  {RIGHT}", flush=True)
        accepted = check(folder, source) == 0
    if not (rejected and accepted):
        return 1
    print("\n3. Training it", flush=True)
    return subprocess.run([sys.executable, DIGITS]).returncode


if __name__ == "__main__":
    sys.exit(main())
