"""What the files in this folder hold. Run under tfdsl 0.1.0, this wrote all but `model*`.

They stand for what users have stored, so they must never be written again by a later version.
"""

import contextlib
import enum
import pickle
from pathlib import Path
from typing import Annotated

import numpy as np

import tfdsl as td

FOLDER = Path(__file__).parent
ROWS = np.arange(20, dtype=np.float32).reshape(10, 2) / 10
OPTIMIZER = td.optim.adam(0.1)


class Phase(enum.Enum):
    WARMUP = 0
    MAIN = 1


def settings(n):
    """Each sort of static value that version 1 took."""
    return {
        "w": td.full(2, float(n)),
        "numbers": [n, n / 4, bool(n), np.float32(n / 2), np.int64(n)],
        "name": f"r\u00fcn {n}",
        "best": None,
        "phase": Phase.MAIN,
        "data": Path("data"),
        "activation": td.nn.relu,
    }


def table(n):
    parts = [td.full((1, 2), float(n)), td.full((2, 2), 2.0 * n)]
    return {"table": td.io.Partitioned(parts), "count": td.asarray(n), "epoch": 5}


def tensors():
    return [
        td.asarray([[1.5, -2.0]]),
        td.asarray(7, dtype=td.Int64),
        td.asarray([0.5], dtype=td.BFloat16),
        td.asarray([b"a\0", b"\xff"]),
        td.asarray([True]),
        td.random.key(3),
    ]


def layers():
    nn, key = td.nn, td.random.key(0)
    made = [
        nn.Dense.init(key, 2, 3),
        nn.Embedding.init(key, 3, 2),
        *(c.init(key, 1, 2, 2) for c in (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d)),
        nn.DepthwiseConv2d.init(key, 2, 2),
        nn.LayerNorm.init(2),
        nn.RMSNorm.init(2),
        nn.GroupNorm.init(4, 2),
        nn.BatchNorm.init(2),
        nn.MultiHeadAttention.init(key, 2, 1, 2),
        nn.LSTM.init(key, 1, 1),
        nn.GRU.init(key, 1, 1),
        OPTIMIZER.init(td.ones(2)),
    ]
    return td.tree.map(lambda x: np.arange(x.size, dtype=x.dtype.type).reshape(x.shape), made)


def double(x: Annotated[td.F32, "n"]) -> Annotated[td.F32, "n"]:
    return x * td.asarray([2.0])


def _loss(model, x, key):
    return td.mean((model(x) - td.random.uniform(key)) ** 2)


STEP = td.train.descent(_loss, OPTIMIZER)


def train(size=3, **options):
    model = td.nn.Dense(td.ones((2, 1)), td.zeros(1))
    data = td.data.batches(ROWS, size, shuffle=td.random.key(1))
    options = {"key": td.random.key(2), "progress": False, "backend": "graph"} | options
    return td.train.fit(STEP, (model, OPTIMIZER.init(model)), data, **options)


def _write():
    for suffix in ("", ".safetensors"):
        td.io.save(FOLDER / f"settings{suffix}", settings(1))
    td.io.save(FOLDER / "layers.safetensors", layers())
    td.io.save_v1(FOLDER / "table.ckpt", table(1))
    td.io.save_v1(FOLDER / "shards.ckpt", table(1), shards=2)
    td.io.export_saved_model(FOLDER / "served", double)
    (FOLDER / "tensors.pickle").write_bytes(pickle.dumps(tensors()))
    (FOLDER / "layers.pickle").write_bytes(pickle.dumps(td.run(layers())))
    train(checkpoint=FOLDER / "fit_epoch.safetensors")
    answers = iter([{}])
    # The second evaluation fails, which leaves the checkpoint of step 6, inside epoch 2.
    with contextlib.suppress(StopIteration):
        options = {"checkpoint_every": 6, "evaluate": lambda state: next(answers)}
        train(epochs=3, checkpoint=FOLDER / "fit_middle", **options)


if __name__ == "__main__":
    _write()
