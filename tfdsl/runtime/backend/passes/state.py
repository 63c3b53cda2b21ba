"""What the passes over TensorFlow's ops share while one executable is lowered."""

from typing import Any

from attrs import define, field


@define
class OpPassState:
    tf: Any
    xla: bool
    # The elements of all convolution patches so far.
    patches: int = 0
    # Whether XLA was left with an op that it runs slowly.
    is_slow: bool = False
    # The ops, besides matrix products, whose results XLA stores.
    products: set[Any] = field(factory=set)
    # For each op, the stored results that XLA reads to compute it again.
    fused_products: dict[Any, set[Any]] = field(factory=dict)
