"""The models behind `d716e49.zip`, which holds what that commit of release 0.1.0 wrote for users.

Never write that file again with later code, and change nothing here: mend the code that reads it.
`COMMANDS` made it, in a folder that `prepare` had filled. Its results were then cut after three
images, as a kill leaves them, and `write_calibration` wrote a profile that sets every constant.
"""

from pathlib import Path

import numpy as np
import onnx.parser

from tests.evaluate import old_runs

# No quantizer follows the MaxPool, so its step gives an 8-bit tensor that im2cube names.
QUANTIZED = """
    <ir_version: 8, opset_import: ["" : 17]>
    quantized (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y)
    <float s = {0.05}, int8 z = {0}, int8[2, 2, 1, 1] w = {20, -7, 5, 30}> {
        [q] xq = QuantizeLinear(x, s, z)
        [dq] xf = DequantizeLinear(xq, s, z)
        [weights] wf = DequantizeLinear(w, s, z)
        [conv] sums = Conv(xf, wf)
        [q2] yq = QuantizeLinear(sums, s, z)
        [dq2] yf = DequantizeLinear(yq, s, z)
        [pool] pooled = MaxPool <kernel_shape = [1, 1]> (yf)
        [turn] turned = Transpose <perm = [0, 1, 3, 2]> (pooled)
        [conv2] more = Conv(turned, wf)
        [q3] mq = QuantizeLinear(more, s, z)
        [dq3] y = DequantizeLinear(mq, s, z)
    }
"""
WITH_A_HOST_STEP = """
    <ir_version: 8, opset_import: ["" : 17]>
    host (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) {
        [before] a = Relu(x)
        [host] b = Asinh(a)
        [after] y = Relu(b)
    }
"""
COMMANDS = (
    "eval model.onnx list.csv --device cpu --letterbox --no-fuse --results results.jsonl",
    "bench quantized.onnx --json quantized.json",
    "bench host.onnx --repeats 1 --json host.json",
    "validate quantized.onnx x.npy --dump dump",
    "compile model.onnx -o cropping --batches 1,2 --precision fp32 --no-fuse --mean 0 --std 1"
    " --crop 0.5 --uint8",
    "compile model.onnx -o letterboxing --device cpu --letterbox --bgr",
)


def prepare():
    """Write the models, the data set and an input to the current folder."""
    old_runs.prepare("defaults")
    for name, text in {"quantized": QUANTIZED, "host": WITH_A_HOST_STEP}.items():
        onnx.save(onnx.parser.parse_model(text), Path(f"{name}.onnx"))
    np.save("x.npy", np.linspace(-2, 2, 32, dtype=np.float32).reshape(1, 2, 4, 4))
