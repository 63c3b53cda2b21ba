"""`%load_ext tfdsl`: checks each cell's shapes before it runs, and displays any record."""

import atexit
import json
import re
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tfdsl.core.dtypes import HOST_DTYPES
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import field_names, flatten
from tfdsl.notebook.descriptions import describe
from tfdsl.notebook.markup import MONOSPACE, tag
from tfdsl.shapes.unranked import UNRANKED

# The most seconds that a cell waits for mypy's result.
TIMEOUT = 60
_SHAPES_LINE = re.compile(r"\A\s*%%shapes[ \t]*(?:\r?\n|\Z)")


class Checker:
    """The checking service. It has its own process, because mypy changes global Python settings."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            # `-P` keeps a user's file, such as random.py, from shadowing a library.
            [sys.executable, "-P", "-m", "tfdsl.mypy.frontends.cells"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            # Interrupting the notebook's kernel must not interrupt mypy.
            start_new_session=True,
        )
        # A single thread pairs each response with its request, even if the caller has timed out.
        self._executor = ThreadPoolExecutor(1)
        atexit.register(self.close)

    def _exchange(self, request: dict[str, Any]) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def ask(self, **request: Any) -> Future[Any]:
        return self._executor.submit(self._exchange, request)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._process.terminate()
        self._process.wait()


def _tensor_types(namespace: dict[str, Any]) -> dict[str, Any]:
    """The types of the live tensors, which are more precise than what mypy infers from cells."""
    return {
        name: [x._kind.__name__, x._dtype.__name__, x._shape]
        for name, x in list(namespace.items())
        if type(x) is Tensor and x._dtype in HOST_DTYPES and x._shape is not UNRANKED
        if all(type(size) is int for size in x._shape)
    }


class _Diagnostics:
    def __init__(self, cell: str, messages: list[tuple[int, str]]) -> None:
        lines = cell.splitlines()
        self._parts = [
            (text, "")
            if text.startswith("note:")
            else (f"line {n}: {text}", "".join(lines[n - 1 : n]))
            for n, text in messages
        ]

    def __repr__(self) -> str:
        return "\n".join(
            f"{text}\n    {code.strip()}" if code else text for text, code in self._parts
        )

    def _repr_html_(self) -> str:
        style = (
            f"{MONOSPACE};color:inherit;white-space:pre-wrap;padding:6px 10px;margin:0;"
            "border-left:4px solid #d9822b;background:rgba(217,130,43,.14)"
        )
        return tag("pre", repr(self), style=style)


def _drop_shapes_line(lines: list[str]) -> list[str]:
    """Have IPython run the body of `%%shapes` as the cell itself, with its result or failure."""
    return _SHAPES_LINE.sub("", "".join(lines)).splitlines(keepends=True)


# IPython then skips it when it asks whether a cell is complete, and so waits for the body.
_drop_shapes_line.has_side_effects = True  # type: ignore[attr-defined]


class _Extension:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._checker: Checker | None = Checker()
        for cell in shell.history_manager.input_hist_raw if shell.history_manager else ():
            # IPython does not record which of these failed.
            self._checker.ask(ran=cell, whole=True)

    def _ask(self, **request: str) -> Any:
        if self._checker is None:
            return None
        answer = self._checker.ask(**request, tensors=_tensor_types(self._shell.user_ns))
        try:
            return answer.result(TIMEOUT)
        except TimeoutError:
            print(
                f"tfdsl: this cell is not checked, as mypy took over {TIMEOUT} s", file=sys.stderr
            )
        except (OSError, ValueError):
            print(
                "tfdsl: mypy has stopped. To check cells again, run %reload_ext tfdsl",
                file=sys.stderr,
            )
            self.close()
        return None

    def before_cell(self, info: Any) -> None:
        cell, wants_shapes = _SHAPES_LINE.subn("", info.raw_cell)
        if not cell.strip():
            return
        if wants_shapes and (listing := self._ask(shapes=cell)):
            print(listing)
        if messages := self._ask(check=cell):
            from IPython.display import display

            display(_Diagnostics(cell, messages))  # type: ignore[no-untyped-call, unused-ignore]

    def shapes(self, line: str, cell: str) -> None:
        """Print the cell with the shape of each variable beside it, and then run it."""
        if line.strip():
            from IPython.core.error import UsageError

            raise UsageError(f"%%shapes takes no arguments (got {line.strip()!r})")
        # Only `run_cell_magic` gets here, as a cell's own `%%shapes` line is dropped.
        self._shell.run_cell(f"%%shapes\n{cell}").raise_error()

    def after_cell(self, result: Any) -> None:
        if self._checker and result is not None:
            cell = _SHAPES_LINE.sub("", result.info.raw_cell)
            self._checker.ask(ran=cell, whole=result.success)

    def close(self) -> None:
        if self._checker is not None:
            self._checker.close()
        self._checker = None


def _record_html(value: object) -> str | None:
    """Format a record that has no `@td.dims`, and so no `_repr_html_` from tfdsl."""
    from IPython.utils.dir2 import get_real_method

    # A formatter for `object` takes precedence over `_repr_html_`, so call that method here.
    if own := get_real_method(value, "_repr_html_"):  # type: ignore[no-untyped-call, unused-ignore]
        return own()  # type: ignore[no-any-return]
    if field_names(type(value)) and any(isinstance(x, Tensor) for x in flatten(value)[0]):
        return describe(value)._repr_html_()
    return None


_loaded: dict[Any, _Extension] = {}


def load(shell: Any) -> None:
    extension = _loaded[shell] = _Extension(shell)
    shell.events.register("pre_run_cell", extension.before_cell)
    shell.events.register("post_run_cell", extension.after_cell)
    shell.register_magic_function(extension.shapes, "cell", "shapes")
    shell.input_transformers_cleanup.append(_drop_shapes_line)
    shell.display_formatter.formatters["text/html"].for_type(object, _record_html)


def unload(shell: Any) -> None:
    extension = _loaded.pop(shell)
    shell.events.unregister("pre_run_cell", extension.before_cell)
    shell.events.unregister("post_run_cell", extension.after_cell)
    shell.display_formatter.formatters["text/html"].pop(object, None)
    shell.magics_manager.magics["cell"].pop("shapes", None)
    shell.input_transformers_cleanup.remove(_drop_shapes_line)
    extension.close()
