"""Every pass, in order, from a model's ONNX nodes to a device's program.

    build_graph    IMPORT, PREPARE, FUSE    needs the shapes of the feeds, but no device
    type_graph     TYPE                     needs the device, and the nodes to widen
    Plan           CUT, then A2 or CPU      makes a program of each run of device steps

`plan_model` runs all three. No stage changes the graph that it is given, so a later one can be run
again. An `Observer` sees the graph after each pass, and `PassChecker` is the one that runs the
checks which are named here.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from im2cube.common.arrays import Values
from im2cube.common.features import Feature
from im2cube.common.options import Options
from im2cube.execution.device import Device, Observer, unobserved
from im2cube.execution.fallback import refuse_host_steps, why_not
from im2cube.execution.plan import Plan
from im2cube.graph import Graph, Step
from im2cube.graph.build import import_nodes
from im2cube.graph.editor import Editor
from im2cube.graph.passes.absorb_transposes import absorb_transposes
from im2cube.graph.passes.assign_types import TypeRules, assign_types
from im2cube.graph.passes.decompose import decompose, keep_whole
from im2cube.graph.passes.defer_rest import defer_rest
from im2cube.graph.passes.find_activations import find_activations, find_mish, find_softplus
from im2cube.graph.passes.find_images import find_images
from im2cube.graph.passes.find_quantization import find_quantization
from im2cube.graph.passes.fold_quantizers import fold_quantizers, split_concats
from im2cube.graph.passes.fuse_formulas import fuse_formulas, fuse_int8_formulas, join_means
from im2cube.graph.passes.fuse_layers import fold_affines, fold_pads, fold_phases, fuse_epilogues
from im2cube.graph.passes.join_quantizers import fold_casts, join_pairs
from im2cube.graph.passes.simplify_moves import (
    drop_copies,
    drop_expands,
    find_rolls,
    find_shuffles,
    join_gathers,
)
from im2cube.graph.verify import (
    Check,
    decomposed_for_devices,
    no_double_reshapes,
    no_epilogues,
    no_gaps,
    no_gaps_at_edges,
    no_host_steps,
    no_quantized_steps,
    one_node_each,
    onnx_layout,
    scales_agree,
    typed,
    verify,
    weights_meet_shapes,
)
from im2cube.model import Model
from im2cube.reference import evaluate_node

_Visit: TypeAlias = Callable[[Editor, Step], None]


@dataclass(frozen=True, eq=False)
class Form:
    """What the guard asks of a plan, besides the session's options."""

    widened: Mapping[str, str] = field(default_factory=dict)  # nodes in fp32, each with the reason
    is_watched: bool = False  # as in `Graph`
    reach: float = 0.0  # as in `Graph`
    confines_nan: bool = False  # as in `Graph`; such a plan is all in fp32, and unfused
    avoids: Feature = Feature.NONE  # as in `Graph`


_UNGUARDED = Form()


@dataclass(frozen=True)
class Pass:
    """One named part of planning, with what it requires of the graph and what it ensures."""

    name: str
    run: Callable[..., Graph] | None = None  # None if a device runs it, or a stage's own function
    requires: Sequence[Check] = ()
    ensures: Sequence[Check] = ()
    fuses: bool = False  # `fuse=False` leaves it out
    edit: Callable[[Editor], None] | None = None  # in place of `run`, for one that merges steps


def _fusion(
    name: str,
    edit: Callable[[Editor], None],
    requires: Sequence[Check] = (),
    ensures: Sequence[Check] = (),
) -> Pass:
    """A pass that merges float steps in an editor."""
    return Pass(name, None, requires, ensures, fuses=True, edit=edit)


def _each(visit: _Visit) -> Callable[[Editor], None]:
    """An edit that looks at one step at a time, in running order."""

    def edit(editor: Editor) -> None:
        for step in editor:
            visit(editor, step)

    return edit


def _int8_fusion(name: str, visit: _Visit) -> Pass:
    """A fusion again, for the steps that quantizers kept apart, where the device can run it."""

    def run(graph: Graph, rules: TypeRules) -> Graph:
        if not any(step.is_quantized for step in graph.steps):
            return graph
        editor = Editor(graph, rules.accept)
        for step in editor:
            if step.is_quantized:
                visit(editor, step)
        return editor.finish()

    return Pass(name, run, requires=[typed], ensures=[typed], fuses=True)


# Finds shapes, folds constants and drops dead nodes. The device `numpy` needs no other pass.
IMPORT = Pass("import_nodes", ensures=[one_node_each, onnx_layout])

PREPARE = (
    Pass("defer_rest", defer_rest, requires=[one_node_each], ensures=[weights_meet_shapes]),
    Pass(
        "decompose",
        partial(decompose, evaluate=evaluate_node),
        requires=[one_node_each],
        ensures=[decomposed_for_devices],
    ),
    Pass(
        "find_quantization",
        partial(find_quantization, evaluate=evaluate_node),
        requires=[one_node_each, onnx_layout],
        ensures=[scales_agree],
    ),
)

FUSE = (
    # Patterns of ONNX nodes come first, while the nodes' attributes still describe the tensors.
    _fusion("find_rolls", _each(find_rolls), requires=[one_node_each, onnx_layout]),
    Pass("join_pairs", edit=_each(join_pairs), requires=[onnx_layout]),  # or the host runs them
    _fusion("find_shuffles", _each(find_shuffles), requires=[onnx_layout]),
    _fusion("join_means", _each(join_means), requires=[onnx_layout]),
    _fusion("drop_expands", _each(drop_expands), requires=[onnx_layout]),
    _fusion("find_activations", _each(find_activations), requires=[onnx_layout, no_epilogues]),
    _fusion("find_softplus", _each(find_softplus), requires=[onnx_layout]),
    _fusion("find_mish", _each(find_mish), requires=[no_epilogues]),
    _fusion("join_gathers", _each(join_gathers)),
    _fusion("find_images", _each(find_images), requires=[onnx_layout]),
    _fusion("absorb_transposes", absorb_transposes, requires=[onnx_layout, no_epilogues]),
    # Absorbed Transposes leave copies behind, and dropping those brings more gathers together.
    _fusion("drop_copies", _each(drop_copies), [no_epilogues], ensures=[no_double_reshapes]),
    _fusion("join_gathers_again", _each(join_gathers)),
    _fusion("fold_casts", _each(fold_casts), requires=[no_epilogues]),
    _fusion("fold_pads", _each(fold_pads), requires=[no_epilogues]),
    _fusion("fold_phases", _each(fold_phases), requires=[no_epilogues]),
    _fusion("fold_affines", _each(fold_affines), requires=[no_epilogues]),
    _fusion("fuse_epilogues", _each(fuse_epilogues), requires=[no_quantized_steps]),
    _fusion("fuse_formulas", fuse_formulas, requires=[no_quantized_steps]),
)

TYPE = (
    Pass("assign_types", assign_types, requires=[no_quantized_steps], ensures=[typed]),
    Pass("fold_quantizers", fold_quantizers, requires=[typed, scales_agree], ensures=[typed]),
    _int8_fusion("split_int8_concats", split_concats),
    _int8_fusion("fold_int8_pads", fold_pads),
    _int8_fusion("fuse_int8_residuals", fuse_epilogues),
    _int8_fusion("fuse_int8_formulas", fuse_int8_formulas),
)

# Separates the device's steps from the host's. Each run of them goes on as a graph of its own.
CUT = Pass("cut", ensures=[typed, no_host_steps])

# A device's `compile` runs its own passes, and tells the observer each name. A test holds it to
# these lists. From `lower` on they work on the program, and leave the graph as it is.
_ALIGN = Pass("align_channels", requires=[typed, no_gaps], ensures=[no_gaps_at_edges], fuses=True)
_LOWER = Pass("lower", requires=[typed, no_host_steps])

A2 = (
    # Cuts the batch, so that activations stay in L2.
    Pass("slice_batch", requires=[typed], fuses=True),
    # Gives transposes and slices to the strides of a product, and joins those that are left.
    Pass("absorb_moves", requires=[typed, no_gaps], ensures=[typed], fuses=True),
    _ALIGN,  # leaves gaps in the channels, so that Concat and Split move whole planes
    # Chooses for all steps at once: alone or in a block, Cube or Vector, and their tiles.
    # Then finds the tensors to watch for an overflow.
    Pass("schedule", requires=[typed], ensures=[typed]),
    _LOWER,  # makes each step's stages, and the changes of layout or type between steps
    Pass("order_steps", fuses=True),  # lets steps that are independent share a barrier
    Pass("place_barriers"),  # finds which cores each stage waits for
    Pass("plan_memory"),  # gives each buffer its place in the arena
    Pass("link"),  # packs the tilings, and chains the stages into launches
)

CPU = (
    _ALIGN,
    # Gives a conv's epilogue the scale and the shift after its activation.
    Pass("fuse_scales", requires=[typed], ensures=[typed], fuses=True),
    # Joins expand, depthwise and project into one step.
    Pass("find_blocks", requires=[typed], ensures=[typed], fuses=True),
    _LOWER,  # makes each step's tasks, and packs its weights
    Pass("interleave_bands", fuses=True),  # runs stages in bands of rows, which stay in L2
    Pass("plan_memory"),
)


def plan_model(
    model: Model,
    feeds: Values,
    outputs: Sequence[str],
    device: Device | None,
    options: Options,
    observer: Observer = unobserved,
    form: Form = _UNGUARDED,
) -> Plan:
    """The plan that computes these outputs from such feeds. With no device, it is the host's."""
    if device is None:
        return Plan(model, import_graph(model, feeds, outputs, observer), None)
    fuse = options.fuse and not form.confines_nan and Feature.FUSION not in form.avoids
    widened = form.widened
    graph = build_graph(model, feeds, outputs, fuse=fuse, observer=observer, device=device)
    if form.confines_nan:
        widened = dict.fromkeys(graph.op_types, "values that are not finite")
    graph = replace(graph, avoids=form.avoids)
    graph = type_graph(graph, device, options.keep_fp32, widened, fuse=fuse, observer=observer)
    graph = replace(
        graph, is_watched=form.is_watched, reach=form.reach, confines_nan=form.confines_nan
    )
    if options.strict:
        refuse_host_steps(graph, device)
    return Plan(model, graph, device, observer)


def import_graph(
    model: Model, feeds: Values, outputs: Sequence[str], observer: Observer = unobserved
) -> Graph:
    """The graph in which each step is one of the model's nodes, whole."""
    graph = import_nodes(model, feeds, outputs, evaluate_node)
    observer(IMPORT.name, graph)
    return graph


def build_graph(
    model: Model,
    feeds: Values,
    outputs: Sequence[str],
    *,
    fuse: bool,
    observer: Observer = unobserved,
    device: Device | None = None,
) -> Graph:
    """The steps that any device is offered, before they have types.

    With `fuse`, a node that this `device` runs whole is not decomposed.
    """
    graph = import_graph(model, feeds, outputs, observer)
    if fuse and device:
        graph = keep_whole(graph, device.supports)
    return run_passes(_chosen(PREPARE + FUSE, fuse), graph, observer=observer)


def type_graph(
    graph: Graph,
    device: Device,
    keep_fp32: Collection[str] = (),
    widened: Mapping[str, str] | None = None,
    *,
    fuse: bool = True,
    observer: Observer = unobserved,
) -> Graph:
    """The graph with the device's types, and in 8 bits wherever it has a kernel for that."""
    refusal = partial(why_not, device)
    rules = TypeRules(graph, device.precision, keep_fp32, device.types, refusal, widened)
    return run_passes(_chosen(TYPE, fuse), graph, rules, observer=observer)


def run_passes(
    passes: Iterable[Pass], graph: Graph, *arguments: object, observer: Observer = unobserved
) -> Graph:
    """The graph after these passes, each of which is also given the `arguments`."""
    editor = None  # of `graph`. Most passes find nothing to edit, and hand theirs on.
    for each in passes:
        if each.run:
            graph, editor = each.run(graph, *arguments), None
        else:
            assert each.edit, f"{each.name} is no function of a graph"
            editor = editor or Editor(graph)
            with np.errstate(all="ignore"):
                each.edit(editor)
            if editor.is_edited:
                graph, editor = editor.finish(), None
        observer(each.name, graph)
    return graph


def passes_for(device: str, *, fuse: bool) -> list[Pass]:
    """The passes that plan a model for the device of this name, in order."""
    if device == "numpy":
        return [IMPORT]
    return _chosen((IMPORT, *PREPARE, *FUSE, *TYPE, CUT, *(CPU if device == "cpu" else A2)), fuse)


def _chosen(passes: Iterable[Pass], fuse: bool) -> list[Pass]:
    return [each for each in passes if fuse or not each.fuses]


class PassChecker:
    """An `Observer` that verifies each pass's graph, and what the pass requires and ensures."""

    def __init__(self, passes: Iterable[Pass]) -> None:
        self._passes = {each.name: each for each in passes}
        self._before: Graph | None = None

    def __call__(self, name: str, graph: Graph) -> None:
        done = self._passes[name]
        if self._before:
            verify(self._before, *done.requires, where=f"before {name}")
        verify(graph, *done.ensures, where=f"after {name}")
        self._before = graph
