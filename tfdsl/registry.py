"""Lets pickles of format version 1 find the modules that they name, which are now in `raw_ops`."""

import sys

from tfdsl.raw_ops import defining, quantized

sys.modules.update({f"{__name__}.defining": defining, f"{__name__}.quantized": quantized})
