"""The intermediate representation: ops, nodes and graphs, and how they are built and traced."""
