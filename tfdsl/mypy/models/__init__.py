"""Models of library functions whose signatures do not determine their shapes."""

from tfdsl.mypy.models import core, effects, ops, python, training, transforms, trees  # noqa: F401
