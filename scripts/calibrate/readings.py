"""How much the uncertain constants change MobileNetV2's modelled latency, for one fixed plan."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from im2cube import zoo
from im2cube.a2.target.cycles import MODEL, RANGES
from im2cube.session import Session
from scripts.calibrate.inferences import Inference

# Between them, these change every assumed constant, and each that the sources disagree on.
FASTER: dict[str, dict[str, float]] = {
    "A launch of 1.5 µs": {"launch_us": 1.5},
    "A barrier of 1 µs": {"barrier_us": 1},
    "0.68 cycles an instruction, any kind": {
        "scalar_operation": 0.68,
        "stack_access": 0,
        "scalar_division": 0,
    },
    "No cold instruction fetch": {"first_run_operation": 0},
    "2 cycles to start an Mmad": {"mmad_issue": 2},
    "2 cycles to start a Load3D": {"load3d_issue": 2},
    "Load3D counts rows by fractal": {"load3d_rows_each_fractal": 1},
    "No least time for Fixpipe to L1": {"fixpipe_l1_least": 0},
    "No bank conflicts in L1": {"l1_conflict_cycles": 0},
    "MulAddDst at its table rate": {"three_reads_factor": 1},
    "L2's latency 155 cycles": {"l2_latency": 155},
}
SLOWER: dict[str, dict[str, float]] = {
    "A launch of 14 µs": {"launch_us": 14},
    "A barrier of 2.3 µs": {"barrier_us": 2.3},
    "2 more cycles a stack access": {"stack_access": 2},
    "30 cycles a division": {"scalar_division": 30},
    "The scalar unit's lines from HBM": {"scalar_reads_hbm": 1},
    "Cold instruction fetch 1.5 times": {"first_run_operation": 1.5 * MODEL.first_run_operation},
    "23 cycles to start an Mmad": {"mmad_issue": 23},
    "20 cycles to start a Load3D": {"load3d_issue": 20},
    "100 more cycles until Fixpipe is in L1": {"fixpipe_l1_latency": 122},
    "2 cycles a bank conflict in L1": {"l1_conflict_cycles": 2},
    "30 cycles for a flag": {"flag_latency": 30},
    "900 cycles for a pair's flag": {"pair_flag_latency": 900},
    "90 cycles for a Vector result": {"vector_latency": 90},
    "PTO's rates for the Cube core": {"cube_read_rate": 78, "cube_write_rate": 41},
}
SPAN: dict[str, Mapping[str, float]] = {
    "The defaults": {},
    "All the faster ones at once": ChainMap(*FASTER.values()),
    "All the slower ones at once": ChainMap(*SLOWER.values()),
}


def times(batch: int, readings: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """The modelled microseconds under each reading, with the pretrained weights."""
    with Session(zoo.resolve("mobilenet-v2"), "sim") as session:
        feeds = {session.get_inputs()[0].name: np.zeros((batch, 3, 224, 224), np.float32)}
        inference = Inference.record(session, feeds)

    def under(reading: Mapping[str, float]) -> float:
        constants = {name: value for name, value in reading.items() if name in RANGES}
        options = {name: value for name, value in reading.items() if name not in RANGES}
        return inference.us(replace(MODEL, **constants), warm=False, **options)

    return {name: under(reading) for name, reading in readings.items()}


def print_readings() -> None:
    for batch, readings in ((1, {**SPAN, **FASTER, **SLOWER}), (32, SPAN)):
        print(f"Modelled µs at batch {batch}, with")
        for name, us in times(batch, readings).items():
            print(f"  {name:<40}{us:>10.1f}")
