"""The rule for layers that split their heads or channels into groups."""

from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import at_most, same
from tfdsl.shapes.symbolic import as_dim


def check_groups(layer: str, groups: int, size: int, noun: str) -> None:
    count, total = as_dim(groups, f"The groups of {layer}"), as_dim(size, f"The {noun} of {layer}")
    if not (at_most(1, count) and same(total // count * count, total)):
        raise ShapeError(f"The groups of {layer} must divide its {total} {noun} (got {count})")
