"""Graph traversal, shared by nodes, tensors and TensorFlow's ops."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def toposort(roots: Iterable[T], inputs_of: Callable[[T], Iterable[T]]) -> list[T]:
    """List everything reachable from `roots` once, each after its inputs, without recursion."""
    order: list[T] = []
    seen: set[T] = set()
    stack: list[tuple[Any, Iterator[T]]] = [(None, iter(roots))]
    while stack:
        for item in stack[-1][1]:
            if item not in seen:
                seen.add(item)
                stack.append((item, iter(inputs_of(item))))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]
