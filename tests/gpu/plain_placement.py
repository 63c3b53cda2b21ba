"""Places training on a mock GPU, in a process of its own, and prints what is wrong as JSON.

Each workload runs on the CPU. Each graph that it ran is then called on the mock, behind an
assertion that fails. So TensorFlow places it and makes its kernels, and launches none.
"""

import ctypes
import functools
import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.kernels import get_registered_kernels_for_op
from tensorflow.python.framework.load_library import load_pluggable_device_library

import tfdsl as td
from tests.examples.models import MODELS
from tests.ops.harness import sample
from tfdsl.runtime.backend.executables import Executable
from tfdsl.runtime.backend.lowering import Lowering
from tfdsl.runtime.jit import autotune

launched, is_placing = {}, False
kernels_of = functools.cache(get_registered_kernels_for_op)
lower, launch = Lowering.lower, Executable.launch


def install(library):
    source, include = Path(__file__).with_name("mock_device.c"), tf.sysconfig.get_compile_flags()[0]
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library, include], check=True)
    # Linking against it would take several seconds.
    ctypes.CDLL(f"{tf.sysconfig.get_lib()}/libtensorflow_framework.so.2", ctypes.RTLD_GLOBAL)
    load_pluggable_device_library(library)


def gated(self, arguments, sizes):
    if self.path:
        return lower(self, arguments, sizes)
    may_run = tf.numpy_function(lambda: not is_placing, [], tf.bool, name="gate")
    with tf.control_dependencies([tf.raw_ops.Assert(condition=may_run, data=["it is placed"])]):
        return lower(self, arguments, sizes)


def recorded(self, inputs, executor=""):
    launched[self] = list(inputs)
    return launch(self, inputs, executor)


def operations(graph):
    yield from graph.get_operations()
    for function in graph._functions.values():
        yield from function.graph.get_operations()


def has_gpu_kernel(op):
    def fits(constraint):
        given, allowed = op.node_def.attr[constraint.name], constraint.allowed_values.list.type
        return set(given.list.type or [given.type]) <= set(allowed)

    kernels = kernels_of(op.type).kernel
    return any(
        k.device_type in ("GPU", "DEFAULT") and all(map(fits, k.constraint)) for k in kernels
    )


def problems(workload):
    global is_placing
    launched.clear()
    with td.device("CPU:0"):
        workload()
    found, is_placing = set(), True
    for kernel, inputs in list(launched.items()):
        for op in operations(kernel.function.graph):
            if op.type not in ("Const", "Placeholder", "PyFunc") and not has_gpu_kernel(op):
                found.add(f"no kernel for {op.type} of {[x.dtype.name for x in op.inputs]}")
        try:
            with tf.device("GPU:0"):
                launch(kernel, inputs)
            found.add("it ran")
        except tf.errors.OpError as error:
            found |= set() if "it is placed" in error.message else {error.message[:300]}
    is_placing = False
    return sorted(found) if launched else ["nothing ran"]


def optimizer():
    schedule = td.optim.cosine_schedule(0.1, 0.0, 9, warmup=2)
    return td.optim.chain(td.optim.clip_by_global_norm(1.0), td.optim.adamw(schedule))


def train(name):
    module, key = importlib.import_module(f"examples.models.{name}"), td.random.key(0)
    model, *batch = td.run(module.example(key))
    step = td.train.descent(lambda model, batch, key: module.loss(model, *batch), optimizer())
    td.function(step)(td.run((model, optimizer().init(model))), batch, key)


def fit(width):
    def loss(model, batch, key):
        logits = model(td.nn.dropout(key, td.astype(batch[0], td.Float32), 0.1))
        labels = td.astype(batch[1], td.Int32)
        metrics = {"accuracy": td.train.accuracy(logits, labels)}
        return td.mean(td.nn.cross_entropy(logits, labels)), metrics

    key, examples = td.random.key(0), (np.ones((25, width), np.uint8), np.ones(25, np.uint8))
    model, data = td.nn.Dense.init(key, width, 3), td.data.batches(examples, 10, shuffle=key)
    state = td.run((model, optimizer().init(model)))
    td.train.fit(td.train.descent(loss, optimizer()), state, data, progress=False)


if __name__ == "__main__":
    install(sys.argv[1])
    Lowering.lower, Executable.launch = gated, recorded
    autotune.HOT_SECONDS = float("inf")
    with tf.device("CPU:0"):
        td.devices()
    workloads = {name: lambda name=name: train(name) for name in sample(MODELS, 4)}
    workloads |= {f"fit {width}": lambda width=width: fit(width) for width in (7, 784)}
    workloads["host only"] = lambda: td.run(td.min(td.asarray([3, 1], td.UInt16)))
    print(json.dumps({name: problems(workload) for name, workload in workloads.items()}))
