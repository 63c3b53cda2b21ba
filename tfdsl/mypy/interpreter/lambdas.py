"""A lambda is followed anew at each call, on the arguments that it is given."""

from __future__ import annotations

from mypy import nodes
from mypy.nodes import ArgKind

from tfdsl.mypy.domain.forms import ANY, CallableForm, Parameter
from tfdsl.mypy.domain.values import UNKNOWN, Arguments, Function, Items, Value
from tfdsl.mypy.semantics.frame import Frame
from tfdsl.mypy.semantics.signatures import pair
from tfdsl.shapes.errors import ShapeError


def lambda_function(home: Frame, e: nodes.LambdaExpr) -> Value:
    defaults = {a.variable: home.evaluate(a.initializer) for a in e.arguments if a.initializer}
    form = CallableForm(tuple(Parameter(a.variable.name, a.kind, ANY) for a in e.arguments), ANY)
    active: list[None] = []

    def follow(frame: Frame, arguments: Arguments) -> Value:
        home.uncalled.pop(e, None)
        if active:
            return UNKNOWN
        given = {name: value for p, name, value in pair(form, arguments) if not p.kind.is_star()}
        rest = arguments.positional[sum(a.kind.is_positional() for a in e.arguments) :]
        for argument in e.arguments:
            variable = argument.variable
            value = given.get(variable.name, defaults.get(variable, UNKNOWN))
            starred = argument.kind == ArgKind.ARG_STAR and rest and not arguments.more
            frame.state.values[variable] = Items(rest) if starred else value
        active.append(None)
        try:
            if frame.target is home.target:
                return frame.evaluate(e.expr())
            # Its lines belong to the module, so an error is the caller's.
            with frame.aside() as found:
                result = frame.evaluate(e.expr())
            for finding in found.errors.values():
                raise ShapeError(finding.message, *finding.notes[:1])
            return result
        finally:
            active.pop()

    def follow_blind() -> None:
        with home.aside() as found:
            follow(home, Arguments())
        home.findings.errors = found.errors | home.findings.errors

    home.uncalled[e] = follow_blind
    return Function(follow)
