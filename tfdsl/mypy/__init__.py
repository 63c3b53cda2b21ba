"""The mypy plugin's entry point, which only dispatches: `plugins = ["tfdsl.mypy"]`.

As mypy analyzes annotations, `AnnotationReader` stores their shape strings in the types, without
changing mypy's verdicts. Once mypy has checked a module, `Checker` interprets its code on
abstract values, and calls the same shape rules as the builder.
"""

import os
from collections.abc import Callable

from mypy.nodes import MypyFile
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    ClassDefContext,
    FunctionContext,
    MethodContext,
    Plugin,
    ReportConfigContext,
)
from mypy.types import Type

from tfdsl.mypy.adapter.annotations import AnnotationReader, record_dims
from tfdsl.mypy.adapter.fullnames import DIMS_DECORATOR
from tfdsl.mypy.adapter.internals import MARKER_METHOD, PRI_MED, MypyAdapter
from tfdsl.mypy.interpreter.checker import Checker, fingerprint, mentions_raw
from tfdsl.mypy.semantics.type_hooks import HOOKS


def check_as_one_program(options: Options) -> None:
    """Turn the plugin on, and leave it to the caller to ask `ShapePlugin.checker` for results."""
    others = [name for name in options.plugins if name.partition(":")[0] != __name__]
    options.plugins = [*others, f"{__name__}:whole_program"]
    # mypy loads plugins only if it has read a config file, and its workers would each see a part.
    options.config_file, options.num_workers = options.config_file or os.devnull, 0


class ShapePlugin(Plugin):
    is_whole = False

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        # `x = relu(x @ w)` changes the kind of `x`.
        if options.local_partial_types and not options.allow_redefinition_old:
            options.allow_redefinition = True
        self._mypy = MypyAdapter(options)
        self._annotations = AnnotationReader(self._mypy, self.lookup_fully_qualified)
        self.checker = Checker(self._mypy, options, is_whole=self.is_whole)

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        self.checker.program.set_modules(modules, self.lookup_fully_qualified)

    def report_config_data(self, ctx: ReportConfigContext) -> str:
        # mypy's cache has no bodies, so a module whose bodies are needed never matches its entry.
        is_needed = self.checker.keeps(ctx.id, ctx.path)
        return f"{fingerprint()} {ctx.is_check}" if is_needed else fingerprint()

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        is_needed = mentions_raw(file, has_body=self.is_whole)
        return [(PRI_MED, "tfdsl.raw", -1)] if is_needed else []

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        return self._annotations.hook(fullname)

    def get_class_decorator_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        return record_dims if fullname == DIMS_DECORATOR else None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        self._mypy.capture_checker()
        return HOOKS.get(fullname)

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        self._mypy.capture_checker()
        return self._recheck if fullname == MARKER_METHOD else HOOKS.get(fullname)

    def get_attribute_hook(self, fullname: str) -> None:
        self._mypy.capture_checker()

    def _recheck(self, ctx: MethodContext) -> Type:
        if due := self._mypy.rechecked(ctx.context):
            self.checker.check(*due)
        return ctx.default_return_type

    def get_additional_indirect_deps(self, file: MypyFile) -> set[str]:
        """Check shapes. mypy calls this after it checks a module and before it prints errors."""
        return self.checker.check(file)


def plugin(version: str) -> type[Plugin]:
    return ShapePlugin


class _WholeProgramPlugin(ShapePlugin):
    is_whole = True


def whole_program(version: str) -> type[Plugin]:
    return _WholeProgramPlugin
