"""Times cold runs of mypy over copies of the example models, with and without the plugin."""

import compileall
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = Path(__file__).parents[1] / "examples" / "models"
# As when it is installed, mypy reads tfdsl's signatures and skips its bodies.
PLAIN = "[mypy]\nstrict = True\nallow_redefinition = True\n{}[mypy-tfdsl.*]\nignore_errors = True\n"
SETTINGS = {"without": PLAIN.format(""), "with": PLAIN.format("plugins = tfdsl.mypy\n")}
# Copies are made up to this many lines, and each way is timed this many times.
REPEATS = {5_000: 21, 25_000: 7, 50_000: 7}


def cold_time(folder: Path, settings: str) -> float:
    (folder / "mypy.ini").write_text(settings)
    shutil.rmtree(folder / ".mypy_cache", ignore_errors=True)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mypy", "."], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    # pip does this when it installs a package.
    compileall.compile_dir(MODELS.parents[1] / "tfdsl", quiet=1)
    size = sum(len(path.read_text().splitlines()) for path in MODELS.glob("*.py"))
    print(" lines   without   added (quartiles)   for 1,000 lines")
    for wanted, repeats in REPEATS.items():
        copies = -(-wanted // size)
        with tempfile.TemporaryDirectory() as name:
            for number in range(copies):
                shutil.copytree(MODELS, Path(name, f"models{number}"))
            runs = [[cold_time(Path(name), s) for s in SETTINGS.values()] for _ in range(repeats)]
        # The two runs of a pair are close in time, so their ratio is steadier than either.
        plain = statistics.median(without for without, _ in runs)
        low, added, high = statistics.quantiles(ours / without - 1 for without, ours in runs)
        lines, share = copies * size, f"{added:5.0%} ({low:.0%} to {high:.0%})"
        print(f"{lines:6} {plain:7.2f} s {share:>19} {added * plain / lines * 1000:8.3f} s")


if __name__ == "__main__":
    main()
