"""`td.function`: from a call to its trace, and to the plan that runs it."""
