"""The tables of docs/performance.md: modelled times on an Ascend910B2.

    python -m scripts.measure.a2_models [TABLE...]

The tables are models, plans, int8, assumptions, vendor and depthwise.
"""

import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from im2cube import Session, zoo
from im2cube.bench import bench
from im2cube.bench.specs import conv_model
from im2cube.graph.load import load_model
from im2cube.graph.ops.conv import Conv
from im2cube.inputs import seeded_feeds
from im2cube.inputs.shapes import with_shapes

MODELS = ("mobilenet-v1", "mobilenet-v2", "mobilenet-v3-large", "resnet-18", "resnet-50")
SHARED = Path(__file__).parents[3] / "shared"
# Quantized files in SHARED, each with its float form in SHARED/models if that has one.
QUANTIZED = {
    "models-int8/mobilenet-v1-0.75-qdq-s8": "mobilenet-v1-0.75",
    "models-int8/mobilenet-v2-qdq-s8": "mobilenet-v2",
    "models-int8/mobilenet-v2-qdq-u8": "mobilenet-v2",
    "models-int8/mobilenet-v2-qoperator": "mobilenet-v2",
    "models-int8/mobilenet-v2-tflite-qdq": "mobilenet-v2",
    "models-int8/mobilenet-v3-large-untrained-qdq-s8": "mobilenet-v3-large-untrained",
    "untuned/efficientnet-b0-untrained-qdq": "efficientnet-b0-untrained",
    "untuned/squeezenet-untrained-qdq": None,
    "untuned/densenet121-untrained-qdq": None,
}
# Names in the zoo, with seeded weights, and files in SHARED.
PLANS = (
    "mobilenet-v2",
    "mobilenet-v3-large",
    "mobilenet-v3-small",
    "models/efficientnet-b0-untrained.onnx",
    "networks/yolov8n-untrained.onnx",
    "networks/mobilevit-xxs-untrained.onnx",
    "resnet-50",
    "models-int8/mobilenet-v2-qdq-s8.onnx",
)
AWKWARD_CONVS = (
    "n=256,c=512,h=2,o=512,k=3,pad=1",
    "n=8,c=512,h=1000,w=1,k=31x1,pad=same,groups=512",
    "n=8,c=512,h=1,w=1000,k=1x31,pad=same,groups=512",
)
# The vendor's measurements. Cube busy in percent, from pto-isa's conv2d_forward on an A3:
PTO_CONVS = {
    "n=4,c=128,h=8,w=48,o=1536,k=3,pad=1": 52.9,
    "n=4,c=512,h=16,w=96,o=6144,k=3,pad=1": 90.8,
    "n=4,c=640,h=15,w=128,o=7680,k=3,pad=1": 91.3,
}
# Microseconds through PyTorch on a 910B2, from cann-bench:
LIBRARY_CONVS = {
    ("n=8,c=512,h=64,k=3,stride=2,pad=1,groups=512", "fp16"): 158.85,
    ("n=2,c=256,h=128,k=5,pad=2,groups=256", "bf16"): 195.68,
    ("n=2,c=255,h=127,k=3,dilation=3,pad=1,groups=255", "bf16"): 138.15,
    ("n=8,c=512,h=64,k=3,stride=2,pad=1", "fp16"): 275.45,
    ("n=2,c=256,h=128,k=5,pad=2", "bf16"): 426.35,
    ("n=2,c=2048,h=16,k=1", "bf16"): 92.8,
    ("n=4,c=128,h=64,k=3,pad=1", "fp32"): 83.7,
}


def at_batch(name, batch):
    return with_shapes(load_model(zoo.resolve(name, untrained=True)), {}, batch)


def modelled(model, **options):
    return bench(model, device="sim", **{"depthwise": "auto", **options})


def row(*cells):
    texts = (f"{cell:,.1f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def head(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def models():
    head("Model", "Batch", "Modelled µs", "Images/s", "Floor µs", "All-Cube µs", "One buffer µs")
    for name in MODELS:
        for batch in (1, 32):
            model = at_batch(name, batch)
            best = modelled(model)
            others = modelled(model, depthwise="cube"), modelled(model, buffers=1)
            rate = f"{best.workload.batch / best.latency_us * 1e6:,.0f}"
            row(name, batch, best.latency_us, rate, best.floor_us, *(b.latency_us for b in others))


def plans():
    """With the default options. A conv's time is its own, with no barrier or change of layout."""
    head("Model", "Batch 1, modelled µs", "Batch 32, modelled µs")
    sources = {"mobilenet-v2, pretrained": zoo.resolve("mobilenet-v2")} | {
        Path(name).stem: SHARED / name if "/" in name else zoo.resolve(name, untrained=True)
        for name in PLANS
    }
    for name, source in sources.items():
        model = load_model(source)
        row(name, *(bench(with_shapes(model, {}, n), device="sim").latency_us for n in (1, 32)))
    head("Conv", "Modelled µs", "Times its floor")
    for spec in AWKWARD_CONVS:
        layers = bench(conv_model(spec), device="sim", fuse=False).layers
        conv = max(layers, key=lambda each: each.step.macs)
        row(f"`{spec}`", conv.us, conv.us / conv.floor_us)


def without_quantizers(path):
    """A QDQ model's float form. A ReLU takes the place of a pair that saturates at 0 for one."""
    model = onnx.load(path)
    nodes, constants = model.graph.node, {each.name: each for each in model.graph.initializer}
    writers = {node.output[0]: node.op_type for node in nodes}
    for node in nodes:
        if node.op_type.endswith("uantizeLinear") and node.input[0] not in constants:
            zero_point = onnx.numpy_helper.to_array(constants[node.input[2]])
            is_lowest = zero_point == np.iinfo(zero_point.dtype).min
            clips = is_lowest and writers.get(node.input[0]) in ("Conv", "BatchNormalization")
            node.op_type = "Relu" if clips else "Identity"
            del node.input[1:], node.attribute[:]
    return model


def int8():
    @cache
    def microseconds(path, batch, in_float=False):
        model = load_model(without_quantizers(path) if in_float else path)
        return bench(with_shapes(model, {}, batch), device="sim").latency_us

    head("Modelled µs", "Batch 1, int8", "fp16", "Ratio", "Batch 32, int8", "fp16", "Ratio")
    for name, original in QUANTIZED.items():
        path, cells = SHARED / f"{name}.onnx", []
        plain = SHARED / f"models/{original}.onnx" if original else path
        for batch in (1, 32):
            ours, theirs = microseconds(path, batch), microseconds(plain, batch, not original)
            cells += ours, theirs, f"{ours / theirs:.2f}"
        row(path.stem, *cells)


def assumptions():
    changes = [{}, {"launch_us": 1.5}, {"launch_us": 20}, {"barrier_us": 0.5}, {"barrier_us": 5}]
    titles = (f"{name}={us}" for change in changes for name, us in change.items())
    head("MobileNetV2, modelled µs", "Defaults", *titles)
    for batch, fuse in ((1, True), (1, False), (32, True)):
        model = at_batch("mobilenet-v2", batch)
        times = (modelled(model, fuse=fuse, **change).latency_us for change in changes)
        row(f"batch {batch}, fuse={fuse}", *times)


def vendor():
    head("Conv", "Cube busy %, modelled", "Vendor's, measured")
    for spec, busy in PTO_CONVS.items():
        layer = max(modelled(conv_model(spec), fuse=False).layers, key=lambda each: each.step.macs)
        row(f"`{spec}`", 100 * layer.pipes["mac"], busy)
    head("Conv", "Type", "Modelled µs", "Vendor's, measured µs")
    for (spec, precision), us in LIBRARY_CONVS.items():
        ours = modelled(conv_model(spec), precision=precision).latency_us
        row(f"`{spec}`", precision, ours, str(us))


def depthwise_layers():
    """The reference case, then each depthwise conv of MobileNetV2."""
    session = Session(at_batch("mobilenet-v2", 1), "numpy")
    graph = session.plan(seeded_feeds(session.model)).graph
    yield 128, 224, 1
    for step in graph.steps:
        if isinstance(step.op, Conv) and step.op.groups > 1:
            yield step.op.groups, graph.tensors[step.inputs[0]].shape[2], step.op.window.strides[0]


def depthwise():
    """Every other distinct layer, which is enough to see the trend."""
    head("3×3 depthwise, modelled µs", "Cube", "Vector", "Cube, batch 32", "Vector, batch 32")
    for channels, size, stride in list(dict.fromkeys(depthwise_layers()))[::2]:
        spec = f"c={channels},h={size},k=3,pad=1,stride={stride},groups={channels}"
        runs = (
            modelled(conv_model(f"n={batch},{spec}"), depthwise=unit, fuse=False)
            for batch in ((1, 32) if size < 224 else (1,))
            for unit in ("cube", "vector")
        )
        times = [max(run.layers, key=lambda each: each.step.macs).us for run in runs]
        row(f"{channels}×{size}×{size}, stride {stride}", *times, *[""] * (4 - len(times)))


TABLES = {table.__name__: table for table in (models, plans, int8, assumptions, vendor, depthwise)}

if __name__ == "__main__":
    warnings.simplefilter("error")  # a host step would spoil a modelled time
    for name in sys.argv[1:] or TABLES:
        TABLES[name]()
