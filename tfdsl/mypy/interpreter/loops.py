"""Interprets loops: iteration by iteration if that is cheap, and otherwise by induction."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from attrs import define

from tfdsl.mypy.domain.joins import Join
from tfdsl.mypy.domain.merges import is_fixpoint, merge, merge_with
from tfdsl.mypy.domain.state import State
from tfdsl.mypy.domain.values import MAX_ITEMS, Array, Identity, Value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.shapes.sizes import Dim, Symbol, is_loose, next_serial, symbols_of

# A `range` of at most this length is unrolled, and so is a longer one that fills a list.
_MAX_UNROLLED = 8
# The most steps for all the iterations of a short loop, and of such a longer one.
_SHORT_STEPS, _LONG_STEPS = 40_000, 10_000
# If a loop has no fixpoint after this many iterations, all that it changes is unknown.
_MAX_ITERATIONS = 8

# Runs the iteration with an index from a state, and returns the state after it, if any. It adds
# to a list each state in which it leaves the loop.
Iteration: TypeAlias = Callable[[State, Dim, list[State]], State | None]


@define
class Loop:
    frame: Frame
    iteration: Iteration
    # Returns a state in which all that the loop may change is unknown.
    forget: Callable[[State], State]
    # How often it runs, or None for a `while` loop, which ends only when an iteration leaves it.
    length: Dim | None = None
    # Whether the iterations differ by more than the state, and whether each item is known.
    indexed: bool = False
    itemized: bool = False

    def run(self, state: State, exits: list[State]) -> State | None:
        """Return the state in which the loop has run out of items."""
        target, length = self.frame.target, self.length
        start, current, steps, heap = 0, state, target.steps, dict(state.heap)
        limit = MAX_ITEMS if length is None else length if isinstance(length, int) else 0
        while start < limit and self._is_worth_unrolling(
            start, target.steps - steps, current, heap
        ):
            count = len(exits)
            after = self.iteration(current.copy(), start, exits)
            if after is None:
                return None
            start, current = start + 1, after
            if length is None and len(exits) > count:
                break
        if length is not None and length == start:
            return current
        return self._summarize(current, start, exits)

    def _is_worth_unrolling(
        self, done: int, steps: int, state: State, heap: dict[Identity, Value]
    ) -> bool:
        count = self.length if isinstance(self.length, int) else done + 1
        if count > MAX_ITEMS:
            return False
        if done == 0 or count <= 2:
            return True
        if self.itemized or count <= _MAX_UNROLLED:
            return steps * count // done <= _SHORT_STEPS
        has_filled = any(state.heap.get(key) is not value for key, value in heap.items())
        return has_filled and steps * count // done <= _LONG_STEPS

    def _summarize(self, state: State, start: int, exits: list[State]) -> State | None:
        """Interpret two iterations exactly, and then one that stands for all the rest."""
        left = None if self.length is None else self.length - start
        since, states = next_serial(), [state]
        ends: list[State | None] = []
        for number in range(2):
            if left is not None and not isinstance(left, int):
                ends.append(states[-1].assuming([(left, number)]))
            elif left == number:
                return states[-1]
            after = self.iteration(states[-1].copy(), start + number, exits)
            if after is None:
                return merge(*ends)
            is_steady = is_fixpoint(states[-1], merge(states[-1], after) or after)
            if is_steady and not self.indexed and (number or after.draws is state.draws):
                return None if left is None else merge(*ends, after)
            states.append(after)
        index = Symbol("i", loose=True).size + start + 2
        if left is not None:
            end, is_linear = self._extrapolate(states[1:], index, start + 1, since, exits)
            if end is not None:
                return merge(end, *ends[:1])
            # The first iteration may be special, as the prompt is in decoding.
            third = (
                self.iteration(states[2].copy(), start + 2, exits)
                if is_linear and left != 2
                else None
            )
            end = (
                third
                and self._extrapolate([states[2], third], index + 1, start + 2, since, exits)[0]
            )
            if end is not None:
                return merge(end, *ends)
        last = self._widen(states[1], states[2], index, exits)
        if left is None:
            return None
        end = merge(*ends, states[2], last)
        if end is not None:
            _name_changed_sizes(end, states, since)
        return end

    def _extrapolate(
        self, states: list[State], index: Dim, done: int, since: int, exits: list[State]
    ) -> tuple[State | None, bool]:
        """Prove by induction that each size grows by a fixed amount, and return the last state.

        `states` are those after `done` iterations and one more. Also return whether any size grew.
        """
        first, second = states
        guesses: list[Dim] = []
        assert self.length is not None

        def after(count: Dim) -> tuple[State, Join]:
            def guess(a: Dim, b: Dim) -> Dim | None:
                if any(symbol.key[1][0] > since for symbol in symbols_of((a, b))):
                    return None
                guesses.append(a + (count - done) * (b - a))
                return guesses[-1]

            join = Join(first, second, extrapolate=guess)
            return merge_with(join, first, second), join

        found_exits: list[State] = []
        returns = len(self.frame.returns)
        with self.frame.isolated() as found:
            actual = self.iteration(after(index)[0], index, found_exits)
        expected, join = after(index + 1)
        if actual is not None and not found.refutations():
            check = Join(expected, actual, covers=join.returned.__contains__)
            if is_fixpoint(expected, merge_with(check, expected, actual)):
                self.frame.findings.merge(found)
                exits += found_exits
                self._check_last(lambda last: after(last)[0])
                return after(self.length)[0], True
        del self.frame.returns[returns:]
        return None, bool(guesses)

    def _check_last(self, before: Callable[[int], State]) -> None:
        """Run the last iteration with its own index, at which a slice may be out of range."""
        if isinstance(self.length, int) and self.indexed and self.length > 3:
            self.iteration(before(self.length - 1), self.length - 1, [])

    def _widen(
        self, state: State, after: State | None, index: Dim, exits: list[State]
    ) -> State | None:
        """Widen `state` until an iteration keeps within it. Return the state after that one."""
        draws, known = (after or state).draws, Counter[Symbol]()
        for number in range(_MAX_ITERATIONS):
            if after is None:
                break
            join = Join(state, after, covers=known.__contains__)
            widened = merge_with(join, state, after)
            # A size that is new in some places, but not in all, no longer ties them together.
            if any(join.returned[s] < known[s] for s, b in join.partners.items() if b != s.size):
                join, known = Join(state, after, covers=lambda symbol: False), Counter()
                widened = merge_with(join, state, after)
            elif number and is_fixpoint(state, widened):
                self._check_last(lambda last, head=state: head.copy())  # type: ignore[misc]
                return after
            state, known = widened, known | join.returned
            if number == _MAX_ITERATIONS - 1:
                state = self.forget(state)
            # One summary stands for many iterations, and so must not meet its own draws.
            state.draws = draws
            after = self.iteration(state.copy(), index, exits)
        return after


def _name_changed_sizes(end: State, starts: list[State], since: int) -> None:
    """Name each size that the loop changes, and mark it as distinct from its initial size."""
    for slot, value in end.values.items():
        found = [value, *(state.values.get(slot) for state in starts[:2])]
        shapes = [array.shape for array in found if isinstance(array, Array) and not array.open]
        for size, first, second in zip(*shapes, strict=False) if len(shapes) == 3 else ():
            symbol = None if isinstance(size, int) or first == second else size.symbol
            if symbol is not None and symbol.name == "_" and symbol.key[1][0] > since:
                is_named = not isinstance(first, int) and first.symbol and str(first) != "_"
                symbol.name = f"{first}_after" if is_named else "after_loop"
                symbol.unlike = () if is_loose(first) or is_loose(second) else (first,)
