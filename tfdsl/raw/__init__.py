"""Every op that a current TensorFlow graph accepts, under the names of `tf.raw_ops`.

Each wrapper is created on first access. Type checkers read the stub beside this file.

>>> td.raw.Softsign(td.asarray([1.0, 3.0])).numpy()
array([0.5 , 0.75], dtype=float32)
"""

# The imports are private, since any public name may be an op: there is one called `Any`.
from tfdsl.raw_ops import calls as _calls
from tfdsl.raw_ops import definitions as _definitions
from tfdsl.raw_ops import quantized as _quantized

_DTYPES = {dtype.__name__: dtype for dtype in (_quantized.Quantized, *_quantized.QUANTIZED)}


def __dir__() -> list[str]:
    return [*_DTYPES, *_definitions.op_names()]


def __getattr__(name: str) -> object:
    if name == "__all__":
        return __dir__()
    if name.startswith("_"):
        raise AttributeError(f"module 'tfdsl.raw' has no attribute {name!r}")
    try:
        found = _DTYPES.get(name) or _calls.make_wrapper(_definitions.definition(name))
    except LookupError as error:
        raise AttributeError(str(error)) from None
    return globals().setdefault(name, found)
