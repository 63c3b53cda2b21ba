"""A key is known by how it was derived, and is drawn from once."""

from typing import Annotated

import tfdsl as td
from tfdsl import F32
from tfdsl.nn import Dense
from tfdsl.random import Key, fold_in, normal, split, uniform


def twice(key: Key) -> None:
    normal(key, 3) + uniform(key, 3)
    # error: This key was already drawn from on line 12  [key-reuse]
    # note: Give each draw a key of its own, from td.random.split or td.random.fold_in.


def other_shapes_pass_unless_it_is_asked_for(key: Key) -> None:
    normal(key, 3), normal(key, 4)


def layers(key: Key) -> None:
    Dense.init(key, 2, 3)
    Dense.init(key, 3, 4)
    # error: This key was already drawn from on line 22  [key-reuse]
    # note: Give each draw a key of its own, from td.random.split or td.random.fold_in.


def derived(key: Key) -> None:
    normal(split(key)[0]) + normal(split(key)[1]) + normal(fold_in(key, 0))
    _, second, third = split(key, 3)
    normal(third) + normal(second)
    # error: This key was already drawn from on line 29  [key-reuse]
    # note: Give each draw a key of its own, from td.random.split or td.random.fold_in.


def branches(key: Key, flag: bool, x: Annotated[F32, ""]) -> None:
    first, second = split(key)
    normal(first) if flag else uniform(first)
    td.cond(x > 0, lambda: normal(second), lambda: uniform(second))


def loops(key: Key, steps: int) -> None:
    key, fixed, folded, listed = split(key, 4)
    for step in range(steps):
        key, sub = split(key)
        normal(sub) + normal(fold_in(folded, step))
        normal(fixed)
        # error: This key was already drawn from in an earlier iteration  [key-reuse]
        # note: Give each draw a key of its own, from td.random.split or td.random.fold_in.
    [normal(each) for each in split(key, steps)]
    [normal(listed) for _ in range(steps)]
    # error: This key was already drawn from in an earlier iteration  [key-reuse]
    # note: Give each draw a key of its own, from td.random.split or td.random.fold_in.


def noise(key: Key) -> Annotated[F32, ""]:
    return normal(split(key)[0])


def advance(key: Key) -> tuple[Key, Key]:
    key, sub = split(key)
    return key, sub


def through_calls(key: Key) -> None:
    key, sub = advance(key)
    noise(sub) + normal(split(sub)[1]) + noise(advance(key)[1])
    noise(sub)
    # error: This key was already drawn from on line 67  [key-reuse]
    # note: Give each draw a key of its own, from td.random.split or td.random.fold_in.


def seeded() -> Annotated[F32, ""]:
    return normal(td.random.key(0))


def repeats_on_purpose() -> None:
    seeded() - seeded()


def carried(key: Key) -> None:
    def step(key: Key, _: F32) -> tuple[Key, F32]:
        key, sub = split(key)
        return key, normal(sub)

    key, _ = td.scan(step, key, td.ones(3))
    normal(split(key)[1])


def epochs(key: Key, x: Annotated[F32, "n 4"]) -> None:
    data = td.data.batches(x, 8, shuffle=key)
    for number in range(3):
        for batch in data.epoch(number):
            print(batch)
        for batch in td.data.batches(x, 8):
            print(batch)
        for batch in data:
            # error: These batches were already read in this order in an earlier iteration  [key-reuse]
            # note: Loop over .epoch(number), which shuffles anew for each number.
            print(batch)


def the_same_noise_in_each_step(key: Key, xs: Annotated[F32, "t"]) -> None:
    first, second = split(key)
    td.scan(lambda total, x: (total + normal(first), x), xs[0], xs)
    # error: This key was already drawn from in an earlier iteration  [key-reuse]
    # note: Give each draw a key of its own, from td.random.split or td.random.fold_in.
    td.scan(lambda i, x: (i + 1, normal(fold_in(second, i))), td.asarray(0), xs)
