"""Hooks that keep shapes in the types of `td.function(f)`, `td.grad(f)` and similar calls.

That type is all that mypy caches of a decorated function, or of `step = td.function(f)`. mypy drops
shape strings when it solves a type variable, so these hooks restore them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from mypy.nodes import Decorator, TypeAlias, TypeApplication
from mypy.plugin import FunctionContext, MethodContext
from mypy.types import (
    CallableType,
    Instance,
    LiteralType,
    Parameters,
    TupleType,
    Type,
    TypeAliasType,
    TypeTranslator,
    get_proper_type,
)

import tfdsl as td
from tfdsl.mypy.adapter.annotations import classes_in, shape_text
from tfdsl.mypy.adapter.fullnames import COMPILED, QUEUE, TENSOR, fullname
from tfdsl.mypy.adapter.internals import expand_alias
from tfdsl.mypy.domain.forms import read_type

Context = FunctionContext | MethodContext


def _signature(typ: Type) -> CallableType | Parameters | None:
    proper = get_proper_type(typ)
    if isinstance(proper, Instance) and proper.type.fullname == COMPILED:
        proper = get_proper_type(proper.args[0])
    return proper if isinstance(proper, CallableType | Parameters) else None


def _result(typ: Type) -> Type:
    proper = get_proper_type(typ)
    assert isinstance(proper, CallableType | Instance)
    return proper.ret_type if isinstance(proper, CallableType) else proper.args[1]


def _hook(result_of: Callable[[Type, Type, Type], Type]) -> Callable[[Context], Type]:
    """Make a hook. `result_of` takes the types of f's first parameter, f's result and mypy's."""

    def hook(ctx: Context) -> Type:
        default = get_proper_type(ctx.default_return_type)
        given = ctx.arg_types[0][0] if ctx.arg_types and ctx.arg_types[0] else default
        old, new = _signature(given), _signature(default)
        # mypy has solved or renamed a generic function's type variables, and that must be kept.
        if old is None or new is None or old.variables or len(old.arg_types) != len(new.arg_types):
            return default
        result = result_of((*old.arg_types, default)[0], _result(given), _result(default))
        new = new.copy_modified(arg_types=old.arg_types)
        if isinstance(default, Instance):
            return default.copy_modified(args=[new, result])
        assert isinstance(new, CallableType)
        return new.copy_modified(ret_type=result)

    return hook


def _item(pair: Type, index: int, default: Type) -> Type:
    proper = get_proper_type(pair)
    items = proper.items if isinstance(proper, TupleType) else []
    return items[index] if len(items) == 2 else default


def _pair(default: Type, first: Type, second: Type) -> Type:
    proper = get_proper_type(default)
    return proper.copy_modified(items=[first, second]) if isinstance(proper, TupleType) else default


def _gradient(x: Type, y: Type, default: Type) -> Type:
    has_aux = isinstance(get_proper_type(y), TupleType)
    return _pair(default, x, _item(y, 1, _item(default, 1, default))) if has_aux else x


class _PrependAxis(TypeTranslator):
    """Prepends an axis to each tensor's shape string, and drops every other shape string."""

    def __init__(self, axis: str | None) -> None:
        super().__init__()
        self._axis = axis
        self.found: set[str] = set()

    def visit_type_alias_type(self, t: TypeAliasType) -> Type:
        text = shape_text(t)
        if text is None:
            return t if t.is_recursive else expand_alias(t).accept(self)
        base, literal = t.args[0].accept(_PrependAxis(None)), get_proper_type(t.args[1])
        assert isinstance(literal, LiteralType)
        is_tensor = [info.fullname for info in classes_in(base)] == [TENSOR]
        # "?" does not parse, so it means only that the old shape no longer holds.
        self.found.add(text)
        text = f"{self._axis} {text}" if self._axis and is_tensor else "?"
        return t.copy_modified(args=[base, LiteralType(text, literal.fallback)])


_unchanged = _hook(lambda x, y, default: y)


def _vmap(ctx: Context) -> Type:
    signature = get_proper_type(_unchanged(ctx))
    if not isinstance(signature, CallableType):
        return signature
    # The mapped arguments are known only when all of them are mapped.
    is_plain = not any(ctx.args[1:]) and all(kind.is_positional() for kind in signature.arg_kinds)
    return signature.accept(_PrependAxis("mapped" if is_plain else None))


def _joined_shapes(outer: Type, inner: Type, default: Type) -> Type:
    """The type of the derivative of `outer` by `inner`. Only a tensor's shape can be written."""
    text = shape_text(outer) if isinstance(outer, TypeAliasType) else None
    if text is None or [info.fullname for info in classes_in(outer)] != [TENSOR]:
        return default.accept(_PrependAxis(None))
    return inner.accept(_PrependAxis(text)) if text.strip() else inner


def _outline(typ: CallableType) -> tuple[object, set[str]]:
    """Return a signature without its shapes, and its shape strings."""
    typ.accept(strings := _PrependAxis(None))
    parts = [read_type(part, declared=False) for part in (*typ.arg_types, typ.ret_type)]
    return (typ.arg_kinds, parts), strings.found


def decorated_type(node: Decorator) -> Type | None:
    """Return a decorated function's type. A decorator that keeps the signature keeps its shapes."""
    before, after = node.func.type, get_proper_type(node.var.type)
    if isinstance(before, CallableType) and isinstance(after, CallableType):
        (old, old_strings), (new, new_strings) = _outline(before), _outline(after)
        if old == new and new_strings <= old_strings:
            return before
    return after


def _queue(ctx: Context) -> Type:
    """Restore the member types as written in `Queue[...]`, or in an alias of it."""
    default, callee = get_proper_type(ctx.default_return_type), getattr(ctx.context, "callee", None)
    applied, alias = getattr(callee, "analyzed", None), getattr(callee, "node", None)
    written: Sequence[Type] = ()
    if isinstance(applied, TypeApplication):
        if not isinstance(getattr(applied.expr, "node", None), TypeAlias):
            written = applied.types
    elif isinstance(alias, TypeAlias) and not alias.alias_tvars:
        written = getattr(get_proper_type(alias.target), "args", ())
    if isinstance(default, Instance) and len(written) == len(default.args):
        return default.copy_modified(args=list(written))
    return default


HOOKS: dict[str, Callable[[Context], Type]] = {
    QUEUE: _queue,
    fullname(td.checked): _unchanged,
    fullname(td.function): _unchanged,
    fullname(td.remat): _unchanged,
    fullname(type(td.function()).__call__): _unchanged,
    fullname(td.grad): _hook(_gradient),
    fullname(td.value_and_grad): _hook(lambda x, y, default: _pair(default, y, x)),
    fullname(td.custom_gradient): _hook(lambda x, y, default: _item(y, 0, default)),
    fullname(td.jacobian): _hook(lambda x, y, default: _joined_shapes(y, x, default)),
    fullname(td.hessian): _hook(lambda x, y, default: _joined_shapes(x, x, default)),
    fullname(td.vmap): _vmap,
}
