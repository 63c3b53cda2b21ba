"""A tensor's data: a preview, statistics, and a heat map or an image."""

import base64
import io
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfdsl.notebook.extra import import_extra
from tfdsl.notebook.markup import Markup, caption, tag, truncate_text

# Statistics of a larger array are computed on an evenly strided sample.
MAX_SAMPLE = 2**22
MAX_SIDE = 256
MAX_IMAGES = 8

_SEQUENTIAL = np.array([(25, 30, 70), (45, 100, 160), (60, 170, 160), (250, 235, 110)])
_DIVERGING = np.array([(40, 90, 190), (235, 235, 235), (200, 50, 40)])
_NOT_FINITE = (255, 0, 255)


def preview(array: NDArray[Any]) -> str:
    formatter: Any = {"object": lambda item: truncate_text(repr(item[:100]))}
    if array.ndim < 3 or array.size <= 24:
        return np.array2string(array, 100, 4, True, ", ", threshold=60, formatter=formatter)
    # NumPy would keep both ends of each axis, however many axes there are.
    last = array.ndim - (array.shape[-1] <= 4)
    index: Any = tuple(slice(None) if last - 2 <= axis < last else 0 for axis in range(array.ndim))
    return f"[{', '.join('0' if i == 0 else ':' for i in index)}] is\n{preview(array[index])}"


def _to_real(array: NDArray[Any]) -> NDArray[np.float64]:
    return np.abs(array.astype(complex)) if array.dtype.kind == "c" else array.astype(np.float64)


def statistics(array: NDArray[Any]) -> str:
    """Summarize the finite elements, and count the NaNs and infinities."""
    if array.size < 2 or array.dtype == object:
        return ""
    step = math.ceil(array.size / MAX_SAMPLE)
    sample = _to_real(array.reshape(-1)[::step])
    if array.dtype == bool:
        return f"{np.count_nonzero(array):,} of {array.size:,} true"
    finite = sample[np.isfinite(sample)]
    with np.errstate(all="ignore"):
        reducers: dict[str, Any] = {"min": np.min, "mean": np.mean, "max": np.max, "std": np.std}
        words = [f"{name} {reduce(finite):.4g}" for name, reduce in reducers.items() if finite.size]
    if array.dtype.kind not in "iu":
        counts = {"NaN": np.isnan(array).sum(), "infinite": np.isinf(array).sum()}
        words += [f"{count:,} {name}" for name, count in counts.items() if count]
    notes = ["of magnitudes"] * (array.dtype.kind == "c") + [f"from 1 in {step}"] * (step > 1)
    return ", ".join(words) + (f" ({', '.join(notes)})" if notes else "")


def _render_png(pixels: NDArray[Any], max_pixels: int) -> Markup:
    image = import_extra("PIL.Image", "Drawing a tensor").fromarray(pixels.astype(np.uint8))
    file = io.BytesIO()
    image.save(file, "PNG")
    height, width = pixels.shape[:2]
    zoom = max(1, min(20, max_pixels // height, 3 * max_pixels // width))
    return tag(
        "img",
        src="data:image/png;base64," + base64.b64encode(file.getvalue()).decode(),
        alt="the values as an image",
        style=f"width:{max(width * zoom, 12)}px;height:{max(height * zoom, 12)}px;"
        "image-rendering:pixelated;margin:6px 6px 0 0;display:inline-block",
    )


def render_images(array: NDArray[Any]) -> list[Markup]:
    """Draw the last two axes as a heat map, or the last three as an image if they look like one."""
    if array.size < 2 or array.dtype == object:
        return []
    is_image = array.ndim > 2 and array.shape[-1] in (1, 3, 4) and min(array.shape[-3:-1]) >= 8
    array = np.atleast_2d(array)[..., :3] if is_image else np.atleast_2d(array)[..., None]
    height, width, channels = array.shape[-3:]
    down, across = (math.ceil(side / MAX_SIDE) for side in (height, width))
    down, across = (max(down, across),) * 2 if is_image else (down, across)
    count = math.prod(array.shape[:-3])
    first = (np.unravel_index(i, array.shape[:-3]) for i in range(min(count, MAX_IMAGES)))
    shown = _to_real(np.stack([array[index][::down, ::across] for index in first]))
    finite = np.isfinite(shown)
    # Halved, so that the difference of two huge numbers is finite.
    shown = np.where(finite, shown / 2, 0)
    low, high = (shown[finite].min(), shown[finite].max()) if finite.any() else (0, 0)
    is_signed = low < 0 < high and not is_image
    if is_signed:
        low, high = -max(-low, high), max(-low, high)
    elif is_image and low >= 0 and (array.dtype == np.uint8 or high <= 0.5):
        low, high = 0, 127.5 if array.dtype == np.uint8 else 0.5
    levels = (shown - low) / ((high - low) or 1)
    if is_image:
        pixels = np.repeat(levels * 255, 3 // channels, -1)
    else:
        ramp = _DIVERGING if is_signed else _SEQUENTIAL
        stops = np.linspace(0, 1, len(ramp))
        pixels = np.concatenate([np.interp(levels, stops, part) for part in ramp.T], -1)
    pixels[~finite.all(-1)] = _NOT_FINITE
    colours = "black to white" if is_image else "blue to red" if is_signed else "blue to yellow"
    notes = [f"{2 * low:.3g} to {2 * high:.3g} as {colours}"]
    notes += [f"the first {MAX_IMAGES} of {count:,}"] * (count > MAX_IMAGES)
    notes += ["sampled"] * (down * across > 1) + ["magenta is not finite"] * (not finite.all())
    return [
        tag("div", *(_render_png(each, 140 if count < 3 else 70) for each in pixels)),
        caption("; ".join(notes)),
    ]
