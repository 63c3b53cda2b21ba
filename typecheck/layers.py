"""The shapes and dtypes of `td.nn`'s layers and functions, and their wrong uses."""

from typing import Annotated, reveal_type

import tfdsl as td
from tfdsl import BF16, F32, F64, I32, Mask, nn

Grouped = Annotated[nn.GroupedQueryAttention, "d heads groups k"]


def dtypes(key: td.random.Key, x: Annotated[F64, "n 3"], ids: Annotated[I32, "n"]) -> None:
    first, second, third = td.random.split(key, 3)
    narrow = nn.Dense.init(first, 3, 4, dtype=td.BFloat16)
    reveal_type(narrow.kernel)
    # note: Revealed type is "Annotated[Tensor[Kind, BFloat16], '3 4']"
    reveal_type(narrow(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float64], 'n 4']"
    reveal_type(nn.Dense.init(second, 3, 4).kernel)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '3 4']"
    reveal_type(nn.Embedding.init(third, 9, 4, dtype=td.Float16)(ids))
    # note: Revealed type is "Annotated[Tensor[Kind, Float16], 'n 4']"
    narrow(narrow(x))
    # error: Argument "x" of "Dense.__call__" must have shape "*batch i" (got "n 4"): i is 3 (from this Dense), and the sizes 3 and 4 differ  [shape]


def narrow_kernel(layer: Annotated[nn.Dense[td.BFloat16], "i o"]) -> Annotated[BF16, "o i"]:
    return layer.kernel.T


def attention(
    q: Annotated[F32, "b heads t k"],
    k: Annotated[F32, "b groups s k"],
    is_token: Annotated[Mask, "b s"],
    slopes: Annotated[F32, "heads"],
    positions: Annotated[I32, "b t"],
    window: int | None,
    key: td.random.Key | None,
    causal: bool,
) -> None:
    reveal_type(nn.attention(q, k, k, is_token[:, None], causal=causal, window=window))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b heads t k']"
    bias = slopes[None, :, None, None] * td.ones(is_token.shape)[:, None, None]
    reveal_type(nn.attention(nn.rotary(q, positions), k, k, bias=bias, dropout=0.1, key=key))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b heads t k']"
    nn.attention(q, k, q)
    # error: Argument "values" of "attention" must have shape "b groups s v" (got "b heads t k"): the sizes groups and heads differ  [shape]
    nn.attention(q, k, k, is_token[:, :, None, None] & is_token[:, None, None])
    # error: Argument "mask" of "attention" must have shape "#b #heads #t s" (got "b s 1 s"): the sizes heads and s differ  [shape]
    nn.attention(q, k, k, bias=bias.mT)
    # error: Argument "bias" of "attention" must have shape "#b #heads #t s" (got "b heads s 1"): the sizes s and 1 differ  [shape]
    nn.rotary(k, positions)
    # error: Argument "positions" of "rotary" must have shape "*rows t" (got "b t"): t is s (from argument "x"), and the sizes s and t differ  [shape]


def grouped(layer: Grouped, x: Annotated[F32, "b t d"], positions: Annotated[I32, "b t"]) -> None:
    b, t, _ = x.shape
    reveal_type(layer(x, td.ones((1, layer.heads, t, t), td.Bool), positions=positions, window=8))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b t d']"
    cache = layer.empty_cache(b, 9, dtype=td.BFloat16)
    reveal_type(layer.decode(x, cache, positions=positions)[1].keys)
    # note: Revealed type is "Annotated[Tensor[Kind, BFloat16], 'b groups 9 k']"
    layer(x, td.ones((1, layer.groups, t, t), td.Bool))
    # error: Argument "mask" of "GroupedQueryAttention.__call__" must have shape "#b #heads #t t" (got "1 groups t t"): the sizes heads and groups differ  [shape]
    layer(x, positions=positions.T)
    # error: Argument "positions" of "GroupedQueryAttention.__call__" must have shape "#b t" (got "t b"): the sizes t and b differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?
    layer.decode(x, cache, (positions > 0)[:, None])
    # error: Argument "mask" of "GroupedQueryAttention.decode" must have shape "#b #t s" (got "b 1 t"): s is 9 (from argument "cache"), and the sizes 9 and t differ  [shape]


def groups(first: td.random.Key, second: td.random.Key, third: td.random.Key) -> None:
    reveal_type(nn.GroupedQueryAttention.init(first, 16, 6, 2, 4).key.kernel)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '16 8']"
    nn.GroupedQueryAttention.init(second, 16, 6, 4, 4)
    # error: Argument "heads" of "GroupedQueryAttention.init" must be the size groups*r (got 6): no size r makes 4*r equal 6  [shape]
    nn.GeneralConv1d.init(third, 6, 8, 3, groups=4)
    # error: Argument "i" of "GeneralConv1d.init" must be the size g*c (got 6): no size c makes 4*c equal 6  [shape]


def convolutions(
    key: td.random.Key, x: Annotated[F32, "n h w 4"], steps: Annotated[F32, "n t 4"]
) -> None:
    first, second, third = td.random.split(key, 3)
    wide = nn.GeneralConv2d.init(first, 4, 8, (1, 3), (1, 1), (0, 2), (1, 2), groups=2)
    reveal_type(wide(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n h w 8']"
    wide(wide(x))
    # error: Argument "x" of "GeneralConv2d.__call__" must have shape "n h w i" (got "n h w 8"): i is 4 (from this GeneralConv2d), and the sizes 4 and 8 differ  [shape]
    down = nn.GeneralConv1d.init(second, 4, 4, 3, 2, 4, 4)
    reveal_type(nn.ConvTranspose1d.init(third, 4, 1, 4, 2, 1)(down(steps)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 2*((t+1)//2) 1']"
    reveal_type(nn.resize1d(down(steps), steps.shape[1]) + steps)
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n t 4']"


def recurrent(
    lstm: Annotated[nn.LSTM, "i h"],
    gru: Annotated[nn.GRU, "i h"],
    small: Annotated[nn.GRU, "i 2"],
    x: Annotated[F32, "b t i"],
    lengths: Annotated[I32, "b"],
) -> None:
    reveal_type(nn.Bidirectional(lstm, gru)(x, lengths=lengths)[0])
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b t 2*h']"
    reveal_type(gru.step(x[:, 0], lstm.step(x[:, 0])[0]))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b h']"
    nn.Bidirectional(gru, small)
    # error: Argument "backward.input.kernel" of "Bidirectional" must have shape "i 3*h" (got "i 6"): the sizes 3*h and 6 differ  [shape]
    gru(td.permute_dims(x, (1, 0, 2)), lengths=lengths, reverse=True)
    # error: Argument "lengths" of "GRU.__call__" must have shape "b" (got "b"): b is t (from argument "x"), and the sizes t and b differ  [shape]


def tokens(
    key: td.random.Key, logits: Annotated[F32, "b t 50"], ids: Annotated[I32, "b t"], p: float
) -> None:
    reveal_type(nn.cross_entropy(logits, ids, ignore=-100, smoothing=p))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'b t']"
    reveal_type(nn.sample(key, logits[:, -1], temperature=p, top_k=5, top_p=p))
    # note: Revealed type is "Annotated[Tensor[Kind, Int32], 'b']"
    nn.keep_top_k(logits, 60)
    # error: Cannot take the top 60 on axis 2 of "b t 50": its size is only 50  [shape]
