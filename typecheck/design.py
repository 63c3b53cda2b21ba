"""The example of the README, and the slips that are nearest to it."""

from typing import Annotated, reveal_type

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32


@td.dims("i o")
@frozen
class Dense:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"]

    def __call__(self, x: Annotated[F32, "*batch i"]) -> Annotated[F32, "*batch o"]:
        return x @ self.w + self.b

    def transposed(self, x: Annotated[F32, "*batch i"]) -> Annotated[F32, "*batch o"]:
        return x @ self.w.T + self.b
        # error: Cannot multiply "*batch i" by "o i": the inner sizes i and o differ  [shape]
        # note: Did you mean to transpose the right operand?


Model = Annotated[Dense, "784 10"]


def loss(model: Model, x: Annotated[F32, "n 784"], y: Annotated[I32, "n"]) -> Annotated[F32, ""]:
    return td.mean(td.nn.cross_entropy(model(x), y))


@td.function
def step(model: Model, x: Annotated[F32, "n 784"], y: Annotated[I32, "n"]) -> Model:
    grads = td.grad(loss)(model, x, y)
    reveal_type(grads)
    # note: Revealed type is "Annotated[design.Dense, '784 10']"
    reveal_type(model(x))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 'n 10']"
    reveal_type(x.shape)
    # note: Revealed type is "tuple[Annotated[Size, 'n'], Annotated[Size, '784']]"
    return td.tree.map(lambda p, g: p - 0.1 * g, model, grads)


def unreduced(model: Model, x: Annotated[F32, "n 784"], y: Annotated[I32, "n"]) -> Annotated[F32, ""]:
    return td.nn.cross_entropy(model(x), y)
    # error: The result of "unreduced" must have shape "" (got "n"): it needs 0 axes  [shape]


def bad_step(model: Model, x: Annotated[F32, "n 784"], y: Annotated[I32, "m"]) -> Model:
    td.grad(loss)(model, x, y)
    # error: Argument "y" of "loss" must have shape "n" (got "m"): the sizes n and m differ  [shape]
    return td.tree.map(lambda p: p[None], model)
    # error: The result at ".w" of "bad_step" must have shape "784 10" (got "1 784 10"): it needs 2 axes  [shape]
    # note: Drop the axis of size 1 with squeeze.


model = Dense(td.zeros((784, 10)), td.zeros(10))
model = step(model, td.zeros((32, 784)), td.zeros(32, td.Int32))
step(model, td.zeros((32, 784)), td.zeros(31, td.Int32))
# error: Argument "y" of "step" must have shape "n" (got "31"): n is 32 (from argument "x"), and the sizes 32 and 31 differ  [shape]
step(model, td.zeros(784), td.zeros(1, td.Int32))
# error: Argument "x" of "step" must have shape "n 784" (got "784"): it needs 2 axes  [shape]
# note: Is the batch axis missing? Add it with x[None].
Dense(td.zeros((784, 10)), td.zeros(784))
# error: Argument "b" of "Dense" must have shape "o" (got "784"): o is 10 (from argument "w"), and the sizes 10 and 784 differ  [shape]
step(Dense(td.zeros((64, 10)), td.zeros(10)), td.zeros((32, 784)), td.zeros(32, td.Int32))
# error: Argument "model.w" of "step" must have shape "784 10" (got "64 10"): the sizes 784 and 64 differ  [shape]
