"""Interleaves consecutive stages in bands of rows, so that large tensors stay in the L2 cache.

A run of stages becomes one. Each thread takes a strip of the rows, and computes for itself the few
that it shares with a neighbour. A tensor that only the run uses becomes a line buffer: scratch
that holds just the rows of one band. Kernels still address it as a whole, from an origin that
moves with the band. No result changes.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from im2cube.common.integers import ceil_div
from im2cube.cpu.builder import Builder
from im2cube.cpu.memory import CACHE_LINE
from im2cube.cpu.program import Buffer, Program, Range, Stage
from im2cube.cpu.rowwise import Access, Rowwise

LARGE_BYTES = 400 * 1024  # a smaller tensor stays in L2 as it is
LARGE_WITH_THREADS = 32 * 1024  # which also gain from fewer barriers
BAND_BYTES = 320 * 1024  # of all the tensors that one band touches
RESIDENT_BYTES = 400 * 1024  # of weights and scratch, which every band uses again
MOST_STAGES = 12
MOST_REPEATED = 0.07  # the share of a stage's rows that two threads may both compute


@dataclass(frozen=True)
class _Band:
    rows: Sequence[Range]  # of each stage
    strips: Sequence[Range]  # all the rows of each that its thread computes


def interleave_stages(builder: Builder, external: Collection[Buffer]) -> None:
    program = builder.program
    users: defaultdict[Buffer, list[int]] = defaultdict(list)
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
    builder: Builder, first: int, spans: Mapping[Buffer, Range]
) -> list[tuple[Sequence[Rowwise], list[Buffer]]]:
    """Runs that begin at a stage, each with its inner tensors. The most promising comes first."""
    writes: list[Access] = []
    followed: dict[Buffer, int] = {}  # the large tensors that are both written and read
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


def _plan(works: Sequence[Rowwise], inner: Collection[Buffer], threads: int) -> list[list[_Band]]:
    """Each strip's bands, or nothing if the run cannot be divided well."""
    accesses = (access for work in works for access in (*work.reads, work.write) if access)
    touched = sum(root.size for root in {access.buffer.root for access in accesses})
    most = min(work.rows // work.least for work in works) // threads
    count = min(ceil_div(touched, BAND_BYTES * threads), most)
    if count < 1 or touched > 3 * BAND_BYTES * threads * count:
        return []
    begins, ends = _demands(works, count, threads)
    for work, starts, stops in zip(works, begins, ends, strict=True):
        repeated = sum(stops[count::count]) - sum(starts) - work.rows
        is_private = work.write and work.write.buffer.root in inner
        if repeated > (MOST_REPEATED * work.rows if is_private else 0):
            return []
    strips = []
    for strip in range(threads):
        bounds = [
            [
                starts[strip],
                *(max(end, starts[strip]) for end in stops[strip * count + 1 :][:count]),
            ]
            for starts, stops in zip(begins, ends, strict=True)
        ]
        whole = [(each[0], each[-1]) for each in bounds]
        strips.append(
            [_Band(rows, whole) for rows in zip(*map(itertools.pairwise, bounds), strict=True)]
        )
    return strips


def _demands(
    works: Sequence[Rowwise], count: int, threads: int
) -> tuple[list[list[int]], list[list[int]]]:
    """For each stage, the row at which each strip begins; and 0, then where each band ends.

    A stage computes what later ones are about to read. With no such reader, it keeps an even pace.
    """
    begins: list[list[int]] = [[] for _ in works]
    ends: list[list[int]] = [[] for _ in works]
    for index, work in reversed(list(enumerate(works))):
        write, needs, starts = work.write, [], []
        for later in range(index + 1, len(works)):
            for read in works[later].reads:
                if write and read.overlaps(write):
                    needs.append([n and write.row_at(read.end(n - 1) - 1) + 1 for n in ends[later]])
                    starts.append([write.row_at(read.begin(row)) for row in begins[later]])
        if not needs:
            unit = work.least if work.rows >= 4 * work.least * count * threads else 1
            needs = [
                [
                    work.rows * i // (count * threads * unit) * unit
                    for i in range(count * threads + 1)
                ]
            ]
            starts = [needs[0][:-1:count]]
        ends[index] = [min(max(each), work.rows) for each in zip(*needs, strict=True)]
        ends[index][-1] = work.rows
        # A row that nothing reads is computed too, so that a trace shows whole tensors.
        begins[index] = [min(each) for each in zip(ends[index][:-1:count], *starts, strict=True)]
    return begins, ends


def _merge(
    program: Program,
    first: int,
    works: Sequence[Rowwise],
    inner: Collection[Buffer],
    strips: Sequence[Sequence[_Band]],
) -> Stage:
    bands = list(itertools.chain(*strips))
    held = {root: [_live_bytes(works, band, root) for band in bands] for root in inner}
    carries = {root: program.add_layer("Carry", buffer=program.buffers[root]) for root in inner}
    program.layer_steps |= dict.fromkeys(carries.values(), program.step_of(first))

    def pieces(numbers: range) -> Iterator[tuple[int, ...]]:
        for number in numbers:
            for root, ranges in held.items():
                if number != numbers[0] and ranges[number][0] < ranges[number - 1][1]:
                    end = min(ranges[number - 1][1], ranges[number][1])
                    yield carries[root], ranges[number][0], end, 0, 0, number
            band = bands[number]
            for work, rows, strip in zip(works, band.rows, band.strips, strict=True):
                for layer, part, columns in (
                    work.pieces(rows, rows[0] > strip[0]) if rows[0] < rows[1] else ()
                ):
                    yield layer, *part, *columns, number

    count = len(strips[0])
    tasks = [list(pieces(range(at, at + count))) for at in range(0, len(bands), count)]
    for root, ranges in held.items():
        size = max(end - begin for begin, end in ranges)
        program.make_line_buffer(root, size, np.array([begin for begin, _ in ranges], np.int64))
    stages = program.stages[first : first + len(works)]
    return Stage(tasks, set().union(*(stage.buffers for stage in stages)))


def _live_bytes(works: Sequence[Rowwise], band: _Band, root: Buffer) -> Range:
    """From the first byte that the strip has yet to use, to the last that it has touched so far."""
    begin, end = root.size, 0
    for work, rows, strip in zip(works, band.rows, band.strips, strict=True):
        for access in (*work.reads, work.write):
            if access and access.buffer.root is root:
                if rows[0] < strip[1]:
                    begin = min(begin, access.begin(rows[0]))
                if rows[1] > strip[0]:
                    end = max(end, access.end(rows[1] - 1))
    begin -= begin % CACHE_LINE
    return begin, max(min(end, root.size), begin)
