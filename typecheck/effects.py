"""Variables, effects, feeds, queues and raw ops."""

from typing import Annotated, TypeVar, reveal_type

from attrs import frozen

import tfdsl as td
from tfdsl import F32, I32, Tensor

Batches = td.Queue[Annotated[F32, "n 784"], Annotated[I32, "n"]]


@td.dims("i o")
@frozen
class Dense:
    w: Annotated[F32, "i o"]
    b: Annotated[F32, "o"]


def assigning(x: Annotated[F32, "3"]) -> None:
    v = td.variable(td.zeros(3))
    reveal_type(v)
    # note: Revealed type is "Annotated[Tensor[Ref, Float32], '3']"
    td.run(td.assign(v, x + 1))
    td.run(td.group(td.assign(v, 0), td.assign_add(v, x)))
    td.run(td.assign(x, v))
    # error: Argument 1 to "assign" has incompatible type "Tensor[Kind, Float32]"; expected "Tensor[Ref, Float32]"  [arg-type]
    td.run(td.assign(td.value(v), x))
    # error: Argument 1 to "assign" has incompatible type "Tensor[Value, Float32]"; expected "Tensor[Ref, Float32]"  [arg-type]
    td.run(td.assign(v, x[:2]))
    # error: The value given to assign must have the variable's shape, "3" (got "2")  [shape]
    # note: A variable keeps its shape. To fill it, use a Python number or td.broadcast_to.
    td.run(td.assign_add(v, td.sum(x)))
    # error: The value given to assign_add must have the variable's shape, "3" (got "")  [shape]
    # note: A variable keeps its shape. To fill it, use a Python number or td.broadcast_to.
    td.run(td.assign(v, td.arange(3)))
    # error: The value given to assign must have the variable's dtype, Float32 (got Int32)  [dtype]
    # note: Dtypes are never promoted. Use td.astype(x, td.Float32).
    td.run(td.assign(td.uninitialized_variable((), td.Int32), 0.5))
    # error: The float 0.5 does not fit Int32  [dtype]
    # note: Dtypes are never promoted. Convert the tensor with td.astype(x, td.Float32).


@td.function
def tick(count: Annotated[Tensor[td.Ref, td.Int32], ""]) -> td.ControlNode:
    return td.assign_add(count, 1)


def discarding(session: td.Session, effects: list[td.ControlNode]) -> None:
    count = td.variable(td.asarray(0))
    td.assign(count, 1)
    # error: This effect is discarded, so it will never happen  [unused-effect]
    # note: Pass it to td.run, return it, or render something under td.control_dependencies on it.
    [td.assign_add(count, i) for i in range(3)]
    # error: This effect is discarded, so it will never happen  [unused-effect]
    # note: Pass it to td.run, return it, or render something under td.control_dependencies on it.
    td.optim.minimize(td.optim.sgd(0.1), td.zeros(()), count)
    # error: This effect is discarded, so it will never happen  [unused-effect]
    # note: Pass it to td.run, return it, or render something under td.control_dependencies on it.
    tick(count)
    td.run([td.assign(count, 1), td.no_op()])
    session.run((td.assign(count, 1), count))
    effects.pop()


def feeding(session: td.Session) -> None:
    x = td.placeholder("b 2", td.Float32)
    hidden = td.render(x @ td.ones((2, 5)))
    reveal_type(session.run(hidden + 1, feeds=[td.feed(hidden, td.ones((7, 5)))]))
    # note: Revealed type is "Annotated[Tensor[Value, Float32], '7 5']"
    td.feed(x + 1, td.ones((7, 2)))
    # error: Argument 1 to "feed" has incompatible type "Tensor[Build, Float32]"; expected "Tensor[Value | Ref, Float32]"  [arg-type]
    td.feed(td.expr(hidden), td.ones((7, 5)))
    # error: Argument 1 to "feed" has incompatible type "Tensor[Build, Float32]"; expected "Tensor[Value | Ref, Float32]"  [arg-type]
    td.feed(x, td.ones((7, 2), td.Int32))
    # error: The feed must have dtype Float32 (got Int32)  [dtype]
    # note: Dtypes are never promoted. Convert it with td.asarray(data, dtype=td.Float32).
    td.feed(hidden, td.ones((7, 2)))
    # error: The feed for the placeholder "b 5" must have shape "b 5" (got "7 2"): the sizes 5 and 2 differ  [shape]


def differentiating(x: Annotated[F32, "n 3"]) -> None:
    w, hidden = td.variable(td.ones((3, 2))), td.render(x * 2)
    reveal_type(td.gradients(hidden @ w, w))
    # note: Revealed type is "Annotated[Tensor[Value, Float32], '3 2']"
    of_hidden, of_w = td.gradients(hidden @ w, [hidden, w])
    reveal_type(of_hidden)
    # note: Revealed type is "Annotated[Tensor[Value, Float32], 'n 3']"
    td.gradients(hidden @ w, x * 2)
    # error: Argument 2 to "gradients" has incompatible type "Tensor[Build, Float32]"; expected "Tensor[Value | Ref, Float32]"  [arg-type]
    with td.colocate_with(x * 2):
    # error: Argument 1 to "colocate_with" has incompatible type "Tensor[Build, Float32]"; expected "Tensor[Value | Ref, Any]"  [arg-type]
        pass


def trees(model: Annotated[Dense, "784 10"], other: Annotated[Dense, "10 10"]) -> td.ControlNode:
    state = td.variables(model)
    reveal_type(state.read().w)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '784 10']"
    grads = td.gradients(td.sum(state.read().w), state)
    reveal_type(grads.b)
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '10']"
    td.run(state.assign(other))
    # error: The new value of "state.w" must have the variable's shape, "784 10" (got "10 10")  [shape]
    # note: A variable keeps its shape. To fill it, use a Python number or td.broadcast_to.
    td.run(td.optim.apply_gradients(td.optim.sgd(0.1), other, state))
    # error: The grads for "params.w" must have the variable's shape, "784 10" (got "10 10")  [shape]
    # note: A variable keeps its shape. To fill it, use a Python number or td.broadcast_to.
    return state.assign(td.tree.map(lambda p, g: p - g, state.read(), grads))


def held(state: td.State[Annotated[Dense, "i o"]]) -> Annotated[F32, "i o"]:
    return state.read().w.T
    # error: The result of "held" must have shape "i o" (got "o i"): the sizes i and o differ  [shape]
    # note: The axes are in a different order. Is a transpose missing?


def queueing(queue: Batches, x: Annotated[F32, "b 784"], y: Annotated[I32, "b"]) -> None:
    td.run(queue.enqueue(td.ListOf(x, y)))
    td.run(queue.enqueue(td.ListOf(x, y[1:])))
    # error: Member 1 of the item for this queue must have shape "n" (got "b-1"): n is b (from member 0), and the sizes b and b-1 differ  [shape]
    td.run(queue.enqueue(td.ListOf(y, x)))
    # error: Member 0 of the item for this queue must have dtype Float32 (got Int32)  [dtype]
    # note: Dtypes are never promoted. Use td.astype(x, td.Float32).
    td.run(queue.enqueue(td.ListOf(x)))
    # error: Too few arguments for "ListOf"  [call-arg]
    queue.enqueue(td.ListOf(x, y))
    # error: This effect is discarded, so it will never happen  [unused-effect]
    # note: Pass it to td.run, return it, or render something under td.control_dependencies on it.
    images, labels = queue.dequeue()
    reveal_type(images[:, 0] * td.astype(labels, td.Float32))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n']"
    made = td.Queue[Annotated[F32, "3"]](capacity=2)
    reveal_type(made.dequeue()[0])
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], '3']"
    td.run(made.enqueue(td.ListOf(td.ones(4))))
    # error: Member 0 of the item for this queue must have shape "3" (got "4"): the sizes 3 and 4 differ  [shape]


Float = TypeVar("Float", bound=td.Floating)


def generic(x: Tensor[td.Kind, Float]) -> Tensor[td.Build, Float]:
    return td.raw.Softsign(x)


def raw(x: Annotated[F32, "n 3"], ids: I32) -> None:
    reveal_type(td.raw.Sum(x, 0))
    # note: Revealed type is "Tensor[Build, Float32]"
    reveal_type(td.raw.Shape(x))
    # note: Revealed type is "Tensor[Build, Int32]"
    reveal_type(td.raw.TopKV2(x, 2, index_type=td.Int64))
    # note: Revealed type is "tuple[Tensor[Build, Float32], Tensor[Build, Int64]]"
    reveal_type(td.raw.Unpack(x, num=3, axis=1))
    # note: Revealed type is "list[Tensor[Build, Float32]]"
    reveal_type(td.raw.RandomUniform([2], dtype=td.Float64))
    # note: Revealed type is "Tensor[Value, Float64]"
    reveal_type(td.ensure_shape(td.raw.Relu(x), "n 3"))
    # note: Revealed type is "Annotated[Tensor[Build, Float32], 'n 3']"
    td.raw.Softsign(ids)
    # error: Value of type variable "_Floating" of "Softsign" cannot be "Int32"  [type-var]
    td.raw.AddV2(x, ids)
    # error: Cannot infer value of type parameter "_Numeric" of "AddV2"  [misc]
    td.raw.MirrorPad(x, [[1, 1], [0, 0]], mode="WRAP")
    # error: Argument "mode" to "MirrorPad" has incompatible type "Literal['WRAP']"; expected "Literal['REFLECT', 'SYMMETRIC']"  [arg-type]
    td.raw.Cast(x)
    # error: Missing named argument "DstT" for "Cast"  [call-arg]
    # note: "Cast" defined in "tfdsl.raw"
    td.raw.AssignAddVariableOp(td.variable(x), x)
    # error: This effect is discarded, so it will never happen  [unused-effect]
    # note: Pass it to td.run, return it, or render something under td.control_dependencies on it.
    # error: Argument 1 to "variable" has incompatible type "Tensor[Kind, Float32]"; expected "Tensor[Kind, Resource]"  [arg-type]
    td.run(td.raw.AssignAddVariableOp(td.render(x), x))
    # error: Argument 1 to "render" has incompatible type "Tensor[Kind, Float32]"; expected "Tensor[Kind, Resource]"  [arg-type]
    td.run(td.raw.AssignAdd(x, x))
    # error: Argument 1 to "AssignAdd" has incompatible type "Tensor[Kind, Float32]"; expected "Tensor[Ref, Float32]"  [arg-type]


@td.pure_op("MatMul", transpose_b=True)
def scores(q: Annotated[F32, "m d"], k: Annotated[F32, "n d"]) -> Annotated[F32, "m n"]: ...


@td.build_op("PrintV2")
def say(text: Tensor[td.Kind, td.String], *, end: str = "") -> td.ControlNode: ...


def defined(q: Annotated[F32, "t 8"], k: Annotated[F32, "s 8"]) -> None:
    reveal_type(scores(q, k))
    # note: Revealed type is "Annotated[Tensor[Kind, Float32], 't s']"
    scores(q, k.T)
    # error: Argument "k" of "scores" must have shape "n d" (got "8 s"): d is 8 (from argument "q"), and the sizes 8 and s differ  [shape]
    say(td.asarray("hello"))
    # error: This effect is discarded, so it will never happen  [unused-effect]
    # note: Pass it to td.run, return it, or render something under td.control_dependencies on it.
    td.run(say(td.asarray("hello"), end=3))
    # error: Argument "end" to "say" has incompatible type "int"; expected "str"  [arg-type]
