import re
import subprocess
import sys

from tests.mypy.programs import ROOT


def test_the_demo_rejects_the_slip_and_trains_the_model():
    command = [sys.executable, ROOT / "examples" / "demo.py"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert 'Cannot compare "n 1" and "n"' in result.stdout and "Success" in result.stdout
    assert float(re.search(r"held-out digits: ([\d.]+)%", result.stdout)[1]) >= 96
    # TensorFlow is quiet: the progress bar is all that there is.
    assert {line[:9] for line in result.stderr.splitlines() if line} == {"Training:"}
