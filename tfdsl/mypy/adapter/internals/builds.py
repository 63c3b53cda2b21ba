"""Runs mypy on texts that need not be on disk: once, or again after each edit."""

from __future__ import annotations

import codecs
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from mypy import build, defaults
from mypy.errors import CompileError
from mypy.find_sources import InvalidSourceList, SourceFinder
from mypy.fscache import FileSystemCache
from mypy.modulefinder import BuildSource, matches_exclude
from mypy.options import Options
from mypy.server.update import FineGrainedBuildManager
from mypy.typestate import type_state
from mypy.util import hash_digest, module_prefix, replace_object_state

from tfdsl.editor.results import Diagnostic, Span

Root = BuildSource
# Modules that import each other may keep asking for each other to be checked again.
_MAX_UPDATES = 4
# How many edits mypy's caches of subtypes are kept for.
_CACHE_LIFE = 10


class BlockedError(Exception):
    """mypy has found an error after which it checks nothing, such as invalid syntax."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        super().__init__("\n".join(each.message for each in diagnostics))
        self.diagnostics = diagnostics

    @property
    def cause(self) -> Diagnostic | None:
        """The error that stopped mypy, which comes among others that it had found by then."""
        errors = [e for e in self.diagnostics if e.severity == "error" and e.span.line > 0]
        return next((e for e in errors if e.code in (None, "syntax")), None)


class Overlay(FileSystemCache):
    """The file system, with some files' texts replaced and some packages hidden."""

    def __init__(self, text_of: Callable[[str], str | None], hides: Callable[[str], bool]) -> None:
        super().__init__()
        self._text_of, self._hides = text_of, hides

    def stat_or_none(self, path: str) -> os.stat_result | None:
        if self._hides(path):
            return None
        found = super().stat_or_none(path)
        # Any regular file can stand for one that is only in memory.
        return os.stat(__file__) if found is None and self._text_of(path) is not None else found

    def listdir(self, path: str) -> list[str]:
        return [name for name in super().listdir(path) if not self._hides(os.path.join(path, name))]

    def exists(self, path: str, real_only: bool = False) -> bool:
        # mypy's parser opens a real file itself.
        if real_only and self._text_of(path) is not None:
            return False
        return super().exists(path, real_only)

    def read(self, path: str) -> bytes:
        text = self._text_of(path)
        if text is None:
            return super().read(path)
        # The mark overrides any `coding` comment.
        return codecs.BOM_UTF8 + text.encode(errors="replace")

    def hash_digest(self, path: str) -> str:
        return hash_digest(self.read(path))


def file_root(path: str, options: Options) -> Root:
    """Name a file's module as mypy does."""
    try:
        module, base = SourceFinder(FileSystemCache(), options).crawl_up(path)
    except InvalidSourceList:
        base, name = os.path.split(path)
        module = os.path.splitext(name)[0]
    return Root(path, module, None, base)


def is_excluded(path: str, options: Options) -> bool:
    return matches_exclude(path, options.exclude, FileSystemCache(), False)


def make_interactive(options: Options) -> None:
    """Set what checking after each edit needs. It then writes no file and runs no other code."""
    options.incremental = options.fine_grained_incremental = options.local_partial_types = True
    options.use_fine_grained_cache = options.cache_fine_grained = False
    options.cache_dir, options.report_dirs = os.devnull, {}
    options.timing_stats = options.line_checking_stats = None
    options.plugins, options.python_executable = [], sys.executable
    options.raise_exceptions = options.ignore_missing_imports = True
    options.warn_unused_configs = options.pdb = False
    use_exact_columns(options)


def use_exact_columns(options: Options) -> None:
    """Use Python's parser. mypy's own gets columns wrong after brackets and in non-ASCII lines."""
    options.native_parser = False
    if options.cache_dir != os.devnull:
        # Either parser would discard the other's cache.
        options.cache_dir = os.path.join(options.cache_dir, "shapes")


def _read_json(lines: Iterable[str]) -> Iterator[Diagnostic]:
    for line in lines:
        if not line.startswith("{"):
            # A message with no place in a file, such as one on the settings.
            severity = "note" if ": note:" in line else "error"
            yield Diagnostic(Span("", -1, -1, -1, -1), line, severity=severity)
            continue
        item = json.loads(line)
        span = Span(*(item[key] for key in ("file", "line", "column", "end_line", "end_column")))
        hints = item["hint"].split("\n") if item["hint"] else ()
        notes = tuple(Diagnostic(span, hint, severity="note") for hint in hints)
        yield Diagnostic(span, item["message"], item["code"], item["severity"], notes)


def _diagnostic(path: str, info: Any) -> Diagnostic:
    span = Span(path, info.line, info.column, info.end_line, info.end_column)
    code = info.code.code if info.code else None
    return Diagnostic(span, info.message, code, info.severity, scope=info.local_ctx)


class Build:
    """One run of mypy, which can be updated if its options were made interactive."""

    def __init__(self, roots: list[Root], options: Options, files: Overlay) -> None:
        sys.setrecursionlimit(defaults.RECURSION_LIMIT)
        given, options = options, Options()
        replace_object_state(options, given, copy_dict=True)
        # Messages that mypy gives out by itself then come as data.
        options.output = "json"
        flushed: list[str] = []
        files.flush()
        try:
            result = build.build(
                roots, options, None, lambda _, lines, __: flushed.extend(lines), files
            )
        except CompileError:
            raise BlockedError(list(_read_json(flushed))) from None
        self._manager: Any = result.manager
        self._graph, self._files = result.graph, files
        self._manager.metastore.close()
        self.plugins: list[object] = list(self._manager.plugin._plugins)
        self._flushed = list(_read_json(flushed))
        self._roots = {root.module for root in roots}
        # The daemon forgets all messages whenever it turns to another module.
        self._saved: dict[str, tuple[Any, ...]] = {}
        for state in self._graph.values():
            self._save_messages(state.xpath)
        # The modules to check again, with their paths.
        self.stale: dict[str, str] = {}
        self._updates, self._edits = Counter[str](), 0
        if options.fine_grained_incremental:
            self._daemon = FineGrainedBuildManager(result)
            self._daemon.flush_cache()

    def paths(self) -> dict[str, str]:
        return {name: state.xpath for name, state in self._graph.items()}

    def imports(self, name: str) -> set[str]:
        state = self._graph.get(name)
        return {*state.dependencies, *state.suppressed} if state else set()

    def begin_edit(self, roots: Iterable[Root]) -> None:
        """Forget what is known of the file system, and note the modules that are new."""
        self._files.flush()
        self._manager.find_module_cache.clear()
        self._daemon.flush_cache()
        self._updates.clear()
        self._edits += 1
        if self._edits % _CACHE_LIFE == 0:
            # These gain entries for the new type variables of each edit, and never drop any.
            type_state.reset_all_subtype_caches()
        for root in roots:
            if root.module not in self._roots and root.path:
                self._roots.add(root.module)
                self.stale[root.module] = root.path

    def update(self, name: str, is_followed: Callable[[str], bool]) -> set[str]:
        """Check a stale module again, or remove it if it is gone. Return those that have changed.

        mypy rechecks only the affected functions of other modules, and tells no plugin. So if
        such a module `is_followed`, it becomes stale.
        """
        daemon, changed = self._daemon, set()
        pending = {name: self.stale[name]}
        while pending:
            module = next(iter(pending))
            daemon.processed_targets.clear()
            is_imported = module not in self._roots
            rest, (done, path), blockers = daemon.update_module(
                module, pending.pop(module), False, is_imported
            )
            if blockers is not None:
                daemon.flush_cache()
                raise BlockedError(list(_read_json(blockers)))
            self._manager.ast_cache.pop(done, None)
            self._save_messages(path)
            self.stale.pop(done, None)
            self._updates[done] += 1
            changed.add(done)
            pending = {key: value for key, value in (dict(rest) | pending).items() if key != done}
            for target in daemon.processed_targets[1:]:
                other = module_prefix(self._graph, target)
                if other and is_followed(other) and self._updates[other] < _MAX_UPDATES:
                    self.stale[other] = self._graph[other].xpath
        daemon.previous_targets_with_errors.clear()
        if name not in self._graph:
            self._roots.discard(name)
        if name not in changed:
            self.stale.pop(name, None)
        return changed

    def _save_messages(self, path: str) -> None:
        errors = self._manager.errors
        self._saved[path] = (
            list(errors.error_info_map.get(path, ())),
            errors.ignored_lines.get(path, {}),
            errors.skipped_lines.get(path, set()),
            {line: list(codes) for line, codes in errors.used_ignored_lines[path].items()},
        )

    def restore_messages(self, paths: Iterable[str]) -> None:
        """Bring back mypy's own messages for these files, without those that were added since."""
        errors = self._manager.errors
        errors.reset()
        for path in paths:
            infos, errors.ignored_lines[path], errors.skipped_lines[path], used = self._saved[path]
            errors.error_info_map[path] = list(infos)
            errors.used_ignored_lines[path].update({n: list(codes) for n, codes in used.items()})

    def diagnostics(self, paths: Collection[str]) -> list[Diagnostic]:
        """Return the messages of these files, each error with its notes wherever they are."""
        errors = self._manager.errors
        notes: dict[object, list[Diagnostic]] = {}
        for path in paths:
            for info in errors.error_info_map.get(path, ()):
                if info.parent_error is not None:
                    notes.setdefault(info.parent_error, []).append(_diagnostic(path, info))
        found: list[Diagnostic] = []
        for path in paths:
            infos = errors.error_info_map.get(path, ())
            shown = [info for info in infos if not (info.hidden or info.parent_error)]
            shown.sort(key=lambda info: (info.line, info.column))
            for info in errors.remove_duplicates(shown):
                own = sorted(notes.get(info, ()), key=lambda note: note.span.path != path)
                new, last = _diagnostic(path, info), found[-1] if found else None
                if last and (last.span, last.severity, new.severity) == (new.span, "error", "note"):
                    found[-1] = last._replace(notes=(*last.notes, new, *own))
                else:
                    found.append(new._replace(notes=tuple(own)))
        return found

    def other_diagnostics(self, paths: Iterable[str]) -> list[Diagnostic]:
        """Return what the first run said of anything but these files, such as stubs."""
        known = set(map(os.path.abspath, paths))
        return [each for each in self._flushed if os.path.abspath(each.span.path) not in known]
