"""Applies an op's shape rule by calling the op on tensors without data, as the builder does.

If something about an argument is unknown, the op is tried on several concrete arguments. The
results are joined, and there is an error only if every trial fails.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from attrs import evolve

import tfdsl
from tfdsl.core.dtypes import AnyDType, Bool, Complex64, Float32, Int32, as_dtype
from tfdsl.core.ir.nodes import Node
from tfdsl.core.ir.ops import PARAMETER
from tfdsl.core.kinds import Value as ValueKind
from tfdsl.core.tensor import Tensor, new_tensor
from tfdsl.mypy.adapter.fullnames import KEY
from tfdsl.mypy.domain.joins import join_all
from tfdsl.mypy.domain.values import (
    ANY_BOOL,
    ANY_DTYPE,
    ANY_FLOAT,
    UNKNOWN,
    Arguments,
    Array,
    FixedSeq,
    Function,
    Predicate,
    Record,
    SymbolicSeq,
    UnionValue,
    Value,
    non_none,
)
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.matching import has_leading_axis, leading_axes
from tfdsl.shapes.errors import DTypeError, RuleError, SuspectError, UndecidedError
from tfdsl.shapes.relations import static_checking
from tfdsl.shapes.sizes import Expr, unknown_size
from tfdsl.shapes.symbolic import public_size

# An open shape is tried with up to `_RANKS` more axes, and up to `_ALL_RANKS` before an error.
_RANKS, _ALL_RANKS = 4, 12
_MAX_GUESSES = 32
_USUAL_DTYPES: tuple[AnyDType, ...] = (Float32, Int32, Bool, Complex64)
_CONSTANTS = (int, float, complex, str, bytes, type, type(None), type(...))


class _TooAbstractError(Exception):
    pass


_AnyFloat = type("float", (float,), {"__repr__": lambda self: "operand"})


class _Trial(NamedTuple):
    # How many axes to put before each open shape.
    ranks: Mapping[Array, int] = {}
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
        value = non_none(value)
        if isinstance(value, Array):
            self.arrays.append(value)
            lead = leading_axes(self._trial.ranks.get(value, 0))
            shape = (*lead, *self._state.shape(value.shape))
            return new_tensor(Node(PARAMETER), shape, self._dtype(value.dtype), ValueKind)
        if isinstance(value, Expr):
            return public_size(self._state.size(value))
        if isinstance(value, type) or value is ANY_DTYPE:
            return self._dtype(None if value is ANY_DTYPE else as_dtype(value))
        if isinstance(value, _CONSTANTS):
            return value
        if isinstance(value, FixedSeq):
            return (list if value.mutable else tuple)(map(self.concretize, value.items))
        if isinstance(value, slice):
            return slice(*map(self.concretize, (value.start, value.stop, value.step)))
        if isinstance(value, SymbolicSeq) and isinstance(value.item, Array):
            self.lists.append(value)
            return [self.concretize(value.item)] * self._trial.copies
        if isinstance(value, Record) and value.info.fullname == KEY:
            return _key()
        self.scalars += 1
        if value is ANY_BOOL or isinstance(value, Predicate):
            return self._trial.second
        if value is ANY_FLOAT:
            # The samples and their ratios all differ, since the size of `arange` depends on them.
            return _AnyFloat(7.5 / self.scalars**2 if self._trial.second else self.scalars / 4)
        raise _TooAbstractError

    def arguments(self, arguments: Arguments) -> tuple[list[Any], dict[str, Any]]:
        positional = list(map(self.concretize, arguments.positional))
        keywords = {name: self.concretize(item) for name, item in arguments.keywords.items()}
        return positional, keywords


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
        try:
            result = self._try(trial)
            if self._survey.lists:
                return _extrapolate(result, self._try(trial._replace(copies=2)), self._survey.lists)
            return result
        except UndecidedError:
            raise _TooAbstractError from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            # Anything but a `RuleError` is a type error, which mypy reports.
            return error

    def _outcomes(
        self, opens: list[Array], top: int
    ) -> dict[tuple[int, ...], list[Value | Exception]]:
        seconds = (False, True) if self._survey.scalars else (False,)
        return {
            ranks: [self._outcome(_Trial(dict(zip(opens, ranks, strict=True)), s)) for s in seconds]
            for ranks in itertools.product(range(top + 1), repeat=len(opens))
        }

    def result(self) -> Value:
        arrays = self._survey.arrays
        opens = [array for array in dict.fromkeys(arrays) if array.open]
        if len(opens) > 2 or sum(not array.shape for array in opens) > 1:
            return UNKNOWN
        usual = max([_RANKS, *(len(array.shape) + 1 for array in arrays)])
        for top in (usual, max(usual, _ALL_RANKS))[: 1 + bool(opens)]:
            outcomes = self._outcomes(opens, top)
            passed = {
                ranks: join_all(results)
                for ranks, found in outcomes.items()
                if (results := [item for item in found if not isinstance(item, Exception)])
            }
            if passed:
                self._report_suspect()
                return _join_ranks(passed, top)
        error = outcomes[(2,) * len(opens)][0]
        if isinstance(error, RuleError):
            raise error
        return UNKNOWN

    def _report_suspect(self) -> None:
        first = self._suspects[0]
        if first is not None and None not in self._suspects:
            self._frame.findings.fail(self._frame.context, first)
        else:
            self._frame.findings.clear(self._frame.context)


def _extrapolate(one: Value, two: Value, lists: list[SymbolicSeq]) -> Value:
    """Extrapolate `stack` or `concat` to a whole list, from its results for one item and two."""
    if len(lists) > 1 or not (isinstance(one, Array) and isinstance(two, Array)):
        return UNKNOWN
    pairs = zip(one.shape, two.shape, strict=True)
    return evolve(one, shape=tuple(a + (b - a) * (lists[0].length - 1) for a, b in pairs))


def _join_ranks(passed: dict[tuple[int, ...], Value], top: int) -> Value:
    """Join the trials' results. If only the highest rank passed, untried ranks could differ."""
    if all(top in ranks for ranks in passed):
        return UNKNOWN
    result = join_all(passed.values())
    return evolve(result, widened=False) if isinstance(result, Array) else result


def apply_rule(frame: Frame, op: Callable[..., Any], arguments: Arguments) -> Value:
    for i, value in enumerate(map(non_none, arguments.positional)):
        if isinstance(value, UnionValue):
            before, after = arguments.positional[:i], arguments.positional[i + 1 :]
            return join_all(
                apply_rule(frame, op, arguments._replace(positional=(*before, option, *after)))
                for option in value.options
            )
    try:
        return UNKNOWN if arguments.more else _OpCall(frame, op, arguments).result()
    except _TooAbstractError:
        return UNKNOWN


def rule(op: Callable[..., Any]) -> Function:
    return Function(lambda frame, arguments: apply_rule(frame, op, arguments), pure=True)


def apply_op(frame: Frame, op: Callable[..., Any], *operands: Value) -> Value:
    return apply_rule(frame, op, Arguments(operands))
