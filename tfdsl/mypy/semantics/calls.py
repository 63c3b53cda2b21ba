"""Calls of abstract values: typed functions, models, classes and callable records."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve
from mypy.nodes import Decorator, FuncDef, OverloadedFuncDef, TypeInfo, Var

from tfdsl.mypy.domain.forms import (
    CallableForm,
    Form,
    SizeForm,
    UnionForm,
    input_names,
    patterns_in,
)
from tfdsl.mypy.domain.instances import (
    field_names,
    field_of,
    instantiate,
)
from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.meets import meet
from tfdsl.mypy.domain.merges import merge
from tfdsl.mypy.domain.objects import can_change
from tfdsl.mypy.domain.trees import rebuild
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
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
from tfdsl.mypy.semantics.keys import with_new_keys
from tfdsl.mypy.semantics.layers import check_layer_sizes
from tfdsl.mypy.semantics.matching import Matcher, Obligation, shared_names
from tfdsl.mypy.semantics.mutation import attributes_of, mutate
from tfdsl.mypy.semantics.registry import inherited_model
from tfdsl.mypy.semantics.signatures import (
    constant,
    form_of,
    map_arguments,
    may_accept,
    typed_function,
    without_self,
)
from tfdsl.mypy.semantics.unknown import call_by_signature, call_unknown, draw_from_keys
from tfdsl.shapes.binding import Binding, Subject
from tfdsl.shapes.errors import RuleError, ShapeError
from tfdsl.shapes.sizes import Expr, Symbol, symbols_of


def call(frame: Frame, callee: Value, arguments: Arguments) -> Value:
    frame.step()
    callee, state = non_none(callee), frame.state
    if state.heap:
        keywords = {name: state.snapshot(value) for name, value in arguments.keywords.items()}
        positional = tuple(map(state.snapshot, arguments.positional))
        arguments, callee = Arguments(positional, keywords, arguments.more), state.snapshot(callee)
    if isinstance(callee, Function):
        result = callee.call(frame, arguments)
    elif isinstance(callee, TypedFunction):
        result = _call_typed(frame, callee, arguments)
    elif isinstance(callee, ClassValue):
        result = frame.target.program.construct(frame, callee.info, arguments)
    elif isinstance(callee, Record):
        found = inherited_model(callee, "__call__")
        return call(frame, found or member(frame, callee, "__call__"), arguments)
    elif isinstance(callee, UnionValue):
        return _call_each(frame, callee.options, arguments)
    else:
        return UNKNOWN if callee is None else call_unknown(frame, arguments)
    return frame.state.snapshot(result)


def _call_each(frame: Frame, callees: Sequence[Value], arguments: Arguments) -> Value:
    before, results, states = frame.state, [], []
    for callee in callees:
        frame.state = before.copy()
        results.append(call(frame, callee, arguments))
        states.append(frame.state)
    frame.state = merge(*states) or before
    return join_all(results)


def invoke(frame: Frame, callee: Value, *positional: Value) -> Value:
    return call(frame, callee, Arguments(positional))


def member(
    frame: Frame, owner: Record | ClassValue, name: str, start: TypeInfo | None = None
) -> Value:
    """Return an attribute of an instance or class. For `super()`, lookup begins at `start`."""
    if isinstance(owner, Record) and name == "__dict__":
        return attributes_of(owner)
    symbol = (start or owner.info).get(name)
    node, program = symbol.node if symbol else None, frame.target.program
    if node is None:
        return field_of(owner, name) if isinstance(owner, Record) else UNKNOWN
    frame.target.reads |= {node.fullname, f"{owner.info.fullname}.{name}"}
    if isinstance(owner, Record) and name in owner.fields and start is None:
        return owner.fields[name]
    if isinstance(node, Var):
        is_shared = node.is_classvar or isinstance(owner, ClassValue) or owner.exact
        default = program.class_default(frame, owner.info, name) if is_shared else UNKNOWN
        if default is not UNKNOWN:
            return default
        if not isinstance(owner, Record) or node.is_classvar:
            return constant(frame, node)
        value = field_of(owner, name)
        if isinstance(value, Expr) and value.symbol and value.symbol.plain and value.symbol.family:
            default = program.class_default(frame, owner.info, name)
            value.symbol.default = default if type(default) is int else None
        return value
    if isinstance(node, TypeInfo):
        return ClassValue(node)
    function = typed_function(frame, node)
    if not isinstance(function, TypedFunction):
        return UNKNOWN
    assert isinstance(node, FuncDef | Decorator | OverloadedFuncDef)
    if start is None and isinstance(owner, Record) and not (owner.exact or function.library):
        function = _allow_overrides(frame, function, owner.info, name)
    traits = node.func if isinstance(node, Decorator) else node
    if traits.is_class:
        return evolve(function, bound=(ClassValue(owner.info),))
    if traits.is_static or isinstance(owner, ClassValue):
        return function
    bound = evolve(function, bound=(owner,))
    value = invoke(frame, bound) if traits.is_property else bound
    if isinstance(node, Decorator) and node.var.is_settable_property and can_change(owner):
        # This is a `cached_property`, which keeps its first value.
        latest = frame.state.latest(owner)
        assert isinstance(latest, Record)
        mutate(frame, latest, evolve(latest, fields=latest.fields | {name: value}))
    return value


def _allow_overrides(
    frame: Frame, method: TypedFunction, info: TypeInfo, name: str
) -> TypedFunction:
    """Only the signature holds of a method that a subclass overrides."""
    overrides = {
        other
        for other in frame.target.program.methods_named(name)
        if other is not method.definition
        and (info.is_protocol or other.info.has_base(info.fullname))
    }
    frame.findings.escaped |= overrides
    return evolve(method, transparent=False) if overrides else method


def match_arguments(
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
    if arguments.more and any(map(patterns_in, _omitted(form, arguments).values())):
        frame.doubt(f'the arguments{owner} fit, since some are passed with "*" or "**"')
    _finish_match(frame, matcher)
    return matcher.names


def _omitted(form: CallableForm, arguments: Arguments) -> dict[str, Form]:
    given = {name for _, name, _ in map_arguments(form, arguments)}
    return {
        p.name: p.form
        for p in form.parameters
        if p.name and not (p.name in given or p.kind.is_star())
    }


def with_defaults(
    frame: Frame, function: TypedFunction, form: CallableForm, arguments: Arguments
) -> Arguments:
    if arguments.more or len(arguments.positional) >= len(form.parameters):
        return arguments
    omitted = _omitted(form, arguments)
    defaults = frame.target.program.defaults(frame, function) if omitted else {}
    # A default that cannot be seen is probably None, if it may be.
    keywords = {
        name: defaults.get(name, UNKNOWN)
        for name, part in omitted.items()
        if name in defaults
        or (function.definition and not isinstance(part, UnionForm | CallableForm))
    }
    return arguments._replace(keywords={**arguments.keywords, **keywords})


def _call_typed(frame: Frame, function: TypedFunction, arguments: Arguments) -> Value:
    arguments = arguments._replace(positional=(*function.bound, *arguments.positional))
    # tfdsl's own overloads only widen kinds, and the last one is the general case.
    if len(function.forms) == 1 or function.keeps_shapes:
        return _result(frame, function, function.forms[-1], arguments)
    if function.definition is not None and function.transparent and not function.library:
        own = evolve(function, forms=(form_of(function.definition),), bound=())
        followed = _result(frame, own, own.forms[0], arguments)
    else:
        followed = call_by_signature(frame, function, function.forms[-1], arguments)
    # mypy does not expose which overload it chose, so join the results of the likely ones.
    forms = function.forms if any(map(patterns_in, function.forms)) else ()
    likely = [form for form in forms if may_accept(form, arguments)]
    results = []
    for form in likely:
        try:
            with frame.isolated() as found:
                names = match_arguments(frame, function, form, arguments)
            frame.findings.merge(found)
            results.append(_stated_result(function, form, names))
        except RuleError:
            if len(likely) == 1:
                raise
    return meet(followed, join_all(results))


def _result(
    frame: Frame, function: TypedFunction, form: CallableForm, arguments: Arguments
) -> Value:
    arguments = with_defaults(frame, function, form, arguments)
    try:
        names = match_arguments(frame, function, form, arguments)
    except RuleError:
        # The call is wrong already, so what its body leaves unproved is beside the point.
        if function.definition is not None:
            frame.findings.followed.add(function.definition)
            frame.findings.followed_sites.add(function.site)
        raise
    if function.keeps_shapes:
        if function.definition and function.definition.fullname.startswith("tfdsl.raw"):
            frame.doubt("the arguments of a raw op fit, which only TensorFlow can tell")
        draw_from_keys(frame, form, arguments)
        check_layer_sizes(frame, function, form, arguments, names)
        return rebuild(with_new_keys(_stated_result(function, form, names)))
    is_accounted_for, result = frame.target.program.follow(frame, function, arguments, names)
    if not is_accounted_for:
        call_by_signature(frame, function, form, arguments)
    stated = _stated_result(function, form, names)
    is_callable = isinstance(result, Function | TypedFunction)
    if is_callable and isinstance(stated, TypedFunction) and patterns_in(stated.forms[0]):
        return _with_signature(result, stated)
    return meet(result, stated)


def _with_signature(function: Value, stated: TypedFunction) -> Function:
    """Return `function`, whose calls must also fit the `Callable` that it was returned as."""

    def checked(frame: Frame, arguments: Arguments) -> Value:
        names = match_arguments(frame, stated, stated.forms[0], arguments)
        return meet(
            call(frame, function, arguments), _stated_result(stated, stated.forms[0], names)
        )

    return Function(checked, getattr(function, "closure", None))


def _stated_result(function: TypedFunction, form: CallableForm, names: NameEnv) -> Value:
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


def replace_fields(frame: Frame, record: Value, /, **changes: Value) -> Value:
    """Model `attrs.evolve` and its equivalents, which call the constructor again."""
    record = non_none(record)
    if not isinstance(record, Record) or (names := field_names(record.info)) is None:
        return UNKNOWN
    old = {name.lstrip("_"): field_of(record, name) for name in names}
    return call(frame, ClassValue(record.info), Arguments((), old | changes))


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
        # This call is only imagined, so it must leave no trace in the state.
        before, frame.state = frame.state, frame.state.copy()
        try:
            with frame.isolated() as found:
                result = call(frame, value, Arguments(positional, keywords))
        except ShapeError as error:
            if exact:
                continue
            raise ShapeError(f"{subject} does not fit. {error.message}", error.hint) from None
        finally:
            frame.state = before
        if not (exact and found.refutations()):
            break
    frame.findings.merge(found)
    label = subject.name[0].lower() + subject.name[1:]
    subject = Subject(f"The result of {label}", subject.owner)
    solved = check_value(frame, form.result, result, subject, names)
    invented = {*symbols_of(names.binding.sizes.values())} - {*symbols_of(binding.sizes.values())}
    for name, size in solved.sizes.items():
        if name not in names.binding.sizes and invented.isdisjoint(symbols_of([size])):
            binding.sizes[name] = size
