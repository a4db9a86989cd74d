import numpy as np

from tests.cli.support import cli
from tests.models import Net
from tests.validate.support import block


def test_the_plan_as_json_and_as_a_table(tmp_path):
    net = block()
    model = net.save(tmp_path / "block.onnx")
    plan = cli("inspect", model, "--json", "-").json
    assert plan["device"] == "sim" and min(plan["memory"].values()) > 0
    assert [n for step in plan["steps"] for n in step["nodes"]] == [n.name for n in net.nodes]
    head = next(step for step in plan["steps"] if "head" in step["nodes"])
    assert (head["shape"], head["macs"]) == ([1, 8, 12, 12], 8 * 12 * 12 * 16)
    row = cli("inspect", model).out.splitlines()[2 + head["step"]]
    assert head["tiling"] and head["tiling"] in row
    assert head["buffers"] and all(name in row for name in head["buffers"])


def test_a_roll_as_pytorch_exports_it_is_one_step(tmp_path):
    net = Net()
    x = net.input((1, 8, 14, 14))
    for axis, cut in ((2, 3), (3, 12)):
        head, tail = net.Slice(x, [0], [cut], [axis]), net.Slice(x, [cut], [14], [axis])
        x = net.Concat(tail, head, axis=axis)
    plan = cli("inspect", net.save(tmp_path / "roll.onnx"), "--device", "cpu", "--json", "-").json
    assert [(step["operator"][:4], len(step["nodes"])) for step in plan["steps"]] == [("Roll", 6)]


def test_it_says_which_steps_were_widened_and_why(tmp_path):
    net = Net()
    net.conv(net.Div(net.input((1, 3, 4, 4)), 4096.0, name="scale"), 3, 8)
    model, raw = net.save(tmp_path / "raw.onnx"), tmp_path / "raw.npy"
    np.save(raw, net.random(1, 3, 4, 4, scale=1e5))
    steps = cli("inspect", model, raw, "--json", "-").json["steps"]
    [step] = [step for step in steps if step["widened"]]
    assert (step["nodes"], step["precision"]) == (["scale"], "fp32")
    assert f"at #{step['step']}: values overflow fp16." in cli("inspect", model, raw).out


def test_the_graph_after_a_pass(tmp_path):
    net = Net()
    net.Relu(net.conv(net.input((1, 3, 8, 8)), 3, 16), name="relu\x1b[2J\n")
    model = net.save(tmp_path / "m.onnx")
    for after, count in (("fold_affines", 2), ("fuse_epilogues", 1), ("link", 1)):
        (graph,) = cli("inspect", model, "--after", after, "--json", "-").json["graphs"]
        assert len(graph["steps"]) == count
    text = cli("inspect", model, "--after", "assign_types").out
    head, fused, *parts, end = text.splitlines()
    assert (head, end, len(parts)) == ("graph(x: float32[1×3×8×8])", "  return relu2_out", 2)
    assert fused.startswith("  relu2_out: float32[1×16×8×8] = Conv<") and fused.endswith("; fp16")
    assert "\x1b" not in text


def test_a_pass_that_does_not_run_lists_those_that_do(tmp_path):
    model = block().save(tmp_path / "m.onnx")
    result = cli("inspect", model, "--after", "fold_pads", "--device", "cpu", "--no-fuse")
    assert result.status == 2 and "import_nodes, defer_rest" in result.err
    assert "lower, plan_memory" in result.err and "schedule" not in result.err
