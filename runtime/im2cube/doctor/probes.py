"""The self-test's micro-kernels, which time what the vendor has not published."""

from dataclasses import dataclass

from im2cube.a2.program import Program, ProgramLaunch, ProgramStep
from im2cube.a2.target.abi import kernels
from im2cube.a2.target.sizes import KIB
from im2cube.execution.device import PlanStep

KERNEL = "probe"


@dataclass(frozen=True)
class Probe:
    """One launch of probe.asc on one Cube core. It has no result but its time."""

    name: str
    kind: str  # a `ProbeKind`
    rounds: int  # enough to dwarf the cost of the launch
    constant: str  # of the cycle model, which this time reveals

    def program(self) -> Program:
        tiling = kernels()[KERNEL].pack({"kind": self.kind, "rounds": self.rounds})
        launches = (ProgramLaunch(KERNEL, 1, tiling, (0,)),)
        step = ProgramStep(PlanStep((), self.name, "cube", (), (), "fp16"), launches, {}, {})
        return Program(KIB, b"", launches, (step,), {}, {})


PROBES = (
    Probe("probe of Load3D", "unfold", 256, "load3d_issue"),
    Probe("probe of Fixpipe to L1", "fixpipe", 32, "fixpipe_l1_least"),
    Probe("probe of Fixpipe to L1, waited for", "fixpipe_waited_for", 32, "fixpipe_l1_latency"),
    Probe("probe of a flag", "flag", 128, "flag_latency"),
)
