"""Creates the `td.raw` function for an op."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from tfdsl.core.boundary import public
from tfdsl.raw_ops.calls import build_call, pack_outputs
from tfdsl.raw_ops.definitions import Definition


def wrapper(op: Definition) -> Callable[..., Any]:
    parameters = [Parameter(arg.name, Parameter.POSITIONAL_OR_KEYWORD) for arg in op.inputs]
    parameters += [
        Parameter(name, Parameter.KEYWORD_ONLY, default=Parameter.empty if a.is_required else ...)
        for name, a in op.settings.items()
    ]
    signature = Signature([*parameters, Parameter("name", Parameter.KEYWORD_ONLY, default=None)])

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            given = dict(signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{op.name}() {error}") from None
        values, name = [given.pop(arg.name) for arg in op.inputs], given.pop("name", None)
        return pack_outputs(op, build_call(op, values, given, name, effect=op.is_effect))

    call.__name__ = call.__qualname__ = op.name
    call.__module__ = "tfdsl.raw"
    sort = "effect" if op.is_effect else "pure op"
    call.__doc__ = f"TensorFlow's {sort} {op.name}. `tf.raw_ops.{op.name}` describes it."
    call.__signature__ = signature  # type: ignore[attr-defined]
    return public(call)
