"""Times cold runs of mypy over copies of the example models, with and without the plugin."""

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
REPEATS = 5


def cold_time(folder: Path, settings: str) -> float:
    (folder / "mypy.ini").write_text(settings)
    shutil.rmtree(folder / ".mypy_cache", ignore_errors=True)
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "mypy", "."], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    size = sum(len(path.read_text().splitlines()) for path in MODELS.glob("*.py"))
    print(" lines   without     with    added   added for 1,000 lines")
    for wanted in (5_000, 25_000, 50_000):
        copies = -(-wanted // size)
        with tempfile.TemporaryDirectory() as name:
            for number in range(copies):
                shutil.copytree(MODELS, Path(name, f"models{number}"))
            runs = [[cold_time(Path(name), s) for s in SETTINGS.values()] for _ in range(REPEATS)]
        plain, ours = map(statistics.median, zip(*runs, strict=True))
        lines, added = copies * size, ours - plain
        times = f"{plain:7.2f} s {ours:6.2f} s"
        print(f"{lines:6} {times} {added / plain:7.0%} {added / lines * 1000:8.3f} s")


if __name__ == "__main__":
    main()
