"""Tracks how each random key was derived, and reports a second draw from one."""

from collections.abc import Hashable
from typing import TypeGuard

from attrs import evolve

from tfdsl.core.dtypes import Int64
from tfdsl.mypy.adapter.findings import KEY_REUSE, Finding
from tfdsl.mypy.adapter.fullnames import KEY
from tfdsl.mypy.domain.objects import reachable
from tfdsl.mypy.domain.state import Draw
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Array,
    DictValue,
    FixedSeq,
    Record,
    Value,
    is_dim,
    non_none,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.shapes.sizes import Shape, unknown_size

_ADVICE = "Give each draw a key of its own, from td.random.split or td.random.fold_in."


def is_key(value: Value) -> TypeGuard[Record]:
    return isinstance(value, Record) and value.info.fullname == KEY


def derive_key(frame: Frame, parent: Value, how: str, number: Value) -> Value:
    """Return the key that `how` makes from `number` and, unless it is None, from `parent`."""
    symbol = frame.target.lookup(KEY)
    if symbol is None or not hasattr(symbol.node, "mro"):
        return UNKNOWN
    known = parent.derivation if is_key(parent) else None
    start = () if parent is None else known or (unknown_size(),)
    derivation = (*start, how, number if is_dim(number) else unknown_size())
    bits: dict[str, Value] = {"bits": Array((), Int64)}
    return Record(symbol.node, fields=bits, derivation=derivation)  # type: ignore[arg-type]


def draw(frame: Frame, key: Value, drawn: Value = None) -> None:
    """Record a draw. `drawn` is its result, if the function is one of `td.random`."""
    key = non_none(key)
    if not is_key(key):
        return
    frame.target.effects += 1
    if key.derivation is not None:
        is_known = isinstance(drawn, Array) and not (drawn.open or frame.target.program.is_strict)
        shape = drawn.shape if isinstance(drawn, Array) and is_known else None
        _use_once(frame, key.derivation, "This key was already drawn from", _ADVICE, shape)


def note_pass(frame: Frame, batches: Value) -> None:
    """Report a loop over shuffled batches that is run again, and so repeats their order."""
    if isinstance(batches, Record) and batches.derivation and frame.loops:
        advice = "Loop over .epoch(number), which shuffles anew for each number."
        derivation = (*batches.derivation, frame.context)
        _use_once(frame, derivation, "These batches were already read in this order", advice)


def _use_once(
    frame: Frame,
    derivation: tuple[Hashable, ...],
    message: str,
    advice: str,
    shape: Shape | None = None,
) -> None:
    frames = list(frame.stack())[::-1]
    sites, state = tuple(each.site for each in frames), frame.state
    draws = state.draws.get(derivation, ())
    # Samples of different shapes are correlated but not equal, which only a strict check reports.
    clashes = (d for d in draws if None in (shape, d.shape) or shape == d.shape or sites == d.sites)
    earlier = next((clash.sites for clash in clashes), None)
    if earlier is None:
        state.draws = {**state.draws, derivation: (*draws, Draw(sites, shape))}
        return
    # Report where the two draws part, which is where the key was passed twice.
    pairs = enumerate(zip(sites, earlier, strict=False))
    depth = next((i for i, (ours, theirs) in pairs if ours != theirs), None)
    if depth is None:
        depth = max((i for i, each in enumerate(frames) if each.loops), default=0)
        where = "in an earlier iteration" if frames[depth].loops else "in an earlier call"
    else:
        where = f"on line {earlier[depth].context.line}"
    frame.findings.add(Finding(KEY_REUSE, f"{message} {where}", sites[depth], (advice,)))


def with_new_keys(value: Value) -> Value:
    """Return a tree like `value`, whose keys are unrelated to any seen so far."""
    if is_key(value):
        return evolve(value, derivation=(unknown_size(),))
    if not any(map(is_key, reachable(value))):
        return value
    if isinstance(value, FixedSeq):
        return evolve(value, items=tuple(map(with_new_keys, value.items)))
    if isinstance(value, DictValue):
        return evolve(value, entries={k: with_new_keys(v) for k, v in value.entries.items()})
    if isinstance(value, Record):
        return evolve(value, fields={k: with_new_keys(v) for k, v in value.fields.items()})
    return value
