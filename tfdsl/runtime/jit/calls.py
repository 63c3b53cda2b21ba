"""One flattened call of a compiled function: its cache keys, and the values of its named sizes."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from tfdsl.core.annotations.matching import Matcher
from tfdsl.core.kinds import Ref
from tfdsl.core.operands import from_host, is_host_leaf
from tfdsl.core.signatures import Signature
from tfdsl.core.tensor import Tensor
from tfdsl.core.trees.flatten import Structure, flatten, paths, unflatten


def normalize_leaf(atom: Any) -> Any:
    """Convert an array to a tensor, and any remaining NumPy scalar to a Python scalar."""
    if is_host_leaf(atom):
        return from_host(atom)
    return atom.item() if isinstance(atom, np.generic) else atom


def is_variable(atom: Any) -> bool:
    """A variable is passed by reference, not by value, so each variable has its own trace."""
    return type(atom) is Tensor and atom._kind is Ref


def leaf_key(atom: Any) -> Any:
    """A leaf's part of the plan cache key. The trace compares the values of floats separately."""
    cls = type(atom)
    if cls is Tensor:
        return atom._node if atom._kind is Ref else (atom._dtype, atom._shape)
    return cls if cls is float else (cls, atom)


def _outline(atom: Any) -> Any:
    if type(atom) is not Tensor:
        return type(atom)
    return atom._node if is_variable(atom) else (atom._dtype, len(atom._shape))


class Call:
    def __init__(self, signature: Signature, atoms: list[Any], structure: Structure) -> None:
        self.signature = signature
        self.atoms = atoms
        self.structure = structure
        # Calls with equal outlines differ only in sizes and in the values of static arguments.
        self.outline = (structure, list(map(_outline, atoms)))

    @cached_property
    def paths(self) -> list[str]:
        """The path of each leaf, starting with the name of its parameter."""
        numbered = unflatten(self.structure, range(len(self.atoms)))
        found: dict[int, str] = {}
        for name, tree in self.signature.bind(*numbered).items():
            numbers, structure = flatten(tree)
            found.update(zip(numbers, paths(structure, name), strict=True))
        return [found[number] for number in range(len(self.atoms))]

    @cached_property
    def matcher(self) -> Matcher:
        return self.signature.match_arguments(*unflatten(self.structure, self.atoms))

    def refuse_unhashable(self) -> None:
        for atom, path in zip(self.atoms, self.paths, strict=True):
            try:
                hash(atom)
            except TypeError:
                advice = ".\nConvert it with td.asarray." if hasattr(atom, "__array__") else ""
                raise TypeError(
                    f'Argument "{path}" of "{self.signature.name}" must be a tensor, a tree or '
                    f"hashable (got {type(atom).__name__}){advice}"
                ) from None
