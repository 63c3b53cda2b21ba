"""The interceptor that shards each op call, as the op's axis rule directs."""

from collections.abc import Sequence

from tfdsl.core.ir.axis_rules import ShardedCall
from tfdsl.core.ir.build import Builder, OpCall
from tfdsl.core.ir.graph import subgraphs_in
from tfdsl.core.tensor import AnyTensor
from tfdsl.shapes.text import show
from tfdsl.sharding.collectives import REDUCED, Sharding, apply_like, has_collectives


def intercept(sharding: Sharding, build: Builder, call: OpCall) -> Sequence[AnyTensor]:
    rule = call.op.axes
    sharded = ShardedCall(call, [sharding.axis(x) for x in call.inputs], sharding, build)
    if rule.rewrite is not None and (results := rule.rewrite(sharded)) is not None:
        return results
    if call.op.effect:
        raise sharding.error(call, "the only effects that replicas share are assignments")
    graphs = subgraphs_in(call.params.values())
    if not rule.runs_collectives and has_collectives(*graphs):
        raise sharding.error(call, "replicas cannot exchange values inside its function")
    if not rule.creates_shards and all(axis is None for axis in sharded.axes):
        return _build_replicated(sharding, build, call)

    params = {k: v if k in rule.shapes else sharding.globalize(v) for k, v in call.params.items()}
    local = call._replace(params=params)
    if not rule.mixes(sharded):
        _check_results(sharding, call)
        return build(local)
    if rule.combine is None or sharding.axes(call.results[0][0]):
        raise sharding.error(call, rule.reason, rule.hint)
    (partial,) = build(local)
    return [apply_like(REDUCED, rule.combine(sharded._replace(call=local), partial), partial)]


def _check_results(sharding: Sharding, call: OpCall) -> None:
    for shape, _ in call.results:
        if not sharding.is_valid(shape):
            raise sharding.error(call, f"it mixes the rows, to give {show(shape)}")


def _build_replicated(sharding: Sharding, build: Builder, call: OpCall) -> Sequence[AnyTensor]:
    """Each replica computes the result for all rows, as one device would, and keeps its shard."""
    shapes = [shape for shape, _ in call.results]
    if not sharding.mentions(tuple(call.params.values())) and not any(map(sharding.axes, shapes)):
        return build(call)
    _check_results(sharding, call)
    replicated = call._replace(
        results=[(sharding.globalize(shape), dtype) for shape, dtype in call.results],
        params={name: sharding.globalize(value) for name, value in call.params.items()},
    )
    if not call.inputs and shapes == [()]:
        # A scalar made from sizes alone counts rows, and so is a reduction over them.
        return [apply_like(REDUCED, *build(replicated), *build(call))]
    return list(map(sharding.take_shard, build(replicated), shapes))
