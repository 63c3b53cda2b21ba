"""Ten models written as people usually write them, with configs and lists of layers."""
