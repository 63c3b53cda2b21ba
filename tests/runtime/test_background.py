"""XLA compiles while calls go on, and the end of a program does not wait for it."""

import gc
import math
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tfdsl as td
from tests.ops.harness import on_request
from tfdsl.runtime.backend import background, collector
from tfdsl.runtime.backend.cache import ExecutableCache
from tfdsl.runtime.backend.loader import device_array
from tfdsl.runtime.jit import agreement, autotune

X = td.asarray([1.0, 2.0])


@pytest.fixture
def hot(monkeypatch):
    monkeypatch.setattr(autotune, "HOT_SECONDS", -math.inf)
    monkeypatch.setattr(background, "_has_room", lambda: True)


def settle(f, *args):
    f(*args), f(*args)
    while (plan := f._dispatcher._last)._autotuner is not None:
        f(*args)
    return plan._executable


def test_calls_go_on_while_xla_compiles(hot, monkeypatch):
    entered, release, candidate = (
        threading.Event(),
        threading.Event(),
        ExecutableCache.xla_candidate,
    )

    def held(*args):
        entered.set()
        assert release.wait(60)
        return candidate(*args)

    monkeypatch.setattr(ExecutableCache, "xla_candidate", held)
    f = td.function(lambda x: 3 * x)
    f(X)
    assert entered.wait(60)
    assert all(f(X).numpy().tolist() == [3, 6] for _ in range(5)) and f.compile_count == 1
    release.set()
    settle(f, X)
    assert f(X).numpy().tolist() == [3, 6] and f.compile_count == 2


def test_a_far_slower_candidate_never_runs_in_a_call(hot, monkeypatch):
    launch, threads = autotune._time_launch, set()

    def timed(executable, inputs):
        threads.add(threading.current_thread())
        return 9 if executable.is_xla else 1, launch(executable, inputs)[1]

    monkeypatch.setattr(autotune, "_time_launch", timed)
    assert not settle(td.function(lambda x: 5 * x), X).is_xla
    assert threads and threading.current_thread() not in threads


def test_an_executable_leaves_no_ops_for_the_collector():
    def count():
        return sum(type(each).__name__ == "Operation" for each in gc.get_objects())

    def deep(x):
        for _ in range(100):
            x = td.sin(x)
        return x

    f = td.function(lambda x: td.while_loop(lambda _: True, deep, deep(x), max_steps=1))
    before = count()
    assert np.isfinite(f(X)).all() and count() - before < 100


def test_a_call_with_many_results_starts_no_collection():
    f, starts = td.function(lambda xs: [-x for x in xs], backend="graph"), []
    xs = f(f([td.asarray(float(i)) for i in range(500)]))
    gc.collect()
    gc.callbacks.append(note := lambda phase, info: starts.append(phase))
    try:
        for _ in range(20):
            xs = f(xs)
    finally:
        gc.callbacks.remove(note)
    assert len(starts) <= 4 and gc.isenabled() and float(xs[7]) == 7


PROGRAM = """
import atexit, ctypes, math, os, signal, sys, time

@atexit.register
def after_tfdsl():
    print("compiling" if background._worker.thread else "stopped")
    if background._worker.thread:
        # As XLA does for a static object that it first uses while Python exits.
        libc = ctypes.CDLL(None)
        libc.__cxa_atexit(libc.abort, None, None)

import tfdsl as td
from tfdsl.runtime.backend import background
from tfdsl.runtime.jit import autotune

def deep(x):
    for _ in range(150):
        x = td.nn.softmax(x @ x + 1)
    return x

autotune.HOT_SECONDS, background._has_room = -math.inf, lambda: True
f = td.function(deep)
f(td.eye(3))
file = open(sys.argv[2], "w")
file.write("kept")
while sys.argv[1] != "lowering" and not background._worker.is_in_tensorflow:
    time.sleep(0.01)
time.sleep(0.05)
if sys.argv[1] == "interrupt":
    os.kill(os.getpid(), signal.SIGINT)
sys.exit(7)
"""


@pytest.mark.parametrize(
    ("moment", "status", "state"),
    [
        pytest.param("lowering", 7, "stopped", marks=on_request),
        ("compiling", 7, "compiling"),
        pytest.param("interrupt", -signal.SIGINT, "compiling", marks=on_request),
    ],
)
def test_a_program_ends_as_usual_in_the_middle_of_a_job(moment, status, state, tmp_path):
    command = [sys.executable, "-c", PROGRAM, moment, tmp_path / "file"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.strip()) == (status, state), done.stderr
    assert moment == "interrupt" or not done.stderr
    assert (tmp_path / "file").read_text() == "kept"


def test_a_callback_of_the_collector_is_not_part_of_a_trace():
    f = td.function(lambda x: [[] for _ in range(5000)] and x + 1)
    gc.callbacks.append(clock := lambda *_: time.perf_counter())
    try:
        f(X), f(X)
    finally:
        gc.callbacks.remove(clock)
    assert f.trace_count == 1


def test_a_function_outlives_a_failed_trial(hot, monkeypatch):
    def fail(*args):
        raise MemoryError

    monkeypatch.setattr(autotune, "outputs_agree", fail)
    monkeypatch.setattr(autotune, "_SHORT_SECONDS", math.inf)
    f = td.function(lambda x: 7 * x)
    with pytest.warns(UserWarning, match="Autotuning failed.*MemoryError"):
        assert not settle(f, X).is_xla
    assert f(X).numpy().tolist() == [7, 14]


def test_pauses_of_the_collector_overlap_and_keep_the_users_settings():
    def pause():
        with collector.gc_paused():
            pass

    before = gc.get_threshold()
    try:
        with collector.gc_paused():
            (thread := threading.Thread(target=pause)).start()
            thread.join()
            assert gc.get_threshold()[0] == 0
            gc.disable()
        assert gc.get_threshold() == before and not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.parametrize("dtype", [td.BFloat16, td.Float32, td.Float64, td.Complex64])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 7)])
def test_inputs_are_perturbed_a_chunk_at_a_time(dtype, shape, monkeypatch):
    rests = []
    monkeypatch.setattr(agreement, "_CHUNK", 4)
    monkeypatch.setattr(agreement, "give_way", lambda: rests.append(None))
    x = device_array(np.full(shape, 1.25, dtype.type), dtype.name)
    nearby = agreement._perturb(x)
    change = abs(nearby.numpy().astype(complex) - 1.25) / agreement._epsilon(x)
    assert (nearby.shape, nearby.dtype) == (x.shape, x.dtype) and (change == 1).all()
    assert len(rests) == math.ceil(math.prod(shape) / 4)
