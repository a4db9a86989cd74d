"""Interleaves consecutive stages in bands of rows, so that large tensors stay in the L2 cache.

A run of stages becomes one. Each thread takes a strip of the rows, and computes for itself the few
that it shares with a neighbour. A tensor that only the run uses becomes a line buffer: scratch
that holds just the rows of one band. Kernels still address it as a whole, from an origin that
moves with the band. No result changes.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from im2cube.common.integers import ceil_div
from im2cube.cpu.plan.builder import CpuBuilder
from im2cube.cpu.plan.program import (
    CpuBuffer,
    CpuProgram,
    CpuStage,
    Piece,
    Range,
    RowAccess,
    Rowwise,
)
from im2cube.cpu.target import CACHE_LINE

LARGE_BYTES = 400 * 1024  # a smaller tensor stays in L2 as it is
LARGE_WITH_THREADS = 32 * 1024  # which also gain from fewer barriers
BAND_BYTES = 320 * 1024  # of all the tensors that one band touches
RESIDENT_BYTES = 400 * 1024  # of weights and scratch, which every band uses again
MOST_STAGES, MOST_BANDS = 12, 2048  # of a run, which bound the time that planning takes
MOST_REPEATED = 0.07  # the share of a stage's rows that two threads may both compute


# The row at which one thread begins a stage, and then the row at which each of its bands ends.
_Bounds: TypeAlias = list[int]
_Strip: TypeAlias = Sequence[_Bounds]  # a thread's part of each stage of a run


def interleave_stages(builder: CpuBuilder, external: Collection[CpuBuffer]) -> None:
    program = builder.program
    users: defaultdict[CpuBuffer, list[int]] = defaultdict(list)
    for index, stage in enumerate(program.stages):
        for buffer in stage.buffers:
            users[buffer.root].append(index)
    spans = {root: (at[0], at[-1]) for root, at in users.items() if root not in external}
    merged, first = [], 0
    while first < len(program.stages):
        for works, inner in _candidates(builder, first, spans):
            if strips := _plan(works, inner, builder.threads):
                merged.append((first, len(works), _merge(program, first, works, inner, strips)))
                first += len(works) - 1
                break
        first += 1
    for first, count, stage in reversed(merged):
        program.replace_stages(first, count, stage)


def _candidates(
    builder: CpuBuilder, first: int, spans: Mapping[CpuBuffer, Range]
) -> list[tuple[Sequence[Rowwise], list[CpuBuffer]]]:
    """Runs that begin at a stage, each with its inner tensors. The most promising comes first."""
    writes: list[RowAccess] = []
    followed: dict[CpuBuffer, int] = {}  # the large tensors that are both written and read
    resident: list[int] = []
    works, options = [], []
    least = LARGE_BYTES if builder.threads == 1 else LARGE_WITH_THREADS
    for last, stage in enumerate(builder.program.stages[first : first + MOST_STAGES], first):
        if not (work := builder.rowwise.get(stage)):
            break
        works.append(work)
        accesses = [*work.reads, *filter(None, [work.write])]
        others = stage.buffers - {access.buffer for access in accesses}
        resident.append(sum(b.size for b in others if b.per_thread or b.data is not None))
        if sum(resident) > max(RESIDENT_BYTES, max(resident) * 1.1):
            break
        if not {write.buffer.root for write in writes}.isdisjoint(b.root for b in others):
            break
        fresh = [read.buffer.root for read in work.reads if any(map(read.overlaps, writes))]
        if large := {root: root.size for root in fresh if root.size >= least}:
            followed |= large
            roots = dict.fromkeys(write.buffer.root for write in writes)
            inner = [r for r in roots if r in spans and first <= spans[r][0] <= spans[r][1] <= last]
            saved = sum(size * (2 if root in inner else 1) for root, size in followed.items())
            options.append((saved, works.copy(), inner))
        if not work.write or (not writes and work.write.buffer.root.size < least):
            break
        writes.append(work.write)
    return [option[1:] for option in sorted(options, key=lambda option: -option[0])]


def _plan(works: Sequence[Rowwise], inner: Collection[CpuBuffer], threads: int) -> list[_Strip]:
    """Each thread's strip, or nothing if the run cannot be divided well."""
    accesses = (access for work in works for access in (*work.reads, work.write) if access)
    touched = sum(root.size for root in {access.buffer.root for access in accesses})
    most = min(MOST_BANDS, *(work.rows // work.least for work in works)) // threads
    count = min(ceil_div(touched, BAND_BYTES * threads), most)
    if count < 1 or touched > 3 * BAND_BYTES * threads * count:
        return []
    stages: list[list[_Bounds]] = []
    for index, work in reversed(list(enumerate(works))):
        later = zip(works[index + 1 :], stages, strict=True)
        stages.insert(0, strips := _divide(work, later, threads, count))
        repeated = sum(bounds[-1] - bounds[0] for bounds in strips) - work.rows
        is_private = work.write and work.write.buffer.root in inner
        if repeated > (MOST_REPEATED * work.rows if is_private else 0):
            return []
    return list(zip(*stages, strict=True))


def _divide(
    work: Rowwise, later: Iterable[tuple[Rowwise, list[_Bounds]]], threads: int, count: int
) -> list[_Bounds]:
    """The rows of a stage that each thread computes in each band.

    They are what later stages are about to read, or, with no such reader, even shares.
    """
    write = work.write
    needs = [
        [_needed(write, read, bounds) for bounds in strips]
        for reader, strips in later
        for read in reader.reads
        if write and read.overlaps(write)
    ]
    if not needs:
        unit = work.least if work.rows >= 4 * work.least * count * threads else 1
        even = [
            work.rows * i // (count * threads * unit) * unit for i in range(count * threads + 1)
        ]
        needs = [[even[first : first + count + 1] for first in range(0, count * threads, count)]]
    # A row that nothing reads is computed too, so that a trace shows whole tensors.
    strips, done = [], 0
    for wanted in zip(*needs, strict=True):
        begins, *ends = zip(*wanted, strict=True)
        begin = min(done, *begins)
        strips.append([begin, *(min(max(begin, *each), work.rows) for each in ends)])
        done = strips[-1][-1]
    strips[-1][-1] = work.rows
    return strips


def _needed(write: RowAccess, read: RowAccess, bounds: _Bounds) -> _Bounds:
    """The rows of a writing stage that a reading stage's bands depend on."""
    ends = (end and write.row_at(read.end(end - 1) - 1) + 1 for end in bounds[1:])
    return [write.row_at(read.begin(bounds[0])), *ends]


def _merge(
    program: CpuProgram,
    first: int,
    works: Sequence[Rowwise],
    inner: Collection[CpuBuffer],
    strips: Sequence[_Strip],
) -> CpuStage:
    """The one stage that runs these stages band by band. Bands are numbered through all strips."""
    count = len(strips[0][0]) - 1
    carried: defaultdict[int, list[Piece]] = defaultdict(list)
    for root in inner:
        uses = [
            (index, access)
            for index, work in enumerate(works)
            for access in (*work.reads, work.write)
            if access and access.buffer.root is root
        ]
        held = [_live_bytes(uses, strip, band, root) for strip in strips for band in range(count)]
        layer = program.add_layer("Carry", buffer=program.buffers[root])
        program.layer_steps[layer] = program.step_of(first)
        for number, ((_, kept), (begin, end)) in enumerate(itertools.pairwise(held), 1):
            if number % count and begin < kept:
                carried[number].append((layer, (begin, min(kept, end)), (0, 0)))
        size = max(end - begin for begin, end in held)
        program.make_line_buffer(root, size, np.array([begin for begin, _ in held], np.int64))

    def pieces(number: int) -> Iterator[Piece]:
        strip, band = divmod(number, count)
        yield from carried[number]
        for work, bounds in zip(works, strips[strip], strict=True):
            if bounds[band] < bounds[band + 1]:
                yield from work.pieces((bounds[band], bounds[band + 1]), bounds[band] > bounds[0])

    tasks = [
        [
            (layer, *rows, *columns, n)
            for n in range(at, at + count)
            for layer, rows, columns in pieces(n)
        ]
        for at in range(0, count * len(strips), count)
    ]
    stages = program.stages[first : first + len(works)]
    return CpuStage(tasks, set().union(*(stage.buffers for stage in stages)))


def _live_bytes(
    uses: Sequence[tuple[int, RowAccess]], strip: _Strip, band: int, root: CpuBuffer
) -> Range:
    """The bytes that a line buffer must hold during a band, given each stage's uses of it.

    They run from the first that the strip has yet to use, to the last that the band reaches.
    """
    begin, end = root.size, 0
    for index, access in uses:
        bounds = strip[index]
        if bounds[band] < bounds[-1]:
            begin = min(begin, access.begin(bounds[band]))
        if bounds[band + 1] > bounds[0]:
            end = max(end, access.end(bounds[band + 1] - 1))
    begin -= begin % CACHE_LINE
    return begin, max(min(end, root.size), begin)
