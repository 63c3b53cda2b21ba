"""`einsum`, with NumPy's notation and tfdsl's rules for sizes."""

import re
import string
from collections.abc import Sequence
from typing import Any

from tfdsl.core.dtypes import Numeric, NumericT
from tfdsl.core.ir.axis_rules import ShardedCall, mixing, sum_replicas
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import define_op
from tfdsl.core.operands import operands as read_operands
from tfdsl.core.tensor import AnyTensor, Built, Of
from tfdsl.ops.lowering.dtypes import in_signed
from tfdsl.ops.manipulation import broadcast_to
from tfdsl.shapes.broadcasting import broadcast
from tfdsl.shapes.errors import ShapeError
from tfdsl.shapes.relations import more_specific, same
from tfdsl.shapes.sizes import Dim, Shape
from tfdsl.shapes.symbolic import public_shape
from tfdsl.shapes.text import format_rank, show, show_all

MAX_LENGTH = 1000
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def check_text(op: str, noun: str, text: object) -> None:
    """Check that a pattern is a string of bounded length, before it is parsed."""
    if not isinstance(text, str):
        raise TypeError(f"The {noun} of {op} must be a string (got {type(text).__name__})")
    if len(text) > MAX_LENGTH:
        raise ShapeError(
            f"The {noun} of {op} must have at most {MAX_LENGTH} characters (got {len(text)})"
        )


def _parse(equation: str) -> tuple[list[str], str]:
    """Return the term of each operand and the output term, with `...` shortened to one dot."""
    prefix = f'Cannot read the equation "{equation}"'
    left, arrow, output = "".join(equation.split()).partition("->")
    terms = left.split(",")
    for term in (*terms, output):
        if not _TERM.fullmatch(term):
            raise ShapeError(
                f'{prefix}: "{term}" must be letters, with at most one ...',
                'Write one letter for each axis, as in "bij,bjk->bik".',
            )
    letters = [letter for letter in left if letter.isalpha()]
    if not arrow:
        output = "..." + "".join(sorted(c for c in letters if letters.count(c) == 1))
    for letter in output.replace(".", ""):
        if output.count(letter) > 1:
            raise ShapeError(f"{prefix}: the output repeats {letter}")
        if letter not in letters:
            raise ShapeError(f"{prefix}: the output has {letter}, which no operand has")
    return [term.replace("...", ".") for term in terms], output.replace("...", ".")


def _split_shape(prefix: str, term: str, shape: Shape) -> tuple[Shape, Shape]:
    """Split `shape` into the sizes of the term's letters and the sizes under its `...`."""
    before, dots, after = term.partition(".")
    named = len(before) + len(after)
    ellipsis_rank = len(shape) - named
    if ellipsis_rank < 0 or (ellipsis_rank and not dots):
        raise ShapeError(
            f'{prefix}: "{term.replace(".", "...")}" names {format_rank(named)}, '
            f"but {show(shape)} has {len(shape)}",
            "Each letter is one axis, and ... is any number of them.",
        )
    start, end = len(before), len(before) + ellipsis_rank
    return (*shape[:start], *shape[end:]), shape[start:end]


def _letter_sizes(prefix: str, terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, Dim]:
    sizes: dict[str, Dim] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, size in zip(term.replace(".", ""), shape, strict=True):
            known = sizes.setdefault(letter, size)
            if not same(known, size):
                raise ShapeError(
                    f"{prefix}: the letter {letter} has the sizes {known} and {size}",
                    "Only the axes under ... broadcast." if 1 in (known, size) else None,
                )
            sizes[letter] = more_specific(known, size)
    return sizes


def _letter(c: ShardedCall, position: int, axis: int) -> str:
    return str(c.params["equation"].split("->")[0].split(",")[position][axis])


def _is_contracted(c: ShardedCall, position: int, axis: int) -> bool:
    return _letter(c, position, axis) not in c.params["equation"].split("->")[1]


def _check_one_sharded_letter(c: ShardedCall) -> None:
    if len({_letter(c, i, axis) for i, axis in enumerate(c.axes) if axis is not None}) > 1:
        raise c.sharding.error(c.call)


@define_op(
    "einsum",
    axes=mixing(_is_contracted, combine=sum_replicas, rewrite=_check_one_sharded_letter),
    xla=True,
)
@in_signed
def _einsum(tf: Any, *inputs: Any, equation: str) -> Any:
    return tf.einsum(equation, *inputs)


def _broadcast_ellipsis(x: AnyTensor, start: int, ellipsis: Shape, batch: Shape) -> AnyTensor:
    """Broadcast the axes under `...` explicitly: they become letters, which do not broadcast."""
    full = batch[len(batch) - len(ellipsis) :]
    shape = (*x._shape[:start], *full, *x._shape[start + len(ellipsis) :])
    return x if ellipsis == full else broadcast_to(x, public_shape(shape))


def einsum(equation: str, /, *operands: Of[NumericT]) -> Built[NumericT]:
    """Einstein summation over the letters not in the output. Only axes under `...` broadcast.

    >>> td.einsum("...qd,...kd->...qk", td.ones((8, 2, 4)), td.ones((8, 3, 4))).shape
    (8, 2, 3)
    """
    check_text("einsum", "equation", equation)
    terms, output = _parse(equation)
    if len(terms) != len(operands):
        raise ShapeError(
            f'Cannot apply einsum "{equation}": it needs one operand for each of its '
            f"{len(terms)} terms (got {len(operands)})"
        )
    inputs = read_operands("einsum", operands, Numeric)
    prefix = f'Cannot apply einsum "{equation}" to {show_all(x._shape for x in inputs)}'
    parts = [_split_shape(prefix, term, x._shape) for term, x in zip(terms, inputs, strict=True)]
    sizes = _letter_sizes(prefix, terms, [named for named, _ in parts])
    try:
        batch = broadcast("broadcast", *(ellipsis for _, ellipsis in parts))
    except ShapeError as cause:
        batches = show_all(ellipsis for _, ellipsis in parts if ellipsis)
        raise ShapeError(f"{prefix}: the axes under ..., {batches}, differ", cause.hint) from None
    if batch and "." not in output:
        raise ShapeError(
            f"{prefix}: the output has no ... for the axes {show(batch)}",
            "Add ... to the output. To sum over those axes, name them with letters.",
        )
    free = [letter for letter in string.ascii_letters if letter not in sizes][: len(batch)]
    if len(free) < len(batch):
        raise ShapeError(f"{prefix}: it may have at most {len(string.ascii_letters)} distinct axes")
    shape = tuple(size for c in output for size in (batch if c == "." else (sizes[c],)))
    for i, (term, (_, ellipsis)) in enumerate(zip(terms, parts, strict=True)):
        inputs[i] = _broadcast_ellipsis(inputs[i], term.find("."), ellipsis, batch)
        terms[i] = term.replace(".", "".join(free[len(free) - len(ellipsis) :]))
    explicit = f"{','.join(terms)}->{output.replace('.', ''.join(free))}"
    return apply(_einsum, inputs, shape, inputs[0]._dtype, equation=explicit)
