"""The options of attention and of its layers. The op table tests `attention` against a formula."""

import numpy as np
import pytest

import tfdsl as td
from tests.nn.test_layers import KEY, close, noise
from tfdsl import nn

backends = pytest.mark.parametrize("backend", ["graph", "xla"])


def grouped(**options):
    return td.run(nn.GroupedQueryAttention.init(KEY, 6, 4, 2, 4, **options))


def with_gradients(f, *inputs):
    y, pullback = td.vjp(lambda inputs: f(*inputs), inputs)
    return y, *pullback(td.ones(y.shape, y.dtype))


@backends
def test_float16_scores_do_not_overflow(backend):
    # The scores are about 180,000, and differ by about 0.1.
    q, k, v = 300 + noise(1, 2, 3, 4) / 2, np.full((1, 1, 2, 4), 300.0), noise(1, 1, 2, 2)
    inputs = [td.asarray(x.astype(np.float16)) for x in (q, k, v)]
    y, *grads = td.run(with_gradients(nn.attention, *inputs), backend=backend)
    assert y.dtype is td.Float16 and all(np.isfinite(g.numpy()).all() for g in grads)
    close(y, np.broadcast_to(v.mean(2), y.shape), 2e-3)


@backends
def test_a_fully_masked_row_is_finite_in_value_and_gradient(backend):
    hidden, built = np.array([True, False, False])[None, None, :, None].repeat(3, 3), []
    for dtype in (td.Float16, td.BFloat16, td.Float32, td.Float64):
        x = td.astype(td.asarray(noise(1, 1, 3, 2)), dtype)
        bias = td.astype(td.asarray(np.where(hidden, -np.inf, 0)), dtype)
        built.append(with_gradients(lambda x: nn.attention(x, x, x, td.asarray(~hidden)), x))
        built.append(with_gradients(lambda x, bias: nn.attention(x, x, x, bias=bias), x, bias))
    for y, *grads in td.run(built, backend=backend):
        close(y.numpy()[0, 0, 0], noise(1, 1, 3, 2).mean(2)[0, 0], 0.02)
        assert all(np.isfinite(g.numpy().astype(float)).all() for g in grads)


def test_shared_heads_are_not_repeated():
    keys = td.zeros((1, 1, 100, 64))
    pending, sizes = [nn.attention(td.zeros((1, 8, 1, 64)), keys, keys)], set()
    while pending:
        sizes.add((x := pending.pop()).size)
        pending += x._node.inputs
    assert max(sizes) == keys.size


def test_dropout_drops_attention_weights_only_with_a_key():
    q, v = td.zeros((1, 2, 50, 1)), td.eye(50)[None, None]
    dropped = nn.attention(q, q[:, :1], v, dropout=0.5, key=KEY)
    y, plain = td.run((dropped, nn.attention(q, q[:, :1], v, dropout=0.5)))
    close(np.unique(y.numpy().round(5)), [0, 2 / 50])
    assert abs((y.numpy() == 0).mean() - 0.5) < 0.03 and (y.numpy()[0, 0] != y.numpy()[0, 1]).any()
    close(plain, 1 / 50)
    layer, x = grouped(), td.asarray(noise(2, 5, 6))
    dropped, crossed = layer(x, dropout=0.5, key=KEY), layer.cross(x, x, dropout=0.5, key=KEY)
    close(dropped, crossed)
    assert not np.allclose(dropped, layer(x))


@backends
@pytest.mark.parametrize("window", [None, 2])
def test_a_padded_row_decodes_as_it_would_alone(backend, window):
    layer, x = grouped(causal=True, rotary_base=10.0), td.asarray(noise(2, 6, 6))
    is_token = td.asarray(np.arange(6) >= np.array([[0], [2]]))
    positions = td.cumulative_sum(td.astype(is_token, td.Int32), axis=1) - 1
    bias = td.asarray(noise(1, 4, 6, 6))
    cache, parts, options = layer.empty_cache(2, 6), [], {"window": window}
    for piece in (slice(0, 4), slice(4, 5), slice(5, 6)):
        given = {"positions": positions[:, piece], "bias": bias[:, :, piece]}
        y, cache = layer.decode(x[:, piece], cache, is_token[:, None], **given, **options)
        parts.append(y)
    whole = layer(x, is_token[:, None], positions=positions, bias=bias, **options)
    alone = layer(x[:1], bias=bias, **options), layer(x[1:, 2:], bias=bias[..., 2:, 2:], **options)
    *batches, alone = td.run((td.concat(parts, axis=1), whole, alone), backend=backend)
    for y in batches:
        close(y.numpy()[:1], alone[0])
        close(y.numpy()[1:, 2:], alone[1])


def test_positions_skip_a_gap_in_a_row():
    layer, x = grouped(rotary_base=10.0), td.asarray(noise(1, 4, 6))
    is_token, positions = td.asarray([[[True, False, True, True]]]), td.asarray([[0, 0, 1, 2]])
    wanted = layer(x[:, [0, 2, 3]])
    close(layer(x, is_token, positions=positions)[:, [0, 2, 3]], wanted)
    cache, wider = layer.empty_cache(1, 5), td.concat([is_token, is_token[..., :1]], axis=2)
    close(layer.decode(x, cache, wider, positions=positions)[0][:, [0, 2, 3]], wanted)


def test_a_cache_keeps_its_dtype():
    layer, x = grouped(causal=True), td.asarray(noise(2, 3, 6))
    y, cache = layer.decode(x, layer.empty_cache(2, 4, dtype=td.BFloat16))
    assert (y.dtype, cache.keys.dtype) == (td.Float32, td.BFloat16)
    close(y, layer(x), 0.02)


def test_wrong_uses_are_refused():
    with pytest.raises(td.ShapeError, match=r"must divide its 4 heads \(got 3\)"):
        nn.GroupedQueryAttention.init(KEY, 6, 4, 3, 2)
    layer, x = grouped(), td.ones((1, 3, 6))
    with pytest.raises(ValueError, match="has no rotary_base"):
        layer(x, positions=td.arange(3)[None])
    with pytest.raises(td.ShapeError, match="the sizes 4 and 2 differ"):
        layer(x, td.ones((1, 2, 3, 3), td.Bool))


def test_an_odd_rotary_size_and_a_prompt_longer_than_the_cache_are_named():
    for call in (
        lambda: nn.MultiHeadAttention.init(KEY, 6, 2, 3, rotary_base=1e4),
        lambda: nn.GroupedQueryAttention.init(KEY, 6, 2, 1, 3, rotary_base=1e4),
        lambda: nn.rotary(td.ones((2, 3)), td.arange(2)),
    ):
        with pytest.raises(td.ShapeError, match=r"rotary must be even.*got 3"):
            call()
    layer = nn.MultiHeadAttention.init(KEY, 6, 2, 3)
    with pytest.raises(td.ShapeError, match="9 tokens with a KVCache that holds 4"):
        layer.decode(td.ones((1, 9, 6)), layer.empty_cache(1, 4))
