"""Each layer against Keras or a formula, in value and in gradient."""

import inspect
from functools import partial

import numpy as np
import pytest
from attrs import evolve

import tfdsl as td
from tfdsl import nn
from tfdsl.runtime.backend.loader import tensorflow

KEY = td.random.key(0)


def noise(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def close(ours, theirs, tolerance=2e-4):
    np.testing.assert_allclose(np.asarray(ours, np.float32), theirs, tolerance, tolerance)


def same(layer, x):
    return layer(x)


def first(layer, x):
    return layer(x)[0]


def gru_weights(gru):
    return [gru.input.kernel, gru.recurrent.kernel, td.stack([gru.input.bias, gru.recurrent.bias])]


def attention_weights(layer):
    parts = [(each.kernel, each.bias) for each in (layer.query, layer.key, layer.value)]
    split = [td.reshape(x, (*x.shape[:-1], 2, 4)) for pair in parts for x in pair]
    return [*split, td.reshape(layer.out.kernel, (2, 4, 6)), layer.out.bias]


def grouped_weights(layer):
    parts = [(each.kernel, each.bias) for each in (layer.query, layer.key, layer.value)]
    split = [td.reshape(x, (*x.shape[:-1], -1, 3)) for pair in parts for x in pair]
    return [*split, td.reshape(layer.out.kernel, (4, 3, 6)), layer.out.bias]


# Ours, the input's shape, and Keras's class and arguments. Then, if they are not the usual: how to
# call ours, our weights in Keras's order, and how to call Keras's.
LAYERS = {
    "dense": (nn.Dense.init(KEY, 3, 4), (2, 5, 3), ("Dense", 4)),
    "conv1d": (nn.Conv1d.init(KEY, 3, 4, 3, 2), (2, 9, 3), ("Conv1D", 4, 3, 2)),
    "conv2d": (nn.Conv2d.init(KEY, 3, 4, 3, 1, 1), (2, 5, 6, 3), ("Conv2D", 4, 3, 1, "same")),
    "conv3d": (nn.Conv3d.init(KEY, 3, 4, 2), (2, 3, 4, 5, 3), ("Conv3D", 4, 2)),
    "depthwise": (nn.DepthwiseConv2d.init(KEY, 3, 3, 2), (2, 7, 8, 3), ("DepthwiseConv2D", 3, 2)),
    "transposed": (
        nn.ConvTranspose2d.init(KEY, 3, 5, 4, 2, 1),
        (2, 3, 4, 3),
        ("Conv2DTranspose", 5, 4, 2, "same"),
        same,
        lambda layer: [layer.kernel.mT, layer.bias],
    ),
    "transposed 1d": (
        nn.ConvTranspose1d.init(KEY, 3, 5, 4, 2, 1),
        (2, 4, 3),
        ("Conv1DTranspose", 5, 4, 2, "same"),
        same,
        lambda layer: [layer.kernel.mT, layer.bias],
    ),
    "layer norm": (nn.LayerNorm.init(6, eps=1e-3), (2, 5, 6), ("LayerNormalization",)),
    "rms norm": (nn.RMSNorm.init(6), (2, 5, 6), ("RMSNormalization",)),
    "group norm": (nn.GroupNorm.init(6, 2, eps=1e-3), (2, 4, 5, 6), ("GroupNormalization", 2)),
    "batch norm": (
        nn.BatchNorm.init(6, eps=1e-3),
        (3, 4, 6),
        ("BatchNormalization",),
        lambda layer, x: layer(x, nn.BatchStats.init(6), training=True)[0],
        td.tree.leaves,
        lambda layer, x: layer(x, training=True),
    ),
    "lstm": (
        nn.LSTM.init(KEY, 3, 4),
        (2, 5, 3),
        ("LSTM", 4),
        first,
        lambda lstm: [lstm.input.kernel, lstm.recurrent, lstm.input.bias],
    ),
    "gru": (nn.GRU.init(KEY, 3, 4), (2, 5, 3), ("GRU", 4), first, gru_weights),
    "causal attention": (
        nn.MultiHeadAttention.init(KEY, 6, 2, 4, causal=True),
        (3, 5, 6),
        ("MultiHeadAttention", 2, 4),
        same,
        attention_weights,
        lambda layer, x: layer(x, x, use_causal_mask=True),
    ),
    "grouped attention": (
        nn.GroupedQueryAttention.init(KEY, 6, 4, 2, 3, causal=True),
        (3, 5, 6),
        ("GroupQueryAttention", 3, 4, 2),
        same,
        grouped_weights,
        lambda layer, x: layer(x, x, use_causal_mask=True),
    ),
    "cross attention": (
        nn.MultiHeadAttention.init(KEY, 6, 2, 4),
        (3, 5, 6),
        ("MultiHeadAttention", 2, 4),
        lambda layer, x: layer.cross(x[:, :2], x, td.asarray(noise(3, 2, 5) > -0.5)),
        attention_weights,
        lambda layer, x: layer(x[:, :2], x, attention_mask=noise(3, 2, 5) > -0.5),
    ),
}


def case(name):
    row = LAYERS[name]
    layer, *rest = *row, *(same, td.tree.leaves, same)[len(row) - 3 :]
    return td.tree.map(lambda w: w + noise(*w.shape) / 4, layer), *rest


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_match_keras(name):
    tf = tensorflow()
    layer, shape, (cls, *arguments), call, weights, call_keras = case(name)
    options = {"return_sequences": True} if cls in ("LSTM", "GRU") else {}
    theirs, x = getattr(tf.keras.layers, cls)(*arguments, **options), tf.constant(noise(*shape))
    seed = noise(*call_keras(theirs, x).shape)
    for variable, w in zip(theirs.trainable_weights, td.run(weights(layer)), strict=True):
        variable.assign(w.numpy())
    with tf.GradientTape() as tape:
        tape.watch(x)
        wanted = call_keras(theirs, x)
    slopes = tape.gradient(wanted, [x, *theirs.trainable_weights], tf.constant(seed))

    y, pullback = td.vjp(lambda both: call(*both), (layer, td.asarray(noise(*shape))))
    for_layer, for_x = pullback(td.asarray(seed))
    for backend in ("graph", "xla"):
        found = td.run([y, for_x, *weights(for_layer)], backend=backend)
        for ours, other in zip(found, [wanted, *slopes], strict=True):
            close(ours, other)


@pytest.mark.parametrize("name", LAYERS)
def test_bfloat16_inputs_are_computed_so_with_float32_gradients(name):
    layer, shape, _, call, *_ = case(name)
    x = td.asarray(noise(*shape))

    def total(layer):
        y = call(layer, td.astype(x, td.BFloat16))
        return td.sum(td.astype(y, td.Float32)), y

    (grads, y), wanted = td.run((td.grad(total, has_aux=True)(layer), call(layer, x)))
    assert y.dtype is td.BFloat16
    assert {g.dtype for g in td.tree.leaves(grads)} == {td.Float32}
    close(y.numpy(), wanted, 0.05)


@pytest.mark.parametrize("name", LAYERS)
def test_weights_of_any_float_dtype_are_used_in_the_dtype_of_the_input(name):
    layer, shape, _, call, *_ = case(name)
    narrow = td.tree.map(lambda w: td.astype(w, td.BFloat16), layer)
    wide = td.tree.map(lambda w: td.astype(w, td.Float64), narrow)
    x = td.asarray(noise(*shape), dtype=td.Float64)
    grads = td.grad(lambda layer: td.sum(call(layer, x)))(narrow)
    assert {g.dtype for g in td.tree.leaves(grads)} == {td.BFloat16}
    y, exact, nudged = td.run(
        (call(narrow, td.astype(x, td.Float32)), call(wide, x), call(wide, x + 1e-10 * x * x))
    )
    assert (y.dtype, exact.dtype) == (td.Float32, td.Float64)
    close(y, exact.numpy())
    # A step in Float32 on the way would lose the nudge, or make it far larger.
    assert 1e-12 < abs(nudged.numpy() - exact.numpy()).max() < 1e-8


def test_every_init_takes_a_dtype():
    layers = [cls for cls in vars(nn).values() if hasattr(cls, "init")]
    assert len(layers) > 15
    for cls in layers:
        arguments = {}
        for name, parameter in inspect.signature(cls.init).parameters.items():
            size = (2,) * count if (count := parameter.annotation.count("Size")) > 1 else 2
            if parameter.default is parameter.empty:
                arguments[name] = KEY if name == "key" else size
        for dtype in (td.Float16, td.Float64):
            assert {w.dtype for w in td.tree.leaves(cls.init(**arguments, dtype=dtype))} == {dtype}
        with pytest.raises(td.DTypeError, match="Int32"):
            cls.init(**arguments, dtype=td.Int32)


def test_batch_norm_keeps_statistics_as_keras_does():
    theirs = tensorflow().keras.layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
    norm, stats = nn.BatchNorm.init(3), nn.BatchStats.init(3)
    for n in (4, 5, 6):
        theirs(noise(n, 2, 3), training=True)
        _, stats = norm(td.asarray(noise(n, 2, 3)), stats, training=True)
    y, after = norm(td.asarray(noise(7, 2, 3)), stats, training=False)
    close(y, theirs(noise(7, 2, 3), training=False))
    assert after is stats


def test_embedding_adds_the_gradients_of_a_repeated_id():
    layer, ids = nn.Embedding.init(KEY, 4, 2), td.asarray([[3, 0, 3]])
    close(layer(ids), layer.table.numpy()[ids.numpy()])
    close(td.grad(lambda layer: td.sum(layer(ids)))(layer).table[:, 0], [1, 0, 0, 2])
    with pytest.raises(td.RunError, match="out of range"):
        td.run(layer(ids + 1))


def test_rotary_is_a_complex_product():
    x, positions = noise(2, 5, 6), np.arange(3, 8, dtype=np.int32)
    turns = np.exp(1j * positions[:, None] * 100.0 ** (-np.arange(3) / 3))

    def turned(x, turns):
        z = (x[..., :3] + 1j * x[..., 3:]) * turns
        return np.concatenate([z.real, z.imag], -1)

    y, pullback = td.vjp(lambda x: nn.rotary(x, td.asarray(positions), 100.0), td.asarray(x))
    close(y, turned(x, turns))
    close(pullback(td.asarray(x)), turned(x, turns.conj()))


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_decoding_with_a_cache_equals_attending_to_all(backend):
    layer = td.run(nn.MultiHeadAttention.init(KEY, 6, 2, 4, causal=True, rotary_base=100.0))
    decode, x = td.function(nn.MultiHeadAttention.decode, backend=backend), noise(2, 6, 6)
    cache, parts = layer.empty_cache(2, 6), []
    for piece in np.split(x, [3, 4, 5], 1):
        y, cache = decode(layer, piece, cache)
        parts.append(y)
    close(td.concat(parts, axis=1), layer(td.asarray(x)))
    assert decode.compile_count == 2
    with pytest.raises(td.RunError, match="the KVCache is full"):
        decode(layer, x[:, :1], cache)


def test_a_query_that_sees_nothing_is_not_nan():
    x = td.asarray(noise(1, 1, 3, 2))
    y = nn.attention(x, x, x, td.zeros((1, 1, 3), td.Bool))
    close(y[0, 0, 0], x.numpy().mean(2)[0, 0])


def test_a_recurrent_layer_goes_on_from_its_state():
    x = td.asarray(noise(2, 6, 3))
    for layer in (nn.LSTM.init(KEY, 3, 4), nn.GRU.init(KEY, 3, 4)):
        close(layer(x[:, 4:], layer(x[:, :4])[1])[0], layer(x)[0][:, 4:])


def test_dropout_keeps_the_mean_and_is_the_same_on_both_backends():
    x = td.ones(20_000)
    y, pullback = td.vjp(lambda x: nn.dropout(KEY, x, 0.25), x)
    first, second = (td.run(y, backend=backend).numpy() for backend in ("graph", "xla"))
    assert (first == second).all() and abs((first == 0).mean() - 0.25) < 0.01
    close(first.max(), 4 / 3)
    close(pullback(x), first)
    assert nn.dropout(None, x, 0.25) is x
    with pytest.raises(ValueError, match="less than 1"):
        nn.dropout(KEY, x, 1.0)


def test_initializers_have_their_variances():
    shape = (3, 3, 40, 60)
    wanted = {nn.glorot_uniform: 2 / 900, nn.he_normal: 2 / 360, nn.lecun_normal: 1 / 360}
    for initializer, variance in wanted.items():
        assert initializer(KEY, shape).numpy().var() == pytest.approx(variance, 0.04)
    w = nn.orthogonal(KEY, (4, 9)).numpy()
    close(w @ w.T, np.eye(4))


def test_losses_stay_finite_for_huge_logits():
    logits, one_hot = td.asarray([[1e4, -1e4, -np.inf]]), td.asarray([[0.0, 1.0, 0.0]])
    close(nn.cross_entropy(logits, td.asarray([1])), [2e4])
    close(nn.soft_cross_entropy(logits, one_hot), [2e4])
    close(nn.sigmoid_cross_entropy(logits[:, :2], one_hot[:, :2]), [[1e4, 1e4]])
    close(td.grad(lambda x: td.sum(nn.soft_cross_entropy(x, one_hot)))(logits), [[1, -1, 0]])


@pytest.mark.parametrize("backend", ["graph", "xla"])
def test_an_ignored_row_adds_nothing_whatever_its_logits(backend):
    logits = td.asarray([[0.0, 1.0], [-np.inf, -np.inf], [-np.inf, 0.0], [np.nan, np.inf]])
    for smoothing in (0.0, 0.2):
        loss = partial(nn.cross_entropy, ignore=9, smoothing=smoothing)
        y, pullback = td.vjp(partial(loss, class_ids=td.asarray([0, 9, 9, 9])), logits)
        y, grads = td.run((y, pullback(td.ones(4))), backend=backend)
        label, chances = np.array([1 - smoothing / 2, smoothing / 2]), [1, np.e] / np.r_[1 + np.e]
        close(y, [-label @ np.log(chances), 0, 0, 0])
        close(grads, [chances - label, *np.zeros((3, 2))])


def test_samples_follow_the_filtered_distribution():
    chances = np.array([0.1, 0.4, 0.2, 0.3], np.float32)
    logits = td.broadcast_to(td.log(td.asarray(chances)), (10_000, 4))
    wanted = [
        ({}, chances),
        ({"temperature": 0.5}, chances**2),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-30, "top_p": 0.5}, [0, 1, 0, 0]),
        ({"top_k": 3}, [0, 4, 2, 3]),
        ({"top_p": 0.75}, [0, 4, 2, 3]),
        ({"top_p": 1e-9}, [0, 1, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3]),
    ]
    built = [nn.sample(KEY, logits, **options) for options, _ in wanted]
    for (_, weights), ids in zip(wanted, td.run(built), strict=True):
        shares = np.bincount(ids.numpy(), minlength=4) / 10_000
        close(shares, np.divide(weights, np.sum(weights)), 0.015)
        assert ((shares == 0) == np.equal(weights, 0)).all()
    with pytest.raises(ValueError, match="temperature"):
        nn.sample(KEY, logits, temperature=-1)


def test_a_wrong_size_names_the_layer():
    with pytest.raises(td.ShapeError, match=r"Dense\.__call__"):
        nn.Dense.init(KEY, 3, 4)(td.ones((2, 4)))
    with pytest.raises(td.ShapeError, match="bias"):
        evolve(nn.LayerNorm.init(3), bias=td.ones(4))
    with pytest.raises(td.ShapeError, match="must divide its 6 channels"):
        nn.GroupNorm.init(6, 4)


@pytest.mark.parametrize("layer", [nn.Dense, nn.Embedding, nn.Conv2d, nn.LayerNorm, nn.LSTM])
def test_sizes_given_to_a_constructor_point_to_init(layer):
    with pytest.raises(TypeError, match=rf"call {layer.__name__}\.init"):
        layer(3, 4)


def test_the_hints_for_a_padding_mask_lead_to_masking_the_keys():
    is_token = td.ones((3, 5), td.Bool)
    layer = td.nn.MultiHeadAttention.init(td.random.key(0), 8, 2, 4)
    with pytest.raises(td.ShapeError, match=r"Index it with \[:, None\] to share it along t\."):
        layer(td.ones((3, 5, 8)), is_token)
    with pytest.raises(
        td.ShapeError, match=r"or \[:, None, None, :\] for .3 1 1 5. \(attention's keys"
    ):
        td.where(is_token, td.ones((3, 2, 5, 5)), -1e9)


@pytest.mark.parametrize(("backend", "temperature"), [("graph", 0), ("graph", 0.5), ("xla", 1)])
def test_a_row_without_probabilities_is_not_sampled(backend, temperature):
    draw = td.function(lambda x: nn.sample(KEY, x, temperature=temperature), backend=backend)
    assert draw(td.asarray([[-np.inf, 1.0], [1.0, -np.inf]])).numpy().tolist() == [1, 0]
    for row in ([-np.inf, -np.inf], [1.0, np.nan], [np.inf, 1.0]):
        with pytest.raises(td.RunError, match="logits of sample"):
            draw(td.asarray([[0.0, 1.0], row]))
