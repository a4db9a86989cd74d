"""Check whole networks on cpu and sim, and print their tables in docs/performance.md.

python -m scripts.check.networks ../shared/networks/*.onnx

Each must match the outputs in the .npz file beside it, validate, and be one launch with no host
step. A network that ends in NonMaxSuppression is timed up to its first host step. Last comes
MobileNetV2, which must be no slower from uint8 pixels than from floats.
"""

import argparse
import sys
import warnings
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx

from im2cube import Session, zoo
from im2cube.bench import bench
from im2cube.errors import HostFallbackWarning
from im2cube.graph.load import load_model
from im2cube.inputs.shapes import with_shapes
from im2cube.validate import validate
from scripts.measure.interleave import interleave

WITH_HOST_TAIL = "ssdlite-nms-untrained"
_FP16_TOLERANCES = dict.fromkeys(("fastestdet", "openseeface-detection", "yolox-nano"), 3e-2)

FROM_BGR_PIXELS = """(uint8[n, 224, 224, 3] pixels) => (float[n, 3, 224, 224] {image})
<int64[3] swap = {{2, 1, 0}}, float[3, 1, 1] mean = {{124, 116, 104}}, float spread = {{58}}> {{
    floats = Cast<to=1>(pixels)
    planes = Transpose<perm=[0, 3, 1, 2]>(floats)
    rgb = Gather<axis=1>(planes, swap)
    centred = Sub(rgb, mean)
    {image} = Div(centred, spread)
}}"""


def recorded(path, session):
    """The feeds, and the outputs that were recorded for them."""
    with np.load(path.with_suffix(".npz")) as saved:
        feeds = {value.name: saved[value.name] for value in session.get_inputs()}
        return feeds, [saved[value.name] for value in session.get_outputs()]


def tolerance(name, device):
    return _FP16_TOLERANCES.get(name, 1e-2) if device == "sim" else 1e-4


def error(name, outputs, expected):
    """The largest relative L2 error. For labels, it is the share that differ."""
    pairs = list(zip(outputs, expected, strict=True))
    assert all((one.shape, one.dtype) == (other.shape, other.dtype) for one, other in pairs)
    if name == WITH_HOST_TAIL:  # its scores nearly tie, so its boxes may come in any order
        pairs = [(np.sort(a), np.sort(b)) for a, b in pairs if a.ndim == 1 and a.dtype.kind == "f"]
    return max(_relative_l2(a, b) if a.dtype.kind == "f" else np.mean(a != b) for a, b in pairs)


def _relative_l2(actual, expected):
    return np.linalg.norm(actual.astype(np.float64) - expected) / np.linalg.norm(expected)


def open_network(path, device):
    return Session(path, device, strict=path.stem != WITH_HOST_TAIL)


def check(path, device, faults):
    """The error against the recorded outputs."""
    with open_network(path, device) as session:
        feeds, expected = recorded(path, session)
        found = error(path.stem, session.run(None, feeds), expected)
        if not found < tolerance(path.stem, device):
            faults.append(f"{path.stem} on {device} is off by {found:.1e}")
        if not (result := validate(session, feeds)).passed:
            faults.append(f"{path.stem} on {device} does not validate, at {result.first_bad}")
    return f"{found:.0e}"


def modelled(path, faults):
    """The device's time, and the share of the steps with multiply-adds."""
    with open_network(path, "sim") as session:
        feeds, _ = recorded(path, session)
        plan = session.plan(feeds)
        times = plan.profile(feeds, warmup=0, repeats=1, timeline=False).steps
    steps = [*takewhile(lambda pair: pair[0].unit != "host", zip(plan.steps, times, strict=True))]
    if (launches := sum(time.launches for _, time in steps)) != 1:
        faults.append(f"{path.stem} takes {launches} launches")
    total = sum(time.samples_us[0] + time.launch_us for _, time in steps)
    multiplying = sum(time.samples_us[0] for step, time in steps if step.macs)
    return f"{total:,.0f}", f"{multiplying / total:.0%}"


def from_pixels(model):
    """The model behind the nodes that prepare a decoded photo for it."""
    before = onnx.parser.parse_graph("g " + FROM_BGR_PIXELS.format(image=model.graph.input[0].name))
    graph = onnx.helper.make_graph(
        [*before.node, *model.graph.node],
        model.graph.name,
        before.input,
        model.graph.output,
        [*before.initializer, *model.graph.initializer],
    )
    return onnx.helper.make_model(graph, opset_imports=model.opset_import)


def compare_inputs(faults):
    print("\n| MobileNetV2, modelled µs | From fp32 NCHW | From uint8 NHWC, BGR |\n|---|--:|--:|")
    model = zoo.resolve("mobilenet-v2", untrained=True)
    for batch in (1, 32):
        floats, pixels = times = [
            bench(with_shapes(load_model(each), {}, batch), device="sim", strict=True).latency_us
            for each in (model, from_pixels(model))
        ]
        row(f"Batch {batch}", *(f"{us:,.1f}" for us in times))
        if pixels > floats:
            faults.append(f"uint8 input is slower at batch {batch}")


def against_onnxruntime(path):
    import onnxruntime  # only this needs the `peers` extra

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with Session(path, "cpu", threads=1) as ours:
        feeds, _ = recorded(path, ours)
        sessions = {"im2cube": ours, "onnxruntime": onnxruntime.InferenceSession(path, options)}
        times = interleave({name: partial(s.run, None, feeds) for name, s in sessions.items()}, 5)
    print(f"{path.stem}, one thread:", ", ".join(f"{n} {times.ms(n):.1f} ms" for n in sessions))


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--times-only", action="store_true", help="do not run or validate them")
    parser.add_argument("--peer", action="store_true", help="only time cpu against onnxruntime")
    args = parser.parse_args()
    warnings.simplefilter("ignore", HostFallbackWarning)
    if args.peer:
        for path in args.models:
            against_onnxruntime(path)
        return
    devices, faults = () if args.times_only else ("cpu", "sim"), []
    row("Network", "Modelled µs", "In multiply-adds", *(f"Error on `{each}`" for each in devices))
    print("|---" + "|--:" * (2 + len(devices)) + "|")
    for path in args.models:
        errors = [check(path, device, faults) for device in devices]
        row(f"`{path.stem}`", *modelled(path, faults), *errors)
    compare_inputs(faults)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
