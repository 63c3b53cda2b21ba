"""Shapes declared inside a function, by `ensure_shape` or by a variable's annotation."""

from attrs import evolve

from tfdsl.mypy.domain.forms import ArrayForm, Form, RecordForm, SizeForm, names_in
from tfdsl.mypy.domain.instances import instantiate
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    FixedSeq,
    NameEnv,
    Record,
    SymbolicSeq,
    Value,
    non_none,
)
from tfdsl.mypy.semantics.calls import check_value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import RuleError, UndecidedError
from tfdsl.shapes.sizes import Symbol, is_loose


def declare(frame: Frame, form: Form, value: Value, subject: Subject) -> Value:
    """Check `value` against `form`. A name that the function has not bound is a fresh size."""
    known = Binding(frame.state.names)
    # When a loop reaches this declaration again, the names that it introduced are rebound.
    for name in frame.introduced.get(frame.context, ()):
        known.sizes.pop(name, None)
        known.packs.pop(name, None)
    new = list(names_in(form, callables=False) - {*known.sizes, *known.packs})
    frame.introduced[frame.context] = new
    if isinstance(value, Array) and value.origin is not None:
        frame.findings.ensure(value.origin)
    try:
        solved = check_value(frame, form, value, subject, NameEnv(known))
    except RuleError as error:
        if not isinstance(error, UndecidedError):
            frame.findings.fail(frame.context, error)
        return UNKNOWN
    known = Binding(known)
    for name in new:
        size = solved.sizes.get(name)
        if name in solved.packs:
            known.packs[name] = solved.packs[name]
        elif size is not None and not is_loose(size):
            known.sizes[name] = size
        elif not name.name.startswith("*"):
            known.sizes[name] = frame.new_sizes.setdefault(name, Symbol(name.name).size)
    frame.state.names = known
    return _more_precise(form, value, instantiate(form, NameEnv(Binding(known))))


def _more_precise(form: Form, given: Value, stated: Value) -> Value:
    actual = non_none(given)
    if isinstance(form, ArrayForm) and isinstance(actual, Array) and isinstance(stated, Array):
        stated = evolve(stated, dtype=actual.dtype or stated.dtype)
        if actual.open or len(actual.shape) != len(stated.shape) or stated.open:
            return stated if actual.open else evolve(actual, widened=False, origin=None)
        pairs = zip(actual.shape, stated.shape, strict=True)
        return evolve(stated, shape=tuple(a if is_loose(b) else b for a, b in pairs))
    if isinstance(form, SizeForm | RecordForm) and form.pattern is not None:
        return stated
    if given is UNKNOWN or (isinstance(actual, Array) and actual.open):
        return stated
    if isinstance(actual, SymbolicSeq) and isinstance(stated, SymbolicSeq):
        return evolve(stated, length=actual.length)
    if isinstance(actual, FixedSeq) and isinstance(stated, FixedSeq):
        return stated
    return stated if isinstance(actual, Record) and actual.lost else given
