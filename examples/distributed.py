"""Trains one step, written once, on several worker processes, and compares that with one process.

    python examples/distributed.py --workers 2 [--checkpoint DIR]

On a real cluster, set TF_CONFIG on each machine and run this with no --workers.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from typing import Annotated, Any

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32


@frozen
class Batch:
    points: Annotated[F32, "n 8"]
    labels: Annotated[I32, "n"]


@frozen
class Model:
    hidden: Annotated[td.nn.Dense, "8 32"]
    head: Annotated[td.nn.Dense, "32 2"]


def loss(model: Model, batch: Batch, key: td.random.Key) -> Annotated[F32, ""]:
    hidden = td.nn.dropout(key, td.tanh(model.hidden(batch.points)), 0.1)
    return td.mean(td.nn.cross_entropy(model.head(hidden), batch.labels))


def train(epochs: int, checkpoint: str | None = None, strategy: Any = None) -> Model:
    """Every worker has the same keys and data, and takes its own rows of each batch."""
    data, order, first, second = td.random.split(td.random.key(0), 4)
    points = td.random.normal(data, (1000, 8))
    labels = td.astype(points[:, 0] * points[:, 1] > 0, td.Int32)
    model = Model(td.nn.Dense.init(first, 8, 32), td.nn.Dense.init(second, 32, 2))
    optimizer = td.optim.sgd(0.1, momentum=0.9)
    (trained, _), _ = td.train.fit(
        td.train.descent(loss, optimizer),
        (model, optimizer.init(model)),
        td.data.batches(Batch(points, labels), 99, shuffle=order),
        epochs=epochs,
        checkpoint=checkpoint,
        strategy=strategy,
        progress=strategy is not None,
    )
    return trained


def work(epochs: int, checkpoint: str | None) -> int:
    import tensorflow as tf

    # TensorFlow needs this before it runs any op.
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    together = train(epochs, checkpoint, strategy)
    if not strategy.extended.should_checkpoint:
        return 0
    gaps = td.tree.map(lambda a, b: td.max(td.abs(a - b)), together, train(epochs))
    gap = max(map(float, td.tree.leaves(gaps)))
    print(f"The parameters are within {gap:.1e} of those from one process.")
    return int(gap > 1e-5)


def cluster(count: int) -> list[dict[str, str]]:
    """The environment of each of `count` workers on this machine."""
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        workers = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    tasks = ({"type": "worker", "index": index} for index in range(count))
    configs = (json.dumps({"cluster": {"worker": workers}, "task": task}) for task in tasks)
    return [{"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ, "TF_CONFIG": each} for each in configs]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, help="how many to start on this machine")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--checkpoint", help="a folder to save to and resume from")
    arguments = parser.parse_args()
    if arguments.workers is None and "TF_CONFIG" in os.environ:
        return work(arguments.epochs, arguments.checkpoint)
    if (arguments.workers or 0) < 1:
        parser.error("pass --workers with a positive number, or set TF_CONFIG")
    command = [sys.executable, __file__, f"--epochs={arguments.epochs}"]
    command += [f"--checkpoint={arguments.checkpoint}"] if arguments.checkpoint else []
    workers = [subprocess.Popen(command, env=each) for each in cluster(arguments.workers)]
    return max(abs(worker.wait()) for worker in workers)


if __name__ == "__main__":
    sys.exit(main())
