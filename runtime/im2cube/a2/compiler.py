"""From a graph to a Program: lower each step, chain the stages, plan the arena, pack tilings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, groupby

from im2cube.a2.builder import Builder, DraftStep
from im2cube.a2.passes import barriers as chain
from im2cube.a2.passes.memory import place_by_life, place_in_a_row
from im2cube.a2.passes.schedule import schedule
from im2cube.a2.program import Launch, Placed, Program, ProgramStep, Region
from im2cube.a2.stages import Buffer, Stage, Stored
from im2cube.a2.summary import summarise
from im2cube.a2.target.abi import kernels
from im2cube.a2.target.chips import Chip
from im2cube.a2.target.sizes import GIB
from im2cube.common.options import Options
from im2cube.errors import ModelError
from im2cube.execution.lowering import Lowerings
from im2cube.graph.steps import Graph

REGISTRY = Lowerings[Builder]("im2cube.a2.ops")


@dataclass(frozen=True)
class _Slot:
    """A stage's place in the running order."""

    stage: Stage
    step: int
    gate: chain.Gate
    table: Buffer | None  # its entry in the chain's table, if it runs in a chain


def compile_graph(graph: Graph, chip: Chip, options: Options) -> Program:
    builder = Builder(graph, chip, options)
    for step in schedule(builder):
        with builder.drafting(step) as draft:
            draft.lowered = REGISTRY.lower(step, graph, builder)
    outputs = {name: builder.copy_in_form(name, builder.model_form(name)) for name in graph.outputs}
    return link(builder, outputs)


def link(builder: Builder, outputs: Mapping[str, Stored]) -> Program:
    """The Program of a builder's finished steps."""
    slots = _running_order(builder.drafts, chained=builder.options.fuse)
    edges = [stored.buffer for stored in (*builder.inputs.values(), *outputs.values())]
    offsets, constants, size = _plan_arena(builder.drafts, slots, edges)
    if size > builder.chip.hbm_bytes:
        raise ModelError(
            f"the plan needs {size / GIB:.1f} GiB of memory, and {builder.chip.name} has "
            f"{builder.chip.hbm_bytes // GIB}; use a smaller batch"
        )

    def launches(some: Iterable[_Slot]) -> tuple[Launch, ...]:
        return _launches(some, offsets, builder.chip)

    def placed(tensors: Mapping[str, Stored]) -> dict[str, Placed]:
        return {
            name: Placed(Region(offsets[t.buffer] + t.offset, t.form.nbytes), t.form)
            for name, t in tensors.items()
        }

    by_step = {step: launches(own) for step, own in groupby(slots, lambda slot: slot.step)}
    steps = tuple(
        ProgramStep(
            summarise(d, builder), by_step.get(i, ()), *map(placed, (d.inputs, d.outputs, d.extras))
        )
        for i, d in enumerate(builder.drafts)
    )
    return Program(size, constants, launches(slots), steps, placed(builder.inputs), placed(outputs))


def _running_order(drafts: list[DraftStep], chained: bool) -> list[_Slot]:
    stages = [(stage, step) for step, draft in enumerate(drafts) for stage in draft.stages]
    slots = []
    for joins, group in groupby(stages, lambda pair: chained and chain.can_chain(pair[0])):
        run = list(group)
        in_chain = joins and len(run) > 1
        gates = chain.gates([stage for stage, _ in run])
        for (stage, step), gate in zip(run, gates, strict=True):
            entry = Buffer(chain.entry_size(stage)) if in_chain else None
            slots.append(_Slot(stage, step, gate if in_chain else chain.Gate.ALL_CORES, entry))
    return slots


def _plan_arena(
    drafts: list[DraftStep], slots: list[_Slot], edges: list[Buffer]
) -> tuple[dict[Buffer, int], bytes, int]:
    """Every buffer's offset, the bytes of the constants, and the arena's size."""
    used = dict.fromkeys(buffer for slot in slots for buffer in slot.stage.buffers())
    used |= dict.fromkeys(t.buffer for draft in drafts for t in draft.outputs.values())
    entries = {slot.table: slot for slot in slots if slot.table}
    starts = list(accumulate((entry.size for entry in entries), initial=0))
    weights = [buffer for buffer in used if buffer.constant is not None]
    table = Buffer(starts[-1])
    offsets, constants_end = place_in_a_row([table, *weights], 0)
    offsets |= dict(zip(entries, starts, strict=False))
    pinned, pinned_end = place_in_a_row(
        [b for b in dict.fromkeys(edges) if b not in offsets], constants_end
    )
    offsets |= pinned
    lives = {b: life for b, life in _lives(drafts, slots).items() if b not in offsets}
    shared, size = place_by_life(lives, pinned_end)
    offsets |= shared

    constants = bytearray(constants_end)
    contents = {buffer: buffer.constant or b"" for buffer in weights}
    contents |= {e: chain.entry(slot.stage, slot.gate, offsets) for e, slot in entries.items()}
    for buffer, data in contents.items():
        constants[offsets[buffer] : offsets[buffer] + len(data)] = data
    return offsets, bytes(constants), size


def _lives(drafts: list[DraftStep], slots: list[_Slot]) -> dict[Buffer, tuple[int, int]]:
    """Time moves only where all cores meet, since one may be a stage ahead of another."""
    times = accumulate(int(slot.gate is chain.Gate.ALL_CORES) for slot in slots)
    time_of = {slot.stage: time for slot, time in zip(slots, times, strict=True)}
    lives: dict[Buffer, tuple[int, int]] = {}
    now = 0

    def touch(buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            lives[buffer] = lives.get(buffer, (now,))[0], now

    for draft in drafts:
        touch(stored.buffer for stored in draft.inputs.values())
        for stage in draft.stages:
            now = time_of[stage]
            touch(stage.buffers())
        touch(stored.buffer for stored in (draft.outputs | draft.extras).values())
    return lives


def _launches(
    slots: Iterable[_Slot], offsets: Mapping[Buffer, int], chip: Chip
) -> tuple[Launch, ...]:
    launches = []
    for _, group in groupby(slots, lambda slot: None if slot.table else slot.stage):
        first, *rest = group
        steps = tuple(slot.step for slot in (first, *rest))
        if first.table:
            name, blocks = "chain", chip.cube_cores
            fields = {"table": offsets[first.table], "stages": len(steps)}
        else:
            name, blocks = first.stage.kernel, first.stage.blocks
            fields = first.stage.resolved(offsets)
        launches.append(Launch(name, blocks, kernels()[name].pack(fields), steps))
    return tuple(launches)
