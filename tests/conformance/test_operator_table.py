"""The table of operators in docs/models.md says what the devices do."""

import re
from pathlib import Path

import pytest

from im2cube import Session
from im2cube.model.feeds import check_feeds
from tests.conformance.support import CPU_ONLY, DEVICE_OPS
from tests.conformance.variants import VARIANTS

PAGE = (Path(__file__).parents[2] / "docs/models.md").read_text()
ROWS = re.findall(r"^\| ([A-Z][\w, ]*) \| (Cube|Vector|Cube or Vector|host) \| yes \|", PAGE, re.M)
UNITS = {op_type: units for names, units in ROWS for op_type in names.split(", ")}


def test_the_table_lists_the_operators_that_a_device_can_run():
    assert set(UNITS) == DEVICE_OPS


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_each_listed_operator_runs_where_the_table_says(device):
    assert {op_type for op_type, units in UNITS.items() if units == "host"} == CPU_ONLY
    unseen = set(UNITS) - CPU_ONLY  # the CPU's own tests have those
    for make in VARIANTS.values():
        net, outputs = make()
        op_types = {node.name: node.op_type for node in net.nodes}
        if unseen.isdisjoint(op_types.values()):
            continue
        with Session(net.model(*outputs), device, strict=True) as session:
            for step in session.plan(check_feeds(session.model, net.feeds)).steps:
                unseen -= {op_types[node] for node in step.nodes}
                if device == "sim" and len(step.nodes) == 1:
                    used = ("cube", "vector") if step.unit == "mixed" else (step.unit,)
                    assert all(unit in UNITS[op_types[step.nodes[0]]].lower() for unit in used)
    assert not unseen
