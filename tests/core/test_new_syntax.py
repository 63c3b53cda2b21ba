"""Type parameters and `type` statements (PEP 695), and lazy annotations (PEP 649).

Each program is text, so that Python 3.11 can read this file. In one, a line that ends with the
name of an error must raise it.
"""

import importlib.util
import re
import sys
import textwrap

import pytest

pytestmark = [
    pytest.mark.skipif(sys.version_info < (3, 12), reason="It needs PEP 695."),
    pytest.mark.filterwarnings("error::UserWarning"),
]

PRELUDE = """
import dataclasses, functools
from typing import TYPE_CHECKING, Annotated, NamedTuple, TypedDict
import pytest
from attrs import frozen
import tfdsl as td
from tfdsl import F32, DTypeError, Kind, ShapeError, Tensor
if TYPE_CHECKING:
    from not_installed import Price
TWO, THREE, HALF, INTS = td.ones(2), td.ones(3), td.ones(2, td.Float16), td.arange(2)
"""

PEP_695 = {
    "function": """
        @td.checked
        def f[D: td.Floating](a: Annotated[Tensor[Kind, D], "n"], b: Tensor[Kind, D]): ...
        f(HALF, HALF)
        f(INTS, INTS)  # DTypeError
        f(TWO, HALF)  # DTypeError
    """,
    "constraints and bounds": """
        type Narrow = td.Float16 | td.BFloat16
        @td.checked
        def f[A: (td.Float32, td.Int32), B: Narrow, T: Later](
            a: Tensor[Kind, A], b: Tensor[Kind, B], c: Annotated[T, "2"]
        ): ...
        type Later = F32
        f(INTS, HALF, TWO)
        f(HALF, HALF, TWO)  # DTypeError
        f(TWO, TWO, TWO)  # DTypeError
        f(TWO, HALF, THREE)  # ShapeError
    """,
    "enclosing classes": """
        class Outer[D: td.Floating]:
            class Inner[T]:
                @td.function
                def f(self, x: Annotated[Tensor[Kind, D], "2"], tag: T): ...
            def plain(self, x: Annotated[Tensor[Kind, D], "2"]): ...
        Outer.Inner().f(TWO, 1)
        Outer.Inner().f(INTS, 1)  # DTypeError
        td.checked(Outer().plain)(THREE)  # ShapeError
        td.checked(functools.partial(Outer.plain, Outer()))(INTS)  # DTypeError
    """,
    "local generics": """
        def make[E: td.Integer]():
            @td.dims("n")
            @frozen
            class Scale[D: td.Floating]:
                w: Annotated[Tensor[Kind, D], "n"]
                @td.checked
                def __call__(self, x: Annotated[Tensor[Kind, D], "n"], i: Tensor[Kind, E]): ...
            return Scale
        Scale = make()
        Scale(TWO)(TWO, INTS)
        Scale(INTS)  # DTypeError
        Scale(TWO)(HALF, INTS)  # DTypeError
        Scale(TWO)(TWO, TWO)  # DTypeError
        Scale(TWO)(THREE, INTS)  # ShapeError
    """,
    "generic aliases": """
        type Vector[D] = Annotated[Tensor[Kind, D], "n"]
        type Swapped[A, B] = tuple[B, A]
        type Same[T] = T
        type Tagged[*Ts] = tuple[str, *Ts]
        @td.checked
        def f(a: Swapped[int, Vector[td.Float32]], b: Same[Vector], c: Tagged[Vector, int]): ...
        f((TWO, 1), INTS, ("", TWO, 1))
        f((HALF, 1), TWO, ("", TWO, 1))  # DTypeError
        f((TWO, 1), THREE, ("", TWO, 1))  # ShapeError
        f((TWO, 1), TWO, ("", THREE, 1))  # ShapeError
    """,
    "recursive aliases": """
        type Nest[T] = T | list[Nest[T]] | Branch[T]
        type Branch[T] = dict[str, Nest[T]]
        type Growing[T] = T | tuple[Growing[list[T]]]
        @td.function
        def f(x: Nest[Annotated[F32, "n"]], y: Growing[F32]) -> Nest[F32]:
            return x
        assert f([TWO, {"a": [TWO]}], (([[TWO]],),))[1]["a"][0].shape == (2,)
        f([TWO, {"a": [THREE]}], TWO)  # ShapeError
        f(TWO, ([INTS],))  # DTypeError
    """,
    "an alias with a missing name": """
        type Offer = tuple[Annotated[F32, "2"], Price]
        @td.checked
        def f(offer: Offer): ...
        f((THREE, 1))  # ShapeError
        f((TWO, TWO))  # TypeError
        with pytest.warns(UserWarning, match='"Price" is imported only for type checkers'):
            f((TWO, 1))
    """,
    "generic records": """
        type Pair = Annotated[F32, "2"]
        @dataclasses.dataclass
        class Box[T]:
            item: T
        @dataclasses.dataclass
        class Crate[U](Box[list[U]]): ...
        class Row[T](TypedDict):
            x: T
        class Point[T](NamedTuple):
            x: T
        @td.checked
        def f(value: Crate[Pair] | Row[Pair] | Point[Pair]): ...
        f(Crate([TWO])), f({"x": TWO}), f(Point(TWO))
        f(Crate([THREE]))  # ShapeError
        f({"x": THREE})  # ShapeError
        f(Point(THREE))  # ShapeError
    """,
}

FORWARD_REFERENCES = {
    "a class that names itself": """
        @td.dims("n")
        @frozen
        class Layer:
            w: Annotated[F32, "n"]
            rest: Annotated[Layer, "n"] | None = None
            @td.function
            def plus(self, other: Annotated[Layer, "n"]) -> Layer:
                return Layer(self.w + other.w)
        assert Layer(TWO).plus(Layer(TWO)).w.numpy().tolist() == [2, 2]
        Layer(TWO).plus(Layer(THREE))  # ShapeError
        Layer(TWO, Layer(THREE))  # ShapeError
    """,
    "transforms, training and export": """
        def double(x: Annotated[F32, "..."], price: Price = None) -> Annotated[F32, "..."]:
            return 2 * x
        assert td.vmap(double)(TWO).numpy().tolist() == [2, 2]
        @td.checked
        @td.custom_gradient
        def same(x: F32) -> tuple[F32, Price]:
            return x, lambda gradient: gradient
        assert same(TWO).shape == (2,)
        def loss(w: F32, x: F32, key: td.random.Key, price: Price = None) -> F32: ...
        td.train.descent(loss, td.optim.sgd(0.1))
        @td.io.from_tensorflow(lambda x: x)
        def foreign(x: F32) -> Price: ...
        foreign(TWO)  # TypeError
    """,
    "a later local class": """
        def make():
            @td.checked
            def f(x: list[Annotated[Later, "2"]] | None): ...
            @td.dims("n")
            @dataclasses.dataclass
            class Later:
                w: Annotated[F32, "n"]
            return f, Later
        f, Later = make()
        f([Later(TWO)])
        f([Later(THREE)])  # ShapeError
    """,
    "a name that is never defined": """
        @frozen
        class Offer:
            x: Annotated[F32, "2"]
            price: Price | None = None
        @td.function
        def f(offer: Offer, pair: tuple[Annotated[F32, "2"], Price | None]): ...
        f(Offer(TWO), (TWO, None))
        f(Offer(THREE), (TWO, None))  # ShapeError
        f(Offer(TWO), (THREE, None))  # ShapeError
        f(Offer(TWO, TWO), (TWO, None))  # TypeError
        @td.pure_op("Softsign")
        def softsign(x: F32, *, name: Price = None) -> F32: ...
        assert softsign(TWO).numpy().tolist() == [0.5, 0.5]
    """,
}


@pytest.fixture
def execute(tmp_path, monkeypatch):
    def execute(program, postponed):
        text = re.sub(
            r"^(.*)  # (\w+Error)$",
            r"with pytest.raises(\2) as caught: \1\nassert caught.type.__name__ == '\2' "
            r"or 'Cannot resolve' in str(caught.value)",
            textwrap.dedent(program),
            flags=re.MULTILINE,
        )
        path = tmp_path / "program.py"
        path.write_text("from __future__ import annotations" * postponed + PRELUDE + text)
        spec = importlib.util.spec_from_file_location("program", path)
        monkeypatch.setitem(sys.modules, "program", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)

    return execute


@pytest.mark.parametrize("postponed", [False, True])
@pytest.mark.parametrize("name", PEP_695)
def test_type_parameters_and_aliases(execute, name, postponed):
    execute(PEP_695[name], postponed)


@pytest.mark.parametrize("postponed", [False, True])
@pytest.mark.parametrize("name", FORWARD_REFERENCES)
def test_unquoted_forward_references(execute, name, postponed):
    if not postponed and sys.version_info < (3, 14):
        pytest.skip("It needs PEP 649.")
    execute(FORWARD_REFERENCES[name], postponed)
