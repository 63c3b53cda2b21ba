"""Checks a rebuilt record against its annotations, if what it was made from fitted them.

A record of norms or of booleans is a valid tree too, and fits no annotation.
"""

from typing import Any

from tfdsl.context import context
from tfdsl.core.annotations.forms import Form, RecordForm, StackedForm
from tfdsl.core.annotations.matching import Matcher
from tfdsl.core.trees.flatten import field_names, paths, split_node
from tfdsl.shapes.binding import Subject

# The deepest stack of records that is recognized, as `vmap` of `vmap` makes.
_MAX_STACKING = 2


class _PartMatcher(Matcher):
    """Takes None for a tensor that the other part has."""

    def match(self, form: Form, value: Any, *args: Any, **kwargs: Any) -> None:
        if value is not None:
            super().match(form, value, *args, **kwargs)


def _match(kind: type[Matcher], form: Form, record: Any, caller: str, path: str) -> None:
    matcher = kind(converts_arrays=True)
    matcher.match(form, record, Subject(f'The result "{path}"', f' of "{caller}"'), path)
    matcher.binding.finish()


def _find_form(kind: type[Matcher], record: Any) -> Form | None:
    """The form that `record` fits, alone or as a stack."""
    form: Form = RecordForm(type(record))
    for _ in range(_MAX_STACKING + 1):
        deferred = context.conditions
        try:
            _match(kind, form, record, "", "")
        except (TypeError, ValueError):
            form = StackedForm(form)
        else:
            return form
        finally:
            context.conditions = deferred
    return None


def check_like(caller: str, old: Any, new: Any, path: str) -> None:
    """If the record `old` fits its annotations, `new` must too."""
    if (form := _find_form(Matcher, old)) is not None:
        _match(Matcher, form, new, caller, path)


def check_combined(caller: str, whole: Any, first: Any, second: Any, path: str) -> None:
    """Where two parts of a record each fit its annotations, their `whole` must too."""
    structure, children = split_node(whole)
    if structure is None:
        return
    if field_names(type(whole)) is not None:
        forms = [_find_form(_PartMatcher, part) for part in (first, second)]
        if forms[0] is not None and forms[1] is not None:
            # A part with no tensor of this record fits it unstacked, even if it is a stack.
            _match(Matcher, _find_form(Matcher, whole) or forms[0], whole, caller, path)
            return
    columns = children, split_node(first)[1], split_node(second)[1], paths(structure, path)
    for row in zip(*columns, strict=True):
        check_combined(caller, *row)
