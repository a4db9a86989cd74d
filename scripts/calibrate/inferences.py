"""A planned model's launches, which can be timed again under other constants."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from typing_extensions import Self

from im2cube.a2.device import A2Executable
from im2cube.a2.program import Program
from im2cube.a2.target.chips import CHIPS
from im2cube.a2.target.cycles import CycleModel
from im2cube.common.arrays import Values
from im2cube.common.options import Options
from im2cube.session import Session
from im2cube.sim.driver import SimArena
from im2cube.sim.timing import time_trace
from im2cube.sim.timing.memory import Cache
from im2cube.sim.trace import Trace


@dataclass(frozen=True)
class Inference:
    options: Options
    traces: Sequence[Trace]

    @classmethod
    def record(cls, session: Session, feeds: Values) -> Self:
        parts = session.plan(feeds).executables
        programs = [part.program for part in parts if isinstance(part, A2Executable)]
        return cls.of(programs, session.options)

    @classmethod
    def of(cls, programs: Sequence[Program], options: Options) -> Self:
        traces: list[Trace] = []
        for program in programs:
            traces += map(SimArena(program, CHIPS[options.soc], options).trace, program.launches)
        return cls(options, traces)

    def us(self, model: CycleModel, *, warm: bool, **assumptions: Any) -> float:
        """With `warm`, it is the second of two inferences and finds L2 filled."""
        options = replace(self.options, **assumptions)
        chip = replace(CHIPS[options.soc], model=model)
        cache = Cache(chip.l2_bytes)
        for _ in range(1 + warm):
            us = sum(
                time_trace(each, chip, options.barrier_us, cache=cache).us for each in self.traces
            )
        return us + len(self.traces) * options.launch_us
