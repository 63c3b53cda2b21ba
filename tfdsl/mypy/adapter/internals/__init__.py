"""Every use of mypy's private API: all but its plugin API, syntax tree and types.

`hooks` serves the plugin. `builds` and `terminal` serve the front ends, which run mypy themselves.
"""

from tfdsl.mypy.adapter.internals.hooks import (
    MARKER_METHOD,
    PRI_MED,
    VERSION,
    CheckedModule,
    MypyAdapter,
    expand_alias,
    expressions_in,
    has_body,
    syntax_key,
)

__all__ = [
    "MARKER_METHOD",
    "PRI_MED",
    "VERSION",
    "CheckedModule",
    "MypyAdapter",
    "expand_alias",
    "expressions_in",
    "has_body",
    "syntax_key",
]
