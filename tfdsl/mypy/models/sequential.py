"""The model of `td.nn.Sequential`."""

import tfdsl as td
from tfdsl.mypy.adapter.fullnames import SEQUENTIAL
from tfdsl.mypy.domain.instances import field_of
from tfdsl.mypy.domain.joins import length_of
from tfdsl.mypy.domain.values import (
    UNKNOWN,
    Arguments,
    Array,
    FixedSeq,
    Function,
    Record,
    Seq,
    Value,
    uniform_seq,
)
from tfdsl.mypy.semantics.calls import invoke
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.registry import MODELS, model
from tfdsl.mypy.semantics.sequences import iterate, known_items, subscript
from tfdsl.shapes.errors import RuleError


def _record(frame: Frame, layers: Seq) -> Value:
    symbol = frame.target.lookup(SEQUENTIAL)
    assert symbol is not None
    return Record(symbol.node, fields={"layers": layers}, exact=True)  # type: ignore[arg-type]


def _construct(frame: Frame, arguments: Arguments) -> Value:
    if arguments.more:
        return _record(frame, uniform_seq(UNKNOWN))
    # As at run time, it is an error if no input could pass through. The call decides the rest.
    before, frame.state = frame.state, frame.state.copy()
    frame.handlers += 1
    try:
        with frame.isolated():
            _apply_layers(frame, arguments.positional, Array(open=True))
    finally:
        frame.state = before
        frame.handlers -= 1
    frame.demand()
    return _record(frame, FixedSeq(arguments.positional))


MODELS[SEQUENTIAL] = Function(_construct)


def _apply_layers(frame: Frame, layers: tuple[Value, ...], x: Value) -> Value:
    for position, layer in enumerate(layers):
        try:
            x = invoke(frame, layer, x)
        except RuleError as error:
            error.message = f"In layer [{position}] of Sequential: {error.message}"
            raise
        x = Array(open=True, origin=frame.site) if x is UNKNOWN else x
    return x


def _layers(frame: Frame, sequential: Record) -> Seq:
    return iterate(frame, field_of(sequential, "layers"))


@model(td.nn.Sequential.__call__)
def _call(frame: Frame, self: Record, x: Value) -> Value:
    layers = known_items(_layers(frame, self))
    if layers is None:
        frame.doubt("the input fits this Sequential, since its layers are unknown")
        return Array(open=True)
    return _apply_layers(frame, layers, x)


@model(td.nn.Sequential.__getitem__)
def _getitem(frame: Frame, self: Record, index: Value) -> Value:
    found = subscript(frame, _layers(frame, self), index)
    return _record(frame, found) if isinstance(index, slice) and isinstance(found, Seq) else found


model(td.nn.Sequential.__iter__)(lambda frame, self: _layers(frame, self))
model(td.nn.Sequential.__len__)(lambda frame, self: length_of(_layers(frame, self)))
