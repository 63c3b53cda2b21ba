"""Preserves shape strings in mypy's types, which would otherwise drop them.

`Annotated[F32, "b n"]` becomes `Shaped[F32, Literal["b n"]]`, an alias of plain `F32`. mypy caches
the alias and notices when it changes, but type-checks it as `F32`.
"""

from collections.abc import Callable, Iterator

from mypy import nodes
from mypy.nodes import CallExpr, Expression, IndexExpr, OpExpr, Statement, SymbolTableNode, TypeInfo
from mypy.plugin import AnalyzeTypeContext, ClassDefContext
from mypy.types import (
    ANNOTATED_TYPE_NAMES,
    AnyType,
    Instance,
    LiteralType,
    RawExpressionType,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeVarType,
    UnionType,
    get_proper_type,
)

from tfdsl.core.annotations.comments import is_surely_shape, misplaced_shape, parses
from tfdsl.core.annotations.forms import DIMS
from tfdsl.mypy.adapter.findings import SHAPE
from tfdsl.mypy.adapter.fullnames import DTYPES, SHAPED, SIZE, STACKED, TENSOR
from tfdsl.mypy.adapter.internals import MypyAdapter, expand_alias
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.grammar import parse, parse_arguments, parse_names, parse_size, parse_stacked
from tfdsl.shapes.sizes import Symbol

NDARRAY = "numpy.ndarray"
LIBRARY = ("builtins.", "typing.", "collections.", "_collections_abc.")

_SCALARS = {f"builtins.{name}" for name in ("bool", "int", "float", "complex", "str", "bytes")}
_RECORD_DECORATORS = {"dataclasses.dataclass", "attrs.define", "attrs.frozen", "attrs.mutable"}
_DTYPE_NAMES = {dtype.__name__: name for name, dtype in DTYPES.items()}


def shape_text(typ: TypeAliasType) -> str | None:
    """Return the shape string of a `Shaped` alias, or None for any other alias."""
    if typ.alias is None or typ.alias.fullname != SHAPED:
        return None
    literal = get_proper_type(typ.args[1])
    return str(literal.value) if isinstance(literal, LiteralType) else None


def is_size(typ: Type) -> bool:
    seen = set()
    while isinstance(typ, TypeAliasType) and typ.alias is not None and typ not in seen:
        if typ.alias.fullname == SIZE:
            return True
        seen.add(typ)
        typ = expand_alias(typ)
    return False


def unstack_type(typ: Type) -> tuple[int, Type]:
    """Return how many `Stacked` without a shape string wrap a type, and what they wrap."""
    depth, inner, seen = 0, typ, set()
    while isinstance(typ, TypeAliasType) and typ.alias and typ not in seen and not shape_text(typ):
        seen.add(typ)
        if typ.alias.fullname == STACKED and typ.args:
            depth, inner = depth + 1, typ.args[0]
        typ = expand_alias(typ)
    return depth, inner


def has_shape_string(typ: Type) -> bool:
    seen = set()
    while isinstance(typ, TypeAliasType) and typ.alias and typ not in seen:
        if shape_text(typ) is not None:
            return True
        seen.add(typ)
        typ = expand_alias(typ)
    return False


def union_members(typ: Type, within: tuple[Type, ...] = ()) -> Iterator[Type]:
    """Yield the members of a union, expanding aliases. Any other type yields itself."""
    proper: object = typ
    if isinstance(proper, UnionType):
        for item in proper.items:
            yield from union_members(item, within)
    elif isinstance(typ, TypeAliasType) and typ.alias and typ not in within and not is_size(typ):
        yield from union_members(expand_alias(typ), (*within, typ))
    else:
        yield typ


def imports_tfdsl(tree: nodes.MypyFile) -> bool:
    for node in tree.imports:
        names = dict(node.ids) if isinstance(node, nodes.Import) else [getattr(node, "id", "")]
        if any(name.partition(".")[0] == "tfdsl" for name in names):
            return True
    return False


def dims_of(info: TypeInfo) -> tuple[Symbol, ...]:
    symbol = info.get(DIMS)
    literal = symbol and get_proper_type(symbol.type)
    return parse_names(str(literal.value)) if isinstance(literal, LiteralType) else ()


def record_dims(ctx: ClassDefContext) -> None:
    """Store `@td.dims` as a class variable, as at run time, so that the daemon sees changes."""
    text = ctx.reason.args[0] if isinstance(ctx.reason, CallExpr) and ctx.reason.args else None
    if not isinstance(text, nodes.StrExpr):
        return
    try:
        parse_names(text.value)
    except ShapeError as error:
        ctx.api.fail(error.message, ctx.reason, code=SHAPE)
        return
    info = ctx.cls.info
    variable = nodes.Var(DIMS, LiteralType(text.value, ctx.api.named_type("builtins.str")))
    variable.info, variable._fullname, variable.is_classvar = info, f"{info.fullname}.{DIMS}", True
    info.names[DIMS] = SymbolTableNode(nodes.MDEF, variable, plugin_generated=True)


def _awaits_dims(info: TypeInfo) -> bool:
    """Whether the class is still being analyzed, and its `@td.dims` is not stored yet."""
    calls = (item.callee for item in info.defn.decorators if isinstance(item, CallExpr))
    return DIMS not in info.names and any(getattr(c, "name", None) == "dims" for c in calls)


def _string_value(typ: Type) -> str | None:
    if isinstance(typ, RawExpressionType):
        return typ.literal_value if isinstance(typ.literal_value, str) else None
    text: str | None = getattr(typ, "original_str_expr", None)
    return text


def classes_in(typ: Type, within: tuple[Type, ...] = ()) -> Iterator[TypeInfo]:
    # Types may not be proper yet, such as `NotRequired[...]` or an invalid alias.
    proper: object = typ
    if isinstance(typ, TypeAliasType) and typ not in within:
        yield from classes_in(expand_alias(typ), (*within, typ))
    elif isinstance(proper, UnionType):
        for item in proper.items:
            yield from classes_in(item, within)
    elif isinstance(proper, TypeVarType):
        yield from classes_in(proper.upper_bound, within)
    elif isinstance(proper, Instance) and proper.type.is_newtype and proper.type.bases:
        yield from classes_in(proper.type.bases[0], within)
    elif isinstance(proper, Instance | TupleType):
        yield (proper if isinstance(proper, Instance) else proper.partial_fallback).type


def annotated_parts(expression: Expression) -> tuple[str, Expression, str] | None:
    """Return the written name, type and string of what may be an `Annotated[T, "..."]`."""
    if isinstance(expression, IndexExpr) and isinstance(expression.index, nodes.TupleExpr):
        base, items = expression.base, expression.index.items
        texts = [item.value for item in items[1:] if isinstance(item, nodes.StrExpr)]
        name = base.name if isinstance(base, nodes.NameExpr) else None
        name = nodes.get_member_expr_fullname(base) if isinstance(base, nodes.MemberExpr) else name
        if name and texts:
            return name, items[0], texts[-1]
    return None


class AnnotationReader:
    def __init__(self, mypy: MypyAdapter, lookup: Callable[[str], SymbolTableNode | None]) -> None:
        self._mypy = mypy
        self._lookup = lookup
        self._statement: Statement | None = None
        # mypy strips `Annotated` from an alias before any hook runs. This maps the line and column
        # of each stripped type in the current statement to its annotation.
        self._stripped: dict[tuple[int, int], tuple[str, str]] = {}

    def hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        """Return the hook for a type name. mypy asks for every name, so this must be fast."""
        mypy = self._mypy
        if mypy.delegating:
            mypy.delegating = False
            return None
        if fullname in ANNOTATED_TYPE_NAMES:
            return self._analyze_annotated
        if mypy.analyzer is None:
            # mypy analyzes `str` first in every module, for `__name__`.
            return mypy.default_analysis if fullname == "builtins.str" else None
        statement = mypy.analyzer.statement
        if statement is not self._statement:
            self._statement, self._stripped = statement, {}
            aliased = None if type(statement) is nodes.FuncDef else _alias_target(statement)
            if isinstance(aliased, IndexExpr | OpExpr) and self._lookup(SHAPED) is not None:
                self._find_stripped(aliased, None)
        if self._stripped:
            symbol = self._lookup(fullname)
            if symbol is None or not isinstance(symbol.node, nodes.Var):
                return self._analyze_stripped
        return None

    def _find_stripped(self, expression: Expression | None, shape: tuple[str, str] | None) -> None:
        parts = None if expression is None else annotated_parts(expression)
        if expression is not None and parts is not None:
            symbol = self._mypy.resolve(parts[0], expression)
            if symbol is not None and symbol.fullname in ANNOTATED_TYPE_NAMES:
                return self._find_stripped(parts[1], shape or (parts[0], parts[2]))
        if isinstance(expression, OpExpr):
            self._find_stripped(expression.left, shape)
            self._find_stripped(expression.right, shape)
        elif isinstance(expression, IndexExpr):
            self._find_stripped(expression.base, shape)
            self._find_stripped(expression.index, None)
        elif isinstance(expression, nodes.TupleExpr | nodes.ListExpr):
            for item in expression.items:
                self._find_stripped(item, None)
        elif isinstance(expression, nodes.NameExpr | nodes.MemberExpr) and shape is not None:
            self._stripped[expression.line, expression.column] = shape
        return None

    def _analyze_annotated(self, ctx: AnalyzeTypeContext) -> Type:
        base = self._mypy.default_analysis(ctx)
        texts = [text for text in map(_string_value, ctx.type.args[1:]) if text is not None]
        return self._attach_shape(ctx, base, ctx.type.name, texts[-1]) if texts else base

    def _analyze_stripped(self, ctx: AnalyzeTypeContext) -> Type:
        shape = self._stripped.get((ctx.type.line, ctx.type.column))
        base = self._mypy.default_analysis(ctx)
        return base if shape is None else self._attach_shape(ctx, base, *shape)

    def _attach_shape(self, ctx: AnalyzeTypeContext, base: Type, written: str, text: str) -> Type:
        symbol = self._lookup(SHAPED)
        if symbol is None or not isinstance(symbol.node, nodes.TypeAlias):
            return base
        # To type checkers, jaxtyping's `Float32` and its siblings are aliases of `Annotated`.
        written = written.rpartition(".")[2]
        try:
            if not self._is_shape_string(ctx, base, written, text):
                return base
        except ShapeError as error:
            ctx.api.fail(error.message, ctx.context, code=SHAPE)
            return base
        tensor = get_proper_type(base)
        if isinstance(tensor, Instance) and tensor.type.is_generic() and not tensor.args:
            # mypy leaves a bare class at the top of an alias without its default type arguments.
            variables = tensor.type.defn.type_vars
            missing = AnyType(TypeOfAny.from_omitted_generics)
            defaults = [v.default if v.has_default() else missing for v in variables]
            base = tensor = tensor.copy_modified(args=defaults)
        dtype = self._lookup(_DTYPE_NAMES[written]) if written in _DTYPE_NAMES else None
        if dtype and isinstance(tensor, Instance) and tensor.type.fullname == TENSOR:
            assert isinstance(dtype.node, TypeInfo)
            base = tensor.copy_modified(args=[tensor.args[0], Instance(dtype.node, [])])
        literal = LiteralType(text, ctx.api.named_type("builtins.str", []))
        return TypeAliasType(symbol.node, [base, literal], ctx.type.line, ctx.type.column)

    def _is_shape_string(
        self, ctx: AnalyzeTypeContext, base: Type, written: str, text: str
    ) -> bool:
        """Whether `text` is a shape string and not a comment. Raise if it is malformed."""
        if any(map(is_size, union_members(base))):
            return bool(parse_size(text))
        depth, member = unstack_type(base)
        if depth:
            return self._is_stacked_string(ctx, member, depth, text)
        uses_tfdsl, has_array = imports_tfdsl(self._mypy.module), False
        for info in classes_in(base):
            if info.fullname == TENSOR:
                return bool(parse(text))
            if info.fullname == NDARRAY:
                has_array = True
                continue
            self._mypy.reread_on_change(ctx, f"{info.fullname}.{DIMS}")
            if _awaits_dims(info):
                return parses(text)
            if dims_of(info):
                return bool(parse_arguments(text, info.name, dims_of(info)))
        if not uses_tfdsl or not parses(text):
            return False
        if written != "Annotated":
            return has_array
        if not is_surely_shape(text):
            return False
        if has_array or any(isinstance(member, TypeVarType) for member in union_members(base)):
            return True
        _reject_misplaced(base, text)
        return False

    def _is_stacked_string(
        self, ctx: AnalyzeTypeContext, member: Type, depth: int, text: str
    ) -> bool:
        info = next(classes_in(member), None)
        if info is not None:
            self._mypy.reread_on_change(ctx, f"{info.fullname}.{DIMS}")
        if info is None or _awaits_dims(info):
            return parses(text)
        dims = () if has_shape_string(member) else dims_of(info)
        return bool(parse_stacked(text, info.name, dims, depth))


def _reject_misplaced(base: Type, text: str) -> None:
    """Raise the builder's error, for types recognizable before their classes are analyzed."""
    infos = list(classes_in(base))
    for info in infos:
        is_generic = info.fullname.startswith(LIBRARY) and info.type_vars
        if is_generic and info.has_base("typing.Iterable"):
            raise misplaced_shape(info.name, text, "container")
        decorators = (d.callee if isinstance(d, CallExpr) else d for d in info.defn.decorators)
        if info.is_named_tuple or _RECORD_DECORATORS & {
            getattr(d, "fullname", "") for d in decorators
        }:
            raise misplaced_shape(info.name, text, "record")
    if infos and all(info.fullname in _SCALARS for info in infos) and len(parse(text).axes) > 1:
        raise misplaced_shape(infos[0].name, text, "other")


def _alias_target(statement: Statement | None) -> Expression | None:
    """Return the expression that a statement may alias, or may apply type arguments in."""
    if isinstance(statement, nodes.TypeAliasStmt):
        body = statement.value.body.body[-1]
        return body.expr if isinstance(body, nodes.ReturnStmt) else None
    if not isinstance(statement, nodes.AssignmentStmt):
        return None
    value = statement.rvalue
    if isinstance(value, CallExpr) and getattr(value.callee, "name", None) == "TypeAliasType":
        return value.args[1] if len(value.args) > 1 else None
    # As in `queue = td.Queue[Annotated[F32, "n"]]()`.
    return value.callee if isinstance(value, CallExpr) else value
