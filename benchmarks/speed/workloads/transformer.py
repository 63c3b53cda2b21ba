"""Transformer blocks, in a Python loop or stacked under `scan`."""

from benchmarks.speed.workloads.weights import layer


def feed_forward(xp, p, i, x):
    hidden = xp.gelu(xp.dense(xp.norm(x, *layer(p, f"after{i}")), *layer(p, f"up{i}")))
    return x + xp.dense(hidden, *layer(p, f"down{i}"))


def projections(p, i):
    return [layer(p, f"{name}{i}") for name in "qkvo"]


def _block(xp, p, i, x):
    x = x + xp.attend(xp.norm(x, *layer(p, f"before{i}")), projections(p, i), 4)
    return feed_forward(xp, p, i, x)


def transformer(xp, p, ids):
    x, i = xp.embed(p["table"], ids) + p["table_places"], 0
    if "blocks" in p:
        x, _ = xp.scan(lambda x, block: (_block(xp, block, "", x), None), x, p["blocks"])
    while f"q{i}" in p:
        x, i = _block(xp, p, i, x), i + 1
    return xp.dense(xp.norm(x, *layer(p, "last")), *layer(p, "out"))


def transformer_weights(depth, d, words, places):
    block = dict.fromkeys("qkvo", (d, d)) | {"up": (d, 4 * d), "down": (4 * d, d)}
    block |= {"before": (d,), "after": (d,)}
    found = {f"{name}{i}": shape for i in range(depth) for name, shape in block.items()}
    return found | {"table": (words, d), "table_places": (places, d), "last": (d,)}
