"""The extra peak memory of the gradient of 12 residual blocks, with and without `td.remat`.

Each case runs in a new process. The figure is the peak resident size during the first full-size
call, less the resident size before it, so it includes compiling. Later calls would reuse the memory
that TensorFlow's allocator keeps. It needs Linux, where a process can reset its own peak.
"""

import itertools
import multiprocessing
import re
from pathlib import Path

import tfdsl as td

BLOCKS, ROWS, WIDTH = 12, 16384, 64


def block(weights, key, x):
    up, down = weights
    hidden = td.nn.gelu(x / td.sqrt(td.mean(x * x, axis=-1, keepdims=True) + 1e-6) @ up)
    kept = td.random.bernoulli(key, 0.9, (x.shape[0], 1))
    return x + td.where(kept, hidden / 0.9, 0) @ down


def looped(wrap, weights, key, x):
    for i, layer in enumerate(weights):
        x = wrap(block)(layer, td.random.fold_in(key, i), x)
    return td.mean(x * x)


def scanned(wrap, weights, key, x):
    def step(x, each):
        layer, i = each
        return wrap(lambda x: block(layer, td.random.fold_in(key, i), x))(x), None

    x, _ = td.scan(step, x, (weights, td.arange(BLOCKS)))
    return td.mean(x * x)


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(model, backend, remat):
    key, wrap = td.random.key(0), td.remat if remat else lambda f: f
    shapes = (WIDTH, 8 * WIDTH), (8 * WIDTH, WIDTH)
    weights = [tuple(td.full(shape, 0.01) for shape in shapes) for _ in range(BLOCKS)]
    if model is scanned:
        weights = td.tree.map(lambda *xs: td.stack(xs), *weights)
    weights, key, x = td.run((weights, key, td.random.normal(key, (ROWS, WIDTH))))
    step = td.function(td.value_and_grad(lambda *args: model(wrap, *args)), backend=backend)
    float(step(weights, key, td.ones((2, WIDTH)))[0])
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    float(step(weights, key, x)[0])
    return megabytes("VmHWM") - before


def compare(model, backend):
    """The extra megabytes without `remat`, and with it."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        return [processes.apply(measure, (model, backend, remat)) for remat in (False, True)]


if __name__ == "__main__":
    for model, backend in itertools.product((looped, scanned), ("graph", "xla")):
        plain, saved = compare(model, backend)
        print(f"{model.__name__}, {backend}: {plain:.0f} MB, and {saved:.0f} MB with remat")
