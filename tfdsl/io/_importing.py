"""Imports a SavedModel's signature or a `FunctionDef` as a typed function."""

from __future__ import annotations

import hashlib
import inspect
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from tfdsl.core.trees.flatten import flatten
from tfdsl.io._files import FormatError, PathLike, message_class, parse_path, tf_error_reason
from tfdsl.io._foreign import F, stub_decorator
from tfdsl.io._identify import GRAPH_FILE, META_FILE, FileKind, explain_format
from tfdsl.io._layouts import hint_model_files
from tfdsl.io._saved_models import open_saved_model
from tfdsl.runtime.backend.internals import private_api
from tfdsl.runtime.backend.loader import tensorflow
from tfdsl.transforms.backward import dense_gradient


def read_message(source: Any, cls: Any) -> Any:
    """Read a protocol buffer from a message, from bytes, or from a binary or text file."""
    from google.protobuf import message, text_format

    if isinstance(source, cls):
        return source
    if not isinstance(source, bytes) and (path := parse_path(source)).is_dir():
        raise FormatError(f"{source} is a folder, and not a {cls.__name__}{hint_model_files(path)}")
    content = source if isinstance(source, bytes) else path.read_bytes()
    subject = "These bytes are" if isinstance(source, bytes) else f"{source} is"
    problem = f"{subject} not a {cls.__name__}"
    if not content.strip():
        raise FormatError(f"{problem}: there is nothing to read")
    try:
        return text_format.Parse(content.decode("utf-8-sig"), cls())
    except (UnicodeDecodeError, text_format.ParseError, RecursionError) as error:
        as_text = "" if isinstance(error, UnicodeDecodeError) else f" As text: {str(error)[:200]}"
    try:
        return cls.FromString(content)
    except message.DecodeError:
        expected = [META_FILE] if cls is tensorflow().compat.v1.GraphDef else []
        cause = explain_source(
            source, f"it is of another kind, or is cut short.{as_text}", *expected
        )
        raise FormatError(f"{problem}: {cause}") from None


def read_graph(source: Any) -> tuple[Any, list[Any]]:
    """Read a `GraphDef` or a `MetaGraphDef`. Return the graph, and the latter's `VariableDef`s."""
    from google.protobuf import message

    v1, meta = tensorflow().compat.v1, None
    if not isinstance(source, v1.GraphDef):
        with suppress(FormatError):
            meta = read_message(source, v1.MetaGraphDef)
    # A `GraphDef` may parse as a `MetaGraphDef` too, with its functions as nodes that have no op.
    if meta is None or not any(node.op for node in meta.graph_def.node):
        return read_message(source, v1.GraphDef), []
    names = [name for name in ("variables", "local_variables") if name in meta.collection_def]
    stored = [item for name in names for item in meta.collection_def[name].bytes_list.value]
    try:
        definitions = list(map(message_class("VariableDef").FromString, stored))
    except message.DecodeError:
        raise FormatError("The MetaGraphDef's collection of variables is corrupt") from None
    graph = v1.GraphDef()
    graph.CopyFrom(meta.graph_def)
    for node in graph.node:
        # These are the devices of the cluster that trained it.
        node.ClearField("device")
    return graph, definitions


def explain_source(source: Any, otherwise: str, *expected: FileKind) -> str:
    """Name the file's real format if `source` is another kind of file. Else return `otherwise`."""
    is_path = isinstance(source, str | os.PathLike)
    if not is_path:
        return otherwise
    return explain_format(parse_path(source), otherwise, GRAPH_FILE, *expected)


def uniquify_functions(graph: Any) -> Any:
    """Copy a graph and give its functions unique names, since a process has one function table."""
    graph = type(graph).FromString(graph.SerializeToString())
    library = graph.library
    digest = hashlib.sha256(library.SerializeToString(deterministic=True)).hexdigest()[:12]
    names = {f.signature.name: f"{f.signature.name}_{digest}" for f in library.function}
    fields = [(function.signature, "name") for function in library.function]
    fields += [(g, field) for g in library.gradient for field in ("function_name", "gradient_func")]
    for node in (*graph.node, *(node for f in library.function for node in f.node_def)):
        held = (f for value in node.attr.values() for f in (value.func, *value.list.func))
        fields += [(node, "op"), *((function, "name") for function in held)]
    for message, field in fields:
        if (name := getattr(message, field)) in names:
            setattr(message, field, names[name])
    return graph


def import_saved_model(
    path: PathLike, /, signature: str = "serving_default", *, tags: Sequence[str] | None = None
) -> Callable[[F], F]:
    """`from_tensorflow` for a signature of a SavedModel. Parameters match its inputs by name.

    A single input may have any name. Outputs go into a record's fields or a dict by name, or into a
    tuple if they are numbered. `tags` selects the MetaGraph, as in `tf.saved_model.load`.
    """
    model = open_saved_model(parse_path(path), tags)
    if signature not in model.signatures:
        raise LookupError(
            f'{path} has no signature "{signature}". It has {list(model.signatures)}.'
        )

    def call(bound: inspect.BoundArguments) -> Any:
        function, given = model.signatures[signature], bound.arguments
        names = list((function.structured_input_signature or ((), {}))[1]) or list(given)
        if len(names) == len(given) == 1:
            given = dict.fromkeys(names, *given.values())
        if set(names) != set(given):
            raise TypeError(f"its inputs are {sorted(names)}, and the parameters {sorted(given)}")
        return function(**given)

    return stub_decorator(call)


def import_function(library: Any, name: str, /) -> Callable[[F], F]:
    """`from_tensorflow` for the function `name` in a `FunctionDefLibrary`, or in a file of one.

    If the library has a `GradientDef` for the function, that gradient is used.

    >>> def double(x: Annotated[F32, "n"]) -> Annotated[F32, "n"]:
    ...     return 2 * x
    >>> @td.io.import_function(td.io.export_function(double, "Double"), "Double")
    ... def twice(x: Annotated[F32, "n"]) -> Annotated[F32, "n"]: ...
    >>> td.grad(lambda x: td.sum(twice(x)))(td.ones(2)).numpy()
    array([2., 2.], dtype=float32)
    """
    tf, stored = tensorflow(), read_message(library, private_api("FunctionDefLibrary"))
    names = [function.signature.name for function in stored.function]
    if name not in names:
        cause = explain_source(library, f"it has {names}.")
        raise LookupError(f'The library has no function "{name}": {cause}')
    try:
        functions = private_api("load_library")(stored)
    except (LookupError, ValueError, tf.errors.OpError) as error:
        raise FormatError(
            f"Cannot read the library of functions: {tf_error_reason(error)}"
        ) from None
    gradients = {each.function_name: each.gradient_func for each in stored.gradient}

    def apply(name: str, xs: Sequence[Any]) -> list[Any]:
        wanted = functions[name].inputs
        pairs = zip(xs, wanted, strict=False)
        if len(xs) != len(wanted) or not all(
            y.dtype == x.dtype and y.shape.is_compatible_with(x.shape) for x, y in pairs
        ):
            raise TypeError(f"it takes {', '.join(f'{x.dtype.name} {x.shape}' for x in wanted)}")
        body = functions[name].graph
        given = {y.name: x for x, y in zip(xs, wanted, strict=True)}
        outputs = [y.name for y in body.outputs]
        return list(tf.graph_util.import_graph_def(body.as_graph_def(), given, outputs))

    def with_gradient(*xs: Any) -> tuple[list[Any], Any]:
        ys = apply(name, xs)

        def backward(*cotangents: Any) -> list[Any]:
            dense = [dense_gradient(tf, y, g) for y, g in zip(ys, cotangents, strict=True)]
            return apply(gradients[name], [*xs, *dense])

        return ys, backward

    def call(bound: inspect.BoundArguments) -> Any:
        xs = [tf.convert_to_tensor(x) for x in flatten(list(bound.arguments.values()))[0]]
        return tf.custom_gradient(with_gradient)(*xs) if name in gradients else apply(name, xs)

    return stub_decorator(call)
