"""The checking service, and what uses it: the commands, the editor's worker and cell checks."""
