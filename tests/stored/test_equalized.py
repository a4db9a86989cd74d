"""The metadata `im2cube.equalization`, as release 0.2.0 writes it, still undoes its factors.

`quantize` made the model in `equalized.txt` of `FLOAT`. Never write it again with later code.
"""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from im2cube.errors import ModelError
from im2cube.validate import validate

FLOAT = """
    <ir_version: 8, opset_import: ["" : 17]>
    uneven (float[1, 2, 4, 4] x) => (float[1, 1, 4, 4] y)
    <float[3, 2, 1, 1] w = {8, 3, 0.1, -0.2, 0.2, 0.1}, float[1, 3, 1, 1] v = {0.1, 6, 7}> {
        [first] sums = Conv(x, w)
        [curve] hidden = HardSwish(sums)
        [second] y = Conv(hidden, v)
    }
"""
FEEDS = {"x": np.sin(np.arange(32, dtype=np.float32)).reshape(1, 2, 4, 4)}


def costs(edit=lambda text: text):
    model = onnx.parser.parse_model(Path(__file__).with_name("equalized.txt").read_text())
    (entry,) = model.metadata_props
    assert entry.key == "im2cube.equalization"
    entry.value = edit(entry.value)
    result = validate(model, FEEDS, device="cpu", golden=onnx.parser.parse_model(FLOAT))
    return {cost.tensor: cost.snr_db for cost in result.costs}


def test_an_equalized_tensor_is_compared_with_its_float_twin():
    assert costs()["hidden"] > 25
    assert costs(lambda text: text.replace('"exponents":[0,', '"exponents":[8,'))["hidden"] < 10


def test_a_later_format_is_refused():
    with pytest.raises(ModelError, match="upgrade"):
        costs(lambda text: text.replace('"format_version":1', '"format_version":2'))
