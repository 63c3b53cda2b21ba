"""Time workloads in tfdsl and its peers. Each has a process, and their timed calls take turns."""

import argparse
import contextlib
import importlib.util
import re
import tempfile
import time

import numpy as np

from benchmarks.speed import report
from benchmarks.speed.processes import ContenderError, Process, check_out
from benchmarks.speed.workloads import WORKLOADS

# A contender's time is spread over this many turns. One with long calls takes fewer.
ROUNDS, FEWEST_CALLS = 8, 3
PEER_WARMUP_SECONDS = 0.1


def product_rate():
    a, times = np.ones((2048, 2048), np.float32), []
    for _ in range(5):
        began = time.perf_counter()
        a @ a
        times.append(time.perf_counter() - began)
    return 2 * 2048**3 / min(times)


def select(patterns):
    """The workloads that have one of these names, or else that match it as a pattern."""
    found = set()
    for pattern in patterns:
        names = [w.name for w in WORKLOADS if w.name == pattern]
        names = names or [w.name for w in WORKLOADS if re.search(pattern, w.name, re.IGNORECASE)]
        if not names:
            raise SystemExit(f"No workload matches {pattern!r}. --list prints their names.")
        found.update(names)
    return [w for w in WORKLOADS if w.name in found or not patterns]


def contenders(workload, options):
    ours = [name for name in workload.contenders if name.startswith("tfdsl")]
    older = [name.replace("tfdsl", "baseline") for name in ours]
    names = dict.fromkeys([*ours, *older, *workload.contenders, *workload.slow])
    return [
        name
        for name in names
        if re.search(options.only, name)
        and (options.full or name not in workload.slow)
        and (options.baseline or name not in older)
    ]


class Race:
    def __init__(self, options, checkout):
        self.options, self.checkout, self.processes = options, checkout, {}

    def close(self):
        while self.processes:
            self.processes.popitem()[1].close()

    def _ask(self, name, method, *arguments):
        framework, _, mode = name.partition(" ")
        return self.processes[framework].ask(method, mode, *arguments)

    def _start(self, name, workload):
        """Warm up a contender, and return the steps in one of its calls."""
        framework = name.partition(" ")[0]
        library, checkout = ("tfdsl", self.checkout) if framework == "baseline" else (framework, "")
        if not importlib.util.find_spec(library):
            raise ContenderError(f"{library} is not installed")
        if framework not in self.processes or not self.processes[framework].is_alive:
            self.processes[framework] = Process(library, checkout)
        lengths = [rest for prefix, *rest in workload.lengths if name.startswith(prefix)]
        work, steps = lengths[0] if lengths else (workload.work, workload.steps)
        warmup = self.options.warmup
        warmup = warmup if library == "tfdsl" else min(warmup, PEER_WARMUP_SECONDS)
        self._ask(name, "start", workload.builder, work, warmup)
        return steps

    def run(self, workload):
        """Return each contender's figures, and the error of each one that failed."""
        if not workload.reuses:
            self.close()
        steps, results, errors = {}, {}, {}

        @contextlib.contextmanager
        def attempt(name):
            try:
                yield
            except ContenderError as error:
                errors[name] = str(error)

        for name in contenders(workload, self.options):
            with attempt(name):
                steps[name] = self._start(name, workload)
        seconds = workload.seconds if self.options.seconds is None else self.options.seconds
        waiting = list(steps)
        while waiting := [name for name in waiting if name not in errors]:
            for name in waiting.copy():
                with attempt(name):
                    spent, calls = self._ask(name, "time", seconds / ROUNDS)
                    if spent >= seconds and calls >= (FEWEST_CALLS if seconds else 1):
                        waiting.remove(name)
        for name in (name for name in steps if name not in errors):
            with attempt(name):
                results[name] = report.Result(steps=steps[name], **self._ask(name, "finish"))
        for process in self.processes.values():
            with contextlib.suppress(ContenderError):
                process.ask("clear")
        return results, errors


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="the names of workloads, or patterns for them")
    add("--list", action="store_true", help="print the workloads and their contenders")
    add("--only", default="", help='a pattern for the contenders to run, such as "tfdsl|torch"')
    add("--baseline", help="a git revision of tfdsl to race as well")
    add("--full", action="store_true", help="add the contenders that take minutes, such as Keras")
    add("--seconds", type=float, help="how long to time each contender; 0 times one call")
    add("--warmup", type=float, default=2.5, help='the least seconds for "auto" to settle')
    return parser.parse_args()


def main():
    options, results, disagreements = parse_options(), {}, []
    workloads = [each for each in select(options.names) if contenders(each, options)]
    if not workloads:
        raise SystemExit(f"No contender matches {options.only!r}. --list prints their names.")
    if options.list:
        for workload in workloads:
            print(f"{workload.name}: {', '.join(contenders(workload, options))}")
        return
    rate = product_rate()
    print(f"A product of 2048 by 2048 matrices reaches {rate / 1e9:.0f} GFLOP/s.\n{report.LEGEND}")
    with (
        tempfile.TemporaryDirectory() as checkout,
        contextlib.closing(Race(options, checkout)) as race,
    ):
        if options.baseline:
            check_out(options.baseline, checkout)
        for workload in workloads:
            began = time.perf_counter()
            found, errors = race.run(workload)
            wrong = report.disagreements(workload, found)
            disagreements += [f"{name} on {workload.name}" for name in wrong]
            report.print_table(workload, found, errors | wrong, rate, time.perf_counter() - began)
            results[workload.name] = {n: r for n, r in found.items() if n not in wrong}
    report.print_summary(workloads, results)
    if disagreements:
        raise SystemExit(f"These gave another answer: {', '.join(disagreements)}")
