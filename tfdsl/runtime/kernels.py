"""A kernel is a graph compiled by `tf.function`, for some of its shapes, sizes and scalars."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfdsl.core.dtypes import AnyDType, String
from tfdsl.core.graph import Graph
from tfdsl.core.nodes import user_line
from tfdsl.runtime.errors import RunError
from tfdsl.runtime.loading import tensorflow
from tfdsl.runtime.lowering import Lowering, LoweringError, Path, Target, locate, path_in

_NODE_NAMES = re.compile(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*", re.DOTALL)


class Constant:
    """A Python scalar that is built into a kernel."""

    __slots__ = ("_text", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self._text = repr(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


class Variant(NamedTuple):
    """What a kernel is specialised to. None marks whatever it leaves open."""

    shapes: tuple[tuple[int | None, ...], ...]
    sizes: tuple[int | None, ...]
    constants: tuple[Constant | None, ...]


def device_scalar(value: Any, dtype: AnyDType) -> Any:
    return tensorflow().constant(np.array(value, dtype.type), dtype.name)


class Kernel:
    def __init__(self, graph: Graph, variant: Variant, *, xla: bool) -> None:
        tf = self._tf = tensorflow()
        self._xla = xla
        if xla and any(dtype is String for dtype, _ in graph.arguments):
            raise RunError(f"{user_line()}: {_not_for_xla('it has no String tensors')}")
        target = Target(tf, xla)
        self._checks = target.checks
        # Which of the graph's arguments and sizes it must be given.
        self.arguments = [i for i, constant in enumerate(variant.constants) if constant is None]
        self.sizes = [i for i, size in enumerate(variant.sizes) if size is None]

        def body(*inputs: Any) -> list[Any]:
            given = iter(inputs)
            arguments = [
                next(given) if constant is None else device_scalar(constant.value, dtype)
                for constant, (dtype, _) in zip(variant.constants, graph.arguments, strict=True)
            ]
            sizes = [next(given) if size is None else size for size in variant.sizes]
            outputs, failure = Lowering(target, graph).lower(arguments, sizes)
            self._can_fail = failure is not None
            return [*outputs, failure] if self._can_fail else outputs

        specs = [
            tf.TensorSpec(variant.shapes[i], graph.arguments[i][0].name) for i in self.arguments
        ]
        specs += [tf.TensorSpec((), tf.int32)] * len(self.sizes)
        try:
            function = tf.function(body, autograph=False, jit_compile=xla)
            if xla:
                # What asks for XLA is the op that calls a function, so that op must be inside.
                compiled = function
                function = tf.function(lambda *inputs: compiled(*inputs), autograph=False)
            self._function = function.get_concrete_function(*specs)
        except LoweringError as error:
            raise _run_error(graph, error.path, error.message) from error.__cause__
        self._dtypes = [output.dtype for output in self._function.outputs]

    def __call__(self, inputs: Sequence[Any], graph: Graph) -> Sequence[Any]:
        """Run on the `arguments`, then the `sizes`. Errors name the lines of `graph`."""
        try:
            outputs = self._execute(inputs)
        except self._tf.errors.OpError as error:
            raise self._translate(self._located(error, inputs), graph) from None
        if self._can_fail:
            code, *values = np.asarray(outputs.pop()).tolist()
            if code:
                path, message = self._checks[code - 1]
                raise _run_error(graph, path, message.format(*values))
        return outputs

    def _execute(self, inputs: Sequence[Any], executor: str = "") -> list[Any]:
        # Ten times quicker than calling the function, whose Python layer checks what we know.
        return self._tf.raw_ops.StatefulPartitionedCall(  # type: ignore[no-any-return]
            args=[*inputs, *self._function.captured_inputs],
            Tout=self._dtypes,
            f=self._function,
            executor_type=executor,
        )

    def _located(self, error: Any, inputs: Sequence[Any]) -> Any:
        """The executor that TensorFlow picks for small graphs does not say which node failed.

        The graph is pure, so it can be run again with the one that does.
        """
        if path_in(error.message) is None and not self._xla:
            try:
                self._execute(inputs, "DEFAULT")
            except self._tf.errors.OpError as again:
                return again
        return error

    def _translate(self, error: Any, graph: Graph) -> RunError:
        lines = [line.strip() for line in _NODE_NAMES.sub("", error.message).splitlines()]
        message = next((line for line in lines if line), type(error).__name__)
        if self._xla and not isinstance(error, self._tf.errors.ResourceExhaustedError):
            message = _not_for_xla(message)
        path = path_in(error.message)
        if path is None:
            return RunError(f"{user_line()}: {message}")
        return _run_error(graph, path, message)


def _not_for_xla(reason: str) -> str:
    return f'XLA cannot compile this: {reason}\nUse backend="graph" or "auto".'


def _run_error(graph: Graph, path: Path, message: str) -> RunError:
    step, where = locate(graph, path)
    return RunError(f"{where}: {step.op.name} failed: {message}")
