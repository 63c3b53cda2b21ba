"""The memory and time that saving and loading a tree of 1 GB take, each in a new process."""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import psutil

import tfdsl as td


def measure(action, path, count):
    tree = [td.full(250_000_000 // count, float(i)) for i in range(count)]
    tree = td.run(tree) if action == "save" else (float(td.ones(())) and tree)
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    td.io.save(path, tree) if action == "save" else td.run(td.io.load(path, like=tree))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return f"{action} +{(peak - before) / 1e9:.2f} GB in {time.perf_counter() - start:.1f} s"


if __name__ == "__main__":
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        for name in ("v2", "a.safetensors"):
            for count in (1, 20):
                jobs = [(action, Path(folder, name), count) for action in ("save", "load")]
                print(f"{name}, {count} tensors:", *(processes.apply(measure, job) for job in jobs))
