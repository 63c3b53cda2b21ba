"""The list of workloads. The modules here hold their maths and inputs, and import no framework.

A model is written in terms of `xp`, which holds a framework's own best form of each layer.
"""

from typing import NamedTuple

from benchmarks.speed.workloads.decoding import distilgpt2, smollm2
from benchmarks.speed.workloads.draws import DROPPED, NORMAL
from benchmarks.speed.workloads.embedding import Embedding
from benchmarks.speed.workloads.overheads import CALLS
from benchmarks.speed.workloads.resnet import Images
from benchmarks.speed.workloads.training import CONV_NETS, TRAINING, language_model


class Workload(NamedTuple):
    """`with_FRAMEWORK.builder(work, mode)` makes `run`, which is one call, or `(run, check)`.

    The answer is what `check` returns after the timing, or else what the first two calls return.
    """

    name: str
    builder: str
    work: object
    # Each is a framework and perhaps a mode. "baseline" gets the modes of "tfdsl".
    contenders: list
    # Contenders that take minutes and have never been the fastest. Only `--full` runs them.
    slow: tuple = ()
    # Whether it reuses the processes of the workload before it, to save their imports.
    reuses: bool = False
    is_sweep: bool = False
    # Times are divided by `steps`. `flop` is the arithmetic in one step's products.
    steps: int = 1
    flop: float = 0
    # How long each contender is timed for.
    seconds: float = 1.0
    # An answer may differ by this share of the largest element of `expected`, or else of the
    # first peer's answer. If that element is 0, the tolerance is absolute.
    tolerance: float = 1e-3
    expected: object = None
    # The work and the steps of the contenders or frameworks whose calls have another length.
    lengths: tuple = ()


PEERS = ["tfdsl", "torch", "jax"]
TENSORFLOW = ["tensorflow graph", "tensorflow xla"]
SWEEP = {"reuses": True, "is_sweep": True}


def _training(name, work, contenders, **options):
    options |= {"steps": work.steps, "flop": work.flop, "tolerance": 0.01}
    return Workload(name, "training.train", work, contenders, **options)


def _small_models():
    stepwise, slow = ["torch", "jax", *TENSORFLOW], ("torch compiled", "tensorflow keras")
    yield Workload("call", "overheads.call", None, ["tfdsl", *stepwise], slow[:1], steps=CALLS)
    loops = ["jax loop", "tensorflow graph loop", "tensorflow xla loop"]
    for name, work in TRAINING.items():
        contenders = ["tfdsl fit", "tfdsl step", *stepwise, *loops]
        # XLA's convolutions are 20 times slower in a loop than the best contender.
        hopeless = ("jax loop", "tensorflow xla loop") if name == "CNN" else ()
        contenders = [each for each in contenders if each not in hopeless]
        yield _training(name, work, contenders, slow=slow + hopeless, reuses=True)
    contenders, work = ["tfdsl", *stepwise], distilgpt2(8, 0)
    yield Workload(
        "decoding", "decoding.decode", work, contenders, slow[:1], reuses=True, tolerance=0
    )


def _sweeps():
    for name, work in CONV_NETS.items():
        yield _training(name, work, ["tfdsl", *TENSORFLOW], **SWEEP)
    for width, batch in [(128, 1), (128, 8), (128, 64), (32, 8), (512, 8)]:
        work = language_model(2, width, batch, 64)
        yield _training(f"transformer width {width} batch {batch}", work, PEERS[:2], **SWEEP)


def _resnets():
    for batch, side in [(32, 64), (16, 64), (64, 64), (128, 64), (16, 224)]:
        name, work = f"ResNet {side}x{side} batch {batch}", Images(batch, side)
        options = SWEEP if (batch, side) in [(16, 64), (128, 64)] else {}
        contenders = PEERS if batch == 32 else PEERS[:2]
        yield Workload(name, "resnet.train", work, contenders, seconds=2, **options)
    yield Workload("ResNet inference", "resnet.infer", Images(1, 224), PEERS)


def _decoders():
    for size in (128, 1024, 2048):
        name, work = f"DistilGPT2 cache {size}", distilgpt2(size, size // 2)
        options = SWEEP if size == 2048 else {}
        yield Workload(name, "decoding.decode", work, PEERS, tolerance=0, **options)
    contenders = ["tfdsl stacked", "tfdsl unrolled", "torch", "jax unrolled", "jax stacked"]
    for size in (128, 2048):
        work = smollm2(size, size // 2)
        yield Workload(f"SmolLM2 cache {size}", "decoding.decode", work, contenders, tolerance=0)


def _gradients():
    for length in (1024, 2048, 4096):
        contenders, is_sweep = (PEERS, False) if length == 2048 else (PEERS[:2], True)
        name = f"attention {length}"
        yield Workload(name, "gradients.attention", length, contenders, is_sweep=is_sweep)
    for length in (4000, 500):
        name, options = f"recurrence {length}", SWEEP if length == 500 else {}
        yield Workload(name, "gradients.recurrence", length, ["tfdsl", "jax"], **options)
    yield Workload("per-example gradients", "gradients.per_example", None, PEERS)


def _embeddings():
    contenders = ["tfdsl fit", "torch sparse", "torch dense", "jax dense"]
    for name, rows, options in [("1M", 10**6, {}), ("100k", 10**5, SWEEP)]:
        # A dense step takes as long in a short call as in a long one.
        short = [(each, Embedding(rows, 2), 2) for each in ("torch dense", "jax")]
        lengths = (*short, ("baseline", Embedding(rows, 8), 8))
        options = options | {"steps": 128, "lengths": lengths, "expected": 0, "tolerance": 1e-5}
        work = Embedding(rows, 128)
        yield Workload(f"embedding {name}", "embedding.train", work, contenders, **options)


def _draws():
    for name, builder, shape, expected, options in [
        ("per-example dropout", "dropout_each", (512, 4096), DROPPED, {}),
        ("dropout 4M", "dropout", (2048, 2048), DROPPED, {}),
        ("normal 4M", "normal", (2048, 2048), NORMAL, {}),
        ("normal 4096x64 vmap of keys", "normal_each", (4096, 64), NORMAL, SWEEP),
        ("normal 4096x64 one draw", "normal", (4096, 64), NORMAL, SWEEP),
    ]:
        options = options | {"expected": expected, "tolerance": 0.01}
        yield Workload(name, f"draws.{builder}", shape, PEERS, **options)


def _depths():
    peers, work = ["torch", "jax stacked"], language_model(24, 32, 2, 16)
    yield _training("depth 24 stacked", work, ["tfdsl stacked", *peers], seconds=2)
    for depth, contenders, options in [
        (6, ["torch"], SWEEP),
        (12, ["torch"], SWEEP),
        # The collector's pauses are seconds apart, so the mean needs a longer run.
        (24, peers, {"seconds": 4, "slow": ("jax unrolled",)}),
        (48, ["torch"], {"is_sweep": True, "slow": ("baseline unrolled",)}),
    ]:
        work, contenders = language_model(depth, 32, 2, 16), ["tfdsl unrolled", *contenders]
        yield _training(f"depth {depth} unrolled", work, contenders, **options)


WORKLOADS = [
    *_small_models(),
    *_sweeps(),
    *_resnets(),
    *_decoders(),
    *_gradients(),
    *_embeddings(),
    *_draws(),
    *_depths(),
    Workload("384 leaves", "overheads.leaves", 384, ["tfdsl", "jax"]),
    Workload("new expression", "overheads.expression", None, PEERS, seconds=2),
]
# These time only Python's overhead, so the geometric means leave them out.
TRIVIAL = ("call", "new expression")
