"""A compiled parser for rows of decimal numbers. It declines any other text."""

from math import nan

from numba import typeof, uint64
from numpy import array, ndarray

from flowkit.arrays.jit import kernel, output_array, step

_SPACE, _RETURN, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _A, _E, _N = b" \r+-.09aen"
_LOWER_CASE_BIT = 32
_POWERS = array([float(10**exponent) for exponent in range(100)])


@step
def _parse_digits(text: bytes, index: int, value: float) -> tuple[float, int]:
    """Append the digits at ``index`` to ``value``. Return the result, and the index after them."""
    while _ZERO <= text[uint64(index)] <= _NINE:  # an unsigned index needs no check for wraparound
        value = 10 * value + (text[uint64(index)] - _ZERO)
        index += 1
    return value, index


@step
def _parse_integer(text: bytes, start: int) -> tuple[int, float, int]:
    """Return the sign and the magnitude at ``start``, and the index after them. Without digits, it is NaN."""
    is_negative = text[uint64(start)] == _MINUS
    start += is_negative | (text[uint64(start)] == _PLUS)
    magnitude, stop = _parse_digits(text, start, 0.0)
    return 1 - 2 * is_negative, magnitude if stop > start else nan, stop


@step
def _parse_number(text: bytes, start: int) -> tuple[float, int]:
    """Return the number at ``start`` and the index after it, or NaN and ``start`` if there is none."""
    if (
        text[start] | _LOWER_CASE_BIT == _N
        and text[start + 1] | _LOWER_CASE_BIT == _A
        and text[start + 2] | _LOWER_CASE_BIT == _N
    ):
        return nan, start + 3
    sign, mantissa, index = _parse_integer(text, start)
    exponent = 0.0
    if text[index] == _POINT:
        mantissa, stop = _parse_digits(text, index + 1, mantissa)
        exponent += index + 1 - stop
        index = stop
    if text[index] | _LOWER_CASE_BIT == _E:
        exponent_sign, magnitude, index = _parse_integer(text, index + 1)
        exponent += exponent_sign * magnitude
    if not (mantissa >= 0 and abs(exponent) < len(_POWERS)):
        return nan, start
    power = _POWERS[int(abs(exponent))]
    return sign * (mantissa * power if exponent > 0 else mantissa / power), index


@kernel(typeof(b""), typeof(b""), output_array("float64", 2))
def parse_rows(text: bytes, terminators: bytes, columns: ndarray) -> bool:
    """Fill ``columns``, and return whether ``text`` is exactly their rows of numbers, each with its terminator.

    ``text`` and ``terminators`` must end with a newline. A number of up to 15 digits, scaled by up to 22 decimal
    places, equals its `float`. Others can differ from it in the last bits of a float64.
    """
    index = 0
    for row in range(columns.shape[1]):
        if index == len(text):
            return False
        for column, terminator in enumerate(terminators):
            while text[index] == _SPACE:
                index += 1
            columns[column, row], stop = _parse_number(text, index)
            if stop == index:
                return False
            while text[stop] != terminator:
                if text[stop] != _SPACE and text[stop] != _RETURN:
                    return False
                stop += 1
            index = stop + 1
    return index == len(text)
