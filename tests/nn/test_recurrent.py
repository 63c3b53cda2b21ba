"""Cells, directions and lengths. `test_layers.py` compares the plain layers with Keras."""

import numpy as np
import pytest

import tfdsl as td
from tests.nn.test_layers import KEY, close, gru_weights, noise
from tests.ops.harness import sample
from tfdsl import nn
from tfdsl.runtime.backend.loader import tensorflow

WEIGHTS = {"LSTM": lambda m: [m.input.kernel, m.recurrent, m.input.bias], "GRU": gru_weights}


# Keras warns of the mask, but applies it.
@pytest.mark.filterwarnings("ignore:Layer .* does not support masking")
@pytest.mark.parametrize("name", sample(WEIGHTS, 2))
def test_both_directions_with_lengths_match_keras(name):
    tf, lengths, x = tensorflow(), np.array([5, 2, 0], np.int32), noise(3, 5, 3)
    mask = np.arange(5) < lengths[:, None]
    layer = nn.Bidirectional(*(getattr(nn, name).init(k, 3, 4) for k in td.random.split(KEY)))

    def weights(layer):
        return [*WEIGHTS[name](layer.forward), *WEIGHTS[name](layer.backward)]

    inner = getattr(tf.keras.layers, name)(4, return_sequences=True, return_state=True)
    theirs, given = tf.keras.layers.Bidirectional(inner), tf.constant(x)
    theirs.build(x.shape)
    theirs.set_weights([w.numpy() for w in td.run(weights(layer))])
    seeds = noise(3, 5, 8), noise(3, 8)
    with tf.GradientTape() as tape:
        tape.watch(given)
        outputs, *states = theirs(given, mask=tf.constant(mask))
        wanted = [outputs, tf.concat(states[:: len(states) // 2], 1)]
    wanted += tape.gradient(wanted, [given, *theirs.trainable_weights], [*map(tf.constant, seeds)])

    # Whatever the padding holds must reach neither the results nor the gradients.
    padded = td.asarray(np.where(mask[..., None], x, np.float32(np.nan)))
    ys, pullback = td.vjp(lambda a: a[0](a[1], lengths=td.asarray(lengths)), (layer, padded))
    for_layer, for_x = pullback(tuple(map(td.asarray, seeds)))
    for backend in ("graph", "xla"):
        found = td.run([*ys, for_x, *weights(for_layer)], backend=backend)
        for ours, other in zip(found, wanted, strict=True):
            close(ours, other)


@pytest.mark.parametrize("cls", [nn.LSTM, nn.GRU])
def test_the_cell_is_one_step_of_the_layer(cls):
    layer, x, state = cls.init(KEY, 3, 4), td.asarray(noise(2, 3, 3)), None
    for t in (2, 1, 0):
        state = layer.step(x[:, t], state)
    close(*(td.stack(td.tree.leaves(each)) for each in (state, layer(x, reverse=True)[1])))


def test_a_length_out_of_range_fails_the_run():
    with pytest.raises(td.RunError, match="each length must be from 0 to the number of steps"):
        td.run(nn.GRU.init(KEY, 3, 4)(td.ones((1, 2, 3)), lengths=td.asarray([3])))
