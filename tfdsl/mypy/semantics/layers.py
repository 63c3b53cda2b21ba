"""What tfdsl's layers demand of their sizes, beyond what their signatures can state."""

import pkgutil
from functools import cache
from typing import Any

import tfdsl as td
from tfdsl.context import context
from tfdsl.mypy.domain.forms import ArrayForm, CallableForm
from tfdsl.mypy.domain.values import Arguments, NameEnv, TypedFunction
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.keys import is_key
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, static_checking
from tfdsl.shapes.sizes import floors_of, substitute

_KEY = object()


@cache
def _refusal(
    name: str, positional: tuple[Any, ...], keywords: tuple[Any, ...]
) -> ShapeError | None:
    """Call a layer's `init`, which builds its weights lazily, and return its error."""
    given = [td.random.key(0) if value is _KEY else value for value in positional]
    evidence, context.evidence = context.evidence, None
    try:
        with static_checking():
            pkgutil.resolve_name(name)(*given, **dict(keywords))
    except ShapeError as error:
        return error.with_traceback(None)
    except (AttributeError, TypeError, ValueError):
        # These are not errors of shapes.
        pass
    finally:
        context.evidence = evidence
    return None


def check_layer_sizes(
    frame: Frame, function: TypedFunction, form: CallableForm, arguments: Arguments, names: NameEnv
) -> None:
    """Check numbers, such as that groups divide channels, or that a kernel fits in an image."""
    definition, evidence = function.definition, frame.target.evidence
    if definition is not None and definition.name == "init" and not function.is_method:
        positional: tuple[Any, ...] = tuple(
            _KEY if is_key(value) else value for value in arguments.positional
        )
        given = arguments.keywords.items()
        keywords = tuple((name, x) for name, x in given if isinstance(x, int | float))
        if not all(value is _KEY or type(value) is int for value in positional):
            evidence.assumed = True
        elif error := _refusal(definition.fullname, positional, keywords):
            raise ShapeError(error.message, error.hint)
    if definition is not None and definition.name == "decode":
        sizes = {name.name: size for name, size in names.binding.sizes.items()}
        if not at_most(sizes.get("t", 0), sizes.get("s", 0)) and "s" in sizes:
            raise ShapeError(f"Cannot decode {sizes['t']} tokens with a cache of {sizes['s']}")
    pattern = form.result.pattern if isinstance(form.result, ArrayForm) else None
    for axis in pattern.axes if pattern else ():
        if axis.size is not None and not isinstance(axis.size, int) and not axis.size.symbol:
            size = substitute(axis.size, names.binding.sizes)
            evidence.assumed |= not isinstance(size, int)
            if isinstance(size, int) and size < bool(floors_of([axis.size])):
                raise ShapeError(
                    f'The result of "{function.name}" would have the size {size}, as {axis.size}',
                    "The kernel is larger than the padded input.",
                )
