"""The options that say how a function runs: its backend, and its strategy."""

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from tfdsl.runtime.backend.loader import tensorflow

Backend: TypeAlias = Literal["auto", "graph", "xla"]


def check_backend(backend: Backend) -> Backend:
    if backend not in get_args(Backend):
        raise ValueError(f'backend must be "auto", "graph" or "xla" (got {backend!r})')
    return backend


class Distribution(NamedTuple):
    """The `strategy` and `split` arguments of `td.function`."""

    strategy: Any
    # The name of the size to split.
    size: str


def check_strategy(strategy: Any, backend: str) -> None:
    known = tensorflow().distribute
    if not isinstance(strategy, known.MirroredStrategy | known.MultiWorkerMirroredStrategy):
        raise TypeError(
            "strategy must be a tf.distribute.MirroredStrategy or MultiWorkerMirroredStrategy "
            f"(got {type(strategy).__name__})"
        )
    if backend == "xla":
        raise ValueError('A strategy cannot run under XLA, so backend must be "auto" or "graph"')
