"""A formula of one 8-bit tensor in fewer operations, if that gives the same for its 256 values."""

from dataclasses import dataclass

import numpy as np

from im2cube.common.arrays import FLOAT32, Array
from im2cube.graph import terms
from im2cube.graph.terms import Apply, Constant, Input, Number, Term

_FUNCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
    "rint": np.rint,
}
_MOST_CONSTANTS = 4096  # values in one, as for each channel
_MOST_OFF_BY_ONE = 1e-4  # of all results: those that fp32's last digit carries across a tie


@dataclass(frozen=True)
class _Line:
    """base × factor + offset."""

    base: Term
    factor: Array | None = None
    offset: Array | None = None

    def then(self, kind: str, value: Array) -> "_Line":
        function, wide = _FUNCTIONS[kind], value.astype(np.float64)
        if kind in ("add", "sub"):
            offset = function(0.0 if self.offset is None else self.offset, wide)
            return _Line(self.base, self.factor, offset)
        factor = function(1.0 if self.factor is None else self.factor, wide)
        return _Line(
            self.base, factor, None if self.offset is None else function(self.offset, wide)
        )

    def term(self) -> Term:
        term = self.base if self.factor is None else self.base * terms.constant(self.factor)
        return term if self.offset is None else term + terms.constant(self.offset)


def shortened(result: Term) -> Term:
    """A term from int8 to int8, with its constants folded, and without what changes no value.

    It is the term itself if that would move more than the odd tie, or if it cannot be tried.
    """
    order = terms.in_order(result)
    shapes = [term.value.shape for term in order if isinstance(term, Constant)]
    if not all(map(_can_try, order)) or np.prod(np.broadcast_shapes(*shapes)) > _MOST_CONSTANTS:
        return result
    inputs = np.arange(-128, 128, dtype=FLOAT32).reshape(
        -1, *[1] * max(map(len, shapes), default=0)
    )
    with np.errstate(all="ignore"):
        values = _values(result, inputs)
        lines: dict[Term, _Line] = {}
        for term in order:
            lines[term] = _line(term, lines, values)
        short = lines[result].term()
        old, new = (np.clip(v, -128, 127) for v in (values[result], _values(short, inputs)[short]))
        errors = np.abs(new - old)
    return short if errors.max() <= 1 and errors.mean() <= _MOST_OFF_BY_ONE else result


def _can_try(term: Term) -> bool:
    if isinstance(term, Input):
        return term.index == 0
    return term.kind in _FUNCTIONS if isinstance(term, Apply) else not term.operands


def _line(term: Term, lines: dict[Term, _Line], values: dict[Term, Array]) -> _Line:
    if not isinstance(term, Apply):
        return _Line(term)
    first, *others = term.operands
    if np.array_equal(values[term], values[first]):
        return lines[first]
    is_rounded = isinstance(first, Apply) and first.kind == "rint"
    if (
        term.kind == "add"
        and is_rounded
        and isinstance(by := others[0], Number)
        and not by.value % 2
    ):
        # An even zero point moves no tie, so it may join the offset before the rounding.
        return _Line(terms.apply("rint", lines[first.operands[0]].then("add", values[by]).term()))
    if term.kind in ("add", "sub", "mul", "div") and isinstance(others[0], Number | Constant):
        return lines[first].then(term.kind, values[others[0]])
    return _Line(term.with_operands(tuple(lines[each].term() for each in term.operands)))


def _values(result: Term, inputs: Array) -> dict[Term, Array]:
    """Each term's values, as the Vector unit computes them."""
    values: dict[Term, Array] = {}
    for term in terms.in_order(result):
        if isinstance(term, Apply):
            values[term] = _FUNCTIONS[term.kind](*(values[each] for each in term.operands))
        elif isinstance(term, Number | Constant):
            values[term] = np.asarray(term.value, FLOAT32)
        else:
            values[term] = inputs
    return values
