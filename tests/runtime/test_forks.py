"""Each program runs in a process of its own. An alarm ends a child that hangs."""

import subprocess
import sys
import textwrap

import pytest

from tests.ops.harness import on_request

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It forks.")

PRELUDE = """
import multiprocessing, os, signal, sys, threading
import numpy as np

def in_child(*actions):
    '''The child exits as a program does, through atexit and the destructors.'''
    sys.stdout.flush()
    if pid := os.fork():
        assert os.waitpid(pid, 0)[1] == 0
        return
    signal.alarm(100)
    for action in actions:
        try:
            print(action())
        except RuntimeError as error:
            print("refused" if "forked" in str(error) and '"spawn"' in str(error) else error)
    sys.exit()

def hold(enter):
    '''Another thread calls `enter(wait)`, and stays in `wait` until the result is called.'''
    entered, go = threading.Event(), threading.Event()
    thread = threading.Thread(target=enter, args=(lambda: (entered.set(), go.wait()),))
    thread.daemon = True
    thread.start()
    entered.wait()
    return lambda: (go.set(), thread.join())
"""


def lines(program, folder):
    (folder / "program.py").write_text(PRELUDE + textwrap.dedent(program))
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "program.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Exception ignored" not in done.stderr, done.stderr
    return done.stdout.splitlines()


def test_a_child_of_a_running_tensorflow_is_refused_and_can_still_read(tmp_path):
    program = """
        import tfdsl as td
        from tfdsl.runtime.run import executables

        f, x = td.function(lambda x: td.sum(x @ x)), td.asarray(np.ones((300, 300), np.float32))
        total, count = [f(x), f(x), f(x)][-1], td.variable(td.asarray(0))
        td.run([x + x, td.assign(count, 1)])
        td.io.save("saved", x)
        session, configured = td.Session(), td.Session(config={})
        session.produce(td.assign(count, 2))
        configured.run(x + x)
        step = td.train.descent(lambda w, x, key: td.sum(w * x), td.optim.sgd(0.1))
        state, batches = (total, td.optim.sgd(0.1).init(total)), td.data.batches(td.ones(4), 2)
        traced = td.function(lambda x, wait: (wait(), x + 1)[1])

        def compiling(wait):
            with executables._lock:
                wait()

        releases = [hold(lambda wait: traced(x, wait)), hold(compiling)]
        in_child(
            lambda: f(x),
            lambda: f(td.ones((2, 2)).numpy()),
            lambda: traced(x, int),
            lambda: td.run(x + x),
            lambda: int(count),
            lambda: td.Session().run(x + x),
            lambda: configured.run(x + x),
            lambda: td.devices(),
            lambda: td.to_device(x, "CPU:0"),
            lambda: td.io.save("other", x),
            lambda: td.io.load("saved", like=x),
            lambda: td.train.fit(step, state, batches, progress=False),
            lambda: (float(total), (x @ x).shape, session.close()),
        )
        for release in releases:
            release()

        def compute(_):
            return float(f(x))

        def read(_):
            return total

        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(float(pool.apply_async(read, [0]).get(100)))
            try:
                pool.apply_async(compute, [0]).get(100)
            except RuntimeError as error:
                print(str(error).partition(":")[0])
        print(compute(0), int(session.run(count)))
    """
    assert lines(program, tmp_path) == [
        *["refused"] * 12,
        "(27000000.0, (300, 300), None)",
        "27000000.0",
        "This process cannot use TensorFlow",
        "27000000.0 2",
    ]


@on_request
def test_a_child_computes_if_tensorflow_had_not_been_loaded(tmp_path):
    program = """
        import tfdsl as td
        from tfdsl.runtime.backend import loader

        traced = td.function(lambda x, wait: (wait(), x + 1)[1])
        release = hold(lambda wait: traced(td.asarray(1), lambda: (wait(), sys.exit())))
        in_child(lambda: int(traced(td.asarray(2), int)))
        release()

        def importing(wait):
            with loader.import_lock, loader._filter_stderr():
                wait()

        stderr = os.fstat(2).st_ino
        release = hold(importing)
        in_child(lambda: td.run(td.ones(1)), lambda: os.fstat(2).st_ino == stderr)
        release()
    """
    assert lines(program, tmp_path) == ["3", "refused", "True"]


@on_request
def test_tensorflow_that_the_program_started_itself_counts(tmp_path):
    program = """
        import tensorflow as tf

        def compute():
            import tfdsl as td

            return float(td.sum(td.ones((300, 300)) @ td.ones((300, 300))))

        in_child(compute)
        tf.ones((300, 300)) @ tf.ones((300, 300))
        in_child(compute)
        import tfdsl

        in_child(compute)
        print(compute())
    """
    assert lines(program, tmp_path) == ["27000000.0", "refused", "refused", "27000000.0"]


@on_request
def test_what_was_open_at_the_fork_is_refused(tmp_path):
    program = """
        import attrs, tensorflow as tf, tfdsl as td

        @attrs.frozen
        class Numbers:
            values: td.I64

        batches = td.data.from_dataset(tf.data.Dataset.range(100), Numbers, 2)
        begun, idle = iter(batches), iter(batches)
        next(begun), next(idle)
        td.io.save("saved", {"w": td.ones(2)})
        stored, writer = td.io.read_checkpoint("saved"), td.io.EventWriter("logs")

        def writing(wait):
            with writer._lock:
                wait()

        release = hold(writing)
        in_child(lambda: next(begun), lambda: list(batches), lambda: stored["w"], writer.close)
        release()
        print(next(begun).values.numpy())
    """
    assert lines(program, tmp_path) == ["refused", "refused", "refused", "None", "[2 3]"]
