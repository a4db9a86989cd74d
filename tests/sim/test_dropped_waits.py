"""Each wait of the real conv kernel, dropped in turn. `pytest -s` prints the counts."""

import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from im2cube.common.options import Options
from im2cube.sim import KernelFault, SimDriver, races
from im2cube.sim.instructions.base import CAPACITY, Memory, Mode, Pipe
from im2cube.sim.instructions.cube import Mmad
from im2cube.sim.instructions.fixpipe import Fixpipe
from im2cube.sim.instructions.sync import PipeBarrier, SetFlag, WaitFlag
from tests.a2.support import program_of
from tests.models import Net


def first_core_of_a_conv(shape, outputs, kernel, buffers, **attributes):
    net = Net()
    y = net.conv(net.input(shape), shape[1], outputs, kernel, **attributes)
    program = program_of(net, y, fuse=False, buffers=buffers)
    launch = next(launch for launch in program.launches if launch.kernel.startswith("conv"))
    trace = SimDriver(Options()).load(program).trace(launch)
    return replace(trace, streams=trace.streams[:1])


def is_caught(trace, dropped):
    (stream,) = trace.streams
    rest = replace(stream, ids=np.delete(stream.ids, dropped), gm=np.delete(stream.gm, dropped))
    try:
        races.check(replace(trace, streams=[rest]))
    except KernelFault:
        return True
    return False


def byte_set(access):
    marks = np.zeros(CAPACITY[access.memory], bool)
    shape, strides = (*access.shape, access.dtype.itemsize), (*access.strides, 1)
    np.ndarray(shape, bool, marks, access.address, strides).fill(True)
    return int.from_bytes(np.packbits(marks).tobytes(), "little")


def dependences(records):
    """For each record, a bit for each earlier one that must finish before it starts."""
    distinct = [record for record in dict.fromkeys(records) if record.accesses]
    touched = {
        record: [(a.memory, a.mode, byte_set(a)) for a in record.accesses if a.memory != Memory.GM]
        for record in distinct
    }
    places, needs = defaultdict(int), defaultdict(int)
    for position, record in enumerate(records):
        places[record] |= 1 << position
    for old, new in itertools.product(distinct, repeat=2):
        both_mmads = isinstance(old, Mmad) and isinstance(new, Mmad)
        if both_mmads and (old.m // 16) * (old.n // 16) >= 10:
            continue
        if {type(old), type(new)} == {Mmad, Fixpipe} and old.unit_flag and new.unit_flag:
            continue
        for (here, one, first), (there, other, second) in itertools.product(
            touched[old], touched[new]
        ):
            if here == there and (one, other) != (Mode.READ, Mode.READ) and first & second:
                needs[new] |= places[old]
    return [needs[record] & ((1 << position) - 1) for position, record in enumerate(records)]


def has_race(records, needs, dropped):
    """A plain second opinion, which keeps whole sets of finished records and no clocks."""
    issued, finished, flags = defaultdict(int), defaultdict(int), {}
    for position, record in enumerate(records):
        pipe = record.pipe
        if position in dropped:
            continue
        if isinstance(record, SetFlag):
            flags[record.key] = finished[pipe] | issued[pipe]
        elif isinstance(record, WaitFlag):
            finished[pipe] |= flags.pop(record.key)
        elif isinstance(record, PipeBarrier):
            for each in Pipe if pipe is Pipe.ALL else [pipe]:
                finished[each] |= (1 << position) - 1 if pipe is Pipe.ALL else issued[pipe]
        elif needs[position] & ~finished[pipe]:
            return True
        issued[pipe] |= 1 << position
    return False


@pytest.mark.parametrize("buffers", [1, 2])
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "attributes"),
    [((1, 128, 56, 56), 256, 3, {}), ((2, 96, 56, 56), 96, 3, {"group": 96, "pads": [1] * 4})],
    ids=["dense", "depthwise"],
)
def test_every_dropped_wait_is_caught(shape, outputs, kernel, attributes, buffers):
    trace = first_core_of_a_conv(shape, outputs, kernel, buffers, **attributes)
    records = [trace.instructions[index] for index in trace.streams[0].ids]
    needs, sets, pairs = dependences(records), {}, []
    for position, record in enumerate(records):
        if isinstance(record, SetFlag):
            sets[record.key] = position
        elif isinstance(record, WaitFlag):
            pairs.append([sets[record.key], position])
    assert not is_caught(trace, [])

    # Alone, a dropped wait leaves its flag raised. With its set gone too, only a race can show.
    assert all(is_caught(trace, [wait]) for _, wait in pairs)
    caught = [is_caught(trace, pair) for pair in pairs]
    assert caught == [has_race(records, needs, pair) for pair in pairs]
    assert sum(caught) > len(pairs) / 2
    print(f"{len(pairs)} waits, all caught; {sum(caught)} race without their sets too")
