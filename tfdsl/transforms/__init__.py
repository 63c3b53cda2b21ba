"""Function transformations: derivatives, batching and control flow."""
