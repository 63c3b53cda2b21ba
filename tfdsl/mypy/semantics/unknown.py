"""Calls whose bodies are not followed: what they may change, and what they leave unproved."""

from mypy.nodes import TypeInfo

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.adapter.fullnames import KEY
from tfdsl.mypy.domain import forms
from tfdsl.mypy.domain.forms import CallableForm, Form, parts_of, remembered
from tfdsl.mypy.domain.instances import field_names, field_variable, variable_form
from tfdsl.mypy.domain.objects import reachable
from tfdsl.mypy.domain.trees import leaves
from tfdsl.mypy.domain.values import UNKNOWN, Arguments, Array, TypedFunction, Value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.keys import draw
from tfdsl.mypy.semantics.mutation import forget_contents, forget_shared
from tfdsl.mypy.semantics.signatures import map_arguments


def all_arguments(arguments: Arguments) -> list[Value]:
    return [*arguments.positional, *arguments.keywords.values(), *arguments.more]


def _tensors(value: Value) -> list[Array]:
    found = [leaf for _, leaf in leaves("", value)]
    found += [part for part in reachable(value) if isinstance(part, Array)]
    return [array for array in found if not array.host]


def _let_go(frame: Frame, values: list[Value]) -> None:
    """Note that code that is not followed may call the functions in `values`."""
    frame.target.unknown_calls += 1
    for value in reachable(*values):
        if isinstance(value, TypedFunction) and value.definition is not None:
            frame.findings.escaped.add(value.definition)


def call_library(frame: Frame, arguments: Arguments) -> Value:
    """Call a function that has no types. It is taken not to use tensors, or to assign to fields."""
    _let_go(frame, all_arguments(arguments))
    forget_contents(frame, all_arguments(arguments), records=False)
    return UNKNOWN


def call_unknown(frame: Frame, arguments: Arguments) -> Value:
    """Call a value that may be any function, even one of the program's own layers."""
    given = all_arguments(arguments)
    is_unannotated = frame.function is not None and frame.function.is_dynamic()
    may_be_tensor = is_unannotated and frame.source.uses_tfdsl and any(x is UNKNOWN for x in given)
    if may_be_tensor or any(map(_tensors, given)):
        frame.doubt("the arguments fit, since the function is unknown")
    _let_go(frame, given)
    forget_contents(frame, given)
    forget_shared(frame)
    return UNKNOWN


def draw_from_keys(frame: Frame, form: CallableForm, arguments: Arguments) -> None:
    for parameter, _, value in map_arguments(form, arguments):
        members = getattr(parameter.form, "members", (parameter.form,))
        if any(
            isinstance(part, forms.RecordForm) and part.info.fullname == KEY for part in members
        ):
            draw(frame, value)


def call_by_signature(
    frame: Frame, function: TypedFunction, form: CallableForm, arguments: Arguments
) -> Value:
    """Apply the effects that a call may have, as far as its signature tells."""
    pairs = [(parameter.form, value) for parameter, _, value in map_arguments(form, arguments)]
    _let_go(frame, [function, *all_arguments(arguments)])
    draw_from_keys(frame, form, arguments)
    if function.library:
        changed = (
            v for part, v in pairs if getattr(part, "mutable", False) or getattr(v, "once", False)
        )
        forget_contents(frame, changed, records=False)
        return UNKNOWN
    forget_contents(frame, [function, *(v for part, v in pairs if not _is_read_only(part))])
    forget_shared(frame)
    if any(leaves_shapes_open(part) and _tensors(value) for part, value in pairs):
        frame.doubt(
            f'the arguments of "{function.name}" fit, since its signature leaves their shapes open '
            "and its body is not followed"
        )
    return UNKNOWN


def _is_read_only(form: Form) -> bool:
    return isinstance(form, forms.IterableForm) and not (form.mutable or form.once)


def leaves_shapes_open(form: Form, within: tuple[TypeInfo, ...] = ()) -> bool:
    """Whether a value of `form` may hold a tensor whose shape the form does not give."""
    pattern = getattr(form, "pattern", None)
    if pattern is not None and any(axis.size is None for axis in pattern.axes):
        return True
    if not isinstance(form, forms.RecordForm):
        is_bare = form == forms.ANY or (isinstance(form, forms.ArrayForm) and pattern is None)
        inner = () if isinstance(form, CallableForm) else parts_of(form)
        return is_bare or any(leaves_shapes_open(part, within) for part in inner)
    info = form.info
    if info.fullname.startswith("tfdsl.") or info.is_protocol or info in within:
        return pattern is None and bool(dims_of(info))

    def has_open_field() -> bool:
        variables = [field_variable(info, name) for name in field_names(info) or ()]
        inner = (variable_form(variable) for variable in variables if variable is not None)
        return not variables or any(leaves_shapes_open(x, (*within, info)) for x in inner)

    return has_open_field() if within else remembered(info, "open", has_open_field)
