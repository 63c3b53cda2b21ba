"""Models of library functions whose signatures do not determine their shapes."""

from tfdsl.mypy.models import (  # noqa: F401
    core,
    effects,
    numbers,
    numpy,
    ops,
    python,
    random,
    sequential,
    settings,
    training,
    transforms,
    trees,
)
