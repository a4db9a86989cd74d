"""Modelled speed of the A2's data-moving kernels, against a plain copy of as many bytes.

python -m scripts.measure.a2_operators [roll im2col edge transpose pool]

The copy reads and writes as much in all as the operator must. Times leave out the launch cost.
Exits with 1 if a target is missed.
"""

import argparse
import sys
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx

from im2cube import Session


class Case(NamedTuple):
    node: str  # in ONNX's text syntax
    dtype: str
    shape: tuple[int, ...]
    target: float = 0.0


def roll(dtype, shape, shifts, dims, target=0.8):
    attributes = f"shifts={shifts}" + (f", dims={dims}" if dims else "")
    return Case(f"im2cube.Roll<{attributes}>", dtype, shape, target)


def im2col(dtype, shape, kernel=3, pad=1, stride=1):
    attributes = f"kernel_size=[{kernel}], padding=[{pad}], stride=[{stride}]"
    return Case(f"im2cube.Im2col<{attributes}>", dtype, shape, 0.6 if stride == 1 else 0.0)


IMAGES = [(8, 32, 192, 192), (32, 96, 56, 56), (128, 384, 14, 14), (1, 3, 2000, 3000)]
TO_NCHW, TO_NHWC = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
CASES = {
    "roll": [
        roll("float16", (4099, 2053), [12345], []),
        roll("float32", (64, 257, 257), [5], [0]),
        roll("float32", (4099, 1025), [7], [1]),
        roll("float32", (4099, 1025), [-7], [1]),
        roll("uint8", (11003, 1531), [-3], [1]),
        roll("float16", (48, 64, 56, 56), [3], [3]),
        roll("uint8", (520000, 33), [5], [1]),
        roll("int64", (21001, 101), [-1], [1]),
        roll("float16", (48, 64, 56, 56), [3], [2]),
        roll("float16", (48, 64, 56, 56), [3, -3], [2, 3]),
        roll("uint8", (96, 64, 56, 56), [3, -3], [2, 3]),
        roll("float16", (32, 56, 56, 96), [-3, -3], [1, 2]),
        roll("float16", (180000, 7, 7), [3, 3], [1, 2], 0.4),
        roll("float32", (1400000, 3), [1], [1], 0.4),
        roll("uint8", (5600000, 3), [1], [1], 0.4),
        roll("uint8", (2000, 3000, 3), [7, 1], [1, 2], 0.4),
    ],
    "im2col": [
        *(im2col(dtype, shape) for shape in IMAGES for dtype in ("float16", "bool")),
        im2col("float32", (16, 96, 56, 56)),
        im2col("float16", (32, 96, 56, 56), kernel=2, pad=0),
        im2col("float16", (32, 96, 56, 56), kernel=5, pad=2),
        im2col("float16", (8, 32, 192, 192), stride=2),
    ],
    "edge": [
        Case("im2cube.Edge", "float32", (2517, 1023)),
        Case("im2cube.Edge", "float32", (2, 2517, 1023), 0.5),
        Case("im2cube.Edge", "float16", (4, 2517, 1023), 0.5),
        Case("im2cube.Edge", "float32", (2048, 4096), 0.5),
        Case("im2cube.Edge", "float32", (5400, 28, 28), 0.5),
    ],
    "transpose": [
        Case(TO_NCHW, "float32", (32, 224, 224, 3)),
        Case(TO_NHWC, "float32", (32, 3, 224, 224)),
        Case(TO_NCHW, "uint8", (128, 224, 224, 3)),
        Case(TO_NCHW, "int64", (12, 56, 56, 64)),
        Case(TO_NCHW, "float16", (48, 56, 56, 64)),
        Case(TO_NHWC, "float16", (48, 64, 56, 56)),
    ],
    "pool": [
        Case(
            "MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>",
            "float16",
            (16, 64, 112, 112),
        ),
        Case("AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>", "float16", (32, 256, 35, 35)),
    ],
}


def model_of(case):
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(case.dtype))
    x = onnx.helper.make_tensor_value_info("x", element, case.shape)
    y = onnx.helper.make_tensor_value_info("y", element, None)
    node = onnx.parser.parse_node(f"y = {case.node}(x)")
    opsets = [onnx.helper.make_opsetid("", 19), onnx.helper.make_opsetid("im2cube", 1)]
    return onnx.helper.make_model(
        onnx.helper.make_graph([node], "case", [x], [y]), opset_imports=opsets
    )


@cache
def modelled(case):
    """The operator's own step, and its microseconds."""
    feeds = {"x": np.zeros(case.shape, case.dtype)}
    with Session(model_of(case), device="sim", strict=True) as session:
        plan = session.plan(feeds)
        times = plan.profile(feeds, warmup=0, repeats=1, timeline=False).steps
        steps = zip(plan.steps, times, strict=True)
        return next((step, time.samples_us[0]) for step, time in steps if step.nodes)


def copy_us(traffic):
    """A roll by nothing is GM to UB to GM, in aligned bursts."""
    return modelled(roll("uint8", (traffic // 2,), [0], []))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("operators", nargs="*", default=list(CASES))
    passed = True
    print("modelled µs   copy µs   ratio  target")
    for case in (case for name in parser.parse_args().operators for case in CASES[name]):
        step, us = modelled(case)
        ratio = copy_us(step.bytes) / us
        is_met = ratio >= case.target
        if case.dtype == "bool":
            is_met &= us <= modelled(case._replace(dtype="float16"))[1]
        passed &= is_met
        verdict = "" if not case.target else f"{case.target} {'met' if is_met else 'MISSED'}"
        figures = f"{us:11.1f} {copy_us(step.bytes):9.1f} {ratio:7.2f}  {verdict:10}"
        print(f"{figures} {case.node} {case.dtype}{list(case.shape)}: {step.tiling}", flush=True)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
