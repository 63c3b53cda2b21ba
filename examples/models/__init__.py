"""Ten whole models. Each has a `loss`, and an `example` that gives small arguments for it."""
