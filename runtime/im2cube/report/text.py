"""Numbers and names as people read them."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Line(NamedTuple):
    """A line of a report, with the colour that a terminal gives it."""

    text: str = ""
    colour: str | None = None


def shape(sizes: Sequence[int]) -> str:
    return "×".join(map(str, sizes)) or "scalar"


def small(value: float) -> str:
    """A small number in two digits, such as 4.2e-4."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if 1 <= value < 1000:
        return f"{value:.1f}"
    digits, exponent = f"{value:.1e}".split("e")
    return f"{digits}e{int(exponent)}"


def large(value: float) -> str:
    """A large number in three digits and an SI prefix, such as 10.8M."""
    for prefix in ("", "k", "M", "G"):
        if value < 999.5:
            return f"{value:.3g}{prefix}"
        value /= 1000
    return f"{value:,.1f}T"


def micros(us: float) -> str:
    return f"{us:,.{2 if us < 10 else 1 if us < 1000 else 0}f}"


def rate(each_second: float) -> str:
    return f"{each_second:,.0f}" if each_second >= 100 else f"{each_second:.3g}"


def percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.0095 else f"{share:.0%}"
