"""Records each function that runs during a trace, through Python's profiling hook."""

import gc
import importlib.util
import io
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from tfdsl.core.floats import SymbolicFloat
from tfdsl.core.ir.nodes import is_traced
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees import flatten as trees
from tfdsl.runtime import run
from tfdsl.runtime.backend import internals, loader
from tfdsl.runtime.backend.collector import gc_paused
from tfdsl.runtime.jit.guards.bytecode import ANY_ATTRIBUTE, Access, Use, reads_of
from tfdsl.runtime.jit.guards.checks import MISSING, Guards
from tfdsl.runtime.jit.guards.heap import Heap, nested_code
from tfdsl.runtime.jit.guards.packages import MUTED, SHARED, STATELESS, package_of
from tfdsl.shapes.symbolic import SymbolicSize

# The native modules whose functions read state outside the process.
_IO_MODULES = frozenset(
    ("time", "posix", "nt", "io", "_io", "_socket", "_ssl", "_posixsubprocess", "_uuid", "_pickle")
)
# The functions of those modules that do not affect a trace, and other builtins that do.
_PATH_FUNCTIONS = ("fspath", "_path_normpath", "_path_splitroot_ex")
_PURE = (*_PATH_FUNCTIONS, "sleep", "cpu_count", "text_encoding", "get_terminal_size")
_THREAD_STARTERS = ("start_new_thread", "start_joinable_thread")
_IMPURE = (*_THREAD_STARTERS, "input", "now", "utcnow", "today", "fromfile")


def _reads_external_state(builtin: Any) -> bool:
    owner, name = builtin.__self__, str(builtin.__name__)
    if isinstance(owner, io.IOBase):
        return name.startswith(("read", "getvalue", "peek"))
    if package_of(type(owner).__module__) == "sqlite3":
        return True
    return name in _IMPURE or (builtin.__module__ in _IO_MODULES and name not in _PURE)


def _is_extension(builtin: Any) -> bool:
    package = package_of(builtin.__module__ or type(builtin.__self__).__module__)
    return package not in SHARED and package not in STATELESS


def _holds_stale_tracer(value: Any) -> bool:
    """Whether `value` holds a tracer of a finished trace, which no later trace can use."""
    held = value if type(value) in (list, tuple) else [value]
    return any(type(x) is Tensor and is_traced(x._node) for x in held)


class Recorder:
    def __init__(self) -> None:
        self.guards = Guards()
        # Whether the code may have noticed that a symbolic size or float is not an int or a float.
        self.tests_number_types = False
        self._heap = Heap(self.guards)
        self._followed: set[FrameType] = set()
        # The code that has run, and what is nested in it. The keys are ids.
        self._known: dict[int, CodeType] = {}
        self._started: set[tuple[int, int]] = set()
        self._imports: set[str] = set()
        # Nothing is followed until this frame returns, or until its call to `print` returns.
        self._muted: FrameType | None = None
        self._is_printing = False

    def start(self, roots: Iterable[tuple[str, Any]]) -> None:
        for label, root in roots:
            self._heap.visit(label, root)
        self._heap.process_pending()

    def finish(self) -> None:
        self._heap.finish()
        # Drop the guards on scratch attributes, which the body writes before it reads them.
        self.guards.drop(lambda before, now: before is not now and _holds_stale_tracer(before))

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._muted is not None:
            if frame is self._muted and (event == "return" or self._is_printing):
                self._muted, self._is_printing = None, False
                self._visit_imports()
        elif event == "call":
            self._enter(frame)
        elif event == "return":
            self._followed.discard(frame)
        elif event == "c_call":
            self._call_builtin(frame, argument)

    def _call_builtin(self, frame: FrameType, builtin: Any) -> None:
        if builtin is print:
            self._muted, self._is_printing = frame, True
        elif _reads_external_state(builtin):
            name = f"{builtin.__module__}.{builtin.__name__}" if builtin.__module__ else None
            self.guards.mark_unguarded(f"it calls {name or builtin.__qualname__}")
        elif frame not in self._followed:
            return
        elif builtin in (getattr, hasattr, vars):
            # If a local variable holds the object, its value is available only now.
            for access in reads_of(frame.f_code).accesses:
                if access.scope == "local" and access.steps[-1][0] == ANY_ATTRIBUTE:
                    self._follow(frame, access._replace(scope="parameter"))
            self._heap.process_pending()
        elif builtin is globals:
            names = frame.f_globals
            self.guards.value("globals()", names.__len__)
            for name in [name for name in names if not name.startswith("__")]:
                self._heap.visit(name, self._heap.entry(name, names, names, name, Use.READ))
            self._heap.process_pending()
        elif _is_extension(builtin):
            # Native code can read any attribute of its arguments, as pydantic's serializer does.
            for name, value in frame.f_locals.items():
                if self._heap.has(value):
                    self._heap.attribute(name, value, "__dict__", Use.READ)
            self._heap.process_pending()

    def _enter(self, frame: FrameType) -> None:
        code, names = frame.f_code, frame.f_globals
        package = package_of(names.get("__name__"))
        is_called_by_user = frame.f_back in self._followed
        if package == "tfdsl":
            if any(names is vars(module) for module in (loader, internals, run)):
                self._muted = frame
            elif code in trees.TRAVERSAL_CODE and self._heap.has(tree := frame.f_locals["tree"]):
                for name in trees.field_names(type(tree)) or ():
                    self._heap.attribute(type(tree).__name__, tree, name, Use.READ)
                self._heap.process_pending()
        elif package in MUTED or self._is_output(frame):
            self._muted = frame
            if package == "tensorflow" and (is_called_by_user or code.co_name == "__array__"):
                self.guards.mark_unguarded("it uses TensorFlow directly")
            elif is_called_by_user and code.co_name in ("isEnabledFor", "getEffectiveLevel"):
                self.guards.value("a logger's level", frame.f_locals["self"].getEffectiveLevel)
        elif package in STATELESS or code.co_filename.startswith("<@beartype"):
            return
        elif package not in SHARED or is_called_by_user or self._heap.has_code(code):
            self._followed.add(frame)
            self._guard_frame(frame)

    @staticmethod
    def _is_output(frame: FrameType) -> bool:
        is_method = frame.f_code.co_name in ("write", "flush")
        return is_method and isinstance(frame.f_locals.get("self"), io.IOBase)

    def _guard_frame(self, frame: FrameType) -> None:
        code, heap, reads = frame.f_code, self._heap, reads_of(frame.f_code)
        is_first = (id(code), id(frame.f_globals)) not in self._started
        if is_first:
            self._started.add((id(code), id(frame.f_globals)))
            if code.co_freevars and id(code) not in self._known and not heap.has_code(code):
                # Native code has called a closure that no guarded value leads to.
                for holder in gc.get_referrers(code):
                    heap.visit(code.co_name, holder if type(holder) is FunctionType else None)
                heap.process_pending()
            self._known.update((id(nested), nested) for nested in nested_code(code))
            if code.co_name.startswith("__"):
                heap.guard_any_attribute(code.co_name, Use.READ)
            home = frame.f_globals.get("__package__")
            self._imports.update(_absolute_name(name, home) for name in reads.imports)
            if "modules" in code.co_names:
                # As in `sys.modules[__name__]`. The whole table would lead to every object.
                self._imports.add(str(frame.f_globals.get("__name__")))
            self._visit_imports()
            is_user_code = package_of(frame.f_globals.get("__name__")) not in SHARED
            self.tests_number_types |= reads.tests_number_types and is_user_code
        heap.guard_function(code)
        for access in reads.accesses:
            if is_first or access.scope in ("parameter", "free"):
                self._follow(frame, access)
        heap.process_pending()

    def _visit_imports(self) -> None:
        for name in self._imports & sys.modules.keys():
            self._imports.remove(name)
            for module in (name, package_of(name)):
                self._heap.visit(module, sys.modules.get(module))
        self._heap.process_pending()

    def _follow(self, frame: FrameType, access: Access) -> None:
        heap, ((name, use), *attributes) = self._heap, access.steps
        values: list[Any] = []
        if access.scope == "global":
            names = frame.f_globals
            values = [heap.entry(name, names, names, name, use)]
            if name not in names:
                values = [heap.entry(name, frame.f_builtins, frame.f_builtins, name, use)]
        elif access.scope == "free":
            values = [*heap.cells(frame.f_code, name, use), frame.f_locals.get(name, MISSING)]
        elif access.scope == "parameter" and (attributes or access.is_type_test):
            values = [frame.f_locals.get(name, MISSING)]
        elif access.scope == "local" and attributes == [(ANY_ATTRIBUTE, Use.READ)]:
            return
        elif access.scope != "parameter":
            for attribute in attributes:
                heap.guard_any_attribute(*attribute)
        heap.process_pending()
        for value in values:
            if access.is_type_test and type(value) in (SymbolicFloat, SymbolicSize):
                self.tests_number_types = True
            if value is not MISSING:
                self._follow_attributes(name, value, attributes)

    def _follow_attributes(self, label: str, value: Any, attributes: list[Any]) -> None:
        """Guard a chain. The owner is known for its first attribute, and for those of modules."""
        left = list(attributes)
        while left and value is not MISSING:
            name, use = left.pop(0)
            if isinstance(value, ModuleType) and package_of(value.__name__) in STATELESS:
                # The package may import a submodule on demand, as for `np.random`.
                getattr(value, name, None)
            value, label = self._heap.attribute(label, value, name, use), f"{label}.{name}"
        if isinstance(value, ModuleType):
            self._heap.visit(label, value)
        for attribute in left:
            self._heap.guard_any_attribute(*attribute)


def _absolute_name(module: str, package: str | None) -> str:
    is_relative = module.startswith(".") and package
    return importlib.util.resolve_name(module, package) if is_relative else module


@contextmanager
def recording(roots: Iterable[tuple[str, Any]]) -> Iterator[Recorder]:
    """Record what this thread reads in the block. `roots` are the block's inputs, with labels."""
    recorder, previous = Recorder(), sys.getprofile()
    recorder.start(roots)
    sys.setprofile(recorder)
    try:
        # A collection runs callbacks and finalizers, which would pass for part of the function.
        with gc_paused():
            yield recorder
    finally:
        is_complete = sys.getprofile() is recorder
        sys.setprofile(previous if callable(previous) else None)
        if not callable(previous) and previous is not None:
            # Before Python 3.12, this hook is how `cProfile` runs.
            previous.enable()
    if not is_complete:
        recorder.guards.mark_unguarded("a profiler was started or stopped while it was traced")
    recorder.finish()
