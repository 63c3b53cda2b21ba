"""Shapes survive `function`, `grad`, `vmap`, `scan`, `cond`, `tree.map`, `run` and `ListOf`."""

from collections.abc import Callable
from typing import Annotated, reveal_type

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, ListOf, Mask


@td.dims("i o")
@frozen
class Dense:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"]

    def __call__(self, x: Annotated[F32, "*batch i"]) -> Annotated[F32, "*batch o"]:
        return x @ self.w + self.b


Model = Annotated[Dense, "4 2"]


def loss(model: Model, x: Annotated[F32, "n 4"]) -> Annotated[F32, ""]:
    return td.mean(model(x))


def with_aux(w: Annotated[F32, "i o"]) -> tuple[Annotated[F32, ""], Annotated[F32, "o"]]:
    return td.sum(w), w[0]


def gradients(model: Model, x: Annotated[F32, "n 4"]) -> None:
    reveal_type(td.value_and_grad(loss)(model, x))
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Float32], ''], Annotated[transforms.Dense, '4 2']]"
    reveal_type(td.grad(with_aux, has_aux=True)(x))
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Float32], 'n 4'], Annotated[Tensor[Kind, Float32], '4']]"
    reveal_type(td.function(td.grad(loss))(model, x).w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 2']"
    td.function(loss, backend="xla")(model, x.T)
    # error: Argument "x" of "loss" must have shape "n 4" (got "4 n"): the sizes 4 and n differ  [shape]
    td.grad(model)(x)
    # error: Cannot apply td.grad to a function that returns "n 2": it needs a scalar  [shape]
    # note: Reduce the result first, as with td.mean or td.sum.
    y, pullback = td.vjp(model, x)
    reveal_type(pullback(y))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 4']"
    pullback(x)
    # error: The gradient for "y" in td.vjp must have shape "n 2" (got "n 4")  [shape]


@td.function(backend="graph")
def step(
    model: Model, state: td.optim.OptState[Model], x: Annotated[F32, "n 4"]
) -> tuple[Model, td.optim.OptState[Model]]:
    optimizer = td.optim.adam(0.01)
    updates, state = optimizer.update(td.grad(loss)(model, x), state, model)
    return td.optim.apply_updates(model, updates), state


def optimizes(model: Model, other: Annotated[Dense, "4 3"], x: Annotated[F32, "n 4"]) -> None:
    optimizer = td.optim.sgd(0.1)
    reveal_type(step(model, optimizer.init(model), x)[0])
    # note: Revealed type is "Annotated[transforms.Dense, '4 2']"
    reveal_type(optimizer.init(other).moments)
    # note: Revealed type is "tuple[Annotated[transforms.Dense, '4 3'], ...]"
    step(model, optimizer.init(other), x)
    # error: Argument "state.w" of "step" must have shape "4 2" (got "4 3"): the sizes 2 and 3 differ  [shape]
    optimizer.update(model, optimizer.init(model), other)
    # error: Argument 3 at ".w" of "update" must have shape "4 2" (got "4 3"): the sizes 2 and 3 differ  [shape]
    td.optim.apply_updates(model, other)
    # error: Argument 2 at ".w" of "apply_updates" must have shape "4 2" (got "4 3"): the sizes 2 and 3 differ  [shape]
    td.tree.map(lambda a, b: a + b, model, other)
    # error: Cannot add "4 2" and "4 3": the sizes 2 and 3 differ on axis -1  [shape]


def dot(a: Annotated[F32, "d"], b: Annotated[F32, "d"]) -> Annotated[F32, ""]:
    return a @ b


@td.vmap
def rowwise(a: Annotated[F32, "d"]) -> Annotated[F32, "d d"]:
    return a[:, None] * a[None]


def maps(
    x: Annotated[F32, "n d"], y: Annotated[F32, "m d"], model: Model, xs: Annotated[F32, "k n 4"]
) -> None:
    reveal_type(td.vmap(dot)(x, x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n']"
    reveal_type(td.vmap(td.vmap(dot, in_axes=(None, 0)), in_axes=(0, None))(x, y))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n m']"
    reveal_type(td.vmap(dot, in_axes=1)(x, x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'd']"
    reveal_type(rowwise(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n d d']"
    td.vmap(dot)(x, y)
    # error: Cannot apply td.vmap to "args[0]" of shape "n d" and "args[1]" of shape "m d": the sizes n and m differ  [shape]
    td.vmap(dot)(x[0], x[0])
    # error: Argument "a" of "dot" must have shape "d" (got ""): it needs 1 axis  [shape]
    # note: Is the batch axis missing? Add it with x[None].
    each = td.vmap(td.grad(loss), in_axes=(None, 0))(model, xs)
    reveal_type(each.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'k 4 2']"
    loss(each, xs[0])
    # error: Argument "model.w" of "loss" must have shape "4 2" (got "k 4 2"): it needs 2 axes  [shape]
    loss(td.tree.map(lambda g: td.mean(g, axis=0), each), xs[0])


def scans(xs: Annotated[F32, "t b i"], w: Annotated[F32, "i h"], u: Annotated[F32, "h h"]) -> None:
    start = td.zeros((xs.shape[1], w.shape[1]))

    def cell(
        h: Annotated[F32, "b h"], x: Annotated[F32, "b i"]
    ) -> tuple[Annotated[F32, "b h"], Annotated[F32, "b"]]:
        return td.tanh(x @ w + h @ u), td.sum(h, axis=1)

    reveal_type(td.scan(cell, start, xs))
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Float32], 'b h'], Annotated[Tensor[Kind, Float32], 't b']]"
    reveal_type(td.scan(lambda h, x: (x @ w + h, h), td.run(start), xs))
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Float32], 'b h'], Annotated[Tensor[Kind, Float32], 't b h']]"
    td.scan(cell, start, xs.mT)
    # error: Argument "x" of "cell" must have shape "b i" (got "i b"): the sizes b and i differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?
    td.scan(lambda h, x: (td.concat([h, x @ w]), h), start, xs)
    # error: The body of td.scan must keep the shape of "carry" (got "b h", and then "2*b h")  [shape]
    # note: To collect results, return them from td.scan, or fill a buffer with .at[i].set.
    td.scan(lambda h, pair: (h, h), start, (xs, w))
    # error: Cannot apply td.scan to "xs[0]" of shape "t b i" and "xs[1]" of shape "i h": the sizes t and i differ  [shape]


def scans_layers(layer: Annotated[Dense, "d d"], x: Annotated[F32, "n d"]) -> Annotated[F32, "n d"]:
    stacked = td.tree.map(lambda *leaves: td.stack(leaves), layer, layer, layer)
    reveal_type(stacked.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '3 d d']"
    stacked(x)
    # error: Argument "self.w" of "Dense.__call__" must have shape "i o" (got "3 d d"): it needs 2 axes  [shape]
    return td.scan(lambda h, each: (each(h), None), x, stacked)[0]


def chooses(x: Annotated[F32, "n d"], flag: Annotated[Mask, ""], count: Annotated[I32, ""]) -> None:
    reveal_type(td.cond(flag, lambda: x, lambda: x * 2))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n d']"
    reveal_type(td.cond(flag, lambda h: h[0], lambda h: h[1], x))
    # note: Revealed type is "Annotated[Tensor[Any, Float32], 'd']"
    td.cond(flag, lambda: x, lambda: x.T)
    # error: The branches of td.cond must give "result" one shape (got "n d" and "d n")  [shape]
    td.cond(x > 0, lambda: x, lambda: x)
    # error: The condition of td.cond must be a scalar (got "n d")  [shape]
    # note: Reduce it with td.all or td.any, or choose each element with td.where.
    reveal_type(td.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * 2), (count, x)))
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Int32], ''], Annotated[Tensor[Kind, Float32], 'n d']]"
    td.while_loop(lambda h: td.sum(h) < 3, lambda h: h[1:], x)
    # error: The body of td.while_loop must keep the shape of "carry" (got "n d", and then "n-1 d")  [shape]
    # note: To collect results, return them from td.scan, or fill a buffer with .at[i].set.


@td.custom_gradient
def clipped(
    x: Annotated[F32, "n d"],
) -> tuple[Annotated[F32, "n"], Callable[[Annotated[F32, "n"]], Annotated[F32, "n d"]]]:
    return td.sum(x, axis=1), lambda g: td.clip(g, -1.0, 1.0)[:, None] * td.ones_like(x)


def lists(
    x: Annotated[F32, "n d"], y: Annotated[I32, "n"]
) -> ListOf[Annotated[F32, "n"], Annotated[I32, "n"]]:
    pair = ListOf(x, y)
    reveal_type(td.run(pair))
    # note: Revealed type is "ListOf[Annotated[Tensor[Kind, Float32], 'n d'], Annotated[Tensor[Kind, Int32], 'n']]"
    reveal_type((pair + ListOf(x.T))[1:])
    # note: Revealed type is "tuple[Annotated[Tensor[Kind, Int32], 'n'], Annotated[Tensor[Build, Float32], 'd n']]"
    first, second = td.run(ListOf(clipped(x), y))
    reveal_type(td.scan(lambda carry, row: (carry, row), first, pair)[1][0])
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n d']"
    return ListOf(x[0], second)
    # error: The result at "[0]" of "lists" must have shape "n" (got "d"): the sizes n and d differ  [shape]


images = td.placeholder("b 784", td.Float32)
labels = td.placeholder("b", td.Int32)
losses = td.nn.cross_entropy(images @ td.zeros((784, 10)), labels)
reveal_type(losses)
# note: Revealed type is "Annotated[Tensor[Build, Float32], 'b']"
reveal_type(td.run(losses, feeds=[td.feed(images, td.zeros((2, 784))), td.feed(labels, [1, 2])]))
# note: Revealed type is "Annotated[Tensor[Value, Float32], '2']"
td.run(losses, feeds=[td.feed(images, td.zeros((2, 784))), td.feed(labels, [1])])
# error: The feed for the placeholder "b" must have shape "b" (got "1"): b is 2 (from the feed for the placeholder "b 784"), and the sizes 2 and 1 differ  [shape]
td.feed(images, td.zeros((2, 28, 28)))
# error: The feed for the placeholder "b 784" must have shape "b 784" (got "2 28 28"): it needs 2 axes  [shape]
images @ images
# error: Cannot multiply "b 784" by "b 784": the inner sizes 784 and b differ  [shape]
# note: Did you mean to transpose the right operand?


@td.remat
def block(layer: Annotated[Dense, "d d"], x: Annotated[F32, "n d"]) -> Annotated[F32, "n d"]:
    return x + layer(x)


def rematerialized(layer: Annotated[Dense, "4 4"], model: Model, x: Annotated[F32, "b 4"]) -> None:
    reveal_type(block(layer, x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b 4']"
    reveal_type(td.remat(model)(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'b 2']"
    reveal_type(td.remat(lambda: x.T)())
    # note: Revealed type is "Annotated[Tensor[Build, Float32], '4 b']"
    block(layer, model(x))
    # error: Argument "x" of "block" must have shape "n d" (got "b 2"): d is 4 (from argument "layer"), and the sizes 4 and 2 differ  [shape]


def derivatives(model: Model, x: Annotated[F32, "n 4"]) -> None:
    reveal_type(td.jvp(model, x, x)[1])
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 2']"
    reveal_type(td.jacobian(model)(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 2 n 4']"
    reveal_type(td.vmap(td.jacobian(model))(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 2 4']"
    reveal_type(td.jacobian(Dense.__call__)(model, x).w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 2 4 2']"
    reveal_type(td.jacobian(with_aux)(x)[1])
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 n 4']"
    reveal_type(curvature(x[0]))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '4 4']"
    reveal_type(td.hessian(loss)(model, x).b.w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '2 4 2']"
    td.jvp(model, x, x.T)
    # error: The tangent for "x" in td.jvp must have shape "n 4" (got "4 n")  [shape]
    td.hessian(model)(x)
    # error: Cannot apply td.hessian to a function that returns "n 2": it needs a scalar  [shape]
    # note: Reduce the result first, as with td.mean or td.sum.


@td.hessian
def curvature(x: Annotated[F32, "d"]) -> Annotated[F32, ""]:
    return td.sum(x**3)
