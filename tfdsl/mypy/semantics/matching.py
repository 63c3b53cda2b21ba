"""Matches abstract values against forms, with the solver that `td.checked` uses."""

from __future__ import annotations

from typing import NamedTuple

from attrs import evolve

from tfdsl.core.annotations.forms import DIMS
from tfdsl.core.annotations.matching import Names as RecordScope
from tfdsl.core.annotations.stacking import ANY_SHAPE, length_axis, prepend_axes
from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.adapter.findings import Findings
from tfdsl.mypy.domain import forms
from tfdsl.mypy.domain.copies import one_of
from tfdsl.mypy.domain.forms import Form, patterns_in
from tfdsl.mypy.domain.instances import (
    after_variadic,
    field_names,
    field_of,
    field_variable,
    fill_dims,
    type_keys,
    variable_form,
)
from tfdsl.mypy.domain.joins import join, seq_members
from tfdsl.mypy.domain.trees import map_leaves
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    UNKNOWN,
    Array,
    DictValue,
    FixedSeq,
    NameEnv,
    Predicate,
    Record,
    Seq,
    SymbolicSeq,
    Value,
    is_dim,
    is_untyped,
    mark_integer,
    options_of,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.shapes.binding import Binding, Subject, pack_variable
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.grammar import Axis, Pattern
from tfdsl.shapes.sizes import Dim, Shape, new_pack, symbols_of, unknown_size
from tfdsl.shapes.text import show

_OUTSIDE = RecordScope()


class Obligation(NamedTuple):
    """A value to check against a `Callable` or a protocol once the size names are solved."""

    form: forms.CallableForm | forms.RecordForm
    value: Value
    subject: Subject


def may_match(form: Form, value: Value) -> bool:
    """Whether `value` may belong to this member of a union, ignoring shapes."""
    if is_untyped(value):
        return True
    match form:
        case forms.ArrayForm():
            return isinstance(value, Array) and (
                value.host == form.host
                and (None in (form.dtype, value.dtype) or form.dtype is value.dtype)
            )
        case forms.SizeForm():
            return is_dim(value) or isinstance(value, bool | Predicate) or value is ANY_BOOL
        case forms.StackedForm():
            return may_match(form.member, value)
        case forms.UnionForm():
            return any(may_match(member, value) for member in form.members)
        case forms.RecordForm():
            if form.info.is_protocol:
                return value is not None
            return isinstance(value, Record) and (
                value.info.has_base(form.info.fullname) or form.info.has_base(value.info.fullname)
            )
        case forms.TupleForm() | forms.IterableForm():
            return isinstance(value, Seq | Record | DictValue | str)
        case forms.DictForm():
            return isinstance(value, DictValue)
        case forms.ConstantForm() if form.value is not UNKNOWN:
            return (value is None) == (form.value is None) and not isinstance(value, Array | Record)
    return True


def may_match_size(form: Form) -> bool:
    members = form.members if isinstance(form, forms.UnionForm) else (form,)
    kinds = {type(member) for member in members if member != forms.ConstantForm(None)}
    return kinds == {forms.SizeForm}


def _has_demands(form: Form) -> bool:
    return not isinstance(form, forms.ConstantForm) and form != forms.SizeForm()


def _in_sentence(subject: Subject) -> str:
    return str(subject)[0].lower() + str(subject)[1:]


def leading_axes(count: int) -> Shape:
    """Return unknown sizes for the leading axes of an open shape. They print as `...`."""
    return tuple(axis.size for axis in new_pack("...", count, loose=True))


def has_leading_axis(size: Dim) -> bool:
    return any(s.pack is not None and s.pack.name == "..." for s in symbols_of([size]))


def have_same_axes(a: Array, b: Value) -> bool:
    """Whether two arrays, whose ranks may be unknown, surely have one shape."""
    if not isinstance(b, Array) or (a.open, a.shape) != (b.open, b.shape):
        return False
    return a is b or not a.open or (a.lead is not None and a.lead is b.lead)


def exact_pattern(shape: Shape) -> Pattern:
    return Pattern(tuple(map(Axis, shape)), show(shape)[1:-1])


class Matcher:
    def __init__(
        self, frame: Frame, outer: NameEnv | None = None, *, same_shapes: bool = False
    ) -> None:
        """With `same_shapes`, all the values of one type variable must have the same shapes."""
        self._frame = frame
        self._same_shapes = same_shapes
        outer = outer or NameEnv()
        self.names = NameEnv(Binding(outer.binding), types=dict(outer.types))
        self.names.leads = dict(outer.leads)
        self.obligations: list[Obligation] = []
        binding, state = self.names.binding, frame.state
        if state.equal:
            binding.sizes = {name: state.size(size) for name, size in binding.sizes.items()}
            binding.packs = {name: state.shape(sizes) for name, sizes in binding.packs.items()}

    def match(
        self, form: Form, value: Value, subject: Subject, scope: RecordScope = _OUTSIDE
    ) -> None:
        if isinstance(form, forms.TypeVarForm):
            return self._variable(form, value, subject, scope)
        for option in options_of(value):
            if option is UNKNOWN and may_match_size(form):
                self._match_option(form, unknown_size(), subject, scope)
            elif is_untyped(option) and not may_match_size(form):
                self._doubt_unknown(form, subject)
            elif option is not None:
                self._match_option(form, option, subject, scope)
        return None

    def _doubt_unknown(self, form: Form, subject: Subject) -> None:
        patterns = [p for p in patterns_in(form) if p.text != "..."]
        if patterns:
            self._frame.doubt(
                f"{_in_sentence(subject)} fits {patterns[0]}, since nothing is known of it"
            )

    def _match_option(self, form: Form, value: Value, subject: Subject, scope: RecordScope) -> None:
        match form:
            case forms.ArrayForm() if isinstance(value, Array):
                if form.dtype and value.dtype and form.dtype is not value.dtype and not value.host:
                    raise DTypeError(
                        f"{subject} must have dtype {form.dtype} (got {value.dtype})",
                        f"Dtypes are never promoted. Use td.astype(x, td.{form.dtype}).",
                    )
                if form.pattern is not None:
                    self.array(scope.translate(form.pattern), value, subject)
            case forms.SizeForm() if form.pattern is not None and is_dim(value):
                self._frame.demand()
                mark_integer(value)
                size = (self._frame.state.size(value),)
                self.names.binding.match(scope.translate(form.pattern), size, subject, scalar=True)
            case forms.SizeForm() if is_dim(value):
                mark_integer(value)
            case forms.RecordForm() if form.info.is_protocol:
                self.obligations.append(Obligation(form, value, subject))
            case forms.RecordForm() if isinstance(value, Record):
                if value.info.has_base(form.info.fullname):
                    self._record(form, value, subject, scope)
            case forms.StackedForm():
                self._stacked(form, value, subject, scope)
            case forms.TupleForm() if isinstance(value, SymbolicSeq):
                for i, item in enumerate(form.items):
                    self.match(item, value.at(i), subject.within(f"[{i}]"), scope)
            case forms.TupleForm() if isinstance(value, FixedSeq):
                if len(value.items) == len(form.items):
                    for i, item in enumerate(form.items):
                        self.match(item, value.items[i], subject.within(f"[{i}]"), scope)
            case forms.IterableForm() if isinstance(value, Seq):
                items = seq_members(value)
                if isinstance(value, SymbolicSeq) and value.varying and items:
                    # Two items show whether they all have the same sizes.
                    items = (value.at(unknown_size()), value.at(unknown_size()))
                for i, item in enumerate(items if _has_demands(form.item) else ()):
                    self.match(form.item, item, subject.within(f"[{i}]"), scope)
            case forms.DictForm() if isinstance(value, DictValue):
                for key, item in value.entries.items():
                    entry = form.entries.get(key, form.rest)
                    self.match(entry, item, subject.within(f"[{key!r}]"), scope)
                if not value.complete:
                    for key in [k for k in form.entries if k not in value.entries]:
                        self.match(
                            form.entries[key],
                            one_of(value.rest),
                            subject.within(f"[{key!r}]"),
                            scope,
                        )
                    for rest in (one_of(value.rest), one_of(value.rest)):
                        self.match(form.rest, rest, subject.within("[...]"), scope)
            case forms.UnionForm():
                self._union(form, value, subject, scope)
            case forms.CallableForm() if scope.sizes is None:
                self.obligations.append(Obligation(form, value, subject))
            case forms.ArrayForm() | forms.SizeForm() | forms.RecordForm() if form.pattern:
                # mypy reports a value of the wrong type, but only in annotated code.
                self._frame.doubt(f"{_in_sentence(subject)} fits {form.pattern}, given its type")

    def array(self, pattern: Pattern, value: Array, subject: Subject) -> None:
        self._frame.demand()
        shape, first = self._frame.state.shape(value.shape), pattern.axes[:1]
        name = pack_variable(first[0]) if first and first[0].variadic and first[0].size else None
        if not value.open:
            if name in self.names.leads:
                self._doubt_rank(pattern, self.names.leads[name], subject)
            is_first = not self._frame.target.evidence.doubts
            self.names.binding.match(pattern, shape, subject)
            if is_first and self._frame.target.evidence.doubts:
                self._frame.explain(
                    f"{_in_sentence(subject)} must be {pattern} (got {show(shape)})"
                )
            return
        tail = after_variadic(pattern)
        spare, is_variadic = len(shape) - len(tail.axes), len(tail.axes) < len(pattern.axes)
        is_proved = spare >= 0 and len(tail.axes) + 1 == len(pattern.axes)
        if is_proved and name is not None:
            covered = value.replace(shape=shape[:spare])
            known = self.names.leads.setdefault(name, covered)
            is_proved = name not in self.names.binding.packs and have_same_axes(known, covered)
        if not is_proved:
            self._doubt_rank(pattern, value, subject)
        if is_variadic:
            pattern = Pattern((Axis(None, variadic=True), *tail.axes), pattern.text)
        self.names.binding.match(
            pattern, (*leading_axes(max(is_variadic, -spare)), *shape), subject
        )

    def _doubt_rank(self, pattern: Pattern, value: Array, subject: Subject) -> None:
        claim = f"{_in_sentence(subject)} has shape {pattern}, since a rank is unknown"
        self._frame.doubt(claim, value.origin)

    def _stacked(
        self, form: forms.StackedForm, value: Value, subject: Subject, scope: RecordScope
    ) -> None:
        length = length_axis(form.pattern and scope.translate(form.pattern))
        pattern = prepend_axes((length,), ANY_SHAPE)

        def visit(path: str, leaf: Array) -> Array:
            self.array(pattern, leaf, subject.within(path) if path else subject)
            return evolve(leaf, shape=() if leaf.open else leaf.shape[1:])

        self.match(form.member, map_leaves(visit, "", value), subject, scope)

    def _trial(self) -> Matcher:
        return Matcher(self._frame, self.names, same_shapes=self._same_shapes)

    def _union(
        self, form: forms.UnionForm, value: Value, subject: Subject, scope: RecordScope
    ) -> None:
        members = [member for member in form.members if may_match(member, value)]
        passed, doubts = [], Findings()
        for member in members if len(members) > 1 else ():
            try:
                with self._frame.isolated() as found:
                    self._trial().match(member, value, subject, scope)
                doubts.merge(found)
                passed.append(member)
            except ShapeError:
                continue
        # If several members match, it is ambiguous which should bind the names, so none does.
        if members and len(passed) < 2:
            self.match((passed or members)[0], value, subject, scope)
        else:
            self._frame.findings.merge(doubts)

    def _record(
        self, form: forms.RecordForm, record: Record, subject: Subject, scope: RecordScope
    ) -> None:
        dims = dims_of(form.info)
        self._frame.target.reads.add(f"{form.info.fullname}.{DIMS}")
        pattern = None if form.pattern is None else scope.translate(form.pattern)
        applied = zip(dims, pattern.axes, strict=True) if pattern else ()
        sizes = {name: axis.size for name, axis in applied if axis.size is not None}
        arguments = dict(zip(type_keys(form.info), form.arguments, strict=False))
        inner = RecordScope(sizes, {key: (argument, scope) for key, argument in arguments.items()})  # type: ignore[misc]
        if record.reshaped:
            return self.fields(record, subject, inner)
        for key, argument in arguments.items():
            self.match(argument, record.names.types.get(key, UNKNOWN), subject, scope)
        if pattern is not None and dims == dims_of(record.info):
            given = Array(tuple(record.names.binding.sizes.get(name, 0) for name in dims))
            before = self._trial()
            try:
                self.array(pattern, given, subject)
            except ShapeError:
                # Match field by field, so that the error names the field, as the builder's does.
                before.fields(record, subject, inner)
                raise
        elif pattern is not None:
            self.fields(record, subject, inner)
        return None

    def fields(self, record: Record, subject: Subject, scope: RecordScope = _OUTSIDE) -> None:
        for name in field_names(record.info) or ():
            variable = field_variable(record.info, name)
            if variable is not None:
                self._frame.target.reads.add(variable.fullname)
                value = field_of(record, name)
                self.match(variable_form(variable), value, subject.within(f".{name}"), scope)

    def _variable(
        self, form: forms.TypeVarForm, value: Value, subject: Subject, scope: RecordScope
    ) -> None:
        if form.key in scope.types:
            inner, outer = scope.types[form.key]
            return self.match(inner, value, subject, outer)  # type: ignore[arg-type]
        if patterns_in(form.bound):
            self.match(form.bound, value, subject, scope)
        types = self.names.types
        known = types.setdefault(form.key, value)
        if not self._same_shapes:
            types[form.key] = join(known, value)
        elif known is UNKNOWN:
            types[form.key] = value
        elif known is not value:
            map_leaves(lambda *at: self._match_leaf(subject, *at), "", known, value)
        return None

    def _match_leaf(self, subject: Subject, step: str, leaf: Array, other: Value) -> Array:
        if isinstance(other, Array) and not leaf.open:
            shape = self._frame.state.shape(leaf.shape)
            self.array(exact_pattern(shape), other, subject.within(step))
        elif isinstance(other, Array) and not have_same_axes(leaf, other):
            self._doubt_rank(ANY_SHAPE, leaf, subject.within(step))
        return leaf


def shared_names(frame: Frame, record: Record, subject: Subject) -> NameEnv:
    """Return the bindings that a record's methods see: its `dims` and its type arguments."""
    names = record.names
    frame.target.reads.add(f"{record.info.fullname}.{DIMS}")
    if record.reshaped and dims_of(record.info):
        matcher = Matcher(frame)
        matcher.fields(record, subject)
        matcher.names.binding.finish()
        names = matcher.names
    shared = NameEnv(types=names.types)
    known = names.binding.sizes
    shared.binding.sizes = {name: known[name] for name in dims_of(record.info) if name in known}
    fill_dims(record.info, shared)
    return shared
