"""The `tfdsl check` command, and the checking of notebooks and of their cells."""
