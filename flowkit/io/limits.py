"""Size limits, enforced from a file's header before anything is allocated."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from flowkit.errors import InputError

MAX_SIDE = 32_768
MAX_PIXELS = 16_384 * 8_192
MAX_CHANNELS = 4
MAX_TEXT_BYTES = 512 * 2**20
MAX_YAML_VALUES = 100_000


def validate_size(path: object, shape: Sequence[int]) -> None:
    """Raise `InputError` if ``shape`` is empty or too large. Its two longest axes are treated as height and width."""
    lengths = sorted(map(int, shape))
    if lengths and lengths[0] <= 0:
        raise InputError(f"{path} declares the size {format_shape(shape)}, which is empty. Save it again.")
    longest_side = max(lengths, default=0)
    pixel_count = math.prod(lengths[-2:])
    value_count = math.prod(lengths)
    if longest_side > MAX_SIDE or pixel_count > MAX_PIXELS or value_count > MAX_PIXELS * MAX_CHANNELS:
        raise InputError(
            f"{path} declares the size {format_shape(shape)}; the limit is {MAX_SIDE:,} per side and {MAX_PIXELS:,} "
            "pixels. If the file is corrupt, save it again; otherwise score it in tiles."
        )


def format_shape(shape: Sequence[int]) -> str:
    """Format a shape for a message.

    >>> format_shape((436, 1024))
    '436×1024'
    """
    return "×".join(map(str, shape)) or "a scalar"


class ArrayHeader(NamedTuple):
    """A variable's shape, by which it can be selected, and the function that loads it."""

    shape: tuple[int, ...] | None
    load: Callable[[], np.ndarray]


ArrayHeaders = dict[str, ArrayHeader]
"""The variables in an open file, by name."""

NO_ARRAY = ArrayHeader(shape=None, load=lambda: np.empty(0))
"""The header of a struct, cell, group or string. It is never loaded, but its name can match an expected one."""
