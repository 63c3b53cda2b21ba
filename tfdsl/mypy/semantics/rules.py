"""Applies an op's shape rule by calling the op on tensors without data, as the builder does.

If something about an argument is unknown, the op is tried on several concrete arguments. The
results are joined. There is an error if every trial fails, and a doubt if only some do.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from attrs import evolve

import tfdsl
from tfdsl.core.dtypes import AnyDType, Bool, Complex64, Float32, Int32, as_dtype
from tfdsl.core.ir.nodes import Node
from tfdsl.core.ir.ops import PARAMETER
from tfdsl.core.kinds import Value as ValueKind
from tfdsl.core.tensor import Tensor, new_tensor
from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.objects import reachable
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    ANY_DTYPE,
    MAX_ITEMS,
    UNKNOWN,
    Arguments,
    Array,
    FixedSeq,
    Function,
    Lead,
    Predicate,
    Record,
    SymbolicSeq,
    UnionValue,
    Value,
    is_float,
    is_untyped,
    mark_integer,
    non_none,
    options_of,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.keys import draw, is_key
from tfdsl.mypy.semantics.matching import has_leading_axis, leading_axes
from tfdsl.shapes.errors import DTypeError, RuleError, ShapeError, SuspectError, UndecidedError
from tfdsl.shapes.relations import static_checking
from tfdsl.shapes.sizes import Dim, Expr, Shape, symbols_of, unknown_size
from tfdsl.shapes.symbolic import public_size
from tfdsl.shapes.text import show, show_all

# An open shape is tried with up to `_RANKS` more axes, and up to `_ALL_RANKS` before an error.
_RANKS, _ALL_RANKS = 4, 12
_MAX_GUESSES = 32
_USUAL_DTYPES: tuple[AnyDType, ...] = (Float32, Int32, Bool, Complex64)
_SOME_INDEX, _OTHER_INDEX = unknown_size(), unknown_size()
_CONSTANTS = (int, float, complex, str, bytes, type, type(None), type(...))


class _TooAbstractError(Exception):
    pass


@cache
def _leading_axes(which: int, rank: int) -> Shape:
    axes = leading_axes(rank)
    for symbol in symbols_of(axes):
        symbol.origin = None
    return axes


_AnyFloat = type("float", (float,), {"__repr__": lambda self: "operand"})


class _Trial(NamedTuple):
    # How many axes to put before each open shape.
    ranks: Mapping[Lead, int] = {}
    # Which of two sample values to use for each unknown float or bool.
    second: bool = False
    # How many items to give a list of unknown length.
    copies: int = 1


class _Concretizer:
    """Builds the concrete arguments for one trial, and records what it had to guess."""

    def __init__(self, frame: Frame, trial: _Trial, guesses: tuple[AnyDType, ...] = ()) -> None:
        self._state = frame.state
        self._trial = trial
        self._guesses = guesses
        self.guessed = 0
        self.scalars = 0
        self.dtypes: list[AnyDType] = []
        self.arrays: list[Array] = []
        self.lists: list[SymbolicSeq] = []

    def _dtype(self, dtype: AnyDType | None) -> AnyDType:
        if dtype is not None:
            self.dtypes.append(dtype)
            return dtype
        self.guessed += 1
        return self._guesses[self.guessed - 1] if self.guessed <= len(self._guesses) else Float32

    def concretize(self, value: Value) -> Any:
        if isinstance(value, UnionValue):
            value = non_none(value)
            if not isinstance(value, Array | Record):
                raise _TooAbstractError
        if isinstance(value, Array):
            self.arrays.append(value)
            ranks, lead = self._trial.ranks, value.leading() if value.open else None
            extra = _leading_axes(list(ranks).index(lead), ranks[lead]) if lead and ranks else ()
            shape = (*extra, *self._state.shape(value.shape))
            return new_tensor(Node(PARAMETER), shape, self._dtype(value.dtype), ValueKind)
        if isinstance(value, Expr):
            mark_integer(value)
            return public_size(self._state.size(value))
        if isinstance(value, type) or value is ANY_DTYPE:
            return self._dtype(None if value is ANY_DTYPE else as_dtype(value))
        if isinstance(value, _CONSTANTS):
            return value
        is_short = isinstance(value, SymbolicSeq) and value.length in range(MAX_ITEMS + 1)
        if isinstance(value, SymbolicSeq) and isinstance(value.length, int) and is_short:
            value = FixedSeq(tuple(map(value.at, range(value.length))), value.mutable)
        if isinstance(value, FixedSeq):
            return (list if value.mutable else tuple)(map(self.concretize, value.items))
        if isinstance(value, slice):
            return slice(*map(self.concretize, (value.start, value.stop, value.step)))
        if isinstance(value, SymbolicSeq) and isinstance(value.item, Array):
            self.lists.append(value)
            return [self.concretize(item) for item in _samples(value)[: self._trial.copies]]
        if is_key(value):
            bits = value.fields.get("bits")
            is_batch = isinstance(bits, Array) and bits.shape and not bits.open
            return tfdsl.random.Key(self.concretize(bits)) if is_batch else _key()
        self.scalars += 1
        if value is ANY_BOOL or isinstance(value, Predicate):
            return self._trial.second
        if is_float(value):
            # The samples and their ratios all differ, since the size of `arange` depends on them.
            return _AnyFloat(7.5 / self.scalars**2 if self._trial.second else self.scalars / 4)
        raise _TooAbstractError

    def arguments(self, arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
        positional = list(map(self.concretize, arguments.positional))
        keywords = {name: self.concretize(item) for name, item in arguments.keywords.items()}
        return positional, keywords


def _samples(sequence: SymbolicSeq) -> tuple[Value, Value]:
    """Return any two items, the same ones each time."""
    return sequence.at(_SOME_INDEX), sequence.at(_OTHER_INDEX)


@cache
def _key() -> Any:
    return tfdsl.random.key(0)


def _abstract(result: Any, *, guessed: bool) -> Value:
    if isinstance(result, Tensor):
        shape = tuple(unknown_size() if has_leading_axis(size) else size for size in result._shape)
        return Array(shape, None if guessed else result._dtype)
    if isinstance(result, tuple | list):
        items = tuple(_abstract(item, guessed=guessed) for item in result)
        return FixedSeq(items, isinstance(result, list), fields=getattr(result, "_fields", ()))
    return UNKNOWN


class _OpCall:
    """One call of an op on abstract arguments."""

    def __init__(self, frame: Frame, op: Callable[..., Any], arguments: Arguments) -> None:
        self._frame, self._op, self._arguments = frame, op, arguments
        self._survey = _Concretizer(frame, _Trial())
        self._plain = self._survey.arguments(arguments)
        self._suspects: list[SuspectError | None] = []
        # The shape of each trial's result, before its leading axes are forgotten.
        self._shapes: list[Shape | None] = []

    def _guesses(self) -> Iterator[tuple[AnyDType, ...]]:
        candidates = list(dict.fromkeys([*self._survey.dtypes, *_USUAL_DTYPES]))
        count = self._survey.guessed
        yield from ((dtype,) * count for dtype in candidates)
        yield from itertools.islice(itertools.product(candidates, repeat=count), _MAX_GUESSES)

    def _call(self, args: list[Any], kwargs: dict[str, Any]) -> Any:
        try:
            with static_checking():
                result = self._op(*args, **kwargs)
            self._suspects.append(None)
        except SuspectError as error:
            result = self._op(*args, **kwargs)
            self._suspects.append(error)
        self._shapes.append(result._shape if isinstance(result, Tensor) else None)
        return result

    def _try(self, trial: _Trial) -> Value:
        if not self._survey.guessed:
            if trial == _Trial():
                return _abstract(self._call(*self._plain), guessed=False)
            concrete = _Concretizer(self._frame, trial).arguments(self._arguments)
            return _abstract(self._call(*concrete), guessed=False)
        for guesses in self._guesses():
            try:
                concrete = _Concretizer(self._frame, trial, guesses).arguments(self._arguments)
                return _abstract(self._call(*concrete), guessed=True)
            except DTypeError:
                continue
        raise _TooAbstractError

    def _outcome(self, trial: _Trial) -> Value | Exception:
        """Return the result of a trial, or the exception that it raised."""
        doubts = self._frame.target.evidence.doubts
        count = len(doubts)
        try:
            result = self._try(trial)
            if self._survey.lists:
                return _extrapolate(result, self._try(trial._replace(copies=2)), self._survey.lists)
            return result
        except UndecidedError:
            raise _TooAbstractError from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            del doubts[count:]
            # Anything but a `RuleError` is a type error, which mypy reports.
            return error

    def _outcomes(
        self, leads: list[Lead], top: int
    ) -> dict[tuple[int, ...], list[Value | Exception]]:
        seconds = (False, True) if self._survey.scalars else (False,)
        return {
            ranks: [self._outcome(_Trial(dict(zip(leads, ranks, strict=True)), s)) for s in seconds]
            for ranks in itertools.product(range(top + 1), repeat=len(leads))
        }

    def result(self) -> Value:
        arrays = self._survey.arrays
        opens = list({array.leading(): array for array in arrays if array.open}.values())
        if not (opens or self._survey.scalars):
            return self._only_result(self._outcome(_Trial()))
        is_varied = any(
            isinstance(items.item, Array) and items.item.open for items in self._survey.lists
        )
        if len(opens) > 2 or sum(not array.shape for array in opens) > 1 or is_varied:
            raise _TooAbstractError
        usual = max([_RANKS, *(len(array.shape) + 1 for array in arrays)])
        for top in (usual, max(usual, _ALL_RANKS))[: 1 + bool(opens)]:
            self._shapes.clear()
            outcomes = self._outcomes([array.leading() for array in opens], top)
            passed = {
                ranks: join_all(results)
                for ranks, found in outcomes.items()
                if (results := [item for item in found if not isinstance(item, Exception)])
            }
            if passed:
                self._report_suspect()
                has_failed = any(isinstance(x, ShapeError) for xs in outcomes.values() for x in xs)
                if has_failed or any(
                    "..." in claim for claim, _ in self._frame.target.evidence.doubts
                ):
                    self._doubt(opens)
                return self._with_lead(_join_ranks(passed, top), opens)
        return self._only_result(outcomes[(2,) * len(opens)][0])

    def _only_result(self, outcome: Value | Exception) -> Value:
        if isinstance(outcome, DTypeError) and self._frame.repeats_dtype_error(self._survey.arrays):
            return UNKNOWN
        if isinstance(outcome, RuleError):
            raise outcome
        if isinstance(outcome, Exception):
            raise _TooAbstractError
        self._report_suspect()
        if self._frame.target.evidence.doubts and self._survey.arrays:
            shapes = (self._frame.state.shape(array.shape) for array in self._survey.arrays[:3])
            self._frame.explain(f"it is given {show_all(shapes)}")
        return outcome

    def _doubt(self, opens: list[Array]) -> None:
        self._frame.target.evidence.doubts.clear()
        if opens:
            shape = show((*leading_axes(1), *opens[0].shape))
            self._frame.doubt(f"the shape {shape} fits, since its rank is unknown", opens[0].origin)
        else:
            self._frame.doubt("the shapes fit, since they depend on a value that is unknown")

    def _with_lead(self, result: Value, opens: list[Array]) -> Value:
        """Give an open result the leading axes of the operand, if it had them in every trial."""
        if isinstance(result, Array) and result.open and opens:
            result = evolve(result, origin=opens[0].origin)
            extras = {shape and shape[: len(shape) - len(result.shape)] for shape in self._shapes}
            if len(opens) == 1 and all(
                x is not None and x == _leading_axes(0, len(x)) for x in extras
            ):
                result.lead = opens[0].lead if len(extras) > _RANKS else None
        return result

    def _report_suspect(self) -> None:
        first = self._suspects[0]
        if first is not None and None not in self._suspects:
            self._frame.fail(first)
        else:
            self._frame.findings.cleared.add(self._frame.context)


def _extrapolate(one: Value, two: Value, lists: list[SymbolicSeq]) -> Value:
    """Extrapolate `stack` or `concat` to a whole list, from its results for one item and two."""
    if len(lists) > 1 or not (isinstance(one, Array) and isinstance(two, Array)):
        return UNKNOWN
    first, second = ({*symbols_of(getattr(item, "shape", ()))} for item in _samples(lists[0]))

    def size(a: Dim, b: Dim) -> Dim:
        is_varied = a != b and not (first ^ second).isdisjoint(symbols_of((a, b)))
        return unknown_size() if is_varied else a + (b - a) * (lists[0].length - 1)

    return evolve(one, shape=tuple(map(size, one.shape, two.shape)))


def _join_ranks(passed: dict[tuple[int, ...], Value], top: int) -> Value:
    """Join the trials' results. If only the highest rank passed, untried ranks could differ."""
    if all(top in ranks for ranks in passed):
        return UNKNOWN
    return join_all(passed.values())


def _options(value: Value) -> tuple[Value, ...]:
    """Return the values to try for an argument. mypy checks that a tensor is not None."""
    options = options_of(value)
    return (
        options_of(non_none(value))
        if any(isinstance(x, Array | Record) for x in options)
        else options
    )


def apply_rule(frame: Frame, op: Callable[..., Any], arguments: Arguments) -> Value:
    given = [*arguments.positional, *arguments.keywords.values()]
    if any(isinstance(value, UnionValue) for value in given):
        count, results = len(arguments.positional), []
        for values in itertools.product(*map(_options, given)):
            keywords = dict(zip(arguments.keywords, values[count:], strict=True))
            results.append(
                apply_rule(frame, op, Arguments(values[:count], keywords, arguments.more))
            )
        return join_all(results)
    frame.demand()
    # A setting of unknown type may be a tuple, so it is a size only inside one.
    if not (arguments.more or any(map(is_untyped, given))):
        with suppress(_TooAbstractError):
            return _OpCall(frame, op, arguments).result()
    arrays = (value for value in reachable(*given) if isinstance(value, Array))
    origin = next((array.origin for array in arrays if array.origin), None)
    frame.doubt("the shapes fit, since too little is known of the arguments", origin)
    return UNKNOWN


def rule(op: Callable[..., Any]) -> Function:
    def call(frame: Frame, arguments: Arguments) -> Value:
        result = apply_rule(frame, op, arguments)
        for value in (*arguments.positional[:1], arguments.keywords.get("key")):
            draw(frame, value, result if op.__name__ in tfdsl.random.__all__ else None)
        return result

    return Function(call)


def apply_op(frame: Frame, op: Callable[..., Any], *operands: Value) -> Value:
    return apply_rule(frame, op, Arguments(operands))
