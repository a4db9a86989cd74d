"""Plant four kinds of fault in each conv of a QDQ model in turn, and count what `validate` names.

    python scripts/plant_int8_faults.py ../shared/models-int8/mobilenet-v2-qdq-s8.onnx --device cpu

To save time, each fault runs in a part of the model: the conv and two more on each side, or more
where a shortcut spans them, fed with that part's real input.
"""

import argparse
import copy
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.utils import Extractor

from im2cube.graph.load import load_model
from im2cube.reference import Reference
from im2cube.validate import validate

OUTCOMES = ("named", "no effect", "missed", "misplaced")


@dataclass
class Target:
    """The conv that gets a fault, with its model and that model's feeds."""

    model: onnx.ModelProto
    feeds: dict
    conv: str

    def copy(self):
        return Target(copy.deepcopy(self.model), self.feeds, self.conv)

    @property
    def node(self):
        return next(node for node in self.model.graph.node if node.name == self.conv)

    def dequantizer(self, index):
        return next(n for n in self.model.graph.node if self.node.input[index] in n.output)

    @property
    def quantizer(self):
        node = self.node
        while node.op_type != "QuantizeLinear":
            node = next(each for each in self.model.graph.node if node.output[0] in each.input)
        return node

    def tensor(self, name):
        return next(tensor for tensor in self.model.graph.initializer if tensor.name == name)

    def edit(self, name, change):
        tensor = self.tensor(name)
        value = numpy_helper.to_array(tensor)
        changed = np.asarray(change(value.copy()), value.dtype)
        tensor.CopyFrom(numpy_helper.from_array(changed, name))

    def result(self):
        """The conv's integers."""
        name = self.quantizer.output[0]
        return Reference(load_model(self.model)).run(self.feeds, [name])[name].astype(np.int16)


def zero_point_off_by_one(target):
    target.edit(target.quantizer.input[2], lambda value: value + 1 if value < 127 else value - 1)


def padding_with_0(target):
    """The integers are padded by a node of their own, and the conv pads nothing."""
    pads = next((each.ints for each in target.node.attribute if each.name == "pads"), ())
    if not any(pads):
        return
    widths = np.array([0, 0, *pads[:2], 0, 0, *pads[2:]])
    integers, *parameters = target.dequantizer(0).input
    pads[:], target.node.input[0] = [0] * 4, "padded floats"
    graph, at = target.model.graph, list(target.model.graph.node).index(target.node)
    graph.initializer.append(numpy_helper.from_array(widths, "widths"))
    graph.node.insert(
        at, helper.make_node("DequantizeLinear", ["padded", *parameters], ["padded floats"])
    )
    graph.node.insert(at, helper.make_node("Pad", [integers, "widths"], ["padded"]))


def one_channels_scale(target):
    """That of the channel that varies most, by 10%."""
    channel = target.result().std(axis=(0, 2, 3)).argmax()
    count, weights = target.result().shape[1], target.dequantizer(1)
    for name in weights.input[1:]:
        target.edit(name, lambda value: np.broadcast_to(value, count))
    del weights.attribute[:]
    weights.attribute.append(helper.make_attribute("axis", 0))
    target.edit(
        weights.input[1], lambda scales: scales * np.where(np.arange(count) == channel, 1.1, 1)
    )


def dropped_bias(target):
    target.edit(target.dequantizer(2).input[0], np.zeros_like)


FAULTS = (zero_point_off_by_one, padding_with_0, one_channels_scale, dropped_bias)


def targets(model, feeds):
    """A target for each conv."""
    model = onnx.shape_inference.infer_shapes(model)
    loaded, extractor = load_model(model), Extractor(model)
    nodes = [node for node in loaded.nodes if node.inputs[0] not in loaded.initializers]
    last_read = {name: at for at, node in enumerate(nodes) for name in node.reads}
    cuts, reach = [], 0  # the quantizers that nothing before them is read past
    for at, node in enumerate(nodes):
        if node.op_type == "QuantizeLinear" and reach <= at:
            cuts.append(at)
        reach = max(reach, last_read.get(node.outputs[0], 0))
    values = Reference(loaded).run(feeds, [nodes[at].outputs[0] for at in cuts])
    found = []
    for at, node in enumerate(nodes):
        if node.op_type == "Conv":
            before, after = [c for c in cuts if c < at][-3:], [c for c in cuts if c > at][:3]
            first, last = (nodes[cut].outputs[0] for cut in (before[0], after[-1]))
            part = extractor.extract_model([first], [last])
            found.append(Target(part, {first: values[first]}, node.name))
    return found


def try_fault(target, fault, **options):
    """Named means that the first bad node is the conv, or where it runs in float its quantizer."""
    fault(faulty := target.copy())
    if np.array_equal(faulty.result(), target.result()):
        return "no effect"
    # A further node would change the plan under test, so that fault goes to the reference's side.
    ours, golden = (target, faulty) if fault is padding_with_0 else (faulty, target)
    result = validate(ours.model, target.feeds, golden=golden.model, **options)
    if result.passed:
        return "missed"
    return "named" if result.first_bad in (target.conv, target.quantizer.name) else "misplaced"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="sim")
    parser.add_argument("--every", type=int, default=1, help="take only every so many convs")
    args = parser.parse_args()
    model, counts = onnx.load(args.model), defaultdict(Counter)
    name = model.graph.input[0].name
    feeds = {name: np.load(args.model.with_suffix(".npz"))[name].astype(np.float32)}
    for target in targets(model, feeds)[:: args.every]:
        for fault in FAULTS:
            outcome = try_fault(target, fault, device=args.device)
            counts[fault.__name__][outcome] += 1
            if outcome in ("missed", "misplaced"):
                print(f"{outcome}: {fault.__name__} in {target.conv}")
    print(f"{'':22}" + "".join(f"{outcome:>11}" for outcome in OUTCOMES))
    for name, count in counts.items():
        print(f"{name:22}" + "".join(f"{count[outcome]:11}" for outcome in OUTCOMES))


if __name__ == "__main__":
    main()
