"""JAX under `jax.jit`, with donated state."""
