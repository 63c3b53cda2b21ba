import pickle

import numpy as np
import pytest

import tfdsl as td
from tfdsl import random
from tfdsl.random._philox import MAX_BATCHED_WORDS, host_block


def numbers(keys):
    return [int(bits) for bits in td.tree.leaves(keys)]


def test_the_generator_is_philox():
    # The published answer for Philox 4x32-10 with a key and a counter of zero.
    words = np.array(host_block(0, 0, 0), "<i8").view("<u4")
    assert words.tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


def test_the_stream_of_keys_never_changes():
    key = random.key(0)
    assert numbers(random.split(key)) == [-1113111854248028703, -8937263786610802605]
    assert numbers(random.fold_in(key, -5)) == [7598332293032639768]


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_a_graph_derives_the_same_keys_as_the_host(backend):
    def derived(key, data):
        return random.split(key, 5), random.fold_in(key, data)

    compiled = td.function(derived, backend=backend)
    for seed, data in [(0, 0), (-1, -1), (2**63 - 1, 2**32 - 1), (-(2**63), 2**40), (12345, 7)]:
        key = random.key(seed)
        assert numbers(compiled(key, td.asarray(data, td.Int64))) == numbers(derived(key, data))


def test_derived_keys_are_distinct():
    keys = [random.key(seed) for seed in range(10)]
    split = [new for key in keys for new in random.split(key, 10)]
    folded = [random.fold_in(key, i) for key in keys for i in range(10)]
    assert len(set(numbers([keys, split, folded]))) == 210


def test_splitting_in_a_python_loop_grows_no_expression():
    key = random.key(0)
    for _ in range(3):
        key, _ = random.split(key)
        key = random.fold_in(td.function(lambda key: key)(key), 1)
    assert key.bits.kind is td.Value


def test_keys_pass_through_scan_and_vmap():
    def step(key, _):
        key, subkey = random.split(key)
        return key, subkey

    key, expected = random.key(3), []
    _, subkeys = td.scan(step, key, None, length=3)
    for _ in range(3):
        key, subkey = step(key, None)
        expected.append(random.uniform(subkey, 2))
    draw = td.vmap(lambda key: random.uniform(key, 2))
    assert td.tree.equal(draw(subkeys), td.stack(expected))
    with pytest.raises(td.ShapeError, match='a batch of keys of shape "3": it takes one key'):
        random.uniform(subkeys)


def test_a_key_is_an_immutable_record():
    key = random.key(np.int64(7))
    assert td.tree.equal(pickle.loads(pickle.dumps(key)), random.key(td.asarray(7)))
    with pytest.raises(AttributeError):
        key.bits = td.asarray(1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: random.key(0.5), TypeError, r"seed of random.key must be an integer \(got 0.5\)"),
        (lambda: random.key(2**64), td.DTypeError, "does not fit Int64"),
        (lambda: random.key(td.ones(())), td.DTypeError, "it takes integers"),
        (lambda: random.key(td.arange(2)), td.ShapeError, "must be a scalar"),
        (lambda: random.split(0), TypeError, r"must be a Key \(got int\)"),
        (lambda: random.split(random.key(0), -1), ValueError, "must not be negative"),
        (lambda: random.split(random.key(0), 2.0), TypeError, "must be an integer"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_a_batch_of_keys_draws_what_each_key_does(backend):
    def draws(key, number):
        shapes = [(), (3,), (2, 4), (0,), (MAX_BATCHED_WORDS + 1,)]
        floats = [random.uniform(key, s, dtype=d) for s in shapes for d in (td.Float32, td.Float64)]
        shared = random.fold_in(random.key(5), number)
        return floats, random.split(key, 3), random.fold_in(key, number), shared

    seeds = np.array([0, -1, 2**63 - 1, 2**32, 12345678987654321], np.int64)
    mapped = td.run(td.vmap(draws)(random.Key(td.asarray(seeds)), seeds[::-1]), backend=backend)
    for i, (seed, number) in enumerate(zip(seeds.tolist(), seeds[::-1].tolist(), strict=True)):
        alone = td.run(draws(random.key(seed), number), backend="graph")
        td.tree.map(
            lambda a, b, i=i: np.testing.assert_equal(a.numpy()[i], b.numpy()), mapped, alone
        )


def test_a_batch_of_keys_needs_no_loop():
    f = td.function(td.vmap(lambda i: random.normal(random.fold_in(random.key(0), i), 8)))
    f(td.arange(5))
    (plan,) = f._dispatcher._plans.values()
    assert not any("While" in op.type for op in plan._executable.function.graph.get_operations())
