"""The join of whole states, and changes to the objects in one."""

from functools import reduce

from attrs import evolve
from mypy.nodes import NameExpr

from tfdsl.mypy.domain.joins import Join
from tfdsl.mypy.domain.objects import aliases_of, identity_of
from tfdsl.mypy.domain.state import State
from tfdsl.mypy.domain.values import DictValue, Identity, Object, Record, Seq, Value
from tfdsl.shapes.binding import Binding


def _as_version(identity: Identity, contents: Value) -> Value:
    if isinstance(contents, Object) and contents.identity is not identity:
        contents = evolve(contents)
        contents.identity = identity
    return contents


def merge_with(join: Join, a: State, b: State) -> State:
    values = b.values | a.values
    for slot, value in b.values.items():
        if values[slot] is not value:
            values[slot] = join(values[slot], value)
    heap = b.heap | a.heap
    for identity in heap:
        if not identity.local or (identity in a.heap and identity in b.heap):
            ours, theirs = (state.heap.get(identity, identity.initial) for state in (a, b))
            if ours is not theirs:
                heap[identity] = _as_version(identity, join.contents(ours, theirs))
    names = a.names
    if names is not b.names:
        names = Binding(names)
        others = b.names.sizes
        names.sizes = {n: join.size(s, others[n]) for n, s in names.sizes.items() if n in others}
    return State(
        values,
        heap,
        {symbol: dim for symbol, dim in a.equal.items() if b.equal.get(symbol) == dim},
        tuple(zero for zero in a.zeros if zero in b.zeros),
        names,
        {key: fact for key, fact in a.facts.items() if b.facts.get(key) == fact},
        a.guesses & b.guesses,
        a.draws if a.draws is b.draws else {**b.draws, **a.draws},
    )


def merge(*states: State | None) -> State | None:
    """Join the states where control-flow paths meet. None is an unreachable path."""
    reached = [state for state in states if state is not None]
    return reduce(lambda a, b: merge_with(Join(a, b), a, b), reached) if reached else None


def is_fixpoint(before: State, merged: State) -> bool:
    """Whether merging changed no variable or object that `before` has."""
    if any(merged.values[slot] is not value for slot, value in before.values.items()):
        return False
    return all(
        contents is before.heap.get(identity, contents if identity.local else identity.initial)
        for identity, contents in merged.heap.items()
    )


def register(state: State, created: Seq | DictValue | Record) -> None:
    """Enter an object that has just been created in the heap."""
    identity = identity_of(created)
    identity.local = True
    state.heap[identity] = created


def store(state: State, target: Seq | DictValue | Record, contents: Value) -> None:
    """Replace what an object contains. An object that may be the same one may change likewise."""
    identity = identity_of(target)
    state.heap[identity] = _as_version(identity, contents)
    for other in aliases_of(identity):
        if other in state.heap or not other.local:
            old = state.heap.get(other, other.initial)
            state.heap[other] = _as_version(other, Join().contents(old, contents))
    if state.facts:
        # Only a test of a plain variable's own value is sure to outlast a mutation.
        kept = (item for item in state.facts.items() if isinstance(item[1].test, NameExpr))
        state.facts = dict(kept)
