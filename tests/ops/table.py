"""The table that every op is tested from. It is plain data, and importing it loads no TensorFlow.

Every row has:

- `source`: one expression. It may use `td`, `np`, its inputs and the sizes in `SIZES`.
- `inputs`: an `Input` for each tensor that it names. That has a `shape` string, a `dtype`, and
  `values`, a NumPy expression that makes its data from `r`, a random array of that shape and dtype.
- `sizes`: the sizes that `source` itself names. Declare each as `Annotated[Size, name]`.

A `Case` in `CASES` is accepted:

- `shapes`, `dtypes`: those of each result. `_` is a size that names cannot give.
- `many`: whether the result is a tuple of tensors, and not one tensor.
- `reference`: the same computation in NumPy. `ref` is `references.py`.
- `admits`: if set, all the dtypes that may replace that of the first input, and of its equals.
- `elementwise`: whether it is also tested on scalars, and on NaN and infinities.
- `gradient`: whether its gradient is compared with finite differences of `reference`.
- `empty`: whether it also holds when a size is 0. A bound such as `x[1:]` needs more.
- `xla`: the dtypes of its first input for which XLA must compile it.

A `Rejection` in `REJECTIONS` is refused while it is built:

- `error`, `message`, `hint`: the exact class and words. `str(error)` is the message, then the hint.
- `static`: whether only the plugin refuses it.

A `Failure` in `FAILURES` is accepted, but fails in a run on every backend:

- `message`: the end of the `RunError`, with the sizes in `SIZES`.
"""

from importlib import import_module
from pathlib import Path

from tests.ops.rows import SIZES, Case, Failure, Input, Rejection

__all__ = [
    "CASES",
    "FAILURES",
    "FAMILIES",
    "REJECTIONS",
    "SIZES",
    "Case",
    "Failure",
    "Input",
    "Rejection",
]

_MODULES = {
    path.stem: import_module(f"tests.ops.cases.{path.stem}")
    for path in sorted(Path(__file__).with_name("cases").glob("*.py"))
}

FAMILIES: dict[str, list[Case]] = {name: module.CASES for name, module in _MODULES.items()}
CASES: list[Case] = [row for rows in FAMILIES.values() for row in rows]
REJECTIONS: list[Rejection] = [row for module in _MODULES.values() for row in module.REJECTIONS]
FAILURES: list[Failure] = [row for m in _MODULES.values() for row in getattr(m, "FAILURES", ())]
