"""Generates straight-line `flatten` and `unflatten` code for one structure, which is far faster."""

from collections.abc import Callable
from typing import Any

from tfdsl.core.trees.flatten import Structure, container_of, field_names


class _Code:
    """Generated source. Values and fields get generated names, so no user text is executed."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[str, Any] = {}

    def name(self, value: Any = None) -> str:
        self._names[name := f"v{len(self._names)}"] = value
        return name

    def function(self, result: str) -> Any:
        body = "".join(f"\n    {line}" for line in (*self.lines, f"return {result}"))
        exec(f"def function(given):{body}", self._names)
        return self._names["function"]


def flattener(structure: Structure) -> Callable[[Any], list[Any] | None]:
    """Compile a function that returns a tree's leaves, of any type, or None on a mismatch."""
    code, leaves = _Code(), []

    def visit(structure: Structure, tree: str) -> None:
        if structure is None:
            leaves.append(tree)
            return
        cls, keys, children = structure
        parts, fields = [code.name() for _ in children], field_names(cls)
        code.lines.append(f"if type({tree}) is not {code.name(cls)}: return None")
        if cls in (tuple, list):
            code.lines.append(f"if len({tree}) != {len(parts)}: return None")
        elif cls is dict:
            code.lines.append(f"if tuple({tree}) != {code.name(keys[0])}: return None")
            tree = f"{tree}.values()"
        elif fields is not None and not cls.__dictoffset__:
            tree = f"[{', '.join(f'getattr({tree}, {code.name(field)})' for field in fields)}]"
        else:
            code.lines.append(f"keys, items = {code.name(container_of(structure).split)}({tree})")
            wanted = code.name((keys, len(parts)))
            code.lines.append(f"if (keys, len(items)) != {wanted}: return None")
            tree = "items"
        code.lines += [f"[{', '.join(parts)}] = {tree}"] if parts else []
        for child, part in zip(children, parts, strict=True):
            visit(child, part)

    visit(structure, "given")
    return code.function(f"[{', '.join(leaves)}]")  # type: ignore[no-any-return]


def unflattener(structure: Structure) -> Callable[[list[Any]], Any]:
    code, count = _Code(), 0

    def visit(structure: Structure) -> str:
        nonlocal count
        if structure is None:
            count += 1
            return f"given[{count - 1}]"
        cls, keys, children = structure
        items, made = "".join(f"{visit(child)}, " for child in children), code.name()
        join = f"{code.name(container_of(structure).join)}({code.name(keys)}, [{items}])"
        code.lines.append(f"{made} = {f'({items})' if cls is tuple else join}")
        return made

    return code.function(visit(structure))  # type: ignore[no-any-return]
