"""From lowered steps to a Program: chain the stages, plan the arena, and pack the tilings.

The arena holds the constants first, then the model's inputs and outputs, and then buffers that
share memory when their lives do not overlap.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, zip_longest

from im2cube.a2.builder import Builder, PendingStep
from im2cube.a2.passes import barriers
from im2cube.a2.passes.arenas import Arenas, place
from im2cube.a2.program import Placed, Program, ProgramLaunch, ProgramStep, SharedArena
from im2cube.a2.stages import Buffer, Stage, Stored, type_code
from im2cube.a2.target.abi import kernel_of, kernels, variants_of
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.sizes import GIB, padded
from im2cube.a2.target.user_kernel import UserKernel
from im2cube.common.arena import plan_arena
from im2cube.common.arrays import precision_name
from im2cube.errors import ModelError
from im2cube.execution.device import PlanStep, Unit, least_bytes


@dataclass(frozen=True)
class _Slot:
    """A stage's place in the running order."""

    stage: Stage
    step: int
    scope: str  # of the barrier before it
    table: Buffer | None  # its entry in the chain's table, if it runs in a chain


@dataclass(frozen=True)
class _Memory:
    """Every buffer's offset in the arena, and the fields of `Program` that describe the arena."""

    offsets: Mapping[Buffer, int]
    size: int
    constants: bytes | memoryview
    shared: SharedArena | None
    own: Mapping[str, int]


def link(
    builder: Builder,
    outputs: Mapping[str, Stored],
    done: Callable[[str], None] = lambda name: None,
    arenas: Arenas | None = None,
) -> Program:
    """The Program of a builder's steps, once all are lowered. `done` is told each pass's name."""
    slots = _running_order(builder.pending_steps, chained=builder.options.fuse)
    done("place_barriers")
    edges = [stored.buffer for stored in (*builder.inputs.values(), *outputs.values())]
    memory = _plan_arena(builder, slots, edges, arenas)
    offsets, size = memory.offsets, memory.size
    if size > builder.chip.hbm_bytes:
        raise ModelError(
            f"the plan needs {size / GIB:.1f} GiB of memory, and {builder.chip.name} has "
            f"{builder.chip.hbm_bytes // GIB}; use a smaller batch"
        )
    done("plan_memory")

    def launches(some: Iterable[_Slot]) -> tuple[ProgramLaunch, ...]:
        return _launches(some, offsets, builder.chip)

    def placed(tensors: Mapping[str, Stored]) -> dict[str, Placed]:
        return {
            name: t.placed(offsets[t.buffer], builder.channels(name)) for name, t in tensors.items()
        }

    by_step = {step: launches(own) for step, own in groupby(slots, lambda slot: slot.step)}
    steps = tuple(
        ProgramStep(
            _summarise(d, builder),
            by_step.get(i, ()),
            *map(placed, (d.inputs, d.outputs, d.extras)),
        )
        for i, d in enumerate(builder.pending_steps)
    )
    variants = variants_of((slot.stage.kernel, slot.stage.fields) for slot in slots)
    ends = placed(builder.inputs), placed(outputs)
    done("link")
    return Program(
        size, memory.constants, launches(slots), steps, *ends, variants, memory.shared, memory.own
    )


def _running_order(pending_steps: list[PendingStep], chained: bool) -> list[_Slot]:
    stages = [
        (stage, step) for step, pending in enumerate(pending_steps) for stage in pending.stages
    ]
    slots = []
    chainable = {name for name, kernel in kernels().items() if chained and kernel.stage_kind}
    for joins, group in groupby(stages, lambda pair: pair[0].kernel in chainable):
        run = list(group)
        in_chain = joins and len(run) > 1
        scopes = barriers.scopes([stage for stage, _ in run])
        for (stage, step), scope in zip(run, scopes, strict=True):
            entry = Buffer(barriers.entry_size(stage)) if in_chain else None
            slots.append(_Slot(stage, step, scope if in_chain else "all_cores", entry))
    return slots


def _plan_arena(
    builder: Builder, slots: list[_Slot], edges: list[Buffer], arenas: Arenas | None
) -> _Memory:
    pending_steps = builder.pending_steps
    used = dict.fromkeys(buffer for slot in slots for buffer in slot.stage.buffers())
    used |= dict.fromkeys(t.buffer for pending in pending_steps for t in pending.outputs.values())
    entries = {slot.table: slot for slot in slots if slot.table}
    starts = list(accumulate((entry.size for entry in entries), initial=0))
    weights = [buffer for buffer in used if buffer.constant is not None]
    fixed = [table := Buffer(starts[-1]), *weights]
    offsets, constants_end = place_in_a_row(fixed, 0)
    pinned, pinned_end = place_in_a_row([b for b in dict.fromkeys(edges) if b not in offsets], 0)
    lives = _lives(pending_steps, slots)
    lives = {b: life for b, life in lives.items() if b not in offsets and b not in pinned}
    living, activation_bytes = place_by_life(lives, pinned_end)
    own = {"weights": constants_end, "activations": activation_bytes}

    shared = arenas.choose(fixed, activation_bytes, builder.chip.hbm_bytes) if arenas else None
    if shared:
        offsets = {buffer: place(shared, buffer) for buffer in fixed}
    constants = shared.constants.data if shared else memoryview(bytearray(constants_end))
    offsets |= {
        entry: offsets[table] + start for entry, start in zip(entries, starts, strict=False)
    }
    offsets |= {buffer: len(constants) + at for buffer, at in (pinned | living).items()}

    contents = {} if shared else {buffer: buffer.constant or b"" for buffer in weights}
    for slot, after in zip_longest(slots, slots[1:]):
        if slot.table:
            scope, following = (
                (after.scope, after.stage) if after and after.table else ("none", None)
            )
            contents[slot.table] = barriers.entry(slot.stage, scope, following, offsets)
    for buffer, data in contents.items():
        constants[offsets[buffer] : offsets[buffer] + len(data)] = data
    filled = constants[: shared.used] if shared else bytes(constants)
    return _Memory(offsets, len(constants) + activation_bytes, filled, shared, own)


def _lives(pending_steps: list[PendingStep], slots: list[_Slot]) -> dict[Buffer, tuple[int, int]]:
    """Each buffer's first and last use, counted in all-core barriers: between two, cores drift."""
    times = accumulate(int(slot.scope == "all_cores") for slot in slots)
    time_of = {slot.stage: time for slot, time in zip(slots, times, strict=True)}
    lives: dict[Buffer, tuple[int, int]] = {}
    now = 0

    def touch(buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            lives[buffer] = lives.get(buffer, (now,))[0], now

    for pending in pending_steps:
        touch(stored.buffer for stored in pending.inputs.values())
        for stage in pending.stages:
            now = time_of[stage]
            touch(stage.buffers())
        touch(stored.buffer for stored in (pending.outputs | pending.extras).values())
    return lives


def _launches(
    slots: Iterable[_Slot], offsets: Mapping[Buffer, int], chip: Chip
) -> tuple[ProgramLaunch, ...]:
    launches = []
    for _, group in groupby(slots, lambda slot: None if slot.table else slot.stage):
        first, *rest = group
        steps = tuple(slot.step for slot in (first, *rest))
        if first.table:
            name: str | UserKernel = "chain"
            cores = chip.cube_cores
            fields = {"table": offsets[first.table], "stages": len(steps)}
        else:
            name, cores = first.stage.kernel, first.stage.cores
            fields = first.stage.resolved(offsets)
        launches.append(ProgramLaunch(name, cores, kernel_of(name).pack(fields), steps))
    return tuple(launches)


def place_in_a_row(buffers: Iterable[Buffer], start: int) -> tuple[dict[Buffer, int], int]:
    """Places buffers end to end. Returns each one's offset, and the end of the last."""
    offsets = {}
    for buffer in buffers:
        offsets[buffer] = start
        start += padded(buffer.size)
    return offsets, start


def place_by_life(
    lives: Mapping[Buffer, tuple[int, int]], start: int
) -> tuple[dict[Buffer, int], int]:
    """Places buffers so that they share memory when their lives do not overlap.

    Of buffers that begin together, the largest is placed first.
    """
    ordered = sorted(lives, key=lambda buffer: (lives[buffer][0], -buffer.size))
    return plan_arena({b: lives[b] for b in ordered}, lambda buffer: padded(buffer.size), start)


def _summarise(pending: PendingStep, builder: Builder) -> PlanStep:
    """A step of an A2 plan as a row of a report."""
    graph, step = builder.graph, pending.step
    tensors = [*pending.inputs.items(), *pending.outputs.items()]
    result = tensors[-1][1].desc
    lowered = pending.lowered
    # A fused classifier stores fp32, but its weights are no wider for that.
    working = step.types.output if step and step.parts else result.dtype
    if step and step.is_quantized:
        working = step.types.weight
    if not step and not lowered.operator:
        lowered = replace(lowered, operator=f"To {result.layout.value} {type_code(result.dtype)}")
    return PlanStep.of(
        step,
        graph,
        lowered,
        _unit(pending),
        inputs=pending.inputs,
        outputs=pending.outputs,
        precision=precision_name(working),
        moved_bytes=_moved_bytes(pending, builder) if pending.stages else 0,
    )


def _moved_bytes(pending: PendingStep, builder: Builder) -> int:
    inputs, outputs = (
        [
            (stored, builder.graph.tensors[name].without_gaps.size * stored.desc.dtype.itemsize)
            for name, stored in side.items()
        ]
        for side in (pending.inputs, pending.outputs)
    )
    # A part of a Concat or a Split that already lies in its place is not copied.
    in_place = sum(min(m, n) for one, m in inputs for other, n in outputs if one.overlaps(other))
    read, written = (max(sum(n for _, n in side) - in_place, 0) for side in (inputs, outputs))
    return least_bytes(pending.step, read, written) if pending.step else read + written


def _unit(pending: PendingStep) -> Unit:
    kinds = {kernel_of(stage.kernel).kind for stage in pending.stages}
    if kinds <= {"vector"}:
        return "vector"
    return "cube" if kinds == {"cube"} else "mixed"
