"""A conv that gets a fault, and what `validate` makes of that fault."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import onnx
from onnx import numpy_helper

from im2cube.graph.load import load_model
from im2cube.reference import Reference
from im2cube.validate import validate

OUTCOMES = ("named", "no effect", "missed", "misplaced")


@dataclass
class Target:
    """A conv, with its model and that model's feeds. A fault is a function that edits one.

    A subclass gives the conv's `result`, and says whether it `is_named_by` a validation.
    """

    model: onnx.ModelProto
    feeds: dict
    conv: str

    @property
    def node(self):
        return next(node for node in self.model.graph.node if node.name == self.conv)

    def value(self, name, dtype=None):
        return Reference(load_model(self.model)).run(self.feeds, [name], dtype)[name]

    def is_masked(self, faulty, validation):
        """Whether a fault that changes the conv's result may go unnoticed."""
        return False

    def edit(self, name, change):
        """Replaces an initializer with a function of it."""
        tensor = next(tensor for tensor in self.model.graph.initializer if tensor.name == name)
        value = numpy_helper.to_array(tensor)
        changed = np.asarray(change(value.copy()), value.dtype)
        tensor.CopyFrom(numpy_helper.from_array(changed, name))


def try_fault(target, fault, **options):
    """The outcome, and the fault's largest change to the conv's result, over its largest value."""
    faulty = replace(target, model=copy.deepcopy(target.model))
    fault(faulty)
    correct = target.result()
    change = np.abs(faulty.result() - correct).max() / np.abs(correct).max()
    if not change:
        return "no effect", 0.0
    # A further node would change the plan under test, so such a fault goes to the reference's side.
    adds_nodes = len(faulty.model.graph.node) > len(target.model.graph.node)
    ours, golden = (target, faulty) if adds_nodes else (faulty, target)
    validation = validate(ours.model, target.feeds, golden=golden.model, **options)
    if validation.passed:
        return "no effect" if target.is_masked(faulty, validation) else "missed", change
    return "named" if target.is_named_by(validation) else "misplaced", change
