"""Functions of functions: derivatives, batching and control flow."""

from tfdsl.transforms.grad import grad, value_and_grad

__all__ = ["grad", "value_and_grad"]
