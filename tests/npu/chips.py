"""Chips that differ from the simulator where only a card can tell, for the stand-in to play."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from im2cube.sim.instructions.base import Control
from im2cube.sim.instructions.cube import Mmad
from im2cube.sim.instructions.fixpipe import Fixpipe, Parameters


@dataclass(frozen=True)
class Quirks:
    saturates: bool = True
    keeps_subnormals: bool = True
    relu_keeps_nan: bool = True  # in Fixpipe
    round_int8: Callable | None = None  # in Fixpipe, in place of ties to even
    flipped_control: int = 0  # the bits of CTRL that an earlier kernel left changed
    load3d_repeats: int = 1  # likewise
    hangs: bool = False  # in any mixed kernel
    cube_cores: int | None = None  # fewer than the chip's, on a virtual slice
    refused_kernel: str = ""  # by its compiler

    def apply(self, trace):
        """Changes what a trace's instructions do."""
        for each in trace.instructions:
            if isinstance(each, Fixpipe):
                each.saturates &= self.saturates
                if each.relu and not self.relu_keeps_nan:
                    each.execute = partial(_dropping_nan, each)
                if self.round_int8:
                    each._read = partial(self._parameters, each)
            elif isinstance(each, Mmad) and not self.keeps_subnormals:
                each.execute = partial(_flushing, each)

    def _parameters(self, store, table):
        parameters = Fixpipe._read(store, table)
        parameters.to_bytes = lambda x: Parameters.to_bytes(parameters, self.round_int8(x))
        return parameters


def _dropping_nan(store, *views):
    pairs = zip(views[::2], views[1::2], strict=True)
    Fixpipe.execute(store, *(v for target, values in pairs for v in (target, np.fmax(values, 0))))


def _flushing(product, c, a, b, *bias):
    if a.dtype == np.float16:
        a, b = (np.where(np.abs(each) < 2.0**-14, np.float16(0), each) for each in (a, b))
    Mmad.execute(product, c, a, b, *bias)


CHIPS = {
    "sound": Quirks(),
    "does not saturate": Quirks(saturates=False),
    "flushes subnormals": Quirks(keeps_subnormals=False),
    "rounds INT8 ties away": Quirks(round_int8=lambda x: np.trunc(x + np.copysign(0.5, x))),
    "rounds INT8 down": Quirks(round_int8=np.floor),
    "starts with no repeats": Quirks(load3d_repeats=0),
    "starts in HF32": Quirks(flipped_control=Control.ROUNDS_TO_HF32),
    "starts saturating": Quirks(flipped_control=Control.KEEPS_INFINITIES),
    "starts wrapping": Quirks(flipped_control=Control.WRAPS_INTEGERS),
    "hangs": Quirks(hangs=True),
    "is a slice": Quirks(cube_cores=5),
    "refuses chain": Quirks(refused_kernel="chain"),
}
