"""Each framework has a process of its own, and their timed runs take turns."""

import argparse
import importlib
import importlib.util
import math
import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.speed import workloads

# Each framework's modes. Those that take several steps in a call are only for training.
MODES = {
    "tfdsl": ("fit", "step"),
    "baseline": ("fit", "step"),
    "tensorflow": ("graph loop", "xla loop", "graph", "xla", "keras"),
    "jax": ("loop", "jit"),
    "torch": ("eager", "compiled"),
}
# The baseline is tfdsl at another revision.
OURS = ("tfdsl", "baseline")
ONLY_TRAINING = re.compile("fit|loop|keras")
NAMES = ["call", *workloads.TRAINING, "decoding"]

_runs, _started = {}, {}


def _memory(field):
    status = Path("/proc/self/status")
    return int(re.search(rf"{field}:\s*(\d+)", status.read_text())[1]) / 1000


def start(framework, mode, name, warmup):
    """In a worker: the first run's answer and time, and the megabytes added at the peak."""
    library = "tfdsl" if framework in OURS else framework
    module = importlib.import_module(f"benchmarks.speed.with_{library}")
    linux = os.path.exists("/proc/self/clear_refs")
    if framework not in _started:
        _started[framework] = module.call("")()
    if linux:
        Path("/proc/self/clear_refs").write_text("5")
    before = _memory("VmRSS") if linux else 0
    if name in workloads.TRAINING:
        run = _runs[mode] = module.train(workloads.TRAINING[name], mode)
    else:
        run = _runs[mode] = (module.call if name == "call" else module.decode)(mode)
    began = time.perf_counter()
    answer, first = float(run()), time.perf_counter() - began
    began = time.perf_counter()
    while time.perf_counter() - began < warmup:
        run()
    return answer, first, _memory("VmHWM") - before if linux else math.nan


def timed(mode):
    # The threads of the last worker spin for a while before they sleep.
    time.sleep(0.03)
    began = time.perf_counter()
    _runs[mode]()
    return time.perf_counter() - began


def forget():
    _runs.clear()


def product_rate():
    a, times = np.ones((2048, 2048), np.float32), []
    for _ in range(5):
        began = time.perf_counter()
        a @ a
        times.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(times)


def compare(name, workers, options, rate):
    """Print one workload's table, and give each contender's median."""
    work, starts = workloads.TRAINING.get(name), {}
    count, flop = (
        (workloads.CALLS, 0) if name == "call" else (workloads.TOKENS, workloads.DECODER_FLOP)
    )
    count, flop = (work.steps, work.flop) if work else (count, flop)
    print(f"\n{name}: median µs, quartiles, first run, peak memory, share of the product rate")
    for framework, worker in workers.items():
        for mode in MODES[framework]:
            if (work or not ONLY_TRAINING.search(mode)) and re.search(
                options.only, f"{framework} {mode}"
            ):
                warmup = options.warmup if framework in OURS else 0
                try:
                    starts[framework, mode] = worker.submit(
                        start, framework, mode, name, warmup
                    ).result()
                except Exception as error:
                    print(f"  {framework} {mode} failed: {str(error)[:300]}")
    times = {each: [] for each in starts}
    for _ in range(options.rounds):
        for (framework, mode), found in times.items():
            found.append(workers[framework].submit(timed, mode).result() / count)
    agreed = statistics.median(answer for answer, *_ in starts.values())
    for each, (answer, first, memory) in starts.items():
        low, median, high = np.percentile(times[each], (25, 50, 75))
        print(
            f"  {' '.join(each):22} {median * 1e6:9.1f}  {low * 1e6:9.1f} to {high * 1e6:<9.1f}"
            f"{first:6.2f} s {memory:6.0f} MB {flop / median / rate:5.0%}"
        )
        if not math.isclose(answer, agreed, rel_tol=0.01 if work else 0, abs_tol=1e-4):
            raise SystemExit(f"It gave {answer}, and the others {agreed}")
    for worker in workers.values():
        worker.submit(forget).result()
    return {" ".join(each): statistics.median(found) for each, found in times.items()}


def summarise(results):
    for ours, rivals, words in [
        ("tfdsl fit", "tensorflow (graph|xla)", "fit against the best TensorFlow by hand"),
        ("tfdsl step", "tensorflow (graph|xla)$", "one step a call against the same by hand"),
        ("tfdsl fit", "tensorflow (graph|xla)$", "fit against one step a call by hand"),
        ("tfdsl", "tensorflow|jax|torch", "our best against the best of all peers"),
        ("tfdsl fit", "baseline fit", "fit against the baseline's"),
        ("tfdsl step", "baseline step", "one step a call against the baseline's"),
    ]:
        ratios = {}
        for name, medians in results.items():
            sides = [
                [t for n, t in medians.items() if re.match(side, n)] for side in (rivals, ours)
            ]
            if all(sides):
                ratios[name] = min(sides[0]) / min(sides[1])
        if not ratios:
            continue
        print(f"\nTimes faster, {words}:\n ", ", ".join(f"{n} {r:.2f}" for n, r in ratios.items()))
        for without in (["call"], ["call", "small MLP"]):
            if kept := [ratio for name, ratio in ratios.items() if name not in without]:
                print(f"  geometric mean without {without}: {statistics.geometric_mean(kept):.2f}")


def use_revision(revision):
    """In a worker: make `import tfdsl` give that git revision."""
    folder = _started["checkout"] = tempfile.TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", revision, "tfdsl"])
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    sys.path.insert(0, folder.name)
    assert importlib.import_module("tfdsl").__file__.startswith(folder.name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help=f"some of {NAMES}")
    parser.add_argument("--only", default="", help="a pattern for the contenders to run")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--warmup", type=float, default=8, help='seconds for "auto" to settle')
    parser.add_argument("--baseline", help="a git revision of tfdsl to race as well")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    spawn, rate = multiprocessing.get_context("spawn"), product_rate()
    workers = {
        name: ProcessPoolExecutor(1, spawn) for name in MODES if importlib.util.find_spec(name)
    }
    if options.baseline:
        workers["baseline"] = ProcessPoolExecutor(1, spawn, use_revision, (options.baseline,))
    print(f"A product of 2048 by 2048 matrices reaches {rate / 1e9:.0f} GFLOP/s.")
    summarise({name: compare(name, workers, options, rate) for name in options.names})
