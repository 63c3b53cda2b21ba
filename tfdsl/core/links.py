"""Reads from a callable's annotations which shape it takes, and which it gives."""

from collections.abc import Callable
from typing import Any

from tfdsl.context import context
from tfdsl.core.annotations.forms import TensorForm
from tfdsl.core.annotations.matching import Matcher
from tfdsl.core.signatures import Signature, match_self
from tfdsl.core.trees.flatten import field_names
from tfdsl.shapes.binding import Subject
from tfdsl.shapes.chaining import Link


def read_link(function: Callable[..., Any], name: str) -> Link:
    """Describe a call of `function` on one tensor. What cannot be read is left unknown."""
    is_record = field_names(type(function)) is not None
    record = function if is_record else getattr(function, "__self__", None)
    matcher, pending = Matcher(), context.conditions
    try:
        signature = Signature(function.__call__ if is_record else function, {})  # type: ignore[operator]
        (parameter,) = signature.bind((None,), {})
        match_self(matcher, record, Subject(name))
        matcher.binding.finish()
    except (TypeError, ValueError):
        # It has no signature, or it is a record that only a call would object to, such as a stack.
        return Link(name)
    finally:
        context.conditions = pending
    forms = {"takes": signature.forms.get(parameter), "gives": signature.forms.get("return")}
    patterns = {
        side: form.pattern
        for side, form in forms.items()
        if isinstance(form, TensorForm) and form.pattern is not None
    }
    return Link(name, binding=matcher.binding, **patterns)
