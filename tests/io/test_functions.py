from typing import Annotated

import numpy as np
import pytest
from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32

DENSE = td.nn.Dense.init(td.random.key(0), 3, 2)
X = td.asarray(np.arange(12, dtype=np.float32).reshape(4, 3) / 7)


@frozen
class Answer:
    scores: Annotated[F32, "n 2"]
    best: Annotated[I32, "n"]


def predict(x: Annotated[F32, "n 3"]) -> Annotated[F32, "n 2"]:
    return td.nn.softmax(DENSE(x))


def answer(x: Annotated[F32, "n 3"], bonus: Annotated[F32, "2"]) -> Answer:
    return Answer(predict(x) + bonus, td.argmax(predict(x), axis=1))


def close(a, b):
    np.testing.assert_allclose(a, b, 1e-5, 1e-6)


def slope(f):
    return td.grad(lambda x: td.sum(f(x) ** 2))


def test_a_saved_model_has_named_signatures_and_free_sizes(tmp_path):
    for _ in range(2):
        td.io.export_saved_model(tmp_path / "m", {"serving_default": predict, "answer": answer})

    @td.io.import_saved_model(tmp_path / "m")
    def served(rows: Annotated[F32, "n 3"]) -> Annotated[F32, "n 2"]: ...

    @td.io.import_saved_model(tmp_path / "m", "answer")
    def answered(x: Annotated[F32, "n 3"], bonus: Annotated[F32, "2"]) -> Answer: ...

    @td.io.import_saved_model(tmp_path / "m")
    def wrong(x: Annotated[F32, "n 3"]) -> Annotated[F32, "n 5"]: ...

    for n in (1, 4):
        close(td.function(served)(X[:n]), predict(X[:n]))
    close(slope(served)(X), slope(predict)(X))
    td.tree.map(close, answered(X, td.ones(2)), answer(X, td.ones(2)))
    with pytest.raises(td.ShapeError, match='The result of "wrong"'):
        wrong(X)
    with pytest.raises(LookupError, match='no signature "other"'):
        td.io.import_saved_model(tmp_path / "m", "other")


def test_what_is_not_a_saved_model_is_neither_read_nor_replaced(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(FileExistsError):
        td.io.export_saved_model(tmp_path, predict)
    with pytest.raises(TypeError, match='its parameter "x" must be a tensor'):
        td.io.export_saved_model(tmp_path / "m", lambda x: x)
    for content in (None, b"", b"<html>"):
        if content is not None:
            (tmp_path / "saved_model.pb").write_bytes(content)
        with pytest.raises(td.io.FormatError, match="Cannot read the SavedModel"):
            td.io.import_saved_model(tmp_path)


def test_a_custom_gradient_travels_as_a_gradient_def():
    reverse = td.custom_gradient(lambda x: (x * x, lambda g: -g))

    def f(x: Annotated[F32, "n 3"]) -> Annotated[F32, "n 3"]:
        return reverse(3 * x)

    library = td.io.export_function(f, "Reversed")
    assert library.gradient[0].gradient_func == "Reversed_gradient"
    imported = td.io.import_function(library.SerializeToString(), "Reversed")(f)
    close(imported(X), 9 * X * X)
    close(slope(imported)(X), slope(f)(X))


def test_an_imported_function_has_second_derivatives_and_loops():
    def f(x: Annotated[F32, "n 3"]) -> Annotated[F32, "3"]:
        return td.scan(lambda total, row: (td.sin(total + row), ()), td.zeros(3), x)[0]

    for original in (predict, f):
        imported = td.io.import_function(td.io.export_function(original, "F"), "F")(original)
        close(slope(slope(imported))(X), slope(slope(original))(X))


def test_a_keras_model_is_a_typed_function_that_sees_its_variables(tf):
    model = tf.keras.Sequential([tf.keras.Input((3,)), tf.keras.layers.Dense(2, "softmax")])

    @td.function
    @td.io.from_tensorflow(model)
    def wrapped(x: Annotated[F32, "n 3"]) -> Annotated[F32, "n 2"]: ...

    close(wrapped(X), model(X.numpy()))
    model.set_weights([DENSE.kernel.numpy(), DENSE.bias.numpy()])
    close(wrapped(X), predict(X))
    close(slope(wrapped)(X), slope(predict)(X))


def test_a_tf_function_that_writes_is_an_effect(tf):
    count = tf.Variable(0.0)

    @td.io.from_tensorflow(tf.function(lambda by: count.assign_add(by)))
    def bump(by: Annotated[F32, ""]) -> Annotated[F32, ""]: ...

    one = td.ones(())
    assert float(bump(one) + bump(one)) == 3 and count.numpy() == 2


def test_tensorflow_calls_ours_eagerly_in_a_graph_and_under_a_tape(tf):
    theirs, x = td.io.to_tensorflow(predict), tf.constant(X.numpy())
    free = tf.function(theirs, input_signature=[tf.TensorSpec((None, 3))], autograph=False)
    for call in (theirs, free):
        with tf.GradientTape() as tape:
            tape.watch(x)
            total = tf.reduce_sum(call(x) ** 2)
        close(tape.gradient(total, x), slope(predict)(X))
    with pytest.raises(td.ShapeError, match='Argument "x"'):
        theirs(x[:, :2])


def test_an_export_checks_what_the_types_promised(tmp_path, tf):
    def add(a: Annotated[F32, "n"], b: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
        return a + b

    td.io.export_saved_model(tmp_path, add)
    served = tf.saved_model.load(str(tmp_path)).signatures["serving_default"]
    with pytest.raises(tf.errors.InvalidArgumentError):
        served(a=tf.ones(3), b=tf.ones(1))


def test_stablehlo_runs_with_equal_values(tf):
    from tensorflow.compiler.mlir.stablehlo import stablehlo
    from tensorflow.compiler.tf2xla.python import xla

    text = td.io.export_stablehlo(predict, X)
    module = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_minimum_version())

    @tf.function(jit_compile=True, autograph=False)
    def run(x):
        how = {"Tout": [tf.float32], "Sout": [(4, 2)], "platforms": ["CPU"]}
        return xla.call_module([x], version=9, module=module, **how)

    close(run(X.numpy())[0], predict(X))


def test_stablehlo_asks_for_full_precision():
    def loss(kernel, x):
        y = td.nn.conv1d(x, kernel, padding="same")
        return td.sum(DENSE(y[0]) ** 2) + td.sum((y @ td.matrix_transpose(y)) ** 2)

    text = td.io.export_stablehlo(td.value_and_grad(loss), td.ones((3, 3, 3)), td.ones((2, 4, 3)))
    for op in ("dot ", "dot_general ", "convolution("):
        lines = [line for line in text.splitlines() if f"stablehlo.{op}" in line]
        assert {line.count("HIGHEST") for line in lines} == {2}, op


def test_named_results_are_not_sorted_into_a_tuple():
    def pair(x: Annotated[F32, ""]) -> tuple[Annotated[F32, ""], Annotated[F32, ""]]: ...

    numbered = td.io.from_tensorflow(lambda x: {"output_10": -x, "output_9": x})(pair)
    assert list(map(float, numbered(td.ones(())))) == [1, -1]
    with pytest.raises(TypeError, match="by name, in no order"):
        td.io.from_tensorflow(lambda x: {"spread": -x, "mean": x})(pair)(td.ones(()))
