"""Times `tfdsl lsp` from an edit to its diagnostics and hints, and watches its memory.

The project is copies of the example models. The edited file is a stack of transformer blocks,
which a training script imports. Usage: python -m benchmarks.editor [EDITS]
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.editor.client import Editor

MODELS = Path(__file__).parents[1] / "examples" / "models"
PROJECT_LINES, MODEL_LINES = 20_000, 1_000
# The first edits come after a pause, as a person's do. The rest come as fast as they are answered.
PAUSED_EDITS, PAUSE = 100, 0.3
HEAD = """from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, Size
"""
BLOCK = '''

@td.dims("d h k")
@frozen
class Block{n}:
    """Attention and a feed-forward layer."""

    query: Annotated[F32, "d h*k"]
    key: Annotated[F32, "d h*k"]
    value: Annotated[F32, "d h*k"]
    out: Annotated[td.nn.Dense, "h*k d"]
    up: Annotated[td.nn.Dense, "d 4*d"]
    down: Annotated[td.nn.Dense, "4*d d"]
    heads: Annotated[Size, "h"]
    width: Annotated[Size, "k"]

    def split(self, x: Annotated[F32, "b t h*k"]) -> Annotated[F32, "b h t k"]:
        b, t, _ = x.shape
        apart = td.reshape(x, (b, t, self.heads, self.width))
        return td.permute_dims(apart, (0, 2, 1, 3))

    def attend(self, x: Annotated[F32, "b t d"]) -> Annotated[F32, "b t d"]:
        b, t, _ = x.shape
        queries = self.split(x @ self.query)
        keys = self.split(x @ self.key)
        values = self.split(x @ self.value)
        scores{n} = queries @ keys.mT / 1
        weights = td.nn.softmax(scores{n}, axis=-1)
        mixed = td.permute_dims(weights @ values, (0, 2, 1, 3))
        return self.out(td.reshape(mixed, (b, t, self.heads * self.width)))

    def __call__(self, x: Annotated[F32, "b t d"]) -> Annotated[F32, "b t d"]:
        attended = x + self.attend(x)
        hidden = td.nn.relu(self.up(attended))
        return attended + self.down(hidden)
'''
TRAIN = """from model import Block0

def loss(block: Annotated[Block0, "d h k"], x: Annotated[F32, "b t d"]) -> Annotated[F32, ""]:
    return td.mean(block(x))
"""


def count_lines(folder: Path) -> int:
    return sum(len(path.read_text().splitlines()) for path in folder.rglob("*.py"))


def write_project(folder: Path) -> None:
    blocks = -(-MODEL_LINES // BLOCK.count("\n"))
    (folder / "model.py").write_text(HEAD + "".join(BLOCK.format(n=n) for n in range(blocks)))
    (folder / "train.py").write_text(HEAD + TRAIN)
    for number in range(-(-(PROJECT_LINES - count_lines(folder)) // count_lines(MODELS))):
        shutil.copytree(MODELS, folder / f"models{number}")


def main(edits: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder)
        start, editor = time.perf_counter(), Editor(folder)
        uri = editor.open(folder / "model.py")
        hints = len(editor.raw_hints(uri))
        assert editor.diagnostics(uri) == []
        lines = editor.texts[uri].count("\n")
        print(f"{lines} lines with {hints} hints, in a project of {count_lines(folder)} lines")
        print(f"First hints: {time.perf_counter() - start:.1f} s")
        # These wait until the rest of the project has been checked.
        editor.fixes(uri, "from typing")
        editor.hover(uri, "from typing")
        print(f"Whole project: {time.perf_counter() - start:.1f} s")
        print("edits   median   90th percentile   slowest   memory")
        old, times = "scores9 = queries @ keys.mT / 1", []
        for number in range(1, edits + 1):
            # Every other edit makes an error, and no text is seen twice.
            new = f"scores9 = queries @ keys{'' if number % 2 else '.mT'} / {number + 1}"
            time.sleep(PAUSE if number <= PAUSED_EDITS else 0)
            start = time.perf_counter()
            editor.replace(uri, old, new)
            shown, errors = editor.raw_hints(uri), editor.diagnostics(uri)
            times.append(time.perf_counter() - start)
            assert len(errors) == number % 2 and len(shown) > hints - 5
            old = new
            if number % max(edits // 10, 10) == 0 or number == edits:
                processes = [*editor.workers(), editor.workers()[0].parent()]
                memory = sum(each.memory_info().rss for each in processes) / 2**20
                median, high = statistics.median(times), sorted(times)[len(times) * 9 // 10]
                seconds = f"{median:6.2f} s {high:15.2f} s {max(times):7.2f} s"
                print(f"{number:5} {seconds} {memory:5.0f} MiB")
                times = []
        editor.quit()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
