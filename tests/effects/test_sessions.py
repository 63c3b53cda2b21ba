"""Sessions, threads, queues and producers."""

import gc
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import psutil
import pytest
import tensorflow as tf

import tfdsl as td
from tfdsl import F32, I32

Numbers = td.Queue[Annotated[I32, ""]]


def number(n):
    return td.ListOf(td.asarray(n))


def test_two_sessions_hold_separate_state(session):
    v, queue = td.variable(0), Numbers(shared_name="one")
    session.run((td.assign(v, 1), queue.enqueue(number(1))))
    with td.Session() as other:
        other.run(td.assign_add(v, 10))
        assert (int(v), int(queue.size())) == (10, 0)
    assert (int(v), int(queue.size())) == (1, 1)


def test_eight_threads_share_a_session_and_a_function(session):
    total = td.variable(0)

    @td.function
    def add(x: Annotated[I32, "n"]):
        return td.assign_add(total, td.sum(x)), x * 2

    def work(n):
        return [add(td.ones(n, td.Int32))[1].numpy().tolist() for _ in range(25)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(1, 9))) == [[[2] * n] * 25 for n in range(1, 9)]
    assert (int(total), add.trace_count) == (25 * 36, 1)


@pytest.mark.parametrize("config", [None, {}])
def test_closing_frees_memory(config):
    size, memory = 100_000_000, psutil.Process().memory_info
    v = td.variable(td.ones(size // 4))
    # TensorFlow keeps freed memory for its own next use, so the test is that none piles up.
    sessions, held = [td.Session(config=config) for _ in range(8)], []
    for session in sessions:
        with session:
            session.run(td.assign_add(v, 1))
        held.append(memory().rss)
    assert held[-1] - held[1] < 3 * size


def test_a_variable_that_is_garbage_is_forgotten():
    with td.Session() as session:
        v = td.variable(1)
        session.run(v)
        stateful = weakref.ref(v._node.inputs[0]._node.payload)
        del v
        gc.collect()
        assert stateful() is None


def test_closing_wakes_what_is_blocked(session):
    empty, full = Numbers(), Numbers(capacity=1)
    session.run((empty.size(), full.enqueue(number(0))))
    with ThreadPoolExecutor(2) as pool:
        blocked = [pool.submit(session.run, x) for x in (empty.dequeue(), full.enqueue(number(1)))]
        time.sleep(0.5)
        session.close()
        assert ["the session is closed" in str(f.exception(60)) for f in blocked] == [True, True]
    with pytest.raises(td.RunError, match="the session is closed"):
        session.run(td.ones(1) + 1)


def test_an_interrupt_leaves_the_queue_usable():
    queue = Numbers()
    with td.Session() as session:
        take = queue.dequeue()
        session.run(queue.enqueue(number(0)))
        session.run(take)
        main = threading.main_thread()
        if threading.current_thread() is not main:
            pytest.skip("Python delivers an interrupt only to the main thread")
        # Not SIGINT itself, which a process that runs in the background ignores.
        signal.signal(signal.SIGUSR1, signal.default_int_handler)
        threading.Timer(0.3, signal.pthread_kill, (main.ident, signal.SIGUSR1)).start()
        with pytest.raises(KeyboardInterrupt):
            session.run(take)
        session.run(queue.enqueue(number(7)))
        assert int(session.run(take)[0]) == 7


def test_items_keep_their_own_sizes(session):
    queue = td.Queue[Annotated[F32, "n 2"], Annotated[I32, "n"]]()
    session.produce(
        [*(queue.enqueue(td.ListOf(td.ones((n, 2)), td.arange(n))) for n in (3, 1)), queue.close()]
    )
    x, y = queue.dequeue()
    mixed = x[:, 0] + td.astype(y, td.Float32)
    assert [mixed.numpy().tolist() for _ in range(2)] == [[1, 2, 3], [1]]
    with pytest.raises(td.RunError) as error:
        mixed.numpy()
    assert error.value.code == "OUT_OF_RANGE"
    with pytest.raises(td.ShapeError, match="Member 1 of the item"):
        queue.enqueue(td.ListOf(td.ones((3, 2)), td.arange(2)))


def test_a_producer_that_fails_wakes_its_consumer(session):
    queue = Numbers()

    def effects():
        time.sleep(0.3)
        yield queue.enqueue(number(1 // 0))

    session.produce(effects())
    with pytest.raises(td.RunError, match="a producer failed: ZeroDivisionError"):
        session.run(queue.dequeue())


def test_sessions_on_one_target_share_what_is_named():
    cluster = tf.train.ClusterSpec({"local": ["127.0.0.1:0"]})
    target = tf.distribute.Server(cluster, job_name="local", task_index=0).target
    queue, v = Numbers(shared_name="shared"), td.variable(0)
    with td.Session(target=target) as first, td.Session(target=target) as second:
        first.run((queue.enqueue(number(5)), td.assign(v, 1)))
        assert (int(second.run(queue.dequeue())[0]), int(second.run(v))) == (5, 0)


def test_a_config_takes_effect():
    with td.Session(config={"device_count": {"CPU": 3}}) as session, td.device("/CPU:2"):
        assert float(session.run(td.ones(()) + 1)) == 2
