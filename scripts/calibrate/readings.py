"""How much the uncertain constants change MobileNetV2's modelled latency, for one fixed plan."""

from collections import ChainMap
from dataclasses import replace

import numpy as np

from im2cube import zoo
from im2cube.a2.target.cycles import MODEL
from im2cube.session import Session
from scripts.calibrate.inferences import Inference

BATCHES = (1, 32)
OTHER_READINGS = {
    "Load3D counts rows by fractal": {"load3d_rows_each_fractal": 1},
    "MulAddDst at its table rate": {"three_reads_factor": 1},
    "PTO's rates for the Cube core": {"cube_read_rate": 78, "cube_write_rate": 41},
    "30 cycles a division": {"scalar_division": 30},
    "The scalar unit's lines from HBM": {"scalar_reads_hbm": 1},
    # L2's latency for each line of 128 bytes, at 4 bytes an operation and with no prefetch.
    "Cold instruction fetch": {"first_run_operation": MODEL.l2_latency / 32},
    "90 cycles for a Vector result": {"vector_latency": 90},
    "900 cycles for a pair's flag": {"pair_flag_latency": 900},
}


def changes(batch: int) -> dict[str, float]:
    """For each other reading, the relative change of the modelled latency."""
    with Session(zoo.resolve("mobilenet-v2", untrained=True), "sim", depthwise="auto") as session:
        feeds = {session.get_inputs()[0].name: np.zeros((batch, 3, 224, 224), np.float32)}
        inference = Inference.record(session, feeds)
    times = {
        name: inference.us(replace(MODEL, **constants), warm=False)
        for name, constants in OTHER_READINGS.items()
    }
    usual = inference.us(MODEL, warm=False)
    slower = [OTHER_READINGS[name] for name, us in times.items() if us > usual]
    times["All the slower ones at once"] = inference.us(
        replace(MODEL, **ChainMap(*slower)), warm=False
    )
    times["L2 filled by the last inference"] = inference.us(MODEL, warm=True)
    return {name: us / usual - 1 for name, us in times.items()}


def print_readings() -> None:
    columns = [changes(batch) for batch in BATCHES]
    print(f"{'Modelled latency with':<32}" + "".join(f"{f'batch {n}':>10}" for n in BATCHES))
    for name in columns[0]:
        print(f"{name:<32}" + "".join(f"{column[name]:>+10.1%}" for column in columns))
