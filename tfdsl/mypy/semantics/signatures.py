"""Functions and variables known only by their types, and the mapping of arguments to parameters."""

import inspect
import pkgutil
from collections.abc import Iterator
from functools import cache

from attrs import evolve
from mypy.nodes import CallExpr, Decorator, FuncDef, FuncItem, OverloadedFuncDef, SymbolNode, Var
from mypy.types import CallableType, Overloaded, get_proper_type

import tfdsl as td
from tfdsl.core.dtypes import ALL_DTYPES
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.domain.forms import (
    ANY,
    ArrayForm,
    CallableForm,
    Parameter,
    SizeForm,
    read_type,
    remembered,
    signature,
)
from tfdsl.mypy.domain.instances import instantiate, variable_form
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    FixedSeq,
    NameEnv,
    TypedFunction,
    Unknown,
    Value,
    options_of,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.matching import may_match
from tfdsl.mypy.semantics.type_hooks import decorated_type

# The decorators under which a call runs the function's body on its arguments, and nothing else.
_TRANSPARENT = {*map(fullname, (td.function, td.checked, td.remat)), "functools.wraps"}
# These are transparent too, if the result cannot be mutated.
_CACHES = {"functools.cache", "functools.lru_cache"}


def typed_function(frame: Frame, node: SymbolNode | None) -> Value:
    """Return a function's abstract value as its callers see it, from its signature."""
    if not isinstance(node, FuncDef | Decorator | OverloadedFuncDef):
        return UNKNOWN
    known = frame.target.program.signatures
    if node not in known:
        is_settable = isinstance(node, OverloadedFuncDef) and node.is_property
        library = frame.target.program.is_library(node.fullname)
        known[node] = _typed_function(node.items[0] if is_settable else node, library)  # type: ignore[union-attr]
    return named_here(frame, known[node])


def named_here(frame: Frame, function: Value) -> Value:
    """Note that the current expression names `function`, which may be called from anywhere."""
    if not isinstance(function, TypedFunction) or function.definition is None or function.library:
        return function
    frame.findings.references[frame.context] = function.definition
    return evolve(function, site=frame.context)


def form_of(function: FuncItem) -> CallableForm:
    """Return a function's own signature. Without annotations, it takes and returns anything."""
    if isinstance(function.type, CallableType):
        typ = function.type
        return remembered(typ, "signature", lambda: signature(typ, typ.ret_type))
    pairs = zip(function.arg_names, function.arg_kinds, strict=True)
    return CallableForm(tuple(Parameter(name, kind, ANY) for name, kind in pairs), ANY)


def decorator_names(node: Decorator) -> list[str]:
    callees = (item.callee if isinstance(item, CallExpr) else item for item in node.decorators)
    return [getattr(callee, "fullname", "") for callee in callees]


def _typed_function(node: FuncDef | Decorator | OverloadedFuncDef, library: bool) -> Value:
    function = node.func if isinstance(node, Decorator) else node
    decorators = decorator_names(node) if isinstance(node, Decorator) else []
    result = form_of(function).result if decorators and isinstance(function, FuncDef) else ANY
    caches = _CACHES if isinstance(result, ArrayForm | SizeForm) else set()
    transparent = (_TRANSPARENT | caches).issuperset(decorators)
    typ = get_proper_type(decorated_type(node) if isinstance(node, Decorator) else node.type)
    forms = [read_type(item) for item in (typ.items if isinstance(typ, Overloaded) else [typ])]
    if isinstance(function, FuncDef) and (node is function or (decorators and transparent)):
        forms = [form_of(function)]
    body = function.impl if isinstance(function, OverloadedFuncDef) else function
    info = function.info or None
    name = node.name if info is None else f"{info.name}.{node.name}"
    if info is not None and info.name.startswith("_") and info.fullname.startswith("tfdsl."):
        name = info.name.lstrip("_").lower()
    is_abstract = getattr(function, "abstract_status", 0) or (info is not None and info.is_protocol)
    callables = tuple(form for form in forms if isinstance(form, CallableForm))
    if len(callables) < len(forms):
        return UNKNOWN
    return TypedFunction(
        name,
        callables,
        is_method=info is not None and not function.is_static and not function.is_class,
        fresh_sizes=not is_abstract,
        keeps_shapes=node.fullname.startswith("tfdsl."),
        definition=body.func if isinstance(body, Decorator) else body,
        transparent=transparent and not is_abstract and not isinstance(body, Decorator),
        library=library,
        compiled=fullname(td.function) in decorators,
    )


def constant(frame: Frame, variable: Var) -> Value:
    """Return the value of a variable whose assignments are not visible, from its type."""
    known = frame.target.constants
    if variable not in known:
        value = instantiate(variable_form(variable), NameEnv(), variable.name)
        known[variable] = evolve(value, outer=None) if isinstance(value, TypedFunction) else value
    return known[variable]


def map_arguments(
    form: CallableForm, arguments: Arguments, first: int = 1
) -> Iterator[tuple[Parameter, str, Value]]:
    """Yield each argument's parameter, display name and value. mypy has checked the counts."""
    positional, keywords = list(arguments.positional), dict(arguments.keywords)
    for number, parameter in enumerate(form.parameters, first):
        name, kind = parameter.name or f"{number}", parameter.kind
        if kind.is_positional() and positional:
            yield parameter, name, positional.pop(0)
        elif kind.is_star() and kind.is_positional(star=True):
            rest, positional = [*positional, *arguments.more], []
            yield from ((parameter, f"{name}[{i}]", value) for i, value in enumerate(rest))
        elif kind.is_star():
            yield from ((parameter, key, value) for key, value in keywords.items())
        elif name in keywords:
            yield parameter, name, keywords.pop(name)
        elif kind.is_positional() and kind.is_required():
            yield from ((parameter, name, value) for value in arguments.more)


def may_accept(form: CallableForm, arguments: Arguments) -> bool:
    pairs = [(parameter, value) for parameter, _, value in map_arguments(form, arguments)]
    missing = sum(p.kind.is_required() for p in form.parameters) > len(pairs)
    if missing or len(pairs) < len(arguments.positional) + len(arguments.keywords):
        return False
    return all(
        isinstance(value, Unknown) or any(may_match(p.form, option) for option in options_of(value))
        for p, value in pairs
    )


def without_self(method: TypedFunction) -> CallableForm:
    return evolve(method.forms[0], parameters=method.forms[0].parameters[1:])


@cache
def own_defaults(name: str) -> dict[str, Value]:
    """Read the defaults of a function or a class of tfdsl, which mypy's cache does not keep."""
    try:
        parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    except (AttributeError, ImportError, TypeError, ValueError):
        return {}
    values: dict[str, Value] = {}
    for parameter in parameters:
        default = parameter.default
        if type(default) is tuple and all(type(item) is int for item in default):
            values[parameter.name] = FixedSeq(default)
        elif default is None or type(default) in (int, bool, float, str) or default in ALL_DTYPES:
            values[parameter.name] = default
    return values
