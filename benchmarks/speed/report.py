"""Compare the contenders' answers and times, and print the tables."""

import math
import re
import statistics
from typing import NamedTuple

import numpy as np

from benchmarks.speed.workloads import TRIVIAL

PEERS = "tensorflow|jax|torch"
LEGEND = """
median, mean   ms for one step, once settled. spread is the interquartile range over the median
ratio          the best peer's median over this one
longest        ms of the longest call after the first, warm-up included, and its multiple of the
               median call. A call may be many steps
first, result  s of the first call, and from the start of the process to its end
settled        s of later calls until the last background compilation, or else stall, ended
peak, added    MB of the whole process, and of what the calls added to it, compiling included
gc, rate       the share of the timed calls in Python's collector, and of the product's GFLOP/s
A contender that reuses a process has no result or peak. Run it alone to get them."""
COLUMNS = {
    "median": 10,
    "mean": 10,
    "spread": 7,
    "ratio": 7,
    "longest": 9,
    "": 7,
    "first": 7,
    "result": 7,
    "settled": 8,
    "peak": 6,
    "added": 6,
    "gc": 6,
    "rate": 5,
}


class Result(NamedTuple):
    """Times are in seconds for a whole call, and memory is in megabytes."""

    steps: int
    times: np.ndarray
    longest: float
    first_call: float
    first_result: float
    settling: float
    collecting: float
    peak: float
    added: float
    answer: np.ndarray

    @property
    def median(self):
        return float(np.median(self.times)) / self.steps


def disagreements(workload, results):
    """A message for each contender whose answer is not the expected one, or the first peer's."""
    if not results:
        return {}
    judge = min(results, key=lambda name: (not re.match(PEERS, name), name.startswith("tfdsl")))
    expected = results[judge].answer
    if workload.expected is not None:
        judge, expected = "the expected one", np.array(workload.expected)
    limit, found = workload.tolerance * (np.abs(expected).max() or 1), {}
    for name, result in results.items():
        same_shape = result.answer.shape == expected.shape
        error = np.abs(result.answer - expected).max() if same_shape else math.inf
        if not error <= limit:
            found[name] = f"its answer differs from {judge} by {error:.3g}, more than {limit:.3g}"
    return found


def _best(results, pattern):
    medians = (result.median for name, result in results.items() if re.match(pattern, name))
    return min(medians, default=math.nan)


def _milliseconds(seconds):
    return f"{seconds * 1e3:.{4 if seconds < 1e-3 else 2}f}"


def _cells(result, best_peer, share):
    low, usual, high = np.percentile(result.times, (25, 50, 75))
    return [
        _milliseconds(result.median),
        _milliseconds(result.times.mean() / result.steps),
        f"{(high - low) / usual:.0%}",
        f"{best_peer / result.median:.3f}",
        f"{result.longest * 1e3:.1f}",
        f"{result.longest / usual:.1f}x",
        f"{result.first_call:.2f}",
        f"{result.first_result:.2f}",
        "never" if math.isinf(result.settling) else f"{result.settling:.1f}",
        f"{result.peak:.0f}",
        f"{result.added:.0f}",
        f"{result.collecting / result.times.sum():.1%}",
        f"{share / result.median:.0%}" if share else "nan",
    ]


def _print_row(name, cells):
    cells = ["-" if cell == "nan" else cell for cell in cells]
    widths = COLUMNS.values()
    print(f"  {name:22}" + "".join(f" {c:>{w - 1}}" for c, w in zip(cells, widths, strict=True)))


def print_table(workload, results, errors, rate, seconds):
    steps = f"{workload.steps} steps a call, " if workload.steps > 1 else ""
    print(f"\n{workload.name} ({steps}measured in {seconds:.0f} s)")
    _print_row("", COLUMNS)
    for name, result in results.items():
        _print_row(name, _cells(result, _best(results, PEERS), workload.flop / rate))
    ours = _best(results, "tfdsl")
    others = {name: r.median for name, r in results.items() if not name.startswith("tfdsl")}
    if others and not math.isnan(ours):
        ratios = (f"{name} {median / ours:.2f}" for name, median in others.items())
        print(f"  tfdsl's best is this many times as fast as: {', '.join(ratios)}")
    for name, error in errors.items():
        print(f"  {name} FAILED: {error[:400]}")
    print(end="", flush=True)


def print_summary(workloads, results):
    sweeps = [workload.name for workload in workloads if workload.is_sweep]
    for ours, rivals, words in [
        ("tfdsl fit", "tensorflow (graph|xla)", "fit against the best TensorFlow by hand"),
        ("tfdsl(?! fit)", "tensorflow (graph|xla)$", "one step a call against the same by hand"),
        ("tfdsl fit", "baseline fit", "fit against the baseline's"),
        ("tfdsl(?! fit)", "baseline(?! fit)", "one step a call against the baseline's"),
        ("tfdsl", PEERS, "our best against the best of all peers"),
    ]:
        ratios = {name: _best(each, rivals) / _best(each, ours) for name, each in results.items()}
        ratios = {name: ratio for name, ratio in ratios.items() if not math.isnan(ratio)}
        if not ratios:
            continue
        print(f"\nTimes as fast, {words}:")
        for name, ratio in ratios.items():
            print(f"  {name:32}{ratio:8.3f}")
        for label, without in [("", TRIVIAL), (", nor the sweeps", (*TRIVIAL, *sweeps))]:
            if kept := [ratio for name, ratio in ratios.items() if name not in without]:
                mean = statistics.geometric_mean(kept)
                print(f"  geometric mean of {len(kept)}, without {TRIVIAL}{label}: {mean:.3f}")
    if missing := [name for name, each in results.items() if math.isnan(_best(each, "tfdsl"))]:
        print(f"\nThe means leave out these, which have no time for tfdsl: {', '.join(missing)}")
