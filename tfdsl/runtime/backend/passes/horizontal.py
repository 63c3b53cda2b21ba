"""Horizontal fusion: equal elementwise ops on many tensors become one op on a stack of them.

An optimizer's update is the usual case. Each element goes through the same ops as before.
"""

from collections.abc import Hashable, Sequence
from typing import Any

from tfdsl.core.ir.traversal import toposort
from tfdsl.runtime.backend.background import give_way

_ELEMENTWISE = (
    *("AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SelectV2"),
    *("Identity", "Neg", "Abs", "Sign", "Square", "Sqrt", "Rsqrt", "Reciprocal"),
)
# The forms of a row of a stacked argument, and of a tensor that has to be copied into a stack.
_ARGUMENT, _COPIED = -1, -2

# One tensor for each row of a stack. TensorFlow's tensors are not hashable, but their `ref()` is.
_Rows = tuple[Any, ...]


def _is_elementwise(x: Any) -> bool:
    """Whether `x` is an elementwise function of tensors like itself, and of scalars."""
    op = x.op
    if op.type not in _ELEMENTWISE or op.device or op.control_inputs:
        return False
    return all(
        each.shape.rank == 0
        or (each.dtype == x.dtype and each.shape.as_list() == x.shape.as_list())
        for each in op.inputs
    )


def _operands(ref: Any) -> list[Any]:
    x = ref.deref()
    return [each.ref() for each in x.op.inputs if each.shape.rank] if _is_elementwise(x) else []


class HorizontalFusion:
    """`arguments` are the outputs of `tf.unstack`, and `results` are the tensors to stack."""

    def __init__(self, tf: Any, results: Sequence[Any], arguments: Sequence[Any]) -> None:
        self._tf = tf
        self._stacks: dict[_Rows, Any] = {}
        self._forms = dict.fromkeys((x.ref() for x in arguments), _ARGUMENT)
        numbers: dict[Hashable, int] = {}
        # For each tensor, those that its fused form would have to copy into stacks.
        copied: dict[Any, set[Any]] = {ref: set() for ref in self._forms}
        for ref in toposort([y.ref() for y in results], _operands):
            give_way()
            if ref in self._forms:
                continue
            op, operands = ref.deref().op, _operands(ref)
            copied[ref] = set().union(*(copied[each] for each in operands))
            # Fusing must not take more copies than stacking the result does.
            if not operands or len(copied[ref]) > 1:
                self._forms[ref], copied[ref] = _COPIED, {ref}
            else:
                inputs = (self._forms[x.ref()] if x.shape.rank else x.name for x in op.inputs)
                self._forms[ref] = numbers.setdefault((op.type, *inputs), len(numbers))

    def form_of(self, result: Any) -> int:
        """Results of one form come from the same ops, with the same scalars."""
        return self._forms.get(result.ref(), _COPIED)

    def _form(self, rows: _Rows) -> int:
        forms = {self._forms[ref] for ref in rows}
        return forms.pop() if len(forms) == 1 else _COPIED

    def _operand_rows(self, rows: _Rows) -> list[_Rows]:
        return list(zip(*map(_operands, rows), strict=True)) if self._form(rows) >= 0 else []

    def stack(self, results: Sequence[Any]) -> Any:
        """A tensor equal to `tf.stack(results)`."""
        tf, wanted = self._tf, tuple(y.ref() for y in results)
        for rows in toposort([wanted], self._operand_rows):
            give_way()
            if rows in self._stacks:
                continue
            tensors, form = [ref.deref() for ref in rows], self._form(rows)
            op = tensors[0].op
            if form == _COPIED:
                self._stacks[rows] = tf.stack(tensors)
            elif form == _ARGUMENT:
                self._stacks[rows] = self._take(op.inputs[0], [x.value_index for x in tensors])
            else:
                stacks = (self._stacks[each] for each in self._operand_rows(rows))
                inputs = [next(stacks) if x.shape.rank else x for x in op.inputs]
                (self._stacks[rows],) = op.graph.create_op(
                    op.type, inputs, [tensors[0].dtype]
                ).outputs
        return self._stacks[wanted]

    def _take(self, stack: Any, rows: list[int]) -> Any:
        """A slice of adjacent rows needs no copy. One with a step is far slower than a gather."""
        if rows == list(range(rows[0], rows[-1] + 1)):
            return stack[rows[0] : rows[-1] + 1]
        return self._tf.gather(stack, rows)
