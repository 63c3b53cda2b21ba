"""Solves Poisson's equation with a physics-informed neural network, in Float64.

On the unit square, `laplacian(u) = source`, and `u` is 0 on the boundary. The network is trained
only on that equation, at random points, and is then compared with the exact solution.
"""

import math
from typing import Annotated

from attrs import frozen

import tfdsl as td
from tfdsl import F64

STEPS, POINTS = 3000, 128
OPTIMIZER = td.optim.adam(td.optim.cosine_schedule(0.02, 0.0, STEPS), b2=0.99)

Scalar = Annotated[F64, ""]
Point = Annotated[F64, "2"]


def exact(p: Point) -> Scalar:
    return td.sin(math.pi * p[0]) * td.sin(2 * math.pi * p[1])


def source(p: Point) -> Scalar:
    return -5 * math.pi**2 * td.sin(math.pi * p[0]) * td.sin(2 * math.pi * p[1])


@frozen
class Network:
    first: Annotated[td.nn.Dense[td.Float64], "2 24"]
    second: Annotated[td.nn.Dense[td.Float64], "24 24"]
    last: Annotated[td.nn.Dense[td.Float64], "24 1"]

    @staticmethod
    def init(key: td.random.Key) -> "Network":
        a, b, c = td.random.split(key, 3)
        return Network(
            td.nn.Dense.init(a, 2, 24, dtype=td.Float64),
            td.nn.Dense.init(b, 24, 24, dtype=td.Float64),
            td.nn.Dense.init(c, 24, 1, dtype=td.Float64),
        )

    def __call__(self, p: Point) -> Scalar:
        hidden = td.tanh(self.second(td.tanh(self.first(2 * p - 1))))
        # This factor is 0 on the boundary, so that condition holds exactly.
        bump = 4 * p * (1 - p)
        return bump[0] * bump[1] * self.last(hidden)[0]


def loss(u: Network, points: Annotated[F64, "n 2"]) -> Scalar:
    laplacians = td.linalg.trace(td.vmap(td.hessian(u))(points))
    return td.mean((laplacians - td.vmap(source)(points)) ** 2)


@td.function
def step(
    u: Network, state: td.optim.OptState[Network], key: td.random.Key
) -> tuple[Network, td.optim.OptState[Network], Scalar]:
    points = td.random.uniform(key, (POINTS, 2), dtype=td.Float64)
    value, gradients = td.value_and_grad(loss)(u, points)
    updates, state = OPTIMIZER.update(gradients, state, u)
    return td.optim.apply_updates(u, updates), state, value


def largest_error(u: Network) -> float:
    """The largest difference from the exact solution, on a grid that includes the boundary."""
    ticks = td.linspace(0, 1, 101, dtype=td.Float64)
    x, y = td.meshgrid(ticks, ticks)
    errors = td.vmap(td.vmap(lambda p: u(p) - exact(p)))(td.stack([x, y], axis=-1))
    return float(td.max(abs(errors)))


def main() -> float:
    weights_key, points_key = td.random.split(td.random.key(0))
    u = Network.init(weights_key)
    state = OPTIMIZER.init(u)
    for i in range(1, STEPS + 1):
        u, state, value = step(u, state, td.random.fold_in(points_key, i))
        if i % 500 == 0:
            print(f"step {i}: mean squared residual {float(value):.2e}")
    error = largest_error(u)
    print(f"largest error: {error:.2e}")
    return error


if __name__ == "__main__":
    main()
