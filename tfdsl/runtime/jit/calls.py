"""One flattened call of a compiled function: its cache keys, and the values of its named sizes."""

from functools import cached_property
from typing import Any

import numpy as np

from tfdsl.core.annotations.matching import Matcher
from tfdsl.core.kinds import Ref
from tfdsl.core.operands import from_host, is_host_leaf
from tfdsl.core.signatures import Signature
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import Structure, flatten, paths, unflatten


def normalize_leaf(leaf: Any) -> Any:
    """Convert an array to a tensor, and any remaining NumPy scalar to a Python scalar."""
    if is_host_leaf(leaf):
        return from_host(leaf)
    return leaf.item() if isinstance(leaf, np.generic) else leaf


def is_variable(leaf: Any) -> bool:
    """A variable is passed by reference, not by value, so each variable has its own trace."""
    return type(leaf) is Tensor and leaf._kind is Ref


def leaf_key(leaf: Any) -> Any:
    """A leaf's part of the plan cache key. The trace compares the values of floats separately."""
    cls = type(leaf)
    if cls is Tensor:
        return leaf._node if leaf._kind is Ref else (leaf._dtype, leaf._shape)
    return cls if cls is float else (cls, leaf)


def _outline(leaf: Any) -> Any:
    if type(leaf) is not Tensor:
        return type(leaf)
    return leaf._node if is_variable(leaf) else (leaf._dtype, len(leaf._shape))


class Call:
    def __init__(self, signature: Signature, leaves: list[Any], structure: Structure) -> None:
        self.signature = signature
        self.leaves = leaves
        self.structure = structure
        # Calls with equal outlines differ only in sizes and in the values of static arguments.
        self.outline = (structure, list(map(_outline, leaves)))

    @cached_property
    def paths(self) -> list[str]:
        """The path of each leaf, starting with the name of its parameter."""
        numbered = unflatten(self.structure, range(len(self.leaves)))
        found: dict[int, str] = {}
        for name, tree in self.signature.bind(*numbered).items():
            numbers, structure = flatten(tree)
            found.update(zip(numbers, paths(structure, name), strict=True))
        return [found[number] for number in range(len(self.leaves))]

    @cached_property
    def matcher(self) -> Matcher:
        return self.signature.match_arguments(*unflatten(self.structure, self.leaves))

    def check_hashable(self) -> None:
        for leaf, path in zip(self.leaves, self.paths, strict=True):
            try:
                hash(leaf)
            except TypeError:
                advice = ".\nConvert it with td.asarray." if hasattr(leaf, "__array__") else ""
                raise TypeError(
                    f'Argument "{path}" of "{self.signature.name}" must be a tensor, a tree or '
                    f"hashable (got {type(leaf).__name__}){advice}"
                ) from None
