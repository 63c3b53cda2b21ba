"""Functions of functions: derivatives, batching and control flow."""

from tfdsl.transforms.cond import cond
from tfdsl.transforms.grad import grad, value_and_grad
from tfdsl.transforms.pullbacks import custom_gradient, vjp
from tfdsl.transforms.scan import scan
from tfdsl.transforms.vmap import vmap
from tfdsl.transforms.while_loop import while_loop

__all__ = [
    "cond",
    "custom_gradient",
    "grad",
    "scan",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
