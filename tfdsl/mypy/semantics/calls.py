"""Calls of abstract values: typed functions, models, classes and callable records."""

from __future__ import annotations

from attrs import evolve
from mypy.nodes import Decorator, FuncDef, OverloadedFuncDef, TypeInfo, Var
from mypy.types import CallableType, get_proper_type

from tfdsl.mypy.adapter.annotations import dims_of
from tfdsl.mypy.domain.forms import (
    CallableForm,
    Form,
    IterableForm,
    SizeForm,
    UnionForm,
    input_names,
    patterns_in,
    read_type,
    signature,
)
from tfdsl.mypy.domain.instances import (
    field_names,
    field_of,
    field_variable,
    fill_dims,
    instantiate,
)
from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    Array,
    ClassValue,
    Function,
    NameEnv,
    Record,
    TypedFunction,
    UnionValue,
    Value,
    non_none,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.matching import Matcher, Obligation, shared_names
from tfdsl.mypy.semantics.signatures import (
    constant,
    map_arguments,
    may_accept,
    typed_function,
    without_self,
)
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import RuleError, ShapeError, UndecidedError
from tfdsl.shapes.sizes import Symbol, symbols_of


def call(frame: Frame, callee: Value, arguments: Arguments) -> Value:
    frame.step()
    callee = non_none(callee)
    if isinstance(callee, Function):
        return callee.call(frame, arguments)
    if isinstance(callee, TypedFunction):
        return _call_typed(frame, callee, arguments)
    if isinstance(callee, ClassValue):
        return construct(frame, callee.info, arguments)
    if isinstance(callee, Record):
        return call(frame, member(frame, callee, "__call__"), arguments)
    if isinstance(callee, UnionValue):
        return join_all(call(frame, option, arguments) for option in callee.options)
    return UNKNOWN


def invoke(frame: Frame, callee: Value, *positional: Value) -> Value:
    return call(frame, callee, Arguments(positional))


def member(
    frame: Frame, owner: Record | ClassValue, name: str, start: TypeInfo | None = None
) -> Value:
    """Return an attribute of an instance or class. For `super()`, lookup begins at `start`."""
    symbol = (start or owner.info).get(name)
    node = symbol.node if symbol else None
    if node is None:
        return UNKNOWN
    frame.target.reads |= {node.fullname, f"{owner.info.fullname}.{name}"}
    if isinstance(node, Var):
        if isinstance(owner, Record) and not node.is_classvar:
            return field_of(owner, name)
        return constant(frame, node)
    if isinstance(node, TypeInfo):
        return ClassValue(node)
    function = typed_function(frame, node)
    if not isinstance(function, TypedFunction):
        return UNKNOWN
    assert isinstance(node, FuncDef | Decorator | OverloadedFuncDef)
    traits = node.func if isinstance(node, Decorator) else node
    if traits.is_class:
        return evolve(function, bound=(ClassValue(owner.info),))
    if traits.is_static or isinstance(owner, ClassValue):
        return function
    bound = evolve(function, bound=(owner,))
    return invoke(frame, bound) if traits.is_property else bound


def _match_arguments(
    frame: Frame, function: TypedFunction, form: CallableForm, arguments: Arguments
) -> NameEnv:
    owner, outer = f' of "{function.name}"', function.outer
    receiver: Value = non_none(arguments.positional[0]) if arguments.positional else None
    record = receiver if function.is_method and isinstance(receiver, Record) else None
    if record is not None:
        outer = shared_names(frame, record, Subject('Argument "self"', owner))
    matcher = Matcher(frame, outer, same_shapes=function.keeps_shapes)
    if record is not None:
        matcher.names.binding.attribute_to(Subject(f"this {record.info.name}"))
    for parameter, name, value in map_arguments(form, arguments, 1 - len(function.bound)):
        label = f"Argument {name}" if name.isdigit() else f'Argument "{name}"'
        # Skip the receiver, whose fields `shared_names` has just matched.
        if not (function.is_method and value is receiver and not patterns_in(parameter.form)):
            matcher.match(parameter.form, value, Subject(label, owner))
    _finish_match(frame, matcher)
    return matcher.names


def _call_typed(frame: Frame, function: TypedFunction, arguments: Arguments) -> Value:
    arguments = arguments._replace(positional=(*function.bound, *arguments.positional))
    # tfdsl's own overloads only widen kinds, and the last one is the general case.
    if len(function.forms) == 1 or function.keeps_shapes:
        return _result(frame, function, function.forms[-1], arguments)
    # mypy does not expose which overload it chose, so join the results of the likely ones.
    forms = function.forms if any(map(patterns_in, function.forms)) else ()
    likely = [form for form in forms if may_accept(form, arguments)]
    if len(likely) == 1:
        return _result(frame, function, likely[0], arguments)
    results = []
    for form in likely:
        try:
            with frame.isolated():
                results.append(_result(frame, function, form, arguments))
        except RuleError:
            continue
    return join_all(results)


def _result(
    frame: Frame, function: TypedFunction, form: CallableForm, arguments: Arguments
) -> Value:
    names = _match_arguments(frame, function, form, arguments)

    def is_new(name: Symbol) -> bool:
        # In `def init(i: int) -> Annotated[F32, "i"]`, "i" is not meant as a fresh size.
        ints = [p.name for p in form.parameters if p.form == SizeForm()]
        return function.fresh_sizes and name not in input_names(form) and name.name not in ints

    # A user's `T -> T` keeps the type but may change the shapes, as stacking does.
    if not function.keeps_shapes:
        own = names.types.items()
        names.types = {key: value for key, value in own if _is_class_variable(function, key)}
    names.is_new = is_new
    return instantiate(form.result, names)


def _is_class_variable(function: TypedFunction, key: tuple[str, str]) -> bool:
    return function.is_method and key[1] != "Self" and not key[0].endswith(function.name)


def construct(frame: Frame, info: TypeInfo, arguments: Arguments) -> Value:
    symbol = info.get("__new__" if info.is_named_tuple else "__init__")
    node = symbol.node if symbol else None
    typ = get_proper_type(node.type) if isinstance(node, FuncDef) else None
    if symbol is None or node is None or not isinstance(typ, CallableType):
        return UNKNOWN
    frame.target.reads.add(node.fullname)
    form = signature(typ, typ.ret_type)
    form = evolve(form, parameters=form.parameters[1:])
    names = _match_arguments(frame, TypedFunction(info.name, (form,)), form, arguments)
    generated = symbol.plugin_generated or info.is_named_tuple
    if not generated and not dims_of(info):
        names = NameEnv(types=names.types)
    fill_dims(info, names)
    record = Record(info, names)
    if generated and not any(map(info.get, ("__attrs_post_init__", "__post_init__"))):
        for parameter in form.parameters:
            # An omitted argument is probably None, so its annotation's shapes may not apply.
            may_be_empty = isinstance(parameter.form, UnionForm | IterableForm)
            if parameter.kind.is_optional() and may_be_empty:
                record.fields[parameter.name or ""] = UNKNOWN
        for parameter, name, value in map_arguments(form, arguments):
            variable = field_variable(info, name)
            is_unknown = value is UNKNOWN or (isinstance(value, Array) and value.open)
            record.fields.pop(name, None)
            if is_unknown or variable is None or not variable.is_property:
                continue
            # A converter changes the parameter's type, and then the argument is not the field.
            if parameter.form == read_type(variable.type):
                record.fields[name] = value
    return record


def replace_fields(frame: Frame, record: Value, /, **changes: Value) -> Value:
    """Model `attrs.evolve` and its equivalents, which call the constructor again."""
    record = non_none(record)
    if not isinstance(record, Record) or (names := field_names(record.info)) is None:
        return UNKNOWN
    old = {name.lstrip("_"): field_of(record, name) for name in names}
    return construct(frame, record.info, Arguments((), old | changes))


def check_value(
    frame: Frame, form: Form, value: Value, subject: Subject, outer: NameEnv | None = None
) -> Binding:
    """Match one value against a form, and return the sizes that this binds."""
    matcher = Matcher(frame, outer)
    matcher.match(form, value, subject)
    _finish_match(frame, matcher)
    return matcher.names.binding


def _finish_match(frame: Frame, matcher: Matcher) -> None:
    """Solve for the size names, then check each callable and protocol that was matched."""
    matcher.names.binding.finish()
    for obligation in matcher.obligations:
        form, value, subject = obligation
        if isinstance(form, CallableForm):
            check_obligation(frame, obligation, matcher.names.binding)
            continue
        for name in form.info.protocol_members:
            wanted = member(frame, ClassValue(form.info), name)
            is_property = _is_property(form.info, name)
            if isinstance(wanted, TypedFunction) and wanted.is_method and not is_property:
                found = member(frame, value, name) if isinstance(value, Record) else UNKNOWN
                found = value if name == "__call__" else found
                check_obligation(frame, Obligation(without_self(wanted), found, subject), Binding())


def _is_property(info: TypeInfo, name: str) -> bool:
    node = info[name].node
    return bool(getattr(node.func if isinstance(node, Decorator) else node, "is_property", False))


def check_obligation(frame: Frame, obligation: Obligation, binding: Binding) -> None:
    """Call a function as its `Callable` type allows, and bind the names only in its result."""
    form, value, subject = obligation
    assert isinstance(form, CallableForm)
    if not patterns_in(form):
        return
    required = [p for p in form.parameters if p.kind.is_required()]
    # A layer of fixed width is a valid `"b i" -> "b o"`, so retry with unknown sizes.
    for exact in (True, False):
        names = NameEnv(Binding(binding), lambda _, exact=exact: exact, 2 if exact else None)  # type: ignore[misc]
        positional = tuple(instantiate(p.form, names) for p in required if p.kind.is_positional())
        keywords = {p.name or "": instantiate(p.form, names) for p in required if p.kind.is_named()}
        try:
            with frame.isolated() as found:
                result = call(frame, value, Arguments(positional, keywords))
        except UndecidedError:
            return
        except ShapeError as error:
            if exact:
                continue
            raise ShapeError(f"{subject} does not fit. {error.message}", error.hint) from None
        if not (exact and found.errors):
            break
    frame.findings.merge(found)
    label = subject.name[0].lower() + subject.name[1:]
    subject = Subject(f"The result of {label}", subject.owner)
    solved = check_value(frame, form.result, result, subject, names)
    invented = {*symbols_of(names.binding.sizes.values())} - {*symbols_of(binding.sizes.values())}
    for name, size in solved.sizes.items():
        if name not in names.binding.sizes and invented.isdisjoint(symbols_of([size])):
            binding.sizes[name] = size
