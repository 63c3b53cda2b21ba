"""Questions about classes, such as `isinstance`, which decides the branch that a call takes."""

from mypy.nodes import Expression, OpExpr, RefExpr, TupleExpr, TypeInfo

from tfdsl.mypy.adapter.annotations import NDARRAY
from tfdsl.mypy.adapter.fullnames import LIST_OF, TENSOR
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    Array,
    DictValue,
    FixedSeq,
    Record,
    Value,
    is_dim,
    is_float,
    is_untyped,
    options_of,
)
from tfdsl.mypy.semantics.frame import Frame

_HOOKS = ("__new__", "__init_subclass__", "__setattr__", "__getattribute__")


def is_instance(frame: Frame, value: Value, classes: Expression) -> Value:
    """Return whether `value` is an instance of what the expression `classes` names."""
    answers = {_is_any_of(frame, option, classes) for option in options_of(value)}
    answer = answers.pop() if len(answers) == 1 else None
    return ANY_BOOL if answer is None else answer


def _is_any_of(frame: Frame, value: Value, classes: Expression) -> bool | None:
    if isinstance(classes, TupleExpr | OpExpr):
        parts = classes.items if isinstance(classes, TupleExpr) else [classes.left, classes.right]
        answers = {_is_any_of(frame, value, part) for part in parts}
        return True if True in answers else None if None in answers else False
    info = classes.node if isinstance(classes, RefExpr) else None
    if not isinstance(info, TypeInfo) or info.is_protocol or is_untyped(value):
        return None
    if isinstance(value, Record):
        may_be = value.info.is_protocol or (not value.exact and info.has_base(value.info.fullname))
        return value.info.has_base(info.fullname) or (None if may_be else False)
    symbol = frame.target.lookup(_class_name(value))
    if symbol is None or not isinstance(symbol.node, TypeInfo):
        return False if value is None and info.fullname != "builtins.object" else None
    # `ListOf`, a subclass of `dict` and an `int` that is given for a `float` all look alike here.
    is_alike = info.fullname == LIST_OF or (
        isinstance(value, DictValue) and info.has_base("typing.Mapping")
    )
    is_alike |= is_float(value) and not isinstance(value, float) and info.fullname == "builtins.int"
    is_abstract = info.fullname.startswith("numbers.")
    return symbol.node.has_base(info.fullname) or (None if is_alike or is_abstract else False)


def _class_name(value: Value) -> str:
    if isinstance(value, Array):
        return NDARRAY if value.host else TENSOR
    if isinstance(value, FixedSeq) and not value.once:
        return "builtins.list" if value.mutable else "builtins.tuple"
    if isinstance(value, DictValue) and value.complete:
        return "builtins.dict"
    if isinstance(value, bool | str):
        return f"builtins.{type(value).__name__}"
    return (
        "builtins.int"
        if is_dim(value)
        else "builtins.float"
        if is_float(value)
        else "builtins.unknown"
    )


def has_hooks(info: TypeInfo) -> bool:
    """Whether a class changes how its instances are made, or how their attributes are kept."""
    own = (
        base
        for base in info.mro
        if not base.fullname.startswith(("builtins.", "typing.", "abc.", "argparse.", "types."))
    )
    symbols = (base.names.get(name) for base in own for name in _HOOKS)
    return (
        any(symbol and not symbol.plugin_generated for symbol in symbols)
        and not info.is_named_tuple
    )
