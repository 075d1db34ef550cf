"""The one tolerance within which numbers are equal, whether returned, printed or written."""

import math
import struct
from collections.abc import Iterable
from typing import NamedTuple

# Versions sum in different orders and fuse different ops, so these are far wider than one rounding,
# and far narrower than a wrong formula.
RELATIVE = {
    "int": 0.0,
    "float64": 1e-7,
    "float32": 1e-4,
    "float16": 1e-2,
    "bfloat16": 5e-2,
    "float8": 0.25,
}
# These apply to a lone number. It has no neighbours to give it a scale, and may be what is left of
# a cancellation.
_ABSOLUTE = {"float64": 1e-14, "float32": 1e-6, "float16": 1e-3, "bfloat16": 1e-2}

_DIGITS_OF_FLOAT32 = 9  # the most that one needs
_DIGITS_OF_FLOAT64 = 15  # the fewest that one has
# The float32 tolerance seldom moves the last digit of a shorter number, so that one is exact.
_FEWEST_ROUNDED_DIGITS = 4


class Precision(NamedTuple):
    """How exactly some numbers are known."""

    dtype: str
    step: float = 0.0  # what their last digit is worth, if they were rounded to be printed


def coarser(*dtypes: str) -> str:
    """Returns the dtype with the widest tolerance. An unknown one counts as float64."""
    known = [dtype if dtype in RELATIVE else "float64" for dtype in dtypes]
    return max(known, key=RELATIVE.__getitem__)


def allowance(size: float, old: Precision, new: Precision, typical: float | None = None) -> float:
    """Returns by how much two numbers of this size may differ and still be equal.

    `typical` is the usual size of their neighbours in an array, and None for a lone number.
    """
    dtype = coarser(old.dtype, new.dtype)
    floor = _ABSOLUTE.get(dtype, 0.0) if typical is None else RELATIVE[dtype] * typical
    return RELATIVE[dtype] * size + floor + (old.step + new.step) / 2


def are_close(was: str, now: str) -> bool:
    """Returns whether two printed numbers are equal within the tolerance."""
    old, new = precision_of([was]), precision_of([now])
    if old.dtype == new.dtype == "int":
        return was.lstrip("+") == now.lstrip("+")
    before, after = float(was), float(now)
    if not (math.isfinite(before) and math.isfinite(after)):
        return str(before) == str(after)
    return abs(after - before) <= allowance(max(abs(before), abs(after)), old, new)


def precision_of(spellings: Iterable[str]) -> Precision:
    """Returns the precision of some printed numbers that belong together, such as a column.

    Text does not say of which type a number was. It counts as a float32 unless it has too many
    digits for one, or so few that it was hardly computed.
    """
    fractions = []
    is_integer = True
    for text in spellings:
        if not text.strip().lstrip("+-").isdigit():
            is_integer = False
            if math.isfinite(value := float(text)) and not value.is_integer():
                fractions.append((value, *_digits(text)))
    if is_integer:
        return Precision("int")
    most = max((digits for _, digits, _ in fractions), default=0)
    if most >= _DIGITS_OF_FLOAT64:
        return Precision("float32" if all(is_float32(f[0]) for f in fractions) else "float64")
    # A fixed format, as in `0.0123`, spends digits on zeros.
    decimals = max((min(-power, digits + 1) for _, digits, power in fractions), default=0)
    if max(most, decimals) < _FEWEST_ROUNDED_DIGITS:
        return Precision("float64")
    step = max(10.0**power for _, digits, power in fractions if digits == most)
    return Precision("float32" if most <= _DIGITS_OF_FLOAT32 else "float64", step)


def _digits(text: str) -> tuple[int, int]:
    """Returns a printed number's count of significant digits, and the power of ten of the last."""
    mantissa, _, exponent = text.strip().lower().partition("e")
    whole, _, decimals = mantissa.lstrip("+-").partition(".")
    return len((whole + decimals).lstrip("0")), int(exponent or 0) - len(decimals)


def is_float32(value: float) -> bool:
    return bool(struct.unpack("f", struct.pack("f", value))[0] == value)
