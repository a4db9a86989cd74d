"""The codes that Python and the kernels share."""

from dataclasses import replace
from functools import reduce

import pytest

from im2cube import Session
from im2cube.a2.device import A2Device
from im2cube.a2.target.abi import headers, kernels
from im2cube.common.options import Options
from im2cube.doctor.cases import CASES
from im2cube.graph.ops.activation import Activation
from im2cube.sim import KernelFault, SimDriver
from tests.models import Net, with_types

UNKNOWN = 99


def program_of_case(name):
    (case,) = (case for case in CASES if case.name == name)
    session = Session(case.model(), device="sim", **case.options)
    return session.plan(case.feeds()).executables[0].program


def assert_traps(program):
    with pytest.raises(KernelFault, match=r"kernels/ascend/\S+:\d+ .* calls Trap"):
        SimDriver(Options()).load(program).launch(program.launches)


@pytest.mark.parametrize(
    ("case", "kernel", "field"),
    [
        ("sigmoid, plain fp16", "elementwise", "type"),
        ("sigmoid, plain fp16", "elementwise", "epilogue.activation.kind"),
        ("sigmoid, plain fp16", "cast", "inType"),
        ("sigmoid, plain fp16", "cast", "outType"),
        ("edge, float32", "edge", "stencil.type"),
        ("transpose, plain fp16", "transpose", "method"),
        ("conv 3x3, plain fp16", "relayout", "direction"),
        ("conv 3x3, plain fp16", "conv", "variant"),
        ("conv 3x3, plain fp16", "conv", "source"),
    ],
)
def test_an_unknown_code_in_a_tiling_traps(case, kernel, field):
    program = program_of_case(case)
    launch = next(launch for launch in program.launches if launch.kernel == kernel)
    tiling = kernels()[kernel].tiling.from_buffer_copy(launch.tiling)
    *path, name = field.split(".")
    setattr(reduce(getattr, path, tiling), name, UNKNOWN)
    assert_traps(replace(program, launches=(replace(launch, tiling=bytes(tiling)),)))


@pytest.mark.parametrize("field", ["kind", "barrier"])
def test_an_unknown_code_in_a_chains_table_traps(field):
    program = program_of_case("sigmoid, fused fp16")
    constants = bytearray(program.constants)
    (second,) = program.steps[1].launches
    offset = kernels()["chain"].tiling.from_buffer_copy(second.tiling).table
    setattr(headers().struct("StageTiling").from_buffer(constants, offset), field, UNKNOWN)
    assert_traps(replace(program, constants=bytes(constants)))


def test_every_kernel_but_the_chain_and_the_probe_can_be_a_stage():
    assert {name for name, each in kernels().items() if not each.stage_kind} == {"chain", "probe"}


LAYERS = {
    "Conv": lambda net, x: net.conv(x, 4, 4),
    "ConvTranspose": lambda net, x: net.ConvTranspose(x, net.random(4, 4, 3, 3)),
    "MatMul": lambda net, x: net.MatMul(x, net.random(5, 5)),
    "Affine": lambda net, x: net.BatchNormalization(x, *(abs(net.random(4)) for _ in range(4))),
    "Add": lambda net, x: net.Add(x, net.input((1, 4, 5, 5))),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("kind", "is_supported"), [("silu", True), ("no_such_kind", False)])
def test_a_step_is_supported_only_if_the_kernels_define_its_activation(layer, kind, is_supported):
    net = Net()
    LAYERS[layer](net, net.input((1, 4, 5, 5)))
    graph = with_types(net.graph(), "fp16")
    (step,), device = graph.steps, A2Device(SimDriver(Options()), Options())
    for op in (Activation(kind), step.op.with_activation(Activation(kind))):
        assert bool(device.supports(replace(step, op=op), graph)) == is_supported


@pytest.mark.parametrize("im2col", ["load3d", "explicit"])
def test_an_explicit_im2col_refuses_quantized_convs(im2col):
    net, options = Net(), Options(im2col=im2col)
    net.conv(net.input((1, 4, 5, 5)), 4, 4)
    graph = with_types(net.graph(), "fp16")
    step = replace(graph.steps[0], is_quantized=True)
    verdict = A2Device(SimDriver(options), options).supports(step, graph)
    assert bool(verdict) == (im2col == "load3d")
