"""Opening what a caller names as a model, and settling its options.

Only this package and `deploy`, which writes them, know what a compiled folder holds.
"""

from im2cube.opening.folder import (
    compiled_shapes,
    model_to_plan,
    preferred_batch,
    why_not_any_batch,
    with_open_batch,
)
from im2cube.opening.planner import FolderPlanner
from im2cube.opening.sources import (
    ModelSource,
    model_files,
    onnx_source,
    open_model,
    options_for,
    resolve,
)

__all__ = [
    "FolderPlanner",
    "ModelSource",
    "compiled_shapes",
    "model_files",
    "model_to_plan",
    "onnx_source",
    "open_model",
    "options_for",
    "preferred_batch",
    "resolve",
    "why_not_any_batch",
    "with_open_batch",
]
