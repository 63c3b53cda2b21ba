"""A translator with a two-way GRU encoder and additive attention, set up from the command line."""

from __future__ import annotations

import argparse
from typing import Annotated, NamedTuple

import tfdsl as td
from tfdsl import F32, I32
from tfdsl.nn import GRU, Dense, Embedding, softmax
from tfdsl.random import Key, split


class Encoder(NamedTuple):
    embed: Embedding
    forward: GRU
    backward: GRU
    bridge: Dense

    def __call__(self, source: Annotated[I32, "b s"]) -> tuple[F32, F32]:
        x = self.embed(source)
        ahead, last = self.forward(x)
        behind, first = self.backward(td.flip(x, axis=1))
        memory = td.concat([ahead, td.flip(behind, axis=1)], axis=-1)
        return memory, td.tanh(self.bridge(td.concat([last, first], axis=-1)))


class Decoder(NamedTuple):
    embed: Embedding
    score: Dense
    energy: Dense
    cell: GRU
    out: Dense

    def step(
        self,
        token: Annotated[I32, "b"],
        state: Annotated[F32, "b h"],
        memory: Annotated[F32, "b s m"],
    ) -> tuple[F32, Annotated[F32, "b h"]]:
        x = self.embed(token)
        repeated = td.repeat(state[:, None], memory.shape[1], axis=1)
        energies = self.energy(td.tanh(self.score(td.concat([repeated, memory], axis=-1))))
        context = td.sum(softmax(energies, axis=1) * memory, axis=1)
        _, state = self.cell(td.concat([x, context], axis=-1)[:, None], state)
        return self.out(td.concat([state, context, x], axis=-1)), state


def build(key: Key, args: argparse.Namespace) -> tuple[Encoder, Decoder]:
    k = split(key, 9)
    encoder = Encoder(
        Embedding.init(k[0], args.source_words, args.embedding),
        GRU.init(k[1], args.embedding, args.encoder),
        GRU.init(k[2], args.embedding, args.encoder),
        Dense.init(k[3], 2 * args.encoder, args.decoder),
    )
    decoder = Decoder(
        Embedding.init(k[4], args.target_words, args.embedding),
        Dense.init(k[5], 2 * args.encoder + args.decoder, args.attention),
        Dense.init(k[6], args.attention, 1),
        GRU.init(k[7], args.embedding + 2 * args.encoder, args.decoder),
        Dense.init(k[8], args.decoder + 2 * args.encoder + args.embedding, args.target_words),
    )
    return encoder, decoder


def loss(
    encoder: Encoder, decoder: Decoder, source: Annotated[I32, "b s"], target: Annotated[I32, "b t"]
) -> Annotated[F32, ""]:
    memory, state = encoder(source)
    outputs = []
    for i in range(target.shape[1] - 1):
        logits, state = decoder.step(target[:, i], state, memory)
        outputs.append(logits)
    return td.mean(td.nn.cross_entropy(td.stack(outputs, axis=1), target[:, 1:]))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--source-words", type=int, default=31)
    parser.add_argument("--target-words", type=int, default=37)
    parser.add_argument("--embedding", type=int, default=6)
    parser.add_argument("--encoder", type=int, default=10)
    parser.add_argument("--decoder", type=int, default=14)
    parser.add_argument("--attention", type=int, default=9)
    parser.add_argument("--batch", type=int, default=3)
    args = parser.parse_args([])
    encoder, decoder = build(td.random.key(0), args)
    source, target = td.ones((args.batch, 7), td.Int32), td.ones((args.batch, 5), td.Int32)
    print(loss(encoder, decoder, source, target))
