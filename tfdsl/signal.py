"""Windows and short-time Fourier transforms, named as in `scipy.signal`, and mel filters."""

from tfdsl.core.boundary import wrap_exports as _wrap_exports
from tfdsl.ops.filters import get_window, mel_filters
from tfdsl.ops.short_time import istft, stft

__all__ = ["get_window", "istft", "mel_filters", "stft"]

_wrap_exports(globals())
