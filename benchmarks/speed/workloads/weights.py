"""Random weights that are the same in every framework."""

import re

import numpy as np


def noise(shape, seed, deviation=1.0):
    # Uniform numbers take a quarter of the time of normal ones, which shortens each start.
    x = np.random.default_rng(seed).random(shape, np.float32)
    x -= 0.5
    x *= np.float32(12**0.5 * deviation)
    return x


def _initial(name, shape, seed, biases):
    is_depthwise = len(shape) == 4 and shape[3] == 1
    fan_in = np.prod(shape[:2] if is_depthwise else shape[:-1])
    yield name, noise(shape, seed, fan_in**-0.5) if shape[1:] else np.ones(shape, np.float32)
    if biases and not name.startswith("table"):
        yield f"{name}_b", np.zeros(shape[2 if is_depthwise else -1], np.float32)


def parameters(weights, convert=np.asarray, *, stacked=False, biases=True):
    """Each name is a matrix and its bias, a norm's gain and its bias, or one table.

    If `stacked`, the names that differ only in their number are stacked under "blocks".
    """
    made, groups = {}, {}
    for seed, (name, shape) in enumerate(weights.items()):
        arrays = _initial(name, shape, seed, biases)
        if stacked and name[-1].isdigit():
            groups.setdefault(name.rstrip("0123456789"), []).append(arrays)
        else:
            made |= {each: convert(w) for each, w in arrays}
    # Each array is converted as it is made, so that the model is never held twice.
    for group in groups.values():
        for layers in zip(*group, strict=True):
            names, arrays = zip(*layers, strict=True)
            made.setdefault("blocks", {})[re.sub(r"\d", "", names[0])] = convert(np.stack(arrays))
    return made


def layer(p, name):
    return p[name], p[f"{name}_b"]
