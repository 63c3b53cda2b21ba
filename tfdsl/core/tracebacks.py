"""Removes tfdsl and TensorFlow frames from tracebacks, so that they end at the user's line."""

import os
from types import FrameType, TracebackType

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = ("tensorflow", "contextlib", "functools", "pathlib", "attr", "beartype")


def _is_shown(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return not frame.f_code.co_filename.startswith(PACKAGE) and package not in _LIBRARIES


def shorten_traceback(error: BaseException) -> None:
    pending: list[BaseException | None] = [] if os.environ.get("TFDSL_FULL_TRACEBACKS") else [error]
    seen = set()
    while pending:
        each = pending.pop()
        if each is None or id(each) in seen:
            continue
        seen.add(id(each))
        pending += [each.__cause__, each.__context__]
        kept, entry = [], each.__traceback__
        while entry is not None:
            kept += [entry] if _is_shown(entry.tb_frame) else []
            entry = entry.tb_next
        for old in reversed(kept):
            entry = TracebackType(entry, old.tb_frame, old.tb_lasti, old.tb_lineno)
        each.__traceback__ = entry
