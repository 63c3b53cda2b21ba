"""Models of making and deriving random keys, and of how loops, branches and batches use them."""

from collections.abc import Callable
from functools import cache, partial

from attrs import evolve

import tfdsl as td
from tfdsl.mypy.adapter.fullnames import fullname
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    Array,
    Function,
    Record,
    SymbolicSeq,
    Value,
    is_dim,
    non_none,
)
from tfdsl.mypy.models import training, transforms  # noqa: F401
from tfdsl.mypy.semantics.calls import call
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.keys import derive_key, is_key, with_new_keys
from tfdsl.mypy.semantics.registry import MODELS, model
from tfdsl.mypy.semantics.rules import apply_op
from tfdsl.shapes.sizes import unknown_size


def _check_one_key(frame: Frame, key: Value) -> None:
    if is_key(key) and key.reshaped:
        apply_op(frame, td.random.split, key)


@model(td.random.key)
def _key(frame: Frame, seed: Value) -> Value:
    if isinstance(seed, Array):
        apply_op(frame, td.random.key, seed)
    # A function that makes its own key is meant to give the same result at each call.
    return derive_key(frame, None, f"key in call {frame.serial}", seed)


@model(td.random.split)
def _split(frame: Frame, key: Value, num: Value) -> Value:
    parent = non_none(key) or UNKNOWN
    _check_one_key(frame, parent)
    if not (is_key(parent) and parent.derivation):
        parent = derive_key(frame, None, "unknown", UNKNOWN)
    at = cache(lambda index: derive_key(frame, parent, "split", index))
    return SymbolicSeq(at, num if is_dim(num) else unknown_size(), indexed=True)


@model(td.random.fold_in)
def _fold_in(frame: Frame, key: Value, data: Value) -> Value:
    parent = non_none(key) or UNKNOWN
    _check_one_key(frame, parent)
    if isinstance(data, Array) and is_key(parent):
        apply_op(frame, td.random.fold_in, parent, data)
    return derive_key(frame, parent, "fold_in", data)


Wrapper = Callable[[Function, Frame, Arguments], Value]


def _wraps_model_of(*targets: Callable[..., object]) -> Callable[[Wrapper], None]:
    def register(wrapper: Wrapper) -> None:
        for name in map(fullname, targets):
            MODELS[name] = Function(partial(wrapper, MODELS[name]))

    return register


@_wraps_model_of(td.scan, td.while_loop)
def _loop(inner: Function, frame: Frame, arguments: Arguments) -> Value:
    """If the body draws, run it again with other keys in the carry, to find a draw that repeats."""
    before = frame.state.draws
    result = inner.call(frame, arguments)
    if frame.state.draws is not before:
        keywords = {name: with_new_keys(value) for name, value in arguments.keywords.items()}
        frame.loops += 1
        try:
            inner.call(frame, Arguments(tuple(map(with_new_keys, arguments.positional)), keywords))
        finally:
            frame.loops -= 1
    return with_new_keys(result)


@_wraps_model_of(td.train.fit)
def _fit(inner: Function, frame: Frame, arguments: Arguments) -> Value:
    """The model returns the first carry for the last, whose keys are other ones."""
    return with_new_keys(inner.call(frame, arguments))


@_wraps_model_of(td.cond)
def _cond(inner: Function, frame: Frame, arguments: Arguments) -> Value:
    """Only one branch runs, so both may draw from one key."""
    before = frame.state.draws
    drawn = dict(before)

    def alone(branch: Value, frame: Frame, operands: Arguments) -> Value:
        frame.state.draws = before
        result = call(frame, branch, operands)
        drawn.update(frame.state.draws)
        return result

    given = list(arguments.positional)
    given[1:3] = [Function(partial(alone, branch)) for branch in given[1:3]]
    result = inner.call(frame, arguments._replace(positional=tuple(given)))
    frame.state.draws = drawn if len(drawn) > len(before) else before
    return result


@_wraps_model_of(td.data.batches)
def _batches(inner: Function, frame: Frame, arguments: Arguments) -> Value:
    batches, key = inner.call(frame, arguments), non_none(arguments.keywords.get("shuffle"))
    is_shuffled = isinstance(batches, Record) and is_key(key)
    return (
        evolve(batches, derivation=(unknown_size(),))
        if isinstance(batches, Record) and is_shuffled
        else batches
    )
