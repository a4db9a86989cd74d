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
    net.conv(net.Div(net.input((1, 3, 4, 4)), 255.0, name="scale"), 3, 8)
    model = net.save(tmp_path / "raw.onnx")
    steps = cli("inspect", model, "--json", "-").json["steps"]
    [step] = [step for step in steps if step["widened"]]
    assert (step["nodes"], step["precision"]) == (["scale"], "fp32")
    assert f"at #{step['step']}: the scaling of a raw input." in cli("inspect", model).out
