"""Runs an example model on plain NumPy, with none of tfdsl's rules, and records its shapes."""

import ast
import sys
from collections.abc import Callable, Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

import attrs
import einops
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def _conv2d(x: Any, kernel: Any, stride: int = 1, padding: str = "valid") -> Any:
    height, width, _, _ = kernel.shape
    if padding == "same":
        x = np.pad(x, [(0, 0), *(((k - 1) // 2, k // 2) for k in (height, width)), (0, 0)])
    windows = sliding_window_view(x, (height, width), axis=(1, 2))[:, ::stride, ::stride]
    return np.tensordot(windows, kernel, axes=((4, 5, 3), (0, 1, 2)))


def _max_pool2d(x: Any, window: int) -> Any:
    windows = sliding_window_view(x, (window, window), axis=(1, 2))
    return windows[:, ::window, ::window].max(axis=(4, 5))


def _softmax(x: Any, axis: int = -1) -> Any:
    return np.exp(x) / np.exp(x).sum(axis=axis, keepdims=True)


def _cross_entropy(logits: Any, ids: Any) -> Any:
    # As TensorFlow's does, it refuses to broadcast.
    if logits.shape[:-1] != ids.shape:
        raise ValueError("The shapes of the logits and the ids differ")
    return -np.log(np.take_along_axis(_softmax(logits), ids[..., None], axis=-1)[..., 0])


def _segment_sum(data: Any, ids: Any, count: int) -> Any:
    if data.shape[:1] != ids.shape:
        raise ValueError("The shapes of the data and the ids differ")
    total = np.zeros((count, *data.shape[1:]))
    np.add.at(total, ids, data)
    return total


def _scan(f: Callable[..., Any], carry: Any, xs: Any) -> Any:
    ys = []
    for x in xs:
        carry, y = f(carry, x)
        ys.append(y)
    return carry, np.stack(ys)


def _stand_in() -> ModuleType:
    """A module that is called as tfdsl is. Whatever it does not define is NumPy's own."""
    draw = np.random.default_rng(0)
    td = ModuleType("tfdsl")
    vars(td).update(
        dict.fromkeys(("F32", "I32", "Mask", "Size"), object),
        __getattr__=lambda name: getattr(np, name),
        Float32=np.float32,
        Bool=np.bool_,
        dims=lambda names: lambda cls: cls,
        rsqrt=lambda x: 1 / np.sqrt(x),
        rearrange=einops.rearrange,
        scan=_scan,
        segment_sum=_segment_sum,
        nn=SimpleNamespace(
            conv2d=_conv2d,
            cross_entropy=_cross_entropy,
            max_pool2d=_max_pool2d,
            softmax=_softmax,
            **dict.fromkeys(("gelu", "relu", "sigmoid", "softplus"), np.tanh),
        ),
        random=SimpleNamespace(
            Key=object,
            normal=lambda key, shape: draw.normal(size=shape),
            randint=lambda key, shape, low, high: draw.integers(low, high, shape),
            split=lambda key, num=2: (key,) * num,
            uniform=lambda key, shape: draw.uniform(size=shape),
        ),
    )
    return td


def _shapes(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.shape
    if attrs.has(type(value)):
        value = attrs.astuple(value, recurse=False)
    return tuple(map(_shapes, value)) if isinstance(value, tuple | list) else None


def observe(sources: Mapping[str, str], model: str) -> tuple[set[Any], set[Any]] | None:
    """The shapes that each function returns, and its variables'. None if the model crashes."""
    td = _stand_in()
    modules: dict[str, Any] = {"tfdsl": td, "tfdsl.random": td.random}
    results, variables = set(), set()

    def load(name: str, *args: Any) -> Any:
        if name in sources and name not in modules:
            module = modules[name] = ModuleType(name)
            vars(module)["__builtins__"] = {**vars(sys.modules["builtins"]), "__import__": load}
            exec(compile(ast.parse(sources[name]), "<model>", "exec"), vars(module))
        return modules.get(name) or __import__(name, fromlist=["*"])

    def record(frame: Any, event: str, result: Any) -> None:
        if event == "return" and frame.f_code.co_filename == "<model>":
            results.add((frame.f_code.co_qualname, _shapes(result)))
            variables.update(
                (frame.f_code.co_qualname, k, _shapes(v)) for k, v in frame.f_locals.items()
            )

    module = load(model)
    sys.setprofile(record)
    try:
        with np.errstate(all="ignore"):
            arguments = module.example(None)
            module.loss(*arguments)
            if hasattr(module, "generate"):
                module.generate(*arguments, 2)
    except Exception:
        return None
    finally:
        sys.setprofile(None)
    return results, variables
