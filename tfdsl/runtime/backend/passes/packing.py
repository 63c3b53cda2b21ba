"""Passes many small tensors in and out of an executable as a few stacks.

TensorFlow takes microseconds for each argument, result and op, which is more than the arithmetic on
a small tensor. NumPy stacks and splits them in less.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from tfdsl.core.ir.graph import Graph
from tfdsl.runtime.backend.internals import adopt_array, aligned_array, current_device
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.runtime.backend.passes.horizontal import HorizontalFusion

# Copying a tensor with more elements takes longer than passing it, which costs more under XLA.
_MAX_ELEMENTS, _MAX_XLA_ELEMENTS = 256, 1024
# The fewest tensors in one stack, and in all the stacks of the arguments or of the results.
MIN_STACK, MIN_TENSORS = 4, 32

Call = Callable[[Sequence[Any]], list[Any]]


class _Layout:
    """The positions in each stack, and the rest. Packed, the stacks come first."""

    def __init__(self, kinds: Sequence[Hashable]) -> None:
        groups = defaultdict(list)
        for position, kind in enumerate(kinds):
            groups[kind].append(position)
        groups.pop(None, None)
        stacks = [group for group in groups.values() if len(group) >= MIN_STACK]
        self.stacks = stacks if sum(map(len, stacks)) >= MIN_TENSORS else []
        self.stacked = frozenset(chain(*self.stacks))
        self.rest = [i for i in range(len(kinds)) if i not in self.stacked]
        self._places = np.argsort([*chain(*self.stacks), *self.rest]).tolist()
        self._getters = [itemgetter(*stack) for stack in self.stacks]

    def pack(self, items: Sequence[Any], stackers: Iterable[Callable[[Any], Any]]) -> list[Any]:
        stacks = [stack(get(items)) for get, stack in zip(self._getters, stackers, strict=False)]
        return stacks + [items[i] for i in self.rest]

    def unpack(self, packed: Sequence[Any], split: Callable[[Any], Any]) -> list[Any]:
        count = len(self.stacks)
        items = [*chain.from_iterable(map(split, packed[:count])), *packed[count:]]
        return [items[place] for place in self._places]


def _stack(tensors: Sequence[Any]) -> Any:
    first = np.asarray(tensors[0])
    stack = aligned_array((len(tensors), *first.shape), first.dtype)
    np.concatenate(tensors, out=stack.reshape(-1, *first.shape[1:]))
    return adopt_array(stack)


class _Stacker:
    """Makes one argument, and keeps it while the same tensors come again, as fixed weights do."""

    def __init__(self) -> None:
        # The ids of the last tensors. After a repeat, also their stack, and the tensors
        # themselves, so that no others can get those ids.
        self._last: tuple[list[int], Any, Any] = [], None, None

    def __call__(self, tensors: Sequence[Any]) -> Any:
        ids, (last_ids, stack, _) = list(map(id, tensors)), self._last
        if ids != last_ids:
            self._last = ids, None, None
            return _stack(tensors)
        if stack is None:
            self._last = ids, (stack := _stack(tensors)), tensors
        return stack


class _Result(np.ndarray):
    """Unlike an array from the user, it has a device, as TensorFlow's tensors do."""

    __slots__ = ()
    backing_device = "CPU:0"


def _split(stack: Any) -> Any:
    if current_device():
        return tensorflow().unstack(stack)
    # A view of one row would keep the whole stack in memory.
    return map(np.ndarray.copy, np.asarray(stack).view(_Result))


class Packing:
    """The packed signature of one executable. Its results are known once it has been traced."""

    def __init__(self, tf: Any, specs: Sequence[Any], max_elements: int) -> None:
        self._tf, self._max_elements = tf, max_elements
        self._arguments, self._results = _Layout(list(map(self._kind, specs))), _Layout([])
        # The positions of the arguments that may be NumPy arrays.
        self.on_host = self._arguments.stacked
        self.specs = self._arguments.pack(
            specs, repeat(lambda each: tf.TensorSpec((len(each), *each[0].shape), each[0].dtype))
        )

    def _kind(self, x: Any) -> Hashable:
        """What the tensors of one stack share. None if `x` stays on its own."""
        is_small = x.shape.rank and 0 < (x.shape.num_elements() or 0) <= self._max_elements
        return (x.dtype, *x.shape) if is_small and x.dtype.name in ("float32", "float64") else None

    @property
    def has_stacks(self) -> bool:
        return bool(self._arguments.stacks or self._results.stacks)

    def trace(self, body: Callable[..., list[Any]], *packed: Any) -> list[Any]:
        """Lower `body`, with the packed signature."""
        arguments = self._arguments.unpack(packed, self._tf.unstack)
        results = body(*arguments)
        kinds = list(map(self._kind, results))
        small = [results[i] for i in sorted(_Layout(kinds).stacked)]
        fusion = HorizontalFusion(self._tf, small, [arguments[i] for i in self.on_host])
        forms = [kind and (kind, fusion.form_of(y)) for kind, y in zip(kinds, results, strict=True)]
        counts = Counter(forms)
        self._results = _Layout(
            [f if counts[f] >= MIN_STACK else kind for f, kind in zip(forms, kinds, strict=True)]
        )
        return self._results.pack(results, repeat(fusion.stack))

    def around(self, call: Call) -> Call:
        """Turn a caller of the packed function into one with the plain signature."""
        arguments, results = self._arguments, self._results
        stackers = [_Stacker() for _ in arguments.stacks]
        return lambda inputs: results.unpack(call(arguments.pack(inputs, stackers)), _split)


def pack_small_tensors(tf: Any, graph: Graph, specs: Sequence[Any], xla: bool) -> Packing | None:
    """With few results, the arguments are mostly fixed weights, which XLA would copy out again."""
    if len(graph.outputs) < MIN_TENSORS:
        return None
    return Packing(tf, specs, _MAX_XLA_ELEMENTS if xla else _MAX_ELEMENTS)
