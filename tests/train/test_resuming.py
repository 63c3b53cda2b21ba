"""With other batches, a resumed run still takes each example once in an epoch, or is refused."""

from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
import pytest

import tfdsl as td
from tfdsl.runtime.backend.loader import tensorflow

IDS = np.arange(11, dtype=np.int32)
X = IDS.astype(np.float32)


class Rows(NamedTuple):
    ids: Annotated[td.I32, "n"]
    x: Annotated[td.F32, "n"]


def count(seen, batch, key):
    return seen.at[batch.ids].add(1), {}


def slices(ids=IDS, x=X):
    return tensorflow().data.Dataset.from_tensor_slices((ids, x))


def arrays(size=2, ids=IDS, x=X, **options):
    return td.data.batches(Rows(ids, x), size, **options)


def dataset(size=2, ids=IDS, x=X, **options):
    return td.data.from_dataset(slices(ids, x), Rows, size, **options)


sources = pytest.mark.parametrize("make", [arrays, dataset])


@pytest.fixture
def fit(tmp_path):
    def run(data, step=count, **options):
        start = np.zeros(14, np.int32)
        seen, _ = td.train.fit(step, start, data, checkpoint=tmp_path, progress=False, **options)
        return seen.numpy().tolist()

    return run


def stop(fit, data, every=4):
    """Leave the checkpoint at the epoch's last multiple of `every` steps."""
    with pytest.raises(ZeroDivisionError):
        fit(data, checkpoint_every=every, evaluate=lambda state: 1 / 0)


@sources
@pytest.mark.parametrize(
    ("change", "length"),
    [
        ({}, 11),
        ({"size": 4}, 11),
        ({"size": 1}, 11),
        ({"drop_last": True}, 10),
        ({"x": np.where(IDS == 9, -X, X)}, 11),
        ({"ids": np.arange(14, dtype=np.int32), "x": np.arange(14, dtype=np.float32)}, 14),
        ({"ids": IDS[:8], "x": X[:8]}, 8),
    ],
)
def test_batches_that_start_with_the_same_examples_resume(fit, make, change, length):
    stop(fit, make())
    assert fit(make(**change), epochs=2) == [2] * length + [0] * (14 - length)


@sources
@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": 3}, "its batch size was 2, and is now 3"),
        ({"ids": IDS[:6], "x": X[:6]}, "after 8 examples of epoch 1, but .* has only 6"),
        ({"x": -X}, "the data or its order now differs in examples.x"),
        ({"ids": IDS[::-1], "x": X[::-1]}, "order"),
        ({"shuffle": td.random.key(0)}, "order"),
    ],
)
def test_any_others_are_refused_and_the_checkpoint_is_kept(fit, make, change, words):
    stop(fit, make())
    with pytest.raises(ValueError, match=f"Cannot resume from .*{words}"):
        fit(make(**change))
    assert fit(make()) == [1] * 11 + [0] * 3


@sources
def test_a_shuffled_run_can_be_stopped_twice_and_after_its_short_batch(fit, make):
    shuffled = partial(make, shuffle=td.random.key(1))
    for every in (4, 5, 6):
        stop(fit, shuffled(), every)
    with pytest.raises(ValueError, match="order"):
        fit(make(shuffle=td.random.key(2)))
    assert fit(shuffled(3), epochs=2) == [2] * 11 + [0] * 3


@sources
def test_after_an_epoch_the_batches_may_be_any(fit, make):
    fit(make())
    data = make(3, IDS + 3, -X, shuffle=td.random.key(0))
    assert fit(data, epochs=2) == [1] * 3 + [2] * 8 + [1] * 3


def test_a_finished_run_is_not_passed_off_as_one_on_other_data(fit):
    assert fit(arrays()) == fit(arrays())
    with pytest.raises(ValueError, match="on batches of 2"):
        fit(arrays(3))
    with pytest.raises(ValueError, match="on data in another order"):
        fit(arrays(shuffle=td.random.key(0)))
    with pytest.raises(ValueError, match="has finished all 1 epochs on other data"):
        fit(arrays(x=X[::-1]))


def test_random_augmentation_resumes_but_a_random_order_does_not(fit):
    tf = tensorflow()
    noisy = slices().map(lambda ids, x: (ids, x + tf.random.uniform(())))
    stop(fit, td.data.from_dataset(noisy, Rows, 2))
    with pytest.raises(ValueError, match="use shuffle= instead"):
        fit(td.data.from_dataset(noisy.shuffle(11, seed=0), Rows, 2))
    assert fit(td.data.from_dataset(noisy, Rows, 2)) == [1] * 11 + [0] * 3


def test_every_sort_of_column_is_compared(fit):
    class Mixed(NamedTuple):
        ids: Annotated[td.I32, "n"]
        words: Annotated[td.Tensor[td.Kind, td.String], "n"]
        small: Annotated[td.BF16, "n"]
        nothing: Annotated[td.Mask, "n 0"]

    def data(word):
        columns = IDS, [word] * 11, tensorflow().cast(X, "bfloat16"), np.ones((11, 0), bool)
        return td.data.from_dataset(tensorflow().data.Dataset.from_tensor_slices(columns), Mixed, 2)

    stop(fit, data("a"))
    with pytest.raises(ValueError, match=r"differs in examples.words\.\n"):
        fit(data("b"))
    assert fit(data("a")) == [1] * 11 + [0] * 3


def test_the_order_of_a_dicts_keys_is_no_change(fit):
    def step(seen, batch, key):
        return count(seen, Rows(**batch), key)

    stop(partial(fit, step=step), td.data.batches({"ids": IDS, "x": X}, 2))
    assert fit(td.data.batches({"x": X, "ids": IDS}, 2), step) == [1] * 11 + [0] * 3


def test_what_cannot_be_saved_is_refused_before_training(tmp_path):
    fit = partial(td.train.fit, lambda *_: 1 / 0)
    with pytest.raises(TypeError, match='Cannot save "state/1", which is a frozenset'):
        fit((X, frozenset()), arrays(), checkpoint=tmp_path)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(OSError, match="Cannot write"):
        fit(X, arrays(), checkpoint=tmp_path / "notes" / "run")


@pytest.mark.parametrize("replicas", [None, 2])
def test_a_step_that_assigns_to_a_variable_cannot_be_checkpointed(fit, mirrored, replicas):
    total = td.variable(0)

    def step(seen, batch, key):
        with td.control_dependencies(td.assign_add(total, 1)):
            return seen + td.render(total), {}

    with pytest.raises(TypeError, match="assigns to a variable"):
        fit(arrays(), step, strategy=replicas and mirrored(replicas))


def test_a_run_that_has_gone_past_its_epochs_is_refused(fit):
    fit(arrays(), epochs=2)
    with pytest.raises(ValueError, match="gone past the 1 epochs that are asked for, into epoch 2"):
        fit(arrays())


def test_a_checkpoint_that_has_lost_its_pointer_is_kept(fit, tmp_path):
    fit(arrays(), epochs=2)
    (tmp_path / "checkpoint").unlink()
    with pytest.raises(td.io.FormatError, match="Make that file") as caught:
        fit(arrays(), epochs=3)
    (tmp_path / "checkpoint").write_text(str(caught.value).partition("line: ")[2])
    assert fit(arrays(), epochs=3) == [3] * 11 + [0] * 3


def test_a_data_sets_own_seeded_shuffles_go_on_where_they_were(fit, tmp_path):
    def data():
        shuffled = slices().shuffle(11, seed=1).shuffle(3, seed=2)
        return td.data.from_dataset(shuffled, Rows, 2)

    def first_id(seen, batch, key):
        return td.concat([seen[1:], batch.ids[:1]]), {}

    whole, _ = td.train.fit(first_id, np.zeros(14, np.int32), data(), epochs=3, progress=False)
    fit(data(), first_id)
    with pytest.raises(ZeroDivisionError):
        fit(data(), first_id, epochs=3, checkpoint_every=4, evaluate=lambda state: 1 / 0)
    assert fit(data(), first_id, epochs=3) == whole.numpy().tolist()


def _balanced(tf):
    classes = [slices(IDS[:5] * 0 + c, X[:5] + 5 * c).shuffle(5, seed=c) for c in range(2)]
    return tf.data.Dataset.choose_from_datasets(classes, tf.data.Dataset.range(2).repeat(5))


def _shuffled_inside(tf):
    shuffled = slices(IDS * 0).shuffle(11, seed=0)
    return tf.data.Dataset.range(1).flat_map(lambda _: shuffled)


def _generated(tf):
    specs = tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.float32)
    rng = np.random.default_rng(0)
    return tf.data.Dataset.from_generator(
        lambda: zip(IDS % 2, rng.permutation(X), strict=True), output_signature=specs
    )


@pytest.mark.parametrize("make", [_balanced, _shuffled_inside, _generated])
def test_labels_do_not_show_that_the_order_is_kept(fit, make):
    data = td.data.from_dataset(make(tensorflow()), Rows, 2)
    stop(fit, data)
    with pytest.raises(ValueError, match="use shuffle= instead"):
        fit(data)


def test_a_pipeline_in_a_fixed_order_resumes_whatever_its_labels_are(fit):
    noisy = slices(IDS * 0).map(lambda ids, x: (ids, x + tensorflow().random.uniform(())))
    stop(fit, td.data.from_dataset(noisy, Rows, 2, shuffle=td.random.key(0)))
    with pytest.raises(ValueError, match="another shuffle key"):
        fit(td.data.from_dataset(noisy, Rows, 2, shuffle=td.random.key(1)))
    assert fit(td.data.from_dataset(noisy, Rows, 2, shuffle=td.random.key(0)))[0] == 11
