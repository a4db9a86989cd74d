"""The functions of a formula that the Vector unit lacks, in terms of those that it has."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from im2cube.graph import terms
from im2cube.graph.terms import Apply, Number, Operand, Term, apply

_DIGITS = 12  # bits: the product of two such parts is exact in fp32
_PARTS = 13
# The bits of 1/2π after the point: enough to find where in a turn the largest float lies.
_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A56
_LOW_BITS = float(np.array(2**_DIGITS - 1, np.int32).view(np.float32))
_RESCALE = 2.0**64  # keeps the last parts from being subnormal


def expanded(result: Term) -> Term:
    """The term in the Vector unit's own arithmetic."""

    def change(term: Term) -> Term:
        if isinstance(term, Apply) and term.kind in _EXPANSIONS:
            return _EXPANSIONS[term.kind](*term.operands)
        return term

    return terms.rewrite(result, change)


def _floor_within(x: Term, high: float) -> Term:
    """A mask that is set where min(x, high) is below 0: as an int32, its floor is −1, or else 0.

    The cast makes NaN a 0. `Compare` would give packed bits, which no strided instruction reads.
    """
    return apply("floor_int", apply("max", apply("min", x, high), -1.0))


def _less(left: Term, right: Term) -> Term:
    return _floor_within(left - right, 0.0)


def _equal(left: Term, right: Term) -> Term:
    if left is right:
        return _floor_within(left, -1.0)
    # Two infinities of one sign have a difference of NaN, so they are not found to be apart.
    apart = _floor_within(-apply("abs", left - right), 0.0)
    return apply("and", apply("not", apart), _floor_within(apply("max", left, right), -1.0))


def _misses(x: Term, best: Term) -> Term:
    is_beaten = apply("or", _less(x, best), apply("not", _equal(best, best)))
    return apply("and", apply("and", is_beaten, _equal(x, x)), math.inf)


def _fraction(x: Term) -> Term:
    return x - apply("rint", x)


def _turns(x: Term) -> Term:
    """An angle as a share of a turn, from −1/2 to 1/2, for any float.

    The angle and 1/2π are cut into parts whose products are exact, so whole turns drop out exactly.
    """
    high = apply("and", x, apply("not", Number(_LOW_BITS)))
    halves = high, x - high
    smaller = [half * (1 / _RESCALE) for half in halves]
    products: list[Term] = []
    for at in range(1, _PARTS + 1):
        digits = (_TURNS_PER_RADIAN >> _DIGITS * (_PARTS - at)) % 2**_DIGITS
        part = math.ldexp(digits, -_DIGITS * at)
        is_late = part < 1 / _RESCALE
        products += [x * (part * _RESCALE if is_late else part) for x in (halves, smaller)[is_late]]
    return _fraction(reduce(Term.__add__, map(_fraction, reversed(products))))


def _sine_of_turns(turns: Term) -> Term:
    """The sine of up to a quarter of a turn either way, by its Taylor series."""
    square = turns * turns
    series: Operand = 0.0
    for power in range(13, 0, -2):
        factor = (-1) ** (power // 2) * math.tau**power / math.factorial(power)
        series = square * series + factor if series else factor
    return turns * series


def _sin(x: Term) -> Term:
    turns = _turns(x)
    mirrored = apply("min", turns, -turns + 0.5)
    return _sine_of_turns(apply("max", mirrored, -turns - 0.5))


def _cos(x: Term) -> Term:
    return _sine_of_turns(-apply("abs", _turns(x)) + 0.25)


_EXPANSIONS: dict[str, Callable[..., Term]] = {
    "less": _less,
    "equal": _equal,
    "misses": _misses,
    "sin": _sin,
    "cos": _cos,
}
