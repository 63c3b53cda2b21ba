"""Fits a line with variables and a session, as the first example of tensorflow/haskell does."""

from typing import Annotated

import tfdsl as td
from tfdsl import F32


def fit(x: Annotated[F32, "n"], y: Annotated[F32, "n"]) -> tuple[float, float]:
    w, b = td.variable(0.0), td.variable(0.0)
    loss = td.sum(td.nn.squared_error(x * w + b, y))
    step = td.optim.minimize(td.optim.sgd(0.001), loss, [w, b])
    with td.Session() as session:
        for _ in range(1000):
            session.run(step)
        return float(w), float(b)


def main() -> None:
    x = td.run(td.random.uniform(td.random.key(0), (100,)))
    w, b = fit(x, x * 3 + 8)
    print(f"y = {w:.3f} * x + {b:.3f}")


if __name__ == "__main__":
    main()
