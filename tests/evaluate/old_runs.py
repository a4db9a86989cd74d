"""The runs behind `results-0.1.0/`, whose files release 0.1.0 (commit f36c01e) wrote.

Each file was cut after KEPT images, as a kill leaves it. Never write them again with later code,
and change nothing here: the model's values and each photo's size and time are in the digest.
"""

import os
from pathlib import Path

import onnx.parser

KEPT = 3
FLAGS = {
    "defaults": "--device cpu",
    "every-option": "--device sim --against cpu --precision bf16 --soc Ascend910B4 --buffers 1"
    " --depthwise vector --no-fuse --im2col explicit --keep-fp32 match --launch-us 3"
    " --barrier-us 1.5 --mean 0.5 --std 0.2,0.25,0.3 --stretch --bgr",
}
# Its nodes are out of order, and have attributes of each plain kind.
MODEL = """
    <ir_version: 8, opset_import: ["" : 17]>
    colours (float[N, 3, 4, 4] x) => (float[N, 3] y)
    <float[3, 3, 1, 1] w = {1, 0, 0, 0, 0.5, 0, 0, 0, 0.25}> {
        leaky = LeakyRelu <alpha = 0.1> (matched)
        [match] matched = Conv <auto_pad = "VALID", strides = [1, 1]> (x, w)
        squashed = Tanh(leaky)
        packed = SpaceToDepth <blocksize = 2> (squashed)
        unpacked = DepthToSpace <blocksize = 2> (packed)
        mean = GlobalAveragePool(unpacked)
        flat = Flatten <axis = 1> (mean)
        shape = Constant <value = int64[1] {3}> ()
        ones = ConstantOfShape <value = float[1] {1}> (shape)
        y = Mul(flat, ones)
    }
"""
PHOTOS = {  # the colour and the class of each
    "red.ppm": ((255, 0, 0), 0),
    "grün.ppm": ((0, 255, 0), 1),
    "it's blue.ppm": ((0, 0, 255), 2),
    "misfiled.ppm": ((0, 255, 0), 0),
    "green.ppm": ((9, 200, 9), 1),
}


def prepare(run):
    """Write the model and the data set to the current folder, and return the command."""
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    for name, (colour, _) in PHOTOS.items():
        Path(name).write_bytes(b"P6 4 4 255\n" + bytes(colour) * 16)  # no encoder sets its size
        os.utime(name, (1_700_000_000, 1_700_000_000))
    lines = [f"{name},{label}\n" for name, (_, label) in PHOTOS.items()]
    Path("list.csv").write_text("".join([*lines, "absent.ppm,0\n"]), encoding="utf-8")
    return ["eval", "model.onnx", "list.csv", *FLAGS[run].split()]
