"""A graph network, which passes messages along edges and labels each node."""

from __future__ import annotations

from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Size
from tfdsl.random import Key

from .layers import Dense


@td.dims("nodes edges d e")
@frozen
class Graph:
    nodes: Annotated[F32, "nodes d"]
    edges: Annotated[F32, "edges e"]
    senders: Annotated[I32, "edges"]
    receivers: Annotated[I32, "edges"]


@td.dims("h e m")
@frozen
class Round:
    message: Annotated[Dense, "2*h+e m"]
    update: Annotated[Dense, "h+m h"]

    def __call__(
        self, state: Annotated[F32, "nodes h"], graph: Annotated[Graph, "nodes edges _ e"]
    ) -> Annotated[F32, "nodes h"]:
        ends = [state[graph.senders], state[graph.receivers], graph.edges]
        messages = td.nn.relu(self.message(td.concat(ends, axis=1)))
        received = td.segment_sum(messages, graph.receivers, state.shape[0])
        return state + td.tanh(self.update(td.concat([state, received], axis=1)))


@td.dims("d e h m o")
@frozen
class Network:
    encoder: Annotated[Dense, "d h"]
    rounds: tuple[Annotated[Round, "h e m"], ...]
    head: Annotated[Dense, "h o"]

    def __call__(self, graph: Annotated[Graph, "nodes edges d e"]) -> Annotated[F32, "nodes o"]:
        state = self.encoder(graph.nodes)
        for each in self.rounds:
            state = each(state, graph)
        return self.head(state)


def init(
    key: Key,
    d: Annotated[Size, "d"],
    e: Annotated[Size, "e"],
    h: Annotated[Size, "h"],
    m: Annotated[Size, "m"],
    o: Annotated[Size, "o"],
) -> Annotated[Network, "d e h m o"]:
    encoder, head, messages, updates = td.random.split(key, 4)
    rounds = tuple(
        Round(Dense.init(a, 2 * h + e, m), Dense.init(b, h + m, h))
        for a, b in zip(td.random.split(messages), td.random.split(updates), strict=True)
    )
    return Network(Dense.init(encoder, d, h), rounds, Dense.init(head, h, o))


def loss(
    model: Annotated[Network, "d e h m o"],
    graph: Annotated[Graph, "nodes edges d e"],
    y: Annotated[I32, "nodes"],
) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(graph), y))


def example(
    key: Key,
) -> tuple[Annotated[Network, "5 3 7 11 13"], Annotated[Graph, "19 29 5 3"], Annotated[I32, "19"]]:
    key, first, second, third = td.random.split(key, 4)
    senders = td.random.randint(first, (29,), 0, 19)
    nodes, edges = td.random.normal(second, (19, 5)), td.random.normal(third, (29, 3))
    graph = Graph(nodes, edges, senders, (senders * 7 + 1) % 19)
    return init(key, 5, 3, 7, 11, 13), graph, td.arange(19) % 13
