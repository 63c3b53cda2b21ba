"""Switches and prints for finding out what a program computes."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.debug._printing import print
from tfdsl.debug._switches import eager, nans

__all__ = ["eager", "nans", "print"]

_wrap_exports(globals())
