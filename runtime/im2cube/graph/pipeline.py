"""The fusion passes, in order. Most look at one step at a time, and merge it with neighbours."""

from collections.abc import Callable

import numpy as np

from im2cube.graph import Graph, Step
from im2cube.graph.editor import Rewriter
from im2cube.graph.passes.absorb_transposes import absorb_transposes
from im2cube.graph.passes.drop_copies import drop_copies
from im2cube.graph.passes.drop_expands import drop_expands
from im2cube.graph.passes.find_activations import find_activations, find_mish, find_softplus
from im2cube.graph.passes.find_images import find_images
from im2cube.graph.passes.find_rolls import find_rolls
from im2cube.graph.passes.find_shuffles import find_shuffles
from im2cube.graph.passes.fold_affines import fold_affines
from im2cube.graph.passes.fold_pads import fold_pads
from im2cube.graph.passes.fold_phases import fold_phases
from im2cube.graph.passes.fuse_epilogues import fuse_epilogues
from im2cube.graph.passes.fuse_formulas import fuse_formulas
from im2cube.graph.passes.join_gathers import join_gathers
from im2cube.graph.passes.join_means import join_means
from im2cube.model import Model


def fuse_graph(model: Model, graph: Graph) -> Graph:
    rewriter = Rewriter(model, graph)
    with np.errstate(all="ignore"):
        # Patterns of ONNX nodes come first, while each node is still a step in its own layout.
        _apply(rewriter, find_rolls, find_shuffles, join_means, drop_expands)
        _apply(rewriter, find_activations, find_softplus, find_mish)
        _apply(rewriter, join_gathers, find_images)
        absorb_transposes(rewriter)
        _apply(rewriter, drop_copies, join_gathers, fold_pads, fold_phases)
        _apply(rewriter, fold_affines, fuse_epilogues)
        fuse_formulas(rewriter)
    return rewriter.finish()


def _apply(rewriter: Rewriter, *passes: Callable[[Rewriter, Step], None]) -> None:
    for visit in passes:
        for step in rewriter:
            visit(rewriter, step)
