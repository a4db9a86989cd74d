"""The passes that fill a `Sample`'s two tables, for any back end."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from im2cube.common.arrays import FLOAT32, Array, Shape
from im2cube.graph import terms
from im2cube.graph.ops.sample import Sample
from im2cube.graph.terms import Constant, Input, Term
from im2cube.lowering.formulas import MemoryPass, View
from im2cube.model.indexing import with_rank


class _TablePass(MemoryPass):
    """A pass whose tiles hold all of a pixel's taps, so that what those share is computed once."""

    @cached_property
    def whole(self) -> set[int]:
        return {-2}


def table_shape(op: Sample, output: Shape) -> Shape:
    return output[0] * op.groups, op.taps, math.prod(output[2:])


def table_passes(
    op: Sample,
    shape: Shape,
    rows: Sequence[Any],
    tables: Sequence[Any],
    constant: Callable[[Array], Any],
) -> list[MemoryPass]:
    """The passes that write the places and the weights, each of this shape, to `tables`.

    `rows` are where the arranged inputs' rows lie, and `constant` stores an array of floats.
    """
    each_pixel = (shape[0], 1, shape[-1])

    def bind(term: Term) -> Term:
        if isinstance(term, Constant):
            own = with_rank(term.value.shape, len(shape))
            return View.dense(constant(term.value), FLOAT32, own)
        return (
            View.dense(rows[term.index], FLOAT32, each_pixel) if isinstance(term, Input) else term
        )

    return [
        _TablePass(terms.rewrite(term, bind), View.dense(table, FLOAT32, shape))
        for term, table in zip((op.places, op.weights), tables, strict=True)
    ]
