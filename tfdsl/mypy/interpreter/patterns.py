"""Matches the patterns of a `match` statement."""

from mypy import patterns

from tfdsl.mypy.domain.values import ANY_BOOL, UNKNOWN, FixedSeq, Record, Value
from tfdsl.mypy.interpreter.assignments import assign
from tfdsl.mypy.semantics.calls import member
from tfdsl.mypy.semantics.classes import is_instance
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.operators import compare, conjunction, truth


def match_pattern(frame: Frame, pattern: patterns.Pattern, value: Value) -> Value:
    """Bind a pattern's names, and return whether `value` matches it."""
    if isinstance(pattern, patterns.AsPattern):
        if pattern.name is not None:
            assign(frame, pattern.name, value)
        return pattern.pattern is None or match_pattern(frame, pattern.pattern, value)
    if isinstance(pattern, patterns.ValuePattern):
        return compare(frame, "==", value, frame.evaluate(pattern.expr))
    if isinstance(pattern, patterns.SingletonPattern):
        return compare(frame, "is", value, pattern.value)
    if isinstance(pattern, patterns.OrPattern):
        answers = {
            truth(match_pattern(frame, each, UNKNOWN if _binds(each) else value))[0]
            for each in pattern.patterns
        }
        return True if True in answers else ANY_BOOL if None in answers else False
    if isinstance(pattern, patterns.ClassPattern):
        outcome = is_instance(frame, value, pattern.class_ref)
        owner = value if isinstance(value, Record) and outcome is True else None
        fields = [member(frame, owner, name) if owner else UNKNOWN for name in pattern.keyword_keys]
        parts = [(part, UNKNOWN) for part in pattern.positionals]
        pairs = [*parts, *zip(pattern.keyword_values, fields, strict=True)]
        return conjunction([outcome, *(match_pattern(frame, *pair) for pair in pairs)])
    if isinstance(pattern, patterns.SequencePattern):
        has_star = any(isinstance(part, patterns.StarredPattern) for part in pattern.patterns)
        if isinstance(value, FixedSeq) and not has_star and not value.once:
            if len(value.items) != len(pattern.patterns):
                return False
            items = zip(pattern.patterns, value.items, strict=True)
            return conjunction([match_pattern(frame, *pair) for pair in items])
    for part in _parts(pattern):
        match_pattern(frame, part, UNKNOWN)
    name = getattr(pattern, "capture", None) or getattr(pattern, "rest", None)
    if name is not None:
        assign(frame, name, UNKNOWN)
    return ANY_BOOL


def _parts(pattern: patterns.Pattern) -> list[patterns.Pattern]:
    return [*getattr(pattern, "patterns", ()), *getattr(pattern, "values", ())]


def _binds(pattern: patterns.Pattern) -> bool:
    return not isinstance(pattern, patterns.ValuePattern | patterns.SingletonPattern)
