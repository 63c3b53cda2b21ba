"""An actor-critic agent trained by PPO, with a mixture of experts as its trunk."""

from types import SimpleNamespace
from typing import Annotated, TypedDict

import numpy as np

import tfdsl as td
from tfdsl import F32, I32
from tfdsl.nn import Dense

settings = SimpleNamespace(envs=3, steps=7, frame=(10, 14), stack=2, actions=5, width=16, experts=4)


class Rollout(TypedDict):
    frames: Annotated[F32, "t n h w c"]
    actions: Annotated[I32, "t n"]
    rewards: Annotated[F32, "t n"]
    log_probs: Annotated[F32, "t n"]


def init(key):
    keys = td.random.split(key, 6)
    height, width = ((size - 4) // 2 + 1 for size in settings.frame)
    return {
        "conv": td.nn.Conv2d.init(keys[0], settings.stack, 6, 4, stride=2),
        "flat": Dense.init(keys[1], height * width * 6, settings.width),
        "gate": Dense.init(keys[2], settings.width, settings.experts),
        "experts": td.random.normal(keys[3], (settings.experts, settings.width, 9)),
        "policy": Dense.init(keys[4], 9, settings.actions),
        "value": Dense.init(keys[5], 9, 1),
    }


def forward(params, frames):
    x = td.nn.relu(params["conv"](frames))
    x = td.nn.relu(params["flat"](td.reshape(x, (len(frames), -1))))
    gates = td.nn.softmax(params["gate"](x))
    outputs = td.einsum("nd,edk->nek", x, params["experts"])
    x = td.sum(gates[:, :, None] * outputs, axis=1)
    return params["policy"](x), td.squeeze(params["value"](x), 1)


def advantages(
    rewards: Annotated[F32, "t n"], values: Annotated[F32, "t n"]
) -> Annotated[F32, "t n"]:
    following = td.concat([values[1:], td.zeros((1, values.shape[1]))], axis=0)
    errors = rewards + 0.99 * following - values
    total = td.zeros(rewards.shape[1])
    found: list[F32] = []
    for t in reversed(range(rewards.shape[0])):
        total = errors[t] + 0.95 * total
        found.insert(0, total)
    return td.stack(found, axis=0)


def loss(params, rollout: Rollout) -> Annotated[F32, ""]:
    t, n, *image = rollout["frames"].shape
    logits, values = forward(params, td.reshape(rollout["frames"], (t * n, *image)))
    gains = td.reshape(advantages(rollout["rewards"], td.reshape(values, (t, n))), (t * n,))
    log_probs = -td.nn.cross_entropy(logits, td.reshape(rollout["actions"], (-1,)))
    ratio = td.exp(log_probs - td.reshape(rollout["log_probs"], (-1,)))
    policy = td.minimum(ratio * gains, td.clip(ratio, 0.8, 1.2) * gains)
    return td.mean(0.5 * gains**2 - policy)


def collect() -> Rollout:
    shape = (settings.steps, settings.envs)
    frames = np.zeros((*shape, settings.stack, *settings.frame), dtype=np.float32)
    return {
        "frames": td.asarray(frames.transpose(0, 1, 3, 4, 2)),
        "actions": td.asarray(np.random.randint(settings.actions, size=shape), td.Int32),
        "rewards": td.asarray(np.random.randn(settings.steps, settings.envs), td.Float32),
        "log_probs": td.zeros(shape),
    }


def main() -> None:
    params = init(td.random.key(0))
    for _ in range(2):
        grads = td.grad(loss)(params, collect())
        params = td.tree.map(lambda p, g: p - 0.01 * g, params, grads)
    print(params)
