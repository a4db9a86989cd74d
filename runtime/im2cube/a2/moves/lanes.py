"""Keeps the unused lanes of a planar tensor out of every result.

The last plane's lanes past the last channel may hold anything, NaN included, and a kernel that
treats each lane alone need not care. One that mixes lanes must leave them out or read zeros there:
a weight of 0 is not enough, since 0 × Inf is NaN.
"""

from dataclasses import replace

from im2cube.a2.moves.relayout import convert
from im2cube.a2.stages import StageList, Stored
from im2cube.a2.target.layouts import Layout


def zeroed(stages: StageList, source: Stored) -> Stored:
    """The tensor with zeros in its unused lanes. A copy, since they may belong to a wider one."""
    if not source.desc.unused_lanes or stages.lanes.get(source) == "zeros":
        return source
    plain = convert(stages, source, replace(source.desc, layout=Layout.PLAIN))
    return convert(stages, plain, source.desc)
