"""Interprets a lambda's body at each call, with that call's arguments."""

from mypy import nodes
from mypy.nodes import ArgKind

from tfdsl.mypy.domain.forms import ANY, CallableForm, Parameter
from tfdsl.mypy.domain.values import UNKNOWN, Arguments, FixedSeq, Function, Value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.signatures import map_arguments
from tfdsl.shapes.errors import ShapeError


def lambda_function(enclosing: Frame, e: nodes.LambdaExpr) -> Value:
    defaults = {a.variable: enclosing.evaluate(a.initializer) for a in e.arguments if a.initializer}
    form = CallableForm(tuple(Parameter(a.variable.name, a.kind, ANY) for a in e.arguments), ANY)
    active: list[None] = []

    def interpret(frame: Frame, arguments: Arguments) -> Value:
        enclosing.uncalled.pop(e, None)
        if active:
            return UNKNOWN
        given = {
            name: value for p, name, value in map_arguments(form, arguments) if not p.kind.is_star()
        }
        rest = arguments.positional[sum(a.kind.is_positional() for a in e.arguments) :]
        for argument in e.arguments:
            variable = argument.variable
            value = given.get(variable.name, defaults.get(variable, UNKNOWN))
            starred = argument.kind == ArgKind.ARG_STAR and rest and not arguments.more
            frame.state.values[variable] = FixedSeq(rest) if starred else value
        active.append(None)
        try:
            if frame.target is enclosing.target:
                return frame.evaluate(e.expr())
            # The lambda's lines belong to the module's target, so report errors at the caller.
            with frame.isolated() as found:
                result = frame.evaluate(e.expr())
            for finding in found.errors.values():
                raise ShapeError(finding.message, *finding.notes[:1])
            return result
        finally:
            active.pop()

    def interpret_uncalled() -> None:
        with enclosing.isolated() as found:
            interpret(enclosing, Arguments())
        enclosing.findings.errors = found.errors | enclosing.findings.errors

    enclosing.uncalled[e] = interpret_uncalled
    return Function(interpret)
