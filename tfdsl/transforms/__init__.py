"""Functions of functions: derivatives, batching and control flow."""
