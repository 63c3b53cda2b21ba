"""Reads mypy's command line and settings, and prints messages in the formats that it offers."""

import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from difflib import get_close_matches
from itertools import groupby
from typing import Any

from mypy import errorcodes, main, util
from mypy.error_formatter import OUTPUT_CHOICES
from mypy.errors import ErrorInfo, Errors
from mypy.modulefinder import BuildSource
from mypy.options import Options

from tfdsl.editor.results import Diagnostic, Span, with_notes


def paths_in(arguments: list[str], program: str) -> list[str]:
    parser, _, _ = main.define_options(program)
    return list(vars(parser.parse_args(arguments))["special-opts:files"])


def read_arguments(
    arguments: list[str], program: str, *, needs_paths: bool
) -> tuple[list[BuildSource], Options]:
    """Parse mypy's arguments. If paths are optional, ignore those in the config file."""
    has_paths = needs_paths or bool(paths_in(arguments, program))
    # With some code to check, mypy does not look for the files that its settings name.
    given = arguments if has_paths else [*arguments, "--", os.devnull]
    sources, options = main.process_options(given, program=program)
    if options.install_types:
        main.fail(f"{program} installs nothing. Run mypy --install-types.", sys.stderr, options)
    return sources if has_paths else [], options


def read_settings(program: str) -> tuple[Options, list[str]]:
    """Return the settings that are valid, and a message for each fault, which names its file."""
    said = io.StringIO()
    try:
        with redirect_stderr(said):
            _, options = read_arguments([], program, needs_paths=False)
    except SystemExit:
        sys.stderr.write(said.getvalue())
        raise
    faults = [" ".join(said.getvalue().split())] if said.getvalue().strip() else []
    # Other plugins may define codes of their own, and they are not loaded.
    knows_all_codes = set(options.plugins) <= {"tfdsl.mypy"}
    known, unknown = errorcodes.error_codes, set()
    for key in ("enable_error_code", "disable_error_code"):
        sections: list[Any] = list(options.per_module_options.values())
        for codes in (getattr(options, key), *(section.get(key, []) for section in sections)):
            unknown |= set(codes) - known.keys()
            codes[:] = [code for code in codes if code in known]
    for code in sorted(unknown) if knows_all_codes else ():
        advice = "".join(f'. Did you mean "{c}"?' for c in get_close_matches(code, known, 1))
        faults.append(f'{options.config_file}: Unknown error code "{code}"{advice}')
    return options, faults


def _info(diagnostic: Diagnostic) -> ErrorInfo:
    span = diagnostic.span
    return ErrorInfo(
        import_ctx=[],
        local_ctx=diagnostic.scope,
        line=span.line,
        column=span.column,
        end_line=span.end_line,
        end_column=span.end_column,
        severity=diagnostic.severity,
        message=diagnostic.message,
        code=errorcodes.error_codes.get(diagnostic.code or ""),
        blocker=False,
        only_once=False,
        module=None,
        target=None,
    )


class Printer:
    def __init__(self, options: Options, lines_of: Callable[[Span], list[str] | None]) -> None:
        self._options, self._lines_of = options, lines_of
        self._formatter = util.FancyFormatter(sys.stdout, sys.stderr, options.hide_error_codes)

    def _format(self, group: list[Diagnostic], output: str | None) -> list[str]:
        """Format messages that are all in one file or cell."""
        span = group[0].span
        if not span.path:
            return [each.message for each in group]
        errors = Errors(self._options, read_source=lambda _: self._lines_of(span))
        errors.set_ignore_prefix(os.getcwd())
        name = span.path if output or span.cell is None else f"{span.path}:cell {span.cell}"
        rendered = errors.render_messages(name, list(map(_info, group)))
        lines = errors.format_messages(name, rendered, OUTPUT_CHOICES.get(output or ""))
        if output and span.cell is not None:
            return [json.dumps(json.loads(line) | {"cell": span.cell}) for line in lines]
        is_pretty = self._options.pretty and not output
        return self._formatter.fit_in_terminal(lines) if is_pretty else lines

    def _lines(self, diagnostics: Sequence[Diagnostic], output: str | None) -> list[str]:
        groups = groupby(with_notes(diagnostics), lambda each: (each.span.path, each.span.cell))
        return [line for _, group in groups for line in self._format(list(group), output)]

    def show(self, diagnostics: Sequence[Diagnostic], *, to_stderr: bool = False) -> None:
        stream = sys.stderr if to_stderr else sys.stdout
        lines = self._lines(diagnostics, self._options.output)
        main.show_messages(lines, stream, self._formatter, self._options)

    def write_junit(self, found: Sequence[Diagnostic], seconds: float, *, blocked: bool) -> None:
        by_file: dict[str | None, list[str]] = {}
        for each in found if self._options.junit_xml else ():
            name = os.path.relpath(each.span.path) if each.span.path else None
            by_file.setdefault(name, []).extend(self._lines([each], None))
        lines = [line for group in by_file.values() for line in group]
        main.maybe_write_junit_xml(seconds, blocked, lines, by_file, self._options)

    def summarize(self, found: Sequence[Diagnostic], sources: int, *, blocked: bool) -> None:
        if not self._options.error_summary or self._options.output:
            return
        paths = [each.span.path for each in found if each.severity == "error"]
        formatter, color = self._formatter, self._options.color_output
        counts = len(paths), len(set(paths)), sources
        print(
            formatter.format_error(*counts, blockers=blocked, use_color=color)
            if paths
            else formatter.format_success(sources, color)
        )
