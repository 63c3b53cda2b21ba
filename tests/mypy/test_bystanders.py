"""The plugin leaves other code alone, and nothing that users write can crash it."""

import random
import subprocess
import sys

from tests.mypy.programs import PLUGIN, mypy
from tests.ops.harness import on_request
from tests.shapes.strings import random_string

OTHER_CODE = """
from collections.abc import Callable
from typing import Annotated, Literal, NotRequired, Required, TypedDict, reveal_type
import enum
import numpy as np
from jaxtyping import Float32
from pydantic import BaseModel, Field

class Color(enum.Enum):
    RED = 1
Doc = Annotated[int, "a, b"]
Json = Annotated[int | list["Json"], "n"]
Mixed = tuple[Annotated[str, "n"], Literal[Color.RED]]
class Row(TypedDict, total=False):
    a: Annotated[NotRequired[int], "doc"]
    b: Required[Annotated[Callable[[int], Doc], "doc"]]
class User(BaseModel, frozen=True):
    age: Annotated[int, Field(gt=0), "in years"]
def arrays(x: Float32[np.ndarray, "n d"]) -> Float32[np.ndarray, "d n"]:
    return x
def wrong(x: Doc, j: Json, m: Mixed, bare: Annotated[int]) -> str:
    reveal_type((x, j, m, ~1))
    y = 1
    y = "redefined"
    User(age=1).age = 2
    User()
    return x
"""


@on_request
def test_other_code_gets_the_same_verdicts_beside_pydantic(tmp_path):
    (tmp_path / "other.py").write_text(OTHER_CODE)
    (tmp_path / "ours.py").write_text("import tfdsl as td\nimport other\ntd.ones(2) + td.ones(3)\n")
    plain = "[mypy]\nstrict = True\nallow_redefinition = True\nplugins = pydantic.mypy\n"
    both = PLUGIN.replace("tfdsl.mypy", "tfdsl.mypy, pydantic.mypy")
    found = []
    for name, config in (("plain", plain), ("both", both)):
        (tmp_path / name).mkdir()
        found.append(mypy(tmp_path, tmp_path / name, "ours.py", config=config))
    assert len(found[0]["other.py"]) >= 5
    assert found[0]["other.py"] == found[1]["other.py"]
    assert not found[0]["ours.py"] and found[1]["ours.py"]


def test_no_shape_string_crashes_mypy(tmp_path, cache):
    draw = random.Random(0)
    lines = ["from typing import Annotated", "import tfdsl as td"]
    for number in range(600):
        first, second = (ascii(random_string(draw)) for _ in range(2))
        signature = f"f{number}(x: Annotated[td.F32, {first}]) -> Annotated[td.F32, {second}]"
        lines.append(f"def {signature}: return f{number}(td.ensure_shape(x + x, {second}))")
    (tmp_path / "fuzzed.py").write_text("\n".join(lines))
    errors = [
        m for _, m in mypy(tmp_path, cache, "fuzzed.py")["fuzzed.py"] if m.startswith("error")
    ]
    assert errors and all(message.endswith("[shape]") for message in errors)


@on_request
def test_extreme_code_is_followed_or_given_up_quickly(tmp_path, cache):
    loops = "".join(f"{'    ' * depth}for i{depth} in range(n):\n" for depth in range(1, 16))
    (tmp_path / "extreme.py").write_text(f"""
from typing import Annotated
import tfdsl as td
def huge(x: Annotated[td.F32, "1000000000 2"]) -> None:
    td.unstack(x)[0] @ x
    td.split(x, 10**9), td.random.split(td.random.key(0), 10**9), [x] * 10**9, 9**9**9
def squares(n: int) -> None:
    for _ in range(8):
        n = (n + 1) * (n + 2)
def nested(x: Annotated[td.F32, "n"], n: int) -> None:
{loops}{"    " * 16}x = x + 1
def long(x: Annotated[td.F32, "n"]) -> Annotated[td.F32, "n n"]:
    return x{" + x" * 300}
""")
    found = mypy(tmp_path, cache, "extreme.py")["extreme.py"]
    assert [line for line, message in found if message.startswith("error")] == [5, 28]


def test_checking_does_not_import_tensorflow(tmp_path, cache):
    (tmp_path / "model.py").write_text("import tfdsl as td\ntd.ones((2, 3)) @ td.ones(2)\n")
    (tmp_path / "mypy.ini").write_text(PLUGIN)
    script = f"""import sys, mypy.api
print(mypy.api.run(["--cache-dir", {str(cache)!r}, "model.py"])[0], "tensorflow" in sys.modules)"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "[shape]" in said and said.endswith(" False\n")
