"""Two workers in separate network namespaces, joined by a veth pair, against one process.

    sudo python -m benchmarks.cluster

It measures what each worker reads and sends, how far the result is from that of one process, and
how soon the workers fail when the link is cut. It needs Linux, iproute2 and the privilege to make
namespaces, which it removes at the end.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated
from unittest import mock

import numpy as np
from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32
from tfdsl.data import _streams

# The last batch has one row, so the second worker has none of it.
EXAMPLES, BATCH, SHARDS, EPOCHS = 1001, 50, 4, 3
STEPS_PER_EPOCH = -(-EXAMPLES // BATCH)
# Addresses that are reserved for examples. They exist only inside the namespaces.
ADDRESSES, LINK = ("192.0.2.1", "192.0.2.2"), "veth0"
# This only keeps a hang from lasting forever.
PATIENCE = 180


@frozen
class Example:
    features: Annotated[F32, "1024"]
    label: Annotated[I32, ""]


@frozen
class Batch:
    features: Annotated[F32, "n 1024"]
    label: Annotated[I32, "n"]


def make_examples():
    features = np.random.default_rng(0).normal(size=(EXAMPLES, 1024)).astype(np.float32)
    return features, features[:, :10].argmax(1).astype(np.int32)


def write_shards(folder):
    examples = [Example(*map(td.asarray, pair)) for pair in zip(*make_examples(), strict=True)]
    for i in range(SHARDS):
        td.io.write_examples(folder / f"train-{i}", examples[i::SHARDS])


def loss(model, batch: Batch, key):
    hidden = td.nn.dropout(key, td.tanh(model[0](batch.features)), 0.1)
    return td.mean(td.nn.cross_entropy(model[1](hidden), batch.label))


def train(folder, source, epochs, **options):
    """Return all the parameters as one vector."""
    order, first, second = td.random.split(td.random.key(0), 3)
    if source == "records":
        data = td.data.from_records(folder / "train-*", Example, Batch, BATCH, shuffle=order)
    else:
        data = td.data.batches(Batch(*map(td.asarray, make_examples())), BATCH, shuffle=order)
    model = td.nn.Dense.init(first, 1024, 128), td.nn.Dense.init(second, 128, 10)
    optimizer = td.optim.sgd(0.02, momentum=0.9)
    step, state = td.train.descent(loss, optimizer), (model, optimizer.init(model))
    (model, _), _ = td.train.fit(step, state, data, epochs=epochs, progress=False, **options)
    return np.concatenate([x.numpy().ravel() for x in td.tree.leaves(model)])


def bytes_sent():
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split(":")[1].split()[8]) for line in lines if f"{LINK}:" in line)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def measure_training(folder, source, strategy):
    """The first epoch also imports and compiles, so the counters cover the later ones."""
    marks = []
    with mock.patch.object(_streams, "read_contents", wraps=_streams.read_contents) as read:

        def mark(state):
            records = sum(len(call.args[0]) for call in read.call_args_list)
            marks.append(np.array([bytes_sent(), bytes_read(), records]))
            return {}

        parameters = train(folder, source, EPOCHS, strategy=strategy, evaluate=mark)
    sent, size, records = ((marks[-1] - marks[0]) / (EPOCHS - 1)).tolist()
    counts = {"sent": sent / STEPS_PER_EPOCH, "bytes read": size, "records read": records}
    return counts | {"parameters": parameters.tolist()}


def work(folder, task, epochs):
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    if task == "measure":
        result = {s: measure_training(folder, s, strategy) for s in ("records", "arrays")}
    else:
        saving = {"checkpoint": folder / "run", "checkpoint_every": 8}
        result = train(folder, "records", epochs, strategy=strategy, **saving).tolist()
    (folder / f"{task}-{strategy.cluster_resolver.task_id}.json").write_text(json.dumps(result))


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


def can_make_namespaces():
    if shutil.which("ip") is None:
        return False
    try:
        with namespaces():
            return True
    except subprocess.CalledProcessError:
        return False


@contextmanager
def namespaces():
    names = [f"tfdsl-{os.getpid()}-{i}" for i in range(2)]
    with ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", LINK, "type", "veth", "peer", LINK, "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/30", "dev", LINK)
            ip("-n", name, "link", "set", "lo", "up")
            ip("-n", name, "link", "set", LINK, "up")
        yield names


@contextmanager
def workers(names, folder, task, epochs=0):
    """Start a worker in each namespace. Worker `i` writes its messages to `i.log`."""
    # gRPC would send the workers' traffic to a proxy, which the namespaces cannot reach.
    inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    cluster, started = {"worker": [f"{address}:2222" for address in ADDRESSES]}, []
    command = [sys.executable, "-m", "benchmarks.cluster", str(folder), task, str(epochs)]
    try:
        for i, name in enumerate(names):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})
            environment = {"TF_CPP_MIN_LOG_LEVEL": "2", **inherited, "TF_CONFIG": config}
            with (folder / f"{i}.log").open("w") as log:
                options = {"env": environment, "cwd": Path(__file__).parents[1], "stderr": log}
                started.append(subprocess.Popen(["ip", "netns", "exec", name, *command], **options))
        yield started
    finally:
        for worker in started:
            worker.kill()
            worker.wait()


def read_logs(folder):
    return [(folder / f"{i}.log").read_text() for i in range(2)]


def run_to_end(names, folder, task, epochs=0):
    with workers(names, folder, task, epochs) as started:
        if any(worker.wait(PATIENCE) for worker in started):
            raise RuntimeError("\n".join(["A worker failed:", *read_logs(folder)]))
    return [json.loads((folder / f"{task}-{i}.json").read_text()) for i in range(2)]


def cut_link(names, folder):
    """Cut the link during a run. Return the seconds until both workers exit, and their errors."""
    with workers(names, folder, "resume", 10**6) as started:
        deadline = time.monotonic() + PATIENCE
        while not (folder / "run" / "checkpoint").exists():
            if time.monotonic() > deadline or any(each.poll() is not None for each in started):
                raise RuntimeError("\n".join(["No checkpoint was saved:", *read_logs(folder)]))
            time.sleep(0.01)
        ip("-n", names[0], "link", "set", LINK, "down")
        start = time.monotonic()
        for worker in started:
            worker.wait(PATIENCE)
        seconds = time.monotonic() - start
    ip("-n", names[0], "link", "set", LINK, "up")
    lines = (log.splitlines() for log in read_logs(folder))
    return seconds, [
        next((x for x in log if x.startswith("tfdsl.RunError")), None) for log in lines
    ]


def distance(results, wanted):
    return max(float(np.abs(np.array(each) - wanted).max()) for each in results)


def measure(folder):
    write_shards(folder)
    size, figures = sum(path.stat().st_size for path in folder.glob("train-*")), {}
    with namespaces() as names:
        both = run_to_end(names, folder, "measure")
        for source in ("records", "arrays"):
            results, alone = [each[source] for each in both], train(folder, source, EPOCHS)
            figures[f"{source}: distance"] = distance([x["parameters"] for x in results], alone)
            # In a ring of two, each worker sends as many bytes as the gradients have.
            figures[f"{source}: sent / gradients"] = [x["sent"] / alone.nbytes for x in results]
        figures["bytes of gradients"] = alone.nbytes
        figures["share of records read"] = [x["records"]["records read"] / EXAMPLES for x in both]
        figures["share of bytes read"] = [x["records"]["bytes read"] / size for x in both]

        figures["seconds to fail"], figures["errors"] = cut_link(names, folder)
        step, epoch, _ = td.io.read_checkpoint(folder / "run")["position"].numpy().tolist()
        resumed = run_to_end(names, folder, "resume", epoch + 2)
        figures["resumed at step"] = step
        figures["resumed: distance"] = distance(resumed, train(folder, "records", epoch + 2))
    return figures


if __name__ == "__main__":
    if sys.argv[1:]:
        work(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
    elif not can_make_namespaces():
        sys.exit("This needs iproute2, and the privilege to run `ip netns add`.")
    else:
        with tempfile.TemporaryDirectory() as temporary:
            for label, figure in measure(Path(temporary)).items():
                print(f"{label}: {figure}")
