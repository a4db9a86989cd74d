"""Results in a notebook."""

from xml.etree import ElementTree

import pytest

from im2cube.bench import bench
from im2cube.quantize import quantize
from im2cube.validate import validate
from tests.report.support import NAMES, named_model
from tests.validate.support import block, with_input, zero_channel

OPTIONS = {"device": "cpu", "fuse": False}


def shown(result):
    """The text, and the cells of each row of the last table."""
    assert len(repr(result)) < 100 and "\n" not in repr(result)
    root = ElementTree.fromstring(result._repr_html_().replace(" open>", ">"))
    assert not {"script", "img"} & {element.tag for element in root.iter()}
    rows = root.findall(".//tbody")[-1]
    return "".join(root.itertext()), [[cell.text for cell in row] for row in rows]


@pytest.mark.parametrize(("tool", "said"), [(bench, "Latency, measured"), (validate, "PASS")])
def test_a_row_a_step_with_names_as_text(tmp_path, tool, said):
    text, rows = shown(tool(named_model(tmp_path), **OPTIONS))
    assert said in text and [row[1] for row in rows][:-1] == NAMES[:-1]


def test_a_failure_names_its_node():
    faulty = block().model()
    with_input(faulty, "head", 1, zero_channel)
    result = validate(faulty, golden=block().model(), **OPTIONS)
    assert "failed at 'head'" in repr(result) and "first bad node is head" in shown(result)[0]


def test_a_quantized_model_lists_its_sensitive_layers_without_timing_them():
    net = block()
    result = quantize(net.model(), [net.feeds] * 2)
    text, rows = shown(result)
    assert [row[0] for row in rows] == [layer.node for layer in result.layers[:5]]
    assert "5 layers in int8" in text and "times" not in vars(result)
