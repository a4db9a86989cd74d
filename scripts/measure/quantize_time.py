"""The CPU time of `quantize`, and of its report's times, on residual networks of several depths.

python -m scripts.measure.quantize_time 100 1000
"""

import argparse
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from im2cube.quantize import quantize

SHAPE = (1, 16, 16, 16)
INPUTS = 16


def network(convs, rng):
    """Pairs of 3×3 convs, each pair with a Relu inside and a residual add after it."""
    nodes, weights, x = [], [], "x"
    for at in range(convs // 2):
        for name, gain in ((f"a{at}", 1), (f"b{at}", convs**-0.5)):
            values = rng.standard_normal((SHAPE[1], SHAPE[1], 3, 3), np.float32)
            weights.append(numpy_helper.from_array(values * gain / values[0].size ** 0.5, name))
        nodes += [
            helper.make_node("Conv", [x, f"a{at}"], [f"wide{at}"], pads=[1] * 4),
            helper.make_node("Relu", [f"wide{at}"], [f"relu{at}"]),
            helper.make_node("Conv", [f"relu{at}", f"b{at}"], [f"branch{at}"], pads=[1] * 4),
            helper.make_node("Add", [f"branch{at}", x], [x := f"sum{at}"]),
        ]
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE)] for name in ("x", x))
    graph = helper.make_graph(nodes, "residual", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("convs", type=int, nargs="+")
    parser.add_argument("--max-error", type=float, default=float("inf"))
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(SHAPE, np.float32) for _ in range(INPUTS)]
    for convs in args.convs:
        model, start = network(convs, rng), time.process_time()
        result = quantize(model, inputs, max_error=args.max_error)
        done = time.process_time()
        assert result.times
        print(
            f"{convs} convs: {done - start:.1f} s, and {time.process_time() - done:.1f} s for the"
            f" times; the error is {result.error:.3f}, with {len(result.kept_float)} in float."
        )


if __name__ == "__main__":
    main()
