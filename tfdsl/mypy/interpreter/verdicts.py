"""Decides each demand from the checks of all the functions: proved, refuted or unproved.

A function is checked for all sizes. What that leaves open is still proved if every call that the
program makes was followed, since those calls were then checked with their own sizes.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from mypy.nodes import Context

from tfdsl.mypy.adapter.findings import UNKNOWN_SHAPE, Call, Finding, Report, Site

# The most calls that are shown as leading to one error, each with those that it made in turn.
_MAX_TRACES = 3
_ADVICE = "Annotate where it comes from, or declare its shape with td.ensure_shape."


class Counts(NamedTuple):
    proved: int
    unproved: int
    refuted: int

    def __str__(self) -> str:
        refuted = f", {self.refuted} refuted" if self.refuted else ""
        demands = "demand" if self.proved == 1 else "demands"
        return f"Shapes: {self.proved} {demands} proved, {self.unproved} left to run time{refuted}"


class Verdict(NamedTuple):
    finding: Finding
    # The calls that lead there, innermost first.
    calls: tuple[Call, ...]
    # The check of a module's function or top level in which it was found.
    owner: Report


class Verdicts(NamedTuple):
    shown: list[Verdict]
    # Counting visits every demand in the program, which an editor has no need of.
    count_demands: Callable[[], Counts]
    # The checks whose results stand, since not every call of their function was followed.
    standing: list[Report]


def with_nested(reports: Iterable[Report]) -> Iterator[Report]:
    for report in reports:
        yield report
        yield from with_nested(report.findings.nested)


def place(site: Site, module: str) -> str:
    """Name a line, as seen from `module`."""
    return f"line {site.context.line}" + ("" if site.module == module else f' of "{site.module}"')


def _standing(reports: list[Report]) -> list[Report]:
    followed_sites = {site for report in reports for site in report.findings.followed_sites}
    followed = {f for r in reports for f in r.findings.followed if f is not r.node}
    nodes = {r.node for r in reports if r.node not in followed or r.has_failed}
    while True:
        standing = [report.findings for report in reports if report.node in nodes]
        escaped: set[object] = {f for found in standing for f in found.escaped}
        named = (item for found in standing for item in found.references.items())
        escaped |= {function for site, function in named if site not in followed_sites}
        new = {report.node for report in reports if report.node in escaped} - nodes
        if not new:
            reached: set[object] = {f for found in standing for f in found.followed}
            # Of those that nothing reaches, the ones that no other such function calls come first.
            rest = [r for r in reports if r.node not in nodes and r.node not in reached]
            called = {f for r in rest for f in r.findings.followed if f is not r.node}
            new = {r.node for r in rest if r.node not in called} or {r.node for r in rest}
        if not new:
            return [report for report in reports if report.node in nodes]
        nodes |= new


def _within(finding: Finding, modules: Collection[str]) -> Finding:
    """Move a finding in a module that is not being reported on to the call that led there."""
    if finding.site.module in modules:
        return finding._replace(calls=tuple(c for c in finding.calls if c.site.module in modules))
    calls = [call for call in finding.calls if call.site.module in modules]
    if not calls:
        return finding
    where = f"This arises on {place(finding.site, calls[-1].site.module)}"
    return finding._replace(
        site=calls[-1].site, calls=tuple(calls[:-1]), notes=(*finding.notes, where)
    )


def _with_advice(doubt: Finding) -> Finding:
    if doubt.notes or doubt.code is not UNKNOWN_SHAPE:
        return doubt
    origin = doubt.origin
    is_elsewhere = origin is not None and origin.context.line not in (doubt.site.context.line, -1)
    lost = (
        f"It is unknown since {place(origin, doubt.site.module)}. "
        if origin and is_elsewhere
        else ""
    )
    return doubt._replace(notes=(lost + _ADVICE,))


def decide(roots: list[Report], modules: Collection[str]) -> Verdicts:
    owners = {report: root for root in roots for report in with_nested([root])}
    standing = _standing(list(owners))
    reached = cache(lambda: {node for report in standing for node in report.findings.demands})
    found: list[tuple[Finding, Report]] = []
    unproved: set[Context] = set()
    is_standing = set(standing)
    for report, owner in owners.items():
        findings = report.findings
        errors = [
            error
            for error in findings.errors.values()
            if report in is_standing or not (error.provisional and error.site.context in reached())
        ]
        errors += [x for node, x in findings.suspects.items() if node not in findings.cleared]
        if report in is_standing:
            unproved |= findings.doubts.keys()
            # What is unproved after an error is its consequence, so it is not shown.
            if not (findings.tainted or findings.refutations()):
                errors += findings.doubts.values()
        found += [(_within(_with_advice(error), modules), owner) for error in errors]
    # One error for a node and one doubt for a line. The one that needs no call is the plainest.
    groups: dict[object, list[tuple[Finding, Report]]] = {}
    for finding, owner in sorted(found, key=lambda pair: bool(pair[0].calls)):
        site = finding.site
        where = (site.module, site.context.line) if finding.code is UNKNOWN_SHAPE else site.context
        if site.module in modules:
            groups.setdefault((where, finding.refutes or finding.code), []).append((finding, owner))
    shown = []
    for (first, owner), *others in groups.values():
        traces = dict.fromkeys([first.calls, *(other.calls for other, _ in others)])
        calls = [
            call
            for trace in list(traces)[: _MAX_TRACES if first.refutes else 1]
            for call in reversed(trace)
        ]
        shown.append(Verdict(first, tuple(dict.fromkeys(calls)) if first.calls else (), owner))
    refuted = {verdict.finding.site.context for verdict in shown if verdict.finding.refutes}
    lines = {
        (v.finding.site.module, v.finding.site.context.line) for v in shown if v.finding.refutes
    }
    shown = [
        v
        for v in shown
        if v.finding.code is not UNKNOWN_SHAPE
        or (v.finding.site.module, v.finding.site.context.line) not in lines
    ]

    def count() -> Counts:
        demands = {
            node
            for report in owners
            for node, module in report.findings.demands.items()
            if module in modules
        }
        return Counts(len(demands - unproved - refuted), len(unproved - refuted), len(refuted))

    return Verdicts(shown, count, standing)
