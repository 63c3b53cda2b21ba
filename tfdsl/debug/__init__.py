"""Switches and prints for finding out what a program computes."""

from tfdsl.core.tracebacks import quiet_exports as _quiet_exports
from tfdsl.debug._printing import print
from tfdsl.debug._switches import eager, nans

__all__ = ["eager", "nans", "print"]

_quiet_exports(globals())
