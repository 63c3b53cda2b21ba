"""The few packages whose code is not followed. All other code is, wherever it is installed."""

import sys

STATELESS = frozenset(
    ("tfdsl", "numpy", "ml_dtypes", "beartype", "jaxtyping", "typing", "typing_extensions")
) | {"abc", "inspect", "re"}
"""Their results depend only on their arguments. A function that they call back is followed."""

_IMPORTERS = ("importlib", "_frozen_importlib", "_frozen_importlib_external")
_REPORTERS = ("logging", "loguru", "tqdm", "rich", "IPython", "warnings", "_py_warnings")
_DEBUGGERS = ("traceback", "linecache", "pdb", "bdb")
MUTED = frozenset(("tensorflow", *_IMPORTERS, *_REPORTERS, *_DEBUGGERS))
"""Nothing that runs inside a call to one of these packages is followed."""

SHARED = frozenset((*sys.stdlib_module_names, "attr", "attrs"))
"""tfdsl calls these too, so they are followed only where the user's code leads to them."""


def package_of(module: object) -> str:
    # The rest of absl, such as its flags, is followed.
    return "logging" if str(module).startswith("absl.logging") else str(module).partition(".")[0]
