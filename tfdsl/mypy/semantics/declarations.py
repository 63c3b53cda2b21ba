"""Shapes declared inside a function, by `ensure_shape` or by a variable's annotation."""

from attrs import evolve

from tfdsl.mypy.domain.forms import ArrayForm, Form, names_in
from tfdsl.mypy.domain.instances import instantiate
from tfdsl.mypy.domain.meets import meet
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    NameEnv,
    Value,
)
from tfdsl.mypy.semantics.calls import check_value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.casting import cast_shape
from tfdsl.shapes.errors import RuleError
from tfdsl.shapes.sizes import Dim, Symbol, is_loose


def declare(
    frame: Frame, form: Form, value: Value, subject: Subject, *, trusted: bool = False
) -> Value:
    """Check `value` against `form`. A name that the function has not bound is a fresh size.

    If it is `trusted`, as a cast is, only what can never hold is an error, and nothing is unproved.
    """
    known = Binding(frame.state.names)
    # When a loop reaches this declaration again, the names that it introduced are rebound.
    for name in frame.introduced.get(frame.context, ()):
        known.sizes.pop(name, None)
        known.packs.pop(name, None)
    new = list(names_in(form, callables=False) - {*known.sizes, *known.packs})
    frame.introduced[frame.context] = new
    try:
        if trusted:
            value, solved = _cast(frame, form, value, subject, known)
        else:
            solved = check_value(frame, form, frame.state.snapshot(value), subject, NameEnv(known))
    except RuleError as error:
        frame.fail(error)
        return UNKNOWN
    known = Binding(known)
    for name in new:
        size = solved.sizes.get(name)
        if name in solved.packs:
            known.packs[name] = solved.packs[name]
        elif size is not None and not is_loose(size):
            known.sizes[name] = size
        elif not name.name.startswith("*"):
            known.sizes[name] = _new_size(frame, name)
    frame.state.names = known
    return meet(value, instantiate(form, NameEnv(Binding(known))))


def _new_size(frame: Frame, name: Symbol) -> Dim:
    """The size is that of data, so it differs between iterations, but not between branches."""
    size = Symbol(name.name).size
    return size if frame.loops else frame.new_sizes.setdefault(name, size)


def _cast(
    frame: Frame, form: Form, value: Value, subject: Subject, known: Binding
) -> tuple[Value, Binding]:
    if not (isinstance(form, ArrayForm) and form.pattern and isinstance(value, Array)):
        return value, known
    solved, state = Binding(known), frame.state
    solved.sizes = {name: state.size(size) for name, size in solved.sizes.items()}
    frame.target.evidence.assumed = True
    with frame.isolated():
        if value.open:
            return value, check_value(frame, form, value, subject, NameEnv(solved))
        shape = cast_shape(state.shape(value.shape), form.pattern, solved, subject)
    return evolve(value, shape=shape), solved
