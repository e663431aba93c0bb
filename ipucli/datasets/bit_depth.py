"""Brings deep pictures down to 8 bits. A file does not say how much of its range it uses."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ipucli.core.arrays import Array

# Cameras and microscopes store 12 bits in 16.
_WHOLE_WHITES = (2**8 - 1, 2**12 - 1, 2**16 - 1, 2**32 - 1)
_FLOAT_WHITES = (1, *_WHOLE_WHITES)
# Resampling leaves floats a little outside their range.
_OVERSHOOT = 0.1
# A range is taken only if the brightest value reaches this share of it.
_DIMMEST = 1 / 16


class ValueRange(NamedTuple):
    """The values that become 0 and 255. If `is_stretched`, they are the picture's own extremes."""

    black: float
    white: float
    is_stretched: bool = False

    def __str__(self) -> str:
        return "darkest to brightest" if self.is_stretched else f"0 to {self.white:,.0f}"

    def to_bytes(self, values: Array) -> Array:
        scaled = np.nan_to_num((values.astype(np.float64) - self.black) * 255)
        # Whole numbers round down, so that 257 n + anything smaller gives n.
        rounding = np.rint if values.dtype.kind == "f" else np.floor
        result: Array = rounding(scaled / (self.white - self.black)).clip(0, 255).astype(np.uint8)
        return result


def value_range(lowest: float, highest: float, *, is_float: bool) -> ValueRange:
    """The smallest usual range that holds these values, or else just their own."""
    slack = _OVERSHOOT * is_float
    for white in _FLOAT_WHITES if is_float else _WHOLE_WHITES:
        if -slack * white <= lowest and _DIMMEST * white <= highest <= (1 + slack) * white:
            return ValueRange(0, white)
    return ValueRange(lowest, highest if highest > lowest else lowest + 1, is_stretched=True)
