from dataclasses import dataclass

from im2cube.common.arrays import Array
from im2cube.graph.steps import Operator


@dataclass(frozen=True, eq=False)
class GatherChannels(Operator):
    """Concat, Split, Slice, Pad and shuffle on channels.

    Channel j of output i is channel `picks[i][j]` of the inputs laid end to end; -1 gives zeros.
    """

    picks: tuple[Array, ...]

    moves_data = True
    is_batchwise = True
