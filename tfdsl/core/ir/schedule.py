"""Orders the steps of a graph with effects. The order determines which value each read sees.

Effects run in the order they were built, and each pure step runs as early as possible. So a read
follows the last write to its variable that it depends on, and precedes every later write.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence


def schedule(
    inputs: Sequence[Sequence[int]],
    waits: Sequence[Sequence[int]],
    effects: Sequence[int],
    reads: Mapping[int, int],
) -> tuple[int, ...]:
    """Sort steps, each numbered after its `inputs` and `waits`. `reads` maps read to handle."""
    ranks = {step: rank for rank, step in enumerate(effects)}
    # Sets of effects are bit masks, with one bit for each effect in build order.
    users: dict[int, int] = defaultdict(int)
    for step, rank in ranks.items():
        for source in inputs[step]:
            users[source] |= 1 << rank
    ancestors: list[int] = []
    # For each step, the number of effects that have run once it has.
    done: list[int] = []
    for step, (data, control) in enumerate(zip(inputs, waits, strict=True)):
        before = 0
        for source in (*data, *control):
            before |= ancestors[source]
        if step in ranks:
            before |= 1 << ranks[step]
            done.append(ranks[step] + 1)
        elif step in reads:
            done.append((before & users[reads[step]]).bit_length())
        else:
            done.append(max((done[source] for source in (*data, *control)), default=0))
        ancestors.append(before)
    return tuple(sorted(range(len(done)), key=lambda step: (done[step], step not in ranks)))
