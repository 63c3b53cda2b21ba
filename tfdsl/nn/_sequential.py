"""`Sequential`: layers and functions applied in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias, overload

from attrs import frozen

from tfdsl.core.links import read_link
from tfdsl.core.tensor import Of, html
from tfdsl.shapes.chaining import check_chain
from tfdsl.shapes.errors import RuleError

Layer: TypeAlias = Callable[[Of[Any]], Of[Any]]


@frozen(init=False)
class Sequential:
    """Layers and functions of one tensor, applied in order. It is indexed and sliced as a tuple is.

    The constructor raises `ShapeError` if their annotations show that no input could pass through.

    >>> first, second = td.random.split(td.random.key(0))
    >>> hidden, last = td.nn.Dense.init(first, 784, 64), td.nn.Dense.init(second, 64, 10)
    >>> td.nn.Sequential(hidden, td.nn.relu, last)(td.ones((32, 784))).shape
    (32, 10)
    """

    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        for i, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                raise _not_a_layer(i, layer)
        object.__setattr__(self, "layers", layers)
        check_chain([read_link(layer, name) for name, layer in _named_layers(self)], "Sequential")

    def __call__(self, x: Of[Any]) -> Of[Any]:
        for name, layer in _named_layers(self):
            try:
                x = layer(x)
            except RuleError as error:
                # The same error goes on, so that its traceback still ends in the layer.
                error.message = f"In {name} of Sequential: {error.message}"
                error.args = (error.message, error.hint)
                raise
            except Exception as error:
                error.add_note(f"This happened in {name} of Sequential.")
                raise
        return x

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Any:
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def _repr_html_(self) -> str:
        return html(self)


def _named_layers(model: Sequential, path: str = "") -> Iterator[tuple[str, Layer]]:
    """Yield each layer with its name in messages, entering nested `Sequential`s."""
    for i, layer in enumerate(model.layers):
        if type(layer) is Sequential:
            yield from _named_layers(layer, f"{path}[{i}]")
        else:
            named = layer.func if isinstance(layer, partial) else layer
            yield f"layer {path}[{i}] ({getattr(named, '__name__', type(named).__name__)})", layer


def _not_a_layer(position: int, value: object) -> TypeError:
    found, advice = type(value).__name__, ""
    if isinstance(value, type):
        found, advice = f"the class {value.__name__}", ".\nPass an instance of it."
    elif isinstance(value, list | tuple):
        advice = ".\nWrite Sequential(*layers)."
    return TypeError(
        f"Layer [{position}] of Sequential must be a layer or a function (got {found}){advice}"
    )
