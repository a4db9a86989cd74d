"""Plant five kinds of fault in each conv of a model in turn, and count what `validate` names.

    python scripts/plant_faults.py ../shared/models/mobilenet-v2.onnx --device sim

To save time, each fault runs in a part of the model: its block and the conv after it, fed with the
block's real input. `--whole` runs the whole model each time.
"""

import argparse
import copy
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.utils import Extractor

from im2cube.graph.load import load_model
from im2cube.reference import Reference
from im2cube.validate import validate

ACTIVATIONS = ("Clip", "Relu")
OUTCOMES = ("named", "no effect", "missed", "misplaced")


@dataclass
class Target:
    """The conv that gets a fault, with its correct model and that model's feeds."""

    model: onnx.ModelProto
    feeds: dict
    conv: str

    def node(self, model):
        return next(node for node in model.graph.node if node.name == self.conv)

    def value(self, model, name):
        return Reference(load_model(model)).run(self.feeds, [name], np.float64)[name]

    @cached_property
    def result(self):
        """The conv's correct output, after its activation if it has one."""
        output = self.node(self.model).output[0]
        readers = (node for node in self.model.graph.node if output in node.input)
        clips = (node.output[0] for node in readers if node.op_type in ACTIVATIONS)
        return self.value(self.model, next(clips, output))

    def edited(self, edits):
        """A copy of the model. `edits` maps the index of a conv input to a function of it."""
        model = copy.deepcopy(self.model)
        tensors = {tensor.name: tensor for tensor in model.graph.initializer}
        for index, edit in edits.items():
            tensor = tensors[self.node(model).input[index]]
            value = edit(numpy_helper.to_array(tensor).copy())
            tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))
        return model


def zeroed_channel(target, generator):
    channel = generator.choice(np.flatnonzero(target.result.any(axis=(0, 2, 3))))

    def zero(value):
        value[channel] = 0
        return value

    return target.edited({1: zero, 2: zero})


def wrong_corner(target, generator):
    """One live element of the last pixel is zeroed, by a Mul after the conv."""
    mask = np.ones(target.result.shape, np.float32)
    mask[0, generator.choice(np.flatnonzero(target.result[0, :, -1, -1])), -1, -1] = 0
    model = target.edited({})
    conv = target.node(model)
    output, conv.output[0] = conv.output[0], "before the fault"
    model.graph.initializer.append(numpy_helper.from_array(mask, "mask"))
    fault = helper.make_node("Mul", [conv.output[0], "mask"], [output], "fault")
    model.graph.node.insert(list(model.graph.node).index(conv) + 1, fault)
    return model


def wrong_padding(target, generator):
    model = target.edited({})
    for attribute in target.node(model).attribute:
        if attribute.name == "pads":
            top, left, bottom, right = attribute.ints
            attribute.ints[:] = top + bottom, left + right, 0, 0
    return model


def transposed_taps(target, generator):
    return target.edited({1: lambda weight: weight.swapaxes(2, 3)})


def dropped_bias(target, generator):
    return target.edited({2: np.zeros_like})


FAULTS = (zeroed_channel, wrong_corner, wrong_padding, transposed_taps, dropped_bias)


def targets(path, whole=False):
    """A target for each conv. The model's input comes from the .npz file beside it."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    nodes, name = list(model.graph.node), model.graph.input[0].name
    feeds = {name: np.load(path.with_suffix(".npz"))[name].astype(np.float32)}
    convs = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
    starts = _block_starts(nodes, convs)
    inputs = Reference(load_model(model)).run(feeds, [nodes[at].input[0] for at in starts])
    extractor = Extractor(model)
    part = cache(lambda first, last: extractor.extract_model([first], [last]))
    for index in convs:
        if whole:
            yield Target(model, feeds, nodes[index].name)
            continue
        first = nodes[max(at for at in starts if at <= index)].input[0]
        last = nodes[min((at for at in starts if at > index), default=-1)].output[0]
        yield Target(part(first, last), {first: inputs[first]}, nodes[index].name)


def _block_starts(nodes, convs):
    """The convs that follow no activation. No fusion or shortcut spans a cut before one."""
    return [at for at in convs if at == 0 or nodes[at - 1].op_type not in ACTIVATIONS]


def try_fault(target, fault, **options):
    """The outcome, and the fault's largest change to its step's output, over the largest value."""
    faulty = fault(target, np.random.default_rng(list(target.conv.encode())))
    if faulty == target.model:
        return "no effect", 0.0
    # A further node would change the plan under test, so that fault goes to the reference's side.
    model, golden = (target.model, faulty) if fault is wrong_corner else (faulty, target.model)
    result = validate(model, target.feeds, golden=golden, **options)
    [check] = [check for check in result.steps if target.conv in check.step.nodes]
    correct, wrong = (target.value(each, check.step.outputs[0]) for each in (target.model, faulty))
    change = np.abs(wrong - correct).max() / np.abs(correct).max()
    if result.passed:
        return "missed" if change else "no effect", change
    exact = result.failures == [check] and result.first_bad == target.conv
    return "named" if exact else "misplaced", change


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="sim")
    parser.add_argument("--precision")
    parser.add_argument("--whole", action="store_true")
    args = parser.parse_args()
    counts, smallest = defaultdict(Counter), np.inf
    for target in targets(args.model, args.whole):
        for fault in FAULTS:
            outcome, change = try_fault(target, fault, device=args.device, precision=args.precision)
            counts[fault.__name__][outcome] += 1
            if outcome == "named":
                smallest = min(smallest, change or np.inf)
            elif outcome != "no effect":
                print(f"{outcome}: {fault.__name__} in {target.conv}, a change of {change:.1e}")
    print(f"{'':16}" + "".join(f"{outcome:>11}" for outcome in OUTCOMES))
    for name, count in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
        print(f"{name:16}" + "".join(f"{count[outcome]:11}" for outcome in OUTCOMES))
    print(f"The smallest change named: {smallest:.1e} of its step's largest output.")


if __name__ == "__main__":
    main()
