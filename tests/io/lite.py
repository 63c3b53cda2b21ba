"""Exports a function, converts it to TFLite with only built-in ops, and runs it there."""

import inspect
from typing import Annotated

import numpy as np
import tensorflow as tf

import tfdsl as td


def export(folder, f, arrays, *, is_batch_dynamic):
    """Export `f` for arguments like `arrays`. Its inputs are x0, x1 and so on."""

    def flat(*xs):
        return tuple(td.tree.leaves(f(*xs)))

    parameters = []
    for i, array in enumerate(arrays):
        sizes = ["n" if is_batch_dynamic else array.shape[0], *array.shape[1:]]
        hint = Annotated[td.Tensor[td.Kind, td.asarray(array).dtype], " ".join(map(str, sizes))]
        parameters.append(
            inspect.Parameter(f"x{i}", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=hint)
        )
    flat.__signature__ = inspect.Signature(parameters)
    flat.__annotations__ = {x.name: x.annotation for x in parameters}
    td.io.export_saved_model(folder, flat)


def assert_same_in_tflite(folder, f, *arrays, is_batch_dynamic=True):
    export(folder, f, arrays, is_batch_dynamic=is_batch_dynamic)
    content = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
    runner = tf.lite.Interpreter(model_content=content).get_signature_runner()
    found = runner(**{f"x{i}": array for i, array in enumerate(arrays)})
    wanted = [y.numpy() for y in td.tree.leaves(td.run(f(*map(td.asarray, arrays))))]
    assert len(found) == len(wanted)
    for i, y in enumerate(wanted):
        if y.dtype.kind == "f":
            np.testing.assert_allclose(found[str(i)], y, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(found[str(i)], y, strict=True)
