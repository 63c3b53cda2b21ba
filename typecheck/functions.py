"""Shapes survive closures, lambdas, `Callable`s, protocols, overrides and decorators."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, ParamSpec, Protocol, TypeVar, overload, reveal_type

from attrs import frozen

import tfdsl as td
from tfdsl import F32, Floating, Kind, Size, Tensor

D = TypeVar("D", bound=Floating)
P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def project(x: Annotated[F32, "n i"], w: Annotated[F32, "i o"]) -> Annotated[F32, "n o"]:
    return x @ w


def double(x: Annotated[F32, "rows cols"]) -> Annotated[F32, "rows cols"]:
    return x * 2


def flip(x: Annotated[F32, "rows cols"]) -> Annotated[F32, "cols rows"]:
    return x.T


def closures(x: Annotated[F32, "n d"], w: Annotated[F32, "d k"]) -> Annotated[F32, "n k"]:
    def apply(rows: Annotated[F32, "m d"]) -> Annotated[F32, "m k"]:
        return rows @ w

    @td.function
    def compiled(rows: Annotated[F32, "m d"]) -> Annotated[F32, "m k"]:
        return rows @ w

    def reuses_names(a: Annotated[F32, "n d"]) -> Annotated[F32, "d n"]:
        return a.T

    def wrong(rows: Annotated[F32, "m k"]) -> Annotated[F32, "m k"]:
        return rows @ w
        # error: Cannot multiply "m k" by "d k": the inner sizes k and d differ  [shape]
        # note: Did you mean to transpose the right operand?

    reveal_type(reuses_names(w))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'k d']"
    apply(x.T)
    # error: Argument "rows" of "apply" must have shape "m d" (got "d n"): the sizes d and n differ  [shape]
    compiled(apply(x))
    # error: Argument "rows" of "compiled" must have shape "m d" (got "n k"): the sizes d and k differ  [shape]
    return compiled(x)


def rebound_later(x: Annotated[F32, "n d"], w: Annotated[F32, "k d"]) -> Annotated[F32, "n k"]:
    def apply(rows: Annotated[F32, "n d"]) -> Annotated[F32, "n k"]:
        return rows @ w

    def turn() -> None:
        nonlocal x
        x = x.T

    w = w.T
    turn()
    turn()
    return apply(x)


def lambdas(x: Annotated[F32, "n d"], w: Annotated[F32, "d k"]) -> None:
    reveal_type(next(map(lambda row: row @ w, [x])))  # noqa: C417
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n k']"
    list(map(lambda row: row @ w, [x.T]))  # noqa: C417
    # error: Cannot multiply "d n" by "d k": the inner sizes n and d differ  [shape]
    # note: Did you mean to transpose the left operand?
    sorted([x], key=lambda row: float(td.sum(w @ w)))
    # error: Cannot multiply "d k" by "d k": the inner sizes k and d differ  [shape]
    # note: Did you mean to transpose the right operand?
    reveal_type(functools.reduce(lambda h, m: h @ m, [w, w.T, w], x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n k']"


def partials(x: Annotated[F32, "n d"], w: Annotated[F32, "d k"]) -> None:
    with_w = functools.partial(project, w=w)
    reveal_type(with_w(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n k']"
    with_w(x.T)
    # error: Argument "w" of "project" must have shape "i o" (got "d k"): i is n (from argument "x"), and the sizes n and d differ  [shape]
    reveal_type(list(map(functools.partial(project, x), [w, w])))
    # note: Revealed type is "list[Annotated[Tensor[Kind, Float32], 'n k']]"
    reveal_type(functools.partial(td.sum, axis=0)(x))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'd']"
    alias = project
    alias(w, w)
    # error: Argument "w" of "project" must have shape "i o" (got "d k"): i is k (from argument "x"), and the sizes k and d differ  [shape]


Same = Callable[[Annotated[F32, "b d"]], Annotated[F32, "b d"]]


def residual(f: Same, x: Annotated[F32, "b d"]) -> Annotated[F32, "b d"]:
    f(x.T)
    # error: Argument 1 of "f" must have shape "b d" (got "d b"): the sizes b and d differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?
    return x + f(x)


def apply(
    f: Callable[[Annotated[F32, "n i"]], Annotated[F32, "n o"]], x: Annotated[F32, "n i"]
) -> Annotated[F32, "n o"]:
    return f(x) + f(x)


def compose(
    f: Callable[[Annotated[F32, "n a"]], Annotated[F32, "n b"]],
    g: Callable[[Annotated[F32, "n b"]], Annotated[F32, "n c"]],
) -> Callable[[Annotated[F32, "n a"]], Annotated[F32, "n c"]]:
    return lambda x: g(f(x))


def make_layer(w: Annotated[F32, "i o"]) -> Callable[[Annotated[F32, "n i"]], Annotated[F32, "n o"]]:
    return lambda x: x @ w


def make_wrong(w: Annotated[F32, "i o"]) -> Callable[[Annotated[F32, "n i"]], Annotated[F32, "n o"]]:
    return lambda x: x @ w.T
    # error: Cannot multiply "n i" by "o i": the inner sizes i and o differ  [shape]
    # note: Did you mean to transpose the right operand?


def passes_functions(x: Annotated[F32, "m 3"], w: Annotated[F32, "3 5"]) -> None:
    residual(double, x)
    residual(td.nn.relu, x)
    residual(lambda h: h @ w @ w.T, x)
    residual(flip, x)
    # error: The result of argument "f" of "residual" must have shape "b d" (got "3 m"): b is m, and the sizes m and 3 differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?
    residual(make_layer(w.T), x)
    # error: Argument "f" of "residual" does not fit. Argument 1 of "the function" must have shape "n i" (got "m 3"): i is 5, and the sizes 5 and 3 differ  [shape]
    reveal_type(apply(lambda h: h @ w, x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'm 5']"
    reveal_type(apply(make_layer(w), x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'm 5']"
    compose(double, make_layer(w))(x) @ w.T
    make_layer(w)(x.T)
    # error: Argument 1 of "the function" must have shape "n i" (got "3 m"): i is 3, and the sizes 3 and m differ  [shape]


class Layer(Protocol):
    def __call__(self, x: Annotated[F32, "batch width"], /) -> Annotated[F32, "batch width"]: ...


@td.dims("d")
@frozen
class Scale:
    gain: Annotated[F32, "d"]

    def __call__(self, x: Annotated[F32, "*b d"]) -> Annotated[F32, "*b d"]:
        return x * self.gain


def run_all(layers: Sequence[Layer], x: Annotated[F32, "n d"]) -> Annotated[F32, "n d"]:
    for layer in layers:
        x = layer(x)
    return x


def passes_layers(x: Annotated[F32, "n 3"]) -> None:
    run_all([Scale(td.ones(3)), double, td.nn.relu], x)
    run_all([double, flip], x)
    # error: The result of argument "layers[1]" of "run_all" must have shape "batch width" (got "width batch"): the sizes batch and width differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?


class Base(ABC):
    @abstractmethod
    def pool(self, x: Annotated[F32, "b t d"]) -> Annotated[F32, "b d"]: ...


class Mean(Base):
    def pool(self, x: Annotated[F32, "n steps width"]) -> Annotated[F32, "n width"]:
        return td.mean(x, axis=1)


class WrongAxis(Base):
    def pool(self, x: Annotated[F32, "n steps width"]) -> Annotated[F32, "n steps"]:
        # error: The result of this override of "Base.pool" must have shape "b d" (got "b t"): the sizes d and t differ  [shape]
        return td.mean(x, axis=2)


def normalize(x: Annotated[Tensor[Kind, D], "*b d"]) -> Annotated[Tensor[Kind, D], "*b d"]:
    td.zeros(x.shape, x.dtype) @ x[..., :1]
    # error: Cannot multiply "*b d" by "*b 1": the inner sizes d and b[1] differ  [shape]
    # note: Did you mean to transpose the left operand?
    return x / td.sqrt(td.sum(x * x, axis=-1, keepdims=True) + 1e-6)


def lucky_at_one_rank(x: Annotated[F32, "*b d"]) -> Annotated[F32, "*b"]:
    return td.sum(x, axis=2)
    # error: Cannot apply sum on axis 2 of "*b d": it has 2 axes  [shape]


def any_leading(x: Annotated[F32, "... i"], w: Annotated[F32, "i o"]) -> Annotated[F32, "... o"]:
    reveal_type(x @ w)
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '... o']"
    reveal_type(td.zeros(x.shape[-1]))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'i']"
    x @ w.T
    # error: Cannot multiply "... i" by "o i": the inner sizes i and o differ  [shape]
    # note: Did you mean to transpose the right operand?
    return x
    # error: The result of "any_leading" must have shape "... o" (got "... i"): the sizes o and i differ  [shape]


def stretchy(x: Annotated[F32, "b t"], mask: Annotated[F32, "#b t"]) -> Annotated[F32, "b t"]:
    stretchy(x, x[:1])
    stretchy(x, x[:2])
    # error: Argument "mask" of "stretchy" must have shape "#b t" (got "2 t"): the sizes b and 2 differ  [shape]
    return x * mask


def halves(x: Annotated[F32, "2*n"]) -> Annotated[F32, "n"]:
    reveal_type(halves(td.zeros(10)))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '5']"
    halves(td.zeros(9))
    # error: Argument "x" of "halves" must have shape "2*n" (got "9"): no size n makes 2*n equal 9  [shape]
    return x[::2]


def joined(a: Annotated[F32, "a"], b: Annotated[F32, "b"]) -> Annotated[F32, "b+a"]:
    return td.concat([a, b])


def noise(key: td.random.Key, n: Annotated[Size, "n"]) -> Annotated[F32, "n"]:
    return td.random.normal(td.random.split(key)[0], (n,))


def load() -> Annotated[F32, "n 784"]:
    return td.zeros((int(input()), 784))


def new_sizes(key: td.random.Key) -> None:
    x = load()
    x[:, 0] + noise(key, len(x))
    x + load()
    # error: Cannot add "n 784" and "n 784": the sizes n and n differ on axis -2  [shape]
    # note: One name has two sizes here. An int is the size in a shape string only if it is an Annotated[Size, "n"], and a name that only a result has is a new size at each call.


def logged(f: Callable[P, R]) -> Callable[P, R]:
    return f


@logged
@td.checked
def decorated(x: Annotated[F32, "n n"]) -> Annotated[F32, "n"]:
    return x[0]


def stack_trees(trees: list[T]) -> T:
    return td.tree.map(lambda *leaves: td.stack(leaves), *trees)


@overload
def pooled(x: Annotated[F32, "n d"]) -> Annotated[F32, "d"]: ...
@overload
def pooled(x: list[F32]) -> F32: ...
def pooled(x: F32 | list[F32]) -> F32:
    return td.mean(td.stack(x) if isinstance(x, list) else x, axis=0)


def others(x: Annotated[F32, "n d"]) -> Annotated[F32, "2 n d"]:
    decorated(x)
    # error: Argument "x" of "decorated" must have shape "n n" (got "n d"): the sizes n and d differ  [shape]
    pooled([x, x]) + x
    return stack_trees([x, x])


Decorated = TypeVar("Decorated", bound=Callable[..., object])


def with_a_callable_bound(f: Decorated, x: Annotated[F32, "n"]) -> Decorated:
    reveal_type(x)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n']"
    return f
