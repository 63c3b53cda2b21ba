"""A framework's process: it builds, warms up and times the contenders that it is asked for."""

import contextlib
import ctypes
import gc
import importlib
import math
import re
import statistics
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

# A contender has settled once this many calls have passed since its last background thread.
QUIET_CALLS = 8
SETTLING_LIMIT_SECONDS = 240


def _megabytes(field):
    if sys.platform != "linux":
        return math.nan
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def _reset_peak():
    if sys.platform == "linux":
        # Or the calls could reuse what the setup freed, and seem to need no memory.
        with contextlib.suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")


def _has_background_work():
    # tqdm starts a thread that sleeps for the life of the process, even for a hidden bar.
    threads = [t for t in threading.enumerate() if not type(t).__module__.startswith("tqdm")]
    return len(threads) > 1


class CollectorClock:
    """A callback that adds up the time in Python's garbage collector."""

    seconds = began = 0.0

    def __call__(self, phase, _):
        if phase == "start":
            self.began = time.perf_counter()
        else:
            self.seconds += time.perf_counter() - self.began


class Contender:
    def __init__(self, built, autotunes):
        self.run, self.check = built if isinstance(built, tuple) else (built, None)
        self.collector, self.autotunes = CollectorClock(), autotunes
        self.calls, self.timed, self.answers = [], [], []
        self.settling, self.is_settled = 0.0, True

    def call(self):
        began = time.perf_counter()
        result = self.run()
        self.calls.append(time.perf_counter() - began)
        if self.check is None and len(self.answers) < 2:
            self.answers.append(result)

    def is_busy(self):
        return self.autotunes and _has_background_work()

    def settle(self, seconds):
        """Call for at least `seconds`, and until no compilation goes on in the background."""
        began, before, needed, changed = time.perf_counter(), sum(self.calls[1:]), 1, None
        first, extra = len(self.calls), 0.0
        while needed > 0 or time.perf_counter() - began < seconds + extra:
            self.call()
            needed -= 1
            if self.autotunes and seconds and len(self.calls) == 2:
                # A function that was slow to lower takes that much longer to become hot.
                extra = max(0, self.calls[0] - self.calls[1] - 0.5)
            if self.is_busy():
                needed, changed = QUIET_CALLS, len(self.calls)
                if time.perf_counter() - began > SETTLING_LIMIT_SECONDS:
                    self.is_settled = False
                    break
        # It settled with its last background thread, or with its last stall if it had none.
        usual = statistics.median(self.calls[-QUIET_CALLS:])
        limit = max(3 * usual, 0.1)
        stalls = [i + 1 for i in range(first, len(self.calls)) if self.calls[i] > limit]
        if end := changed or max(stalls, default=0):
            self.settling = before + sum(self.calls[first:end])

    def time(self, seconds):
        began, first = time.perf_counter(), len(self.calls)
        gc.callbacks.append(self.collector)
        try:
            self.call()
            while time.perf_counter() - began < seconds:
                self.call()
        finally:
            gc.callbacks.remove(self.collector)
        self.timed += self.calls[first:]
        if self.is_settled and self.is_busy():
            # It began to compile late, so what was timed is not its final speed.
            self.timed, self.collector = [], CollectorClock()
            self.settle(0)
        return sum(self.timed), len(self.timed)


class Server:
    """The methods are the requests of `processes.Process`."""

    def __init__(self, library, started):
        self.library, self.started = library, started
        self.contenders, self.starts = {}, {}

    def start(self, mode, builder, work, warmup):
        # Only a process's first contender has a time to the first result and a peak of its own.
        started, self.started = self.started, math.nan
        module, function = builder.split(".")
        module = importlib.import_module(f"benchmarks.speed.with_{self.library}.{module}")
        built = getattr(module, function)(work, mode)
        contender = Contender(built, self.library == "tfdsl")
        if self.library == "tfdsl":
            # Or TensorFlow's import would count as the first call's time and memory.
            importlib.import_module("benchmarks.speed.with_tfdsl").start_runtime()
        setup_peak = _megabytes("VmHWM")
        _reset_peak()
        resident = _megabytes("VmRSS")
        contender.call()
        first_result = time.time() - started
        contender.settle(warmup)
        peak = _megabytes("VmHWM")
        self.contenders[mode] = contender
        self.starts[mode] = {
            "first_result": first_result,
            "peak": math.nan if math.isnan(started) else max(peak, setup_peak),
            "added": peak - resident,
        }

    def time(self, mode, seconds):
        return self.contenders[mode].time(seconds)

    def finish(self, mode):
        contender = self.contenders.pop(mode)
        return self.starts.pop(mode) | {
            "times": np.array(contender.timed),
            "first_call": contender.calls[0],
            "longest": max(contender.calls[1:]),
            "settling": contender.settling if contender.is_settled else math.inf,
            "collecting": contender.collector.seconds,
            "answer": np.array(contender.check() if contender.check else contender.answers, float),
        }

    def clear(self):
        self.contenders.clear()
        gc.collect()


def main(descriptor, library, started, checkout=None):
    if checkout:
        sys.path.insert(0, checkout)
        assert importlib.import_module("tfdsl").__file__.startswith(checkout)
    connection, server = Connection(int(descriptor)), Server(library, float(started))
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            method, arguments = connection.recv()
            try:
                connection.send((getattr(server, method)(*arguments), None))
            except Exception as error:
                connection.send((None, "".join(traceback.format_exception_only(error))))


if __name__ == "__main__":
    main(*sys.argv[1:])
