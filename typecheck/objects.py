# mypy: enable-error-code="unknown-shape"
"""A mutation shows wherever it happens, and a copy does not share it."""

import contextlib
import copy
import functools
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, reveal_type

import tfdsl as td
from tfdsl import F32, Size


def trees_are_rebuilt() -> None:
    old = {"head": td.zeros((4, 3))}
    for new in td.tree.map(lambda w: w * 2, old), td.grad(lambda p: td.sum(p["head"]))(old):
        new["head"] = td.zeros((4, 7))
    reveal_type(old["head"])
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '4 3']"
    row = [td.zeros(2)]
    rows = copy.deepcopy([row, row])
    rows[0][0] = td.zeros(5)
    reveal_type((row[0], rows[1][0]))
    # note: Revealed type is "tuple[Annotated[Tensor[Build, Float32], '2'], Annotated[Tensor[Build, Float32], '5']]"


def extend_to(x: Annotated[F32, "t"], total: Annotated[Size, "m"]) -> Annotated[F32, "m"]:
    for _ in range(total - x.shape[0]):
        x = td.concat([x, td.zeros(1)])
    return x
    # error: The result of "extend_to" must have shape "m" (got "8"): m is 5, and the sizes 5 and 8 differ  [shape]


def a_count_is_never_negative() -> None:
    extend_to(td.zeros(8), 5)
    # note: This call of "extend_to" leads to the error on line 31


def a_short_last_batch(x: Annotated[F32, "1002 3"]) -> None:
    for start in range(0, 1002, 4):
        x[start : start + 4] + td.zeros((4, 3))
        # error: Cannot add "2 3" and "4 3": the sizes 2 and 4 differ on axis -2  [shape]


def push(rows: list[F32]) -> None:
    rows.append(rows[0])
    raise KeyError


def before_an_exception(x: Annotated[F32, "d"]) -> None:
    rows = [x]
    with contextlib.suppress(KeyError):
        push(rows)
    reveal_type(td.stack(rows))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '_ d']"


def pairs(x: F32) -> Iterator[list[F32]]:
    buffer = []
    for _ in range(4):
        buffer.append(x)
        if len(buffer) == 2:
            yield buffer
            buffer.clear()


def generators_are_lazy(x: Annotated[F32, "n d"]) -> None:
    for pair in pairs(x):
        reveal_type(td.stack(pair))
        # note: Revealed type is "Annotated[Tensor[Build, Float32], '2 n d']"
    later = (x for _ in range(2))
    x = x.T
    reveal_type(next(later))
    # note: Revealed type is "Tensor[Kind, Float32]"


def managers() -> None:
    sizes = {"n": 2}

    @contextlib.contextmanager
    def wider() -> Iterator[None]:
        sizes["n"] = 5
        yield

    with wider():
        reveal_type(td.zeros(sizes["n"]))
        # note: Revealed type is "Annotated[Tensor[Build, Float32], '_']"


class Counter:
    def __init__(self) -> None:
        self.n = 2

    def __enter__(self) -> None:
        self.n += 1

    def __exit__(self, *error: object) -> None:
        self.n += 10

    @functools.cached_property
    def first(self) -> int:
        return self.n


def methods() -> None:
    counter = Counter()
    with counter:
        td.zeros(counter.first)
    reveal_type(td.zeros((counter.first, counter.n)))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '3 13']"


class Doubling:
    def __init__(self) -> None:
        self.n = 2

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, 2 * value)


def hooks() -> None:
    reveal_type(td.zeros(Doubling().n))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n']"


def buffers(x: Annotated[F32, "d"], steps: Annotated[Size, "t"]) -> None:
    buffer = defaultdict(list)
    for _ in range(3):
        buffer["x"].append(x)
    reveal_type(td.stack(buffer["x"]))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '3 d']"
