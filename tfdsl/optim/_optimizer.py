"""The `Optimizer` type, its state, and the checks that all optimizers share."""

from collections.abc import Callable
from numbers import Real
from typing import Annotated, Any, Generic, Protocol, TypeAlias, TypeVar, overload

from attrs import frozen

from tfdsl.core.boundary import public
from tfdsl.core.dtypes import BFloat16, D, Float16, Float32, Floating, Inexact, Int32
from tfdsl.core.ir.build import apply
from tfdsl.core.ir.ops import unmerged_identity
from tfdsl.core.operands import is_host_leaf
from tfdsl.core.tensor import I32, AnyTensor, Of, Tensor
from tfdsl.core.trees.flatten import flatten, flatten_like, paths, reject_hidden_weights, unflatten
from tfdsl.core.trees.selection import is_array_leaf
from tfdsl.ops.conversion import astype
from tfdsl.ops.creation import zeros, zeros_like
from tfdsl.ops.inputs import asarray
from tfdsl.optim._schedules import Schedule
from tfdsl.shapes.errors import DTypeError, ShapeError
from tfdsl.shapes.relations import same_shape
from tfdsl.shapes.text import show

Rate: TypeAlias = float | Of[Any] | Schedule

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_NO_UPDATE = unmerged_identity("no_update")


@frozen
class OptState(Generic[T_co]):
    """An optimizer's state for a tree of parameters. Annotate it as `OptState[Model]`."""

    __module__ = "tfdsl.optim"

    count: Annotated[I32, ""]
    """The number of updates so far."""
    moments: tuple[T_co, ...]
    """Running averages or sums of the gradients, each with the structure of the parameters.

    A frozen parameter has None.
    """


@frozen
class PartialOptState(OptState[Any]):
    """The state for a model with frozen parameters, whose moments are None.

    The moments no longer fit the model's annotations, so only the optimizer checks their shapes.
    """

    moments: tuple[Any, ...]


class _Init(Protocol):
    # The first overload widens a single `Value` or `Build` tensor to `Kind`.
    @overload
    def __call__(self, params: Of[D], /) -> OptState[Of[D]]: ...
    @overload
    def __call__(self, params: T, /) -> OptState[T]: ...


class _Update(Protocol):
    def __call__(self, grads: T, state: OptState[T], params: T, /) -> tuple[T, OptState[T]]: ...


@frozen
class Optimizer:
    """Two functions: `state = init(params)`, `updates, state = update(grads, state, params)`.

    >>> optimizer, w = td.optim.sgd(0.5), td.asarray([4.0])
    >>> updates, state = optimizer.update(td.asarray([2.0]), optimizer.init(w), w)
    >>> td.optim.apply_updates(w, updates).numpy()
    array([3.], dtype=float32)
    """

    __module__ = "tfdsl.optim"

    init: _Init
    update: _Update

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "init", public(self.init))
        object.__setattr__(self, "update", public(self.update))


def map_floats(function: Callable[..., AnyTensor], params: T, /, **others: T) -> T:
    """`tree.map` over the float leaves of `params`. Other leaves are returned unchanged.

    Each leaf of `others` must have its parameter's shape, since broadcasting would hide a mistake.
    """
    items, structure = flatten(params)
    reject_hidden_weights("An optimizer", items, structure)
    columns = {
        name: flatten_like(structure, tree, f"The parameters and the {name}")
        for name, tree in others.items()
    }
    for i, item in enumerate(items):
        leaf = asarray(item) if isinstance(item, Tensor) or is_host_leaf(item) else None
        if leaf is not None and issubclass(leaf.dtype, Inexact):
            matching = [_check_leaf(leaf, c[i], name, structure, i) for name, c in columns.items()]
            items[i] = function(leaf, *matching)
    result: T = unflatten(structure, items)
    return result


def _check_leaf(param: AnyTensor, other: Any, name: str, structure: Any, index: int) -> AnyTensor:
    def subject() -> str:
        return f'The {name} for "{paths(structure, "params")[index]}"'

    if not (isinstance(other, Tensor) or is_host_leaf(other)):
        was_frozen = other is None and name == "moments"
        hint = ".\nThis state is from an optimizer that froze it. Make a new one with init."
        raise TypeError(
            f"{subject()} must be a tensor (got {type(other).__name__}){hint if was_frozen else ''}"
        )
    leaf = asarray(other)
    if leaf.dtype is not param.dtype:
        raise DTypeError(f"{subject()} must be {param.dtype} (got {leaf.dtype})")
    if not same_shape(param._shape, leaf._shape):
        raise ShapeError(
            f"{subject()} must have shape {show(param._shape)} (got {show(leaf._shape)})"
        )
    return leaf


def apply_updates(params: T, updates: T, /) -> T:
    """Add each update to its parameter. Leaves that are not floats are returned unchanged."""
    return map_floats(lambda w, u: w if is_no_update(u) else w + u, params, updates=updates)


def no_update(param: AnyTensor) -> AnyTensor:
    """Zeros, marked so that a frozen parameter is passed on as it is, and not copied by a sum."""
    return apply(_NO_UPDATE, (zeros_like(param),), param._shape, param._dtype)


def is_no_update(update: AnyTensor) -> bool:
    return update._node.op is _NO_UPDATE


def reject_16_bits(name: str, params: Any, problem: str) -> None:
    """Raise if a tree has a 16-bit float, of which `name` cannot keep a moving average."""
    leaves, structure = flatten(params)
    for i, leaf in enumerate(leaves):
        if is_array_leaf(leaf) and (dtype := asarray(leaf).dtype) in (Float16, BFloat16):
            raise DTypeError(
                f'Cannot apply {name} to "{paths(structure, "params")[i]}", which is {dtype}: '
                f"{problem}",
                "Keep parameters in Float32 if they train, and convert the model's input to "
                f"{dtype}. Frozen ones may have any dtype.",
            )


def initial_state(params: T, moments: int) -> OptState[T]:
    return OptState(zeros((), Int32), (map_floats(zeros_like, params),) * moments)


def get_moments(name: str, state: OptState[T], count: int) -> tuple[T, ...]:
    if not isinstance(state, OptState):
        raise TypeError(
            f"The state given to {name} must be an OptState (got {type(state).__name__}).\n"
            "The order is update(grads, state, params)."
        )
    if len(state.moments) != count:
        raise ValueError(
            f"The state given to {name} must have {count} moments (got {len(state.moments)}).\n"
            "Make it with the init of the same optimizer."
        )
    return state.moments


def check_rate(name: str, rate: Rate) -> None:
    if callable(rate):
        return
    subject = f"The learning rate of {name}"
    if isinstance(rate, Tensor):
        if not issubclass(rate.dtype, Floating):
            raise DTypeError(f"{subject} must be a float (got {rate.dtype})")
        if rate._shape:
            raise ShapeError(f"{subject} must be a scalar (got {show(rate._shape)})")
    elif not isinstance(rate, Real):
        raise TypeError(f"{subject} must be a number or a schedule (got {type(rate).__name__})")
    elif not rate >= 0:
        raise ValueError(f"{subject} must not be negative (got {rate})")


def get_rate(name: str, rate: Rate, state: OptState[Any]) -> float | Of[Any]:
    if not callable(rate):
        return rate
    now = rate(state.count)
    check_rate(name, now)
    return now


def check_nonnegative(name: str, setting: str, value: float) -> None:
    if not value >= 0:
        raise ValueError(f"{setting} of {name} must not be negative (got {value})")


def check_decay(name: str, setting: str, value: float) -> None:
    if not 0 <= value < 1:
        raise ValueError(f"{setting} of {name} must be at least 0 and less than 1 (got {value})")


def scale_by(x: AnyTensor, factor: float | Of[Any]) -> AnyTensor:
    if x.dtype is Float16:
        # A small factor would lose its digits in Float16, even where the product fits.
        return astype(scale_by(astype(x, Float32), factor), Float16)
    return x * (astype(factor, x.dtype) if isinstance(factor, Tensor) else factor)
