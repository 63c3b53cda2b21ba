"""Quick fixes. Each is tried on the program, and offered only if it passes the check."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from mypy.nodes import FuncDef

from tfdsl.editor.results import Diagnostic, Document, Edit, Fix, Span, split_lines
from tfdsl.mypy.frontends.inference import Inference
from tfdsl.mypy.frontends.service import Service
from tfdsl.mypy.frontends.signatures import Signature
from tfdsl.mypy.frontends.suggestions import Syntax, suggest

# Each takes as long as an edit.
_MAX_TRIALS = 6


def apply_edits(document: Document, edits: Iterable[Edit]) -> Document:
    if not isinstance(document, str):
        by_cell = ((n, text, [e for e in edits if e.span.cell == n]) for n, text in document)
        return tuple((n, str(apply_edits(text, own)) if own else text) for n, text, own in by_cell)
    lines = split_lines(document)
    for span, text in sorted(edits, key=lambda edit: edit.span[1:3], reverse=True):
        before, after = lines[span.line - 1], lines[span.end_line - 1]
        joined = before[: span.column] + text + after[span.end_column :]
        lines[span.line - 1 : span.end_line] = [joined]
    return "\n".join(lines)


class Fixer:
    """Finds the fixes at one place. `check` gives the service other texts to check in full."""

    def __init__(
        self,
        service: Service,
        documents: Mapping[str, Document],
        check: Callable[[Mapping[str, Document]], None],
        place: Span,
    ) -> None:
        self._service, self._documents, self._check, self._place = service, documents, check, place

    def _errors(self) -> list[Diagnostic]:
        return [each for each in self._service.diagnostics() if each.severity == "error"]

    def _try(self, edits: Iterable[Edit]) -> list[Diagnostic]:
        path = self._place.path
        self._check({**self._documents, path: apply_edits(self._documents[path], list(edits))})
        return self._errors()

    def find(self) -> list[Fix]:
        inference = self._service.inference(self._place.path)
        if inference is None or inference.source.errors:
            return []
        syntax, before = Syntax(inference.source, self._place), self._errors()
        located = ((e, self._service.sources.locate(e.span)) for e in self._service.untranslated)
        here = [(error, span) for error, span in located if span.overlaps(self._place)]
        candidates = [(fix, span) for error, span in here for fix in suggest(syntax, error)]
        # Trials replace the syntax tree, so everything is read from it first.
        signatures = self._signatures(inference, syntax, before)
        found = [fix for fix, span in candidates[:_MAX_TRIALS] if self._removes(fix, span, before)]
        return [*found, *islice(signatures, 1)]

    def _removes(self, fix: Fix, span: Span, before: list[Diagnostic]) -> bool:
        """Whether a fix leaves no error on its line, and no more errors than there were."""
        after = self._try(fix.edits)
        line = span.line + _added_lines(fix.edits, span)
        where = span.path, span.cell, line
        is_left = any((e.span.path, e.span.cell, e.span.line) == where for e in after)
        return not is_left and len(after) <= len(before)

    def _signatures(
        self, inference: Inference, syntax: Syntax, before: list[Diagnostic]
    ) -> Iterator[Fix]:
        function = inference.owner_at(self._place)
        if not isinstance(function, FuncDef):
            return iter(())
        signature, start = Signature(inference, function, syntax), inference.span(function)
        header = range(start.line, start.line + len(signature.header_lines))
        if self._place.line not in header:
            return iter(())
        ways, result = list(signature.parameter_edits()), signature.result_edit("{}")
        title = f"Annotate `{function.name.partition('__earlier')[0]}` from its calls"

        def passes(edits: tuple[Edit, ...]) -> tuple[Edit, ...]:
            edits = (*syntax.add_imports(" ".join(edit.text for edit in edits)), *edits)
            return () if _tally(self._try(edits)) - _tally(before) else edits

        def complete(parameters: tuple[Edit, ...]) -> tuple[Edit, ...]:
            # The body, checked against the new parameters, gives the result in their names.
            partial = passes(parameters)
            trial = self._service.inference(start.path) if partial else None
            if trial is None:
                return ()
            line = start.line + _added_lines(partial, start)
            moved = start._replace(line=line, end_line=line, end_column=10**6)
            same = trial.owner_at(moved)
            assert isinstance(same, FuncDef)
            text = Signature(trial, same, Syntax(trial.source, moved)).result_annotation()
            whole = text and passes((*parameters, Edit(result.span, result.text.format(text))))
            return whole or partial

        return (Fix(title, edits) for edits in map(complete, ways) if edits)


def _added_lines(edits: Iterable[Edit], span: Span) -> int:
    above = (e for e in edits if e.span.cell == span.cell and e.span[1:3] <= span[1:3])
    return sum(edit.text.count("\n") for edit in above)


def _tally(errors: Iterable[Diagnostic]) -> Counter[tuple[str, str | None]]:
    # A signature that is not yet whole lacks annotations, as it did before.
    return Counter((e.span.path, e.code) for e in errors if e.code != "no-untyped-def")
