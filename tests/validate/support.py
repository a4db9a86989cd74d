"""Small models with faults, and a device that can be made to go wrong."""

from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from im2cube.execution.plan import Plan
from tests.models import Net


def block(size=12):
    """An inverted residual between two convs, which every device fuses in its own way."""
    net = Net()
    x = net.conv(net.input((1, 3, size, size)), 3, 16, 3, pads=[1] * 4, name="stem")
    y = net.Clip(net.conv(x, 16, 48, name="expand"), 0.0, 6.0, name="expand.relu6")
    y = net.conv(y, 48, 48, 3, group=48, pads=[1] * 4, name="dw")
    y = net.conv(net.Clip(y, 0.0, 6.0, name="dw.relu6"), 48, 16, name="project")
    net.conv(net.Add(x, y, name="add"), 16, 8, name="head")
    return net


def overflowing():
    """Values pass 65504 in "up", stay there in "mix", and come back in "down"."""
    net = Net()
    y = net.conv(net.input((1, 16, 6, 6)), 16, 16, name="first")
    y = net.Conv(y, net.random(16, 16, 1, 1, scale=2e4), name="up")
    y = net.Conv(net.conv(y, 16, 16, name="mix"), net.random(16, 16, 1, 1, scale=2e-4), name="down")
    net.conv(y, 16, 16, name="last")
    return net


def with_input(model, node_name, index, edit):
    """The model, with a constant input of one node changed."""
    name = next(node for node in model.graph.node if node.name == node_name).input[index]
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    value = np.asarray(edit(numpy_helper.to_array(tensor).copy()))
    tensor.CopyFrom(numpy_helper.from_array(value, name))
    return model


def zero_channel(weight):
    weight[5] = 0
    return weight


def tamper(monkeypatch, chosen, side="outputs"):
    """Add 1 to the first element of what each `chosen(step)` reads or writes in a trace."""
    trace = Plan.trace

    def changed(value):
        value = value.copy()
        value.flat[0] += 1
        return value

    def tampered(plan, feeds):
        for step, values in zip(plan.steps, trace(plan, feeds), strict=True):
            wrong = {name: changed(value) for name, value in getattr(values, side).items()}
            yield replace(values, **{side: wrong}) if chosen(step) else values

    monkeypatch.setattr(Plan, "trace", tampered)
