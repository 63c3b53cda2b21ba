"""The order in which a graph with effects is lowered, which is what gives reads their meaning.

Effects go in the order that they were built, and each pure step goes as early as it can. So a read
comes before every write, except the last write to its variable that it waits for.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence


def schedule(
    inputs: Sequence[Sequence[int]],
    waits: Sequence[Sequence[int]],
    effects: Sequence[int],
    reads: Mapping[int, int],
) -> tuple[int, ...]:
    """Each step's number follows its `inputs` and `waits`. `reads` gives each read's handle."""
    turns = {step: turn for turn, step in enumerate(effects)}
    # Sets of effects, as one bit for each turn.
    touching: dict[int, int] = defaultdict(int)
    for step, turn in turns.items():
        for source in inputs[step]:
            touching[source] |= 1 << turn
    ancestors: list[int] = []
    # How many effects are done by the time that each step is.
    done: list[int] = []
    for step, (data, control) in enumerate(zip(inputs, waits, strict=True)):
        before = 0
        for source in (*data, *control):
            before |= ancestors[source]
        if step in turns:
            before |= 1 << turns[step]
            done.append(turns[step] + 1)
        elif step in reads:
            done.append((before & touching[reads[step]]).bit_length())
        else:
            done.append(max((done[source] for source in (*data, *control)), default=0))
        ancestors.append(before)
    return tuple(sorted(range(len(done)), key=lambda step: (done[step], step not in turns)))
