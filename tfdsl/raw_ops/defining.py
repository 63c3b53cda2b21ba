"""`pure_op` and `build_op`, which wrap a TensorFlow op as a typed function, given a signature."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any, TypeVar

from tfdsl.core.annotations.forms import ContainerForm, Form, PlainForm, TensorForm, check_resolved
from tfdsl.core.annotations.matching import Matcher
from tfdsl.core.annotations.namespaces import mentioned_locals, signature_of
from tfdsl.core.boundary import caller_frame
from tfdsl.core.ir.effects import ControlNode
from tfdsl.core.listof import ListOf
from tfdsl.core.signatures import Signature
from tfdsl.core.tensor import AnyTensor
from tfdsl.core.trees.flatten import flatten
from tfdsl.effects.building import group
from tfdsl.ops.declared import conform
from tfdsl.raw_ops.calls import build_call, pack_outputs
from tfdsl.raw_ops.definitions import Definition, definition
from tfdsl.raw_ops.quantized import BY_NAME
from tfdsl.shapes.binding import Subject

F = TypeVar("F", bound=Callable[..., Any])


def _assign_inputs(op: Definition, values: Sequence[Any]) -> Sequence[Any]:
    """Return one value for each input. If the counts differ, assign the leaves in order."""
    lists = [i for i, arg in enumerate(op.inputs) if arg.is_list]
    if len(values) == len(op.inputs) and all(isinstance(values[i], list | tuple) for i in lists):
        return values
    leaves = flatten(values)[0]
    extra = len(leaves) - len(op.inputs)
    if not lists and not extra:
        return leaves
    if len(lists) == 1 and extra >= -1:
        start, end = lists[0], lists[0] + extra + 1
        return [*leaves[:start], leaves[start:end], *leaves[end:]]
    names = ", ".join(arg.name + "[...]" * arg.is_list for arg in op.inputs) or "nothing"
    raise TypeError(
        f"{op.name} takes {names} (got {len(leaves)} tensors in {len(values)} arguments)"
    )


def _leaves(form: Form | None) -> list[Form | None]:
    if isinstance(form, ContainerForm) and not form.repeats:
        return [leaf for item in form.items for leaf in _leaves(item)]
    return [form]


def _result_attributes(op: Definition, result: Form | None) -> dict[str, Any]:
    dtypes = [leaf.dtype if isinstance(leaf, TensorForm) else None for leaf in _leaves(result)]
    found: dict[str, Any] = {}
    if all(dtype in BY_NAME.values() for dtype in dtypes):
        if len(op.outputs) == 1 and (arg := op.outputs[0]).is_list:
            found = {arg.number_attr: len(dtypes), arg.type_list_attr: dtypes}
            found[arg.type_attr] = dtypes[0] if dtypes else None
        elif len(dtypes) == len(op.outputs):
            found = {arg.type_attr: dtype for arg, dtype in zip(op.outputs, dtypes, strict=True)}
    return {name: found[a.key] for name, a in op.settings.items() if a.key in found}


class _ResultPacker:
    """Packs an op's outputs, from left to right, into the structure of the return annotation."""

    def __init__(self, name: str, groups: list[list[AnyTensor]], matcher: Matcher) -> None:
        self._subject = Subject("The result", f' of "{name}"')
        self._groups = [list(tensors) for tensors in groups]
        self._count = sum(map(len, groups))
        self._matcher = matcher

    def _count_error(self) -> TypeError:
        return TypeError(
            f"{self._subject} is annotated for more or fewer than {self._count} tensors"
        )

    def _rest_of_output(self) -> Iterator[None]:
        while self._groups and self._groups[0]:
            count = len(self._groups)
            yield
            if len(self._groups) < count:
                return
        del self._groups[:1]

    def take(self, form: Form) -> Any:
        if isinstance(form, ContainerForm):
            if form.repeats:
                items = [self.take(form.items[0]) for _ in self._rest_of_output()]
            else:
                items = list(map(self.take, form.items))
            if issubclass(form.cls, tuple):
                return ListOf(*items) if issubclass(form.cls, ListOf) else tuple(items)
            return items
        if not isinstance(form, TensorForm):
            raise TypeError(f"{self._subject} must be annotated as tensors, or as a ControlNode")
        if not self._groups or not self._groups[0]:
            raise self._count_error()
        x = self._groups[0].pop(0)
        if not self._groups[0]:
            del self._groups[0]
        self._matcher.match(form._replace(pattern=None), x, self._subject, "return")
        if form.pattern is None:
            return x
        return conform(x, form.pattern, self._matcher.binding, self._subject)

    def take_all(self, form: Form) -> Any:
        result = self.take(form)
        if any(self._groups):
            raise self._count_error()
        return result


def _decorator(op_type: str, fixed: dict[str, Any], *, effect: bool) -> Callable[[F], F]:
    if not isinstance(op_type, str):
        raise TypeError(f'Name the op, as in @td.pure_op("Softsign") (got {op_type!r})')

    def decorate(f: Any) -> Any:
        signature = Signature(f, mentioned_locals(f, caller_frame()))
        parameters = signature_of(f)

        @wraps(f)
        def call(*args: Any, **kwargs: Any) -> Any:
            op = definition(op_type)
            if op.is_effect and not effect:
                raise TypeError(f"{op_type} is an effect, so define it with td.build_op")
            matcher = signature.match_arguments(args, kwargs)
            bound = parameters.bind(*args, **kwargs)
            bound.apply_defaults()
            given = {key: value for key, value in bound.kwargs.items() if value is not None}
            name, result = given.pop("name", None), signature.forms.get("return")
            check_resolved(result)
            attributes = _result_attributes(op, result) | fixed | given
            built = build_call(op, _assign_inputs(op, bound.args), attributes, name, effect=effect)
            if result is None:
                return pack_outputs(op, built)
            if result == PlainForm(ControlNode):
                return built if isinstance(built, ControlNode) else group(built, name=name)
            groups = [] if isinstance(built, ControlNode) else built
            return _ResultPacker(signature.name, groups, matcher).take_all(result)

        return call

    return decorate


def pure_op(op_type: str, /, **attributes: Any) -> Callable[[F], F]:
    """Wrap the TensorFlow op `op_type` as a typed function. The decorated body never runs.

    Positional parameters are the op's inputs. Keyword-only ones are its attributes, or its `name`.
    `attributes` are fixed for all calls. The annotations give the result's shape and dtype, and are
    checked against TensorFlow's own inference.

    >>> @td.pure_op("MatMul", transpose_b=True)
    ... def scores(q: Annotated[F32, "m d"], k: Annotated[F32, "n d"]) -> Annotated[F32, "m n"]: ...
    >>> scores(td.ones((2, 5)), td.ones((3, 5)))
    <Tensor[Build, Float32] "2 3" from MatMul>
    """
    return _decorator(op_type, attributes, effect=False)


def build_op(op_type: str, /, **attributes: Any) -> Callable[[F], F]:
    """`pure_op` for an effect. Each call is a new node, and returns `Value`s or a `ControlNode`.

    >>> @td.build_op("AssignSubVariableOp")
    ... def subtract(v: td.Tensor[td.Ref, td.Int32], amount: I32) -> td.ControlNode: ...
    >>> v = td.variable(td.asarray(10))
    >>> td.run(subtract(v, td.asarray(3)))
    >>> int(v)
    7
    """
    return _decorator(op_type, attributes, effect=True)
