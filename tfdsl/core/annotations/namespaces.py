"""Evaluates postponed and lazy annotations. A name that cannot be found becomes `Unresolved`."""

from __future__ import annotations

import ast
import gc
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from importlib.util import resolve_name
from types import FrameType, FunctionType
from typing import Any, ForwardRef

from typing_extensions import Format, Unpack, get_annotations, is_typeddict

from tfdsl.core.trees.flatten import field_names

LOCALS = "__tfdsl_locals__"

_ABSENT: Any = object()
_ANNOTATION_PACKAGES = ("tfdsl", "numpy", "collections", "builtins")


class Unresolved(type):
    """A placeholder for a missing name, so that the rest of its annotation can be evaluated."""

    _cause: str
    _arguments: Any

    def __getitem__(cls, arguments: Any) -> Unresolved:
        return unresolved(cls.__name__, cls._cause, arguments)

    def __getattr__(cls, name: str) -> Unresolved:
        if name.startswith("_"):
            raise AttributeError(name)
        return unresolved(name, cls._cause)

    def __call__(cls, *args: Any, **kwargs: Any) -> Unresolved:
        return cls

    def __iter__(cls) -> Iterator[Any]:
        yield Unpack[cls]


def unresolved(name: str, cause: str, arguments: Any = None) -> Unresolved:
    return Unresolved(name, (), {"_cause": cause, "_arguments": arguments})


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, which on Python 3.14 would raise for a name that is not defined yet."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def raw_annotations(owner: Any) -> dict[str, Any]:
    """Return a class's own annotations, or a callable's, without evaluating strings."""
    if isinstance(owner, type):
        return get_annotations(owner, format=Format.FORWARDREF)
    signature = signature_of(owner)
    found = {name: p.annotation for name, p in signature.parameters.items()}
    found["return"] = signature.return_annotation
    return {name: hint for name, hint in found.items() if hint is not signature.empty}


def _definition(owner: Any) -> Any:
    """Return the annotated function behind any wrappers, partials and `__call__`."""
    owner = inspect.unwrap(owner) if not isinstance(owner, type) else owner
    if isinstance(owner, partial):
        return _definition(owner.func)
    if inspect.ismethod(owner):
        return _definition(owner.__func__)
    is_named = isinstance(owner, type) or inspect.isroutine(owner)
    call = inspect.getattr_static(type(owner), "__call__", None)
    return _definition(call) if not is_named and isinstance(call, FunctionType) else owner


def _globals_of(definition: Any) -> dict[str, Any]:
    module = sys.modules.get(getattr(definition, "__module__", ""))
    return getattr(definition, "__globals__", None) or getattr(module, "__dict__", {})


def _enclosing_scopes(definition: Any, frame: FrameType | None) -> Iterator[Mapping[str, Any]]:
    """Yield the variables of the enclosing running functions and classes, innermost first."""
    path, globals_ = getattr(definition, "__qualname__", ""), _globals_of(definition)
    generic = {f"<generic parameters of {part}>" for part in path.split(".")}
    while frame is not None:
        module, code = frame.f_globals.get("__name__", "builtins"), frame.f_code
        if frame.f_globals is globals_ or module == getattr(definition, "__module__", None):
            encloses = path.startswith(f"{code.co_qualname}.") or code.co_name in generic
            if (encloses or code.co_name == "<module>") and frame.f_locals is not frame.f_globals:
                yield frame.f_locals
            # Code that is run by `exec` has globals that no module holds.
            if frame.f_globals is not globals_:
                yield frame.f_globals
        frame = frame.f_back


def mentioned_locals(owner: Any, frame: FrameType) -> dict[str, Any]:
    """Save the locals that `owner`'s postponed annotations use, before their frame exits."""
    scopes = list(_enclosing_scopes(_definition(owner), frame))
    if not scopes:
        return {}
    words = set(re.findall(r"\w+", repr(list(raw_annotations(owner).values()))))
    found = {word: scope[word] for scope in reversed(scopes) for word in words if word in scope}
    for cls in found.values():
        is_local = isinstance(cls, type) and "<locals>" in cls.__qualname__
        # A local record without `@td.dims` has not saved its own locals, so save them for it.
        if is_local and (field_names(cls) or is_typeddict(cls)) and LOCALS not in vars(cls):
            setattr(cls, LOCALS, {})
            vars(cls)[LOCALS].update(mentioned_locals(cls, frame))
    return found


@lru_cache(maxsize=64)
def _guarded_imports(source: str) -> dict[str, tuple[str, str | None]]:
    """Map each name imported under `if TYPE_CHECKING` to its module and attribute."""
    found: dict[str, tuple[str, str | None]] = {}
    with suppress(SyntaxError):
        blocks = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.If))
        guarded = (b for b in blocks if ast.unparse(b.test).endswith("TYPE_CHECKING"))
        for node in (statement for block in guarded for statement in block.body):
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                found |= {a.asname or a.name: (module, a.name) for a in node.names}
            elif isinstance(node, ast.Import):
                for alias in node.names:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    found[alias.asname or module] = module, None
    return found


class Namespace:
    """Looks up the names in the annotations of a function, a class or a type alias."""

    def __init__(self, owner: Any, local_names: Mapping[str, Any] = {}) -> None:
        self._definition = definition = _definition(owner)
        self._globals = _globals_of(definition)
        self._locals = {**local_names}
        for each in (*self._outer_definitions(), definition):
            self._locals |= {p.__name__: p for p in _type_parameters(each)}
        if isinstance(owner, type):
            self._locals |= {**vars(owner).get(LOCALS, {}), owner.__name__: owner}
        self._missing: set[str] = set()

    def _outer_definitions(self) -> Iterator[Any]:
        """Yield the enclosing classes and function that are reachable from the module's globals."""
        names: Mapping[str, Any] = self._globals
        for part in getattr(self._definition, "__qualname__", "").split(".")[:-1]:
            if part not in names:
                return
            yield names[part]
            names = getattr(names[part], "__dict__", {})

    def has_new_names(self) -> bool:
        """Whether a name that was missing has been defined since."""
        if not self._missing or self._globals.keys().isdisjoint(self._missing):
            return False
        self._missing.clear()
        return True

    def evaluate(self, source: str | ForwardRef) -> Any:
        text = source if isinstance(source, str) else source.__forward_arg__
        module = sys.modules.get(getattr(source, "__forward_module__", None) or "")
        globals_ = vars(module) if module else self._globals

        def compute(found: dict[str, Any]) -> Any:
            names = self._locals | found
            if sys.version_info >= (3, 14) and isinstance(source, ForwardRef):
                # A `ForwardRef` also holds the variables of its enclosing functions.
                return source.evaluate(globals=globals_, locals=names)
            return eval(f"({text},)[0]" if text.startswith("*") else text.strip(), globals_, names)

        return self._with_missing_names(compute, text)

    def lazy_attribute(self, owner: Any, name: str) -> Any:
        """Evaluate a lazy attribute: a `type` statement's value, or a type parameter's bound."""

        def compute(found: dict[str, Any]) -> Any:
            # Before Python 3.14, the function that computes it is only reachable through `gc`.
            thunks = [f for f in gc.get_referents(owner) if isinstance(f, FunctionType)]
            if not found or not thunks:
                return getattr(owner, name)
            f = thunks[0]
            names = f.__globals__ | found
            return FunctionType(f.__code__, names, None, f.__defaults__, f.__closure__)()

        return self._with_missing_names(compute, owner.__name__)

    def _with_missing_names(self, compute: Callable[[dict[str, Any]], Any], text: str) -> Any:
        found: dict[str, Any] = {}
        while True:
            try:
                return compute(found)
            except NameError as error:
                if not error.name or error.name in found:
                    return unresolved(text, str(error))
                found[error.name] = self._find(error.name)
            except (AttributeError, SyntaxError, TypeError) as error:
                # A module is still being imported, or a class is subscriptable only in its stubs.
                causes = [x._cause for x in found.values() if isinstance(x, Unresolved)]
                return unresolved(text, (*causes, f"{text!r} cannot be evaluated: {error}")[0])

    def _find(self, name: str) -> Any:
        classes = [c for c in (*self._outer_definitions(), self._definition) if isinstance(c, type)]
        running = _enclosing_scopes(self._definition, sys._getframe())
        for scope in (*running, *map(vars, reversed(classes)), *self._private_modules()):
            if name in scope and not inspect.isdatadescriptor(scope[name]):
                return scope[name]
        self._missing.add(name)
        source = "".join(linecache.getlines(self._globals.get("__file__") or "", self._globals))
        if name not in _guarded_imports(source):
            return unresolved(name, f'the name "{name}" is not defined')
        module, attribute = _guarded_imports(source)[name]
        found = self._already_imported(module, attribute)
        if found is _ABSENT or _is_ordinary_class(found):
            return unresolved(attribute or name, f'"{name}" is imported only for type checkers')
        return found

    def _private_modules(self) -> Iterator[dict[str, Any]]:
        """Find a class's defining module, if `__module__` was set to the exporting package."""
        cls = self._definition
        if isinstance(cls, type) and "__path__" in self._globals:
            for name, module in list(sys.modules.items()):
                is_submodule = name.startswith(f"{cls.__module__}.")
                if is_submodule and getattr(module, "__dict__", {}).get(cls.__name__) is cls:
                    yield vars(module)

    def _already_imported(self, module: str, attribute: str | None) -> Any:
        """Look in `sys.modules`, and never import: the program may avoid the import on purpose."""
        with suppress(ImportError):
            module = resolve_name(module, self._globals.get("__package__"))
        found = sys.modules.get(module, _ABSENT)
        return getattr(found, attribute, _ABSENT) if attribute and found is not _ABSENT else found


def _type_parameters(definition: Any) -> tuple[Any, ...]:
    found = getattr(definition, "__type_params__", ())
    return found if isinstance(found, tuple) else ()


def _is_ordinary_class(found: Any) -> bool:
    """Such a class is matched by name, so that no check depends on whether its module is loaded."""
    return (
        type(found) is type
        and field_names(found) is None
        and found.__module__.partition(".")[0] not in _ANNOTATION_PACKAGES
    )
