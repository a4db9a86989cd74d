"""A user's kernel as an operator, through each interface."""

import json
import pickle
from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_allclose
from PIL import Image

import im2cube
from im2cube import Session
from im2cube.common.files import cache_folder
from im2cube.errors import SteppedDownWarning
from im2cube.extend import Launch, read_operators
from im2cube.validate import validate
from tests.cli.support import cli
from tests.npu.fixtures import acl, cann, cann_home  # noqa: F401
from tests.serve.support import require_extra
from tests.serve.test_command import started

pytestmark = pytest.mark.filterwarnings("ignore::im2cube.errors.HostFallbackWarning")

KERNEL = """
#include "kernel_operator.h"
#include "sign.h"
using namespace AscendC;
__global__ __aicore__ void add_scaled(GM_ADDR x, GM_ADDR y, GM_ADDR z, uint32_t size, float alpha) {
    const uint32_t count = size / GetBlockNum(), first = count * GetBlockIdx();
    GlobalTensor<float> xs, ys, zs;
    xs.SetGlobalBuffer((__gm__ float*)x + first);
    ys.SetGlobalBuffer((__gm__ float*)y + first);
    zs.SetGlobalBuffer((__gm__ float*)z + first);
    LocalTensor<float> a(TPosition::VECIN, 0, 2 * count), b = a[count];
    DataCopy(a, xs, count);
    DataCopy(b, ys, count);
    PipeBarrier<PIPE_ALL>();
    Muls(b, b, SIGN * alpha, count);
    Add(a, a, b, count);
    PipeBarrier<PIPE_ALL>();
    DataCopy(zs, a, count);
}

// The largest of each row, with its place, by scalar code and through the workspace.
__global__ __aicore__ void best(__gm__ half* x, __gm__ half* absent, __gm__ half* top,
                                __gm__ int64_t* at, __gm__ int* work, __gm__ int* sizes) {
    for (int row = 0; row < sizes[0] && !absent; ++row, x += sizes[1]) {
        *work = 0;
        for (int i = 0; i < sizes[1]; ++i) *work = x[i] > x[*work] ? i : *work;
        top[row] = x[*work];
        at[row] = *work;
    }
}
"""
OPERATORS = """
import ctypes
import numpy as np
from im2cube.extend import CustomOp, Launch

OPERATORS = [
    CustomOp(
        "example", "AddScaled", source="kernels.asc",
        reference=lambda x, y, alpha=1.0: x + alpha * y,
        launch=lambda x, y, alpha=1.0: Launch("add_scaled", 2, x.size, ctypes.c_float(alpha)),
    ),
    CustomOp(
        "example", "Best", source="kernels.asc", workspace=4,
        reference=lambda x, absent: (x.max(axis=1), x.argmax(axis=1)),
        launch=lambda x, absent: Launch("best", 1, np.int32(x.shape)),
    ),
]
"""
HEAD = '<ir_version: 9, opset_import: ["": 19, "example": 1]>'
MODEL = f"""{HEAD} net (float[N, 3, 4, 4] x) => (float[N, 48] y) {{
    r = Relu(x)  [mine] s = example.AddScaled<alpha = 0.5>(x, r)  y = Flatten(s) }}"""
X = np.random.default_rng(0).standard_normal((1, 3, 4, 4), np.float32)
EXPECTED = (X + 0.5 * np.maximum(X, 0)).reshape(1, 48)


@pytest.fixture
def operators(tmp_path, monkeypatch):
    (folder := tmp_path / "my ops").mkdir()
    for name, text in (
        ("kernels.asc", KERNEL),
        ("ops.py", OPERATORS),
        ("sign.h", "#define SIGN 1"),
    ):
        (folder / name).write_text(text)
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    return read_operators("my ops/ops.py")


def result(operators, device="sim", **options):
    with Session("model.onnx", device, operators=operators, **options) as session:
        return session.run(None, {"x": X})[0]


def break_header(operators):
    operators[0].source.with_name("sign.h").write_text("#define SIGN -1")


@pytest.mark.parametrize("device", ["numpy", "cpu", "sim"])
def test_it_runs(operators, device):
    assert_allclose(result(pickle.loads(pickle.dumps(operators)), device), EXPECTED, atol=2e-3)


def test_it_is_served(operators):
    require_extra()
    assert "AddScaled" in cli("serve", "model.onnx", "--port", 0, "--device", "cpu").refusal
    flags = "--operators", "my ops/ops.py", "--device", "cpu", "--port", 0, "--batch", 2
    with started("model.onnx", *flags) as (_, client):
        for items in (1, 3):
            assert_allclose(client.infer("model", X.repeat(items, 0)), EXPECTED.repeat(items, 0))


def test_a_changed_header_is_seen_and_named(operators):
    assert validate("model.onnx", operators=operators).passed
    break_header(operators)
    assert validate("model.onnx", operators=operators).first_bad == "mine"
    with pytest.raises(im2cube.Error, match=r"disagree.*your own kernel first, in mine"):
        result(operators)
    assert validate(
        "model.onnx", operators=[replace(operators[0], tolerance=9)], max_drift=9
    ).passed


def test_a_kernel_in_fp32_is_held_to_its_reference_and_its_tolerance(operators):
    operators[0].source.with_name("sign.h").write_text("#define SIGN 1.02f")
    with pytest.raises(im2cube.Error, match="your own kernel first, in mine"):
        result(operators, precision="fp32")
    rough = [replace(operators[0], tolerance=0.01)]
    assert_allclose(result(rough, precision="fp32"), EXPECTED, rtol=0.01)


def test_outputs_of_two_types_from_data_that_changes(operators):
    model = onnx.parser.parse_model(
        f"""{HEAD} net (float16[3, 5] x) => (float16[3] top, int64[3] at) {{
        top, at = example.Best(x, "") }}"""
    )
    with Session(model, "sim", operators=operators, strict=True) as session:
        for x in np.random.default_rng(0).standard_normal((2, 3, 5)).astype(np.float16):
            top, at = session.run(None, {"x": x})
            assert (top.tolist(), at.tolist()) == (x.max(1).tolist(), x.argmax(1).tolist())
        assert session.run(["at"], {"x": x})[0].tolist() == at.tolist()
        assert validate(session).passed


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"reference": lambda x, y, alpha: 1 / 0}, "ZeroDivisionError at .*test_extend.py"),
        ({"reference": lambda x, y: x}, "reference raises TypeError.*alpha"),
        ({"reference": lambda x, y, alpha: (x, y)}, "1 outputs, and its reference returns 2"),
        ({"reference": lambda x, y, alpha: None}, "must return arrays"),
        ({"shapes": lambda x, y, alpha: (1, 3, 4, 2)}, "may not write bytes"),
        ({"launch": lambda x, y, alpha: ("add_scaled", 2)}, "must return a Launch"),
        ({"launch": lambda x, y, alpha: Launch("add", 2)}, "no kernel 'add'; it has add_scaled"),
        ({"launch": lambda x, y, alpha: Launch("add_scaled", 2, 48)}, "takes 5 .* given 4"),
        ({"launch": lambda x, y, alpha: Launch("add_scaled", 2, 48, alpha)}, "c_float"),
        ({"launch": lambda x, y, alpha: Launch("add_scaled", 99)}, "1 to 48 blocks"),
        ({"source": "absent.asc"}, "cannot read .*absent.asc"),
    ],
)
def test_a_mistake_is_named(operators, changes, words):
    with pytest.raises(im2cube.Error, match=f"mine.*{words}"):
        result([replace(operators[0], **changes)])


def test_the_commands_take_it_and_a_folder_loads_no_code(operators, tmp_path):
    flags = "--operators", "my ops/ops.py", "--device", "sim"
    assert cli("compile", "model.onnx", "-o", "folder", *flags).status == 0
    assert "unsupported operators: AddScaled" in cli("run", "folder").err
    for command in ("run", "inspect", "bench"):
        done = cli(command, "folder", *flags, "--json", "-")
        assert done.status == 0, done.err
    assert next(each for each in json.loads(done.out)["layers"] if each["nodes"] == ["mine"])["us"]


def test_eval_takes_it_to_workers_and_does_not_resume_after_a_change(
    operators, tmp_path, monkeypatch
):
    monkeypatch.setattr("im2cube.evaluate.evaluation.IMAGES_A_PROCESS", 1)
    (tmp_path / "photos/0").mkdir(parents=True)
    for colour in ("black", "red"):
        Image.new("RGB", (8, 8), colour).save(f"photos/0/{colour}.png")
    command = "eval", "model.onnx", "photos", "--operators", "my ops/ops.py", "--threads", "2"
    command += "--preprocess", "imagenet", "--device", "cpu", "--results", "results.jsonl"
    done = cli(*command)
    assert done.status == 0, done.err
    break_header(operators)
    assert cli(*command).status != 0


def test_a_card_builds_it_apart_and_again_after_a_change(operators, acl, cann):  # noqa: F811
    def builds():
        return (cann / "builds.log").read_text().count("with automatic synchronisation")

    def on_card():
        with Session("model.onnx", "npu", fuse=False, guard=False, operators=operators) as session:
            acl.user_kernels = session.plan({"x": X}).executables[0].program.user_kernels
            return session.run(None, {"x": X})[0]

    assert_allclose(on_card(), EXPECTED, atol=2e-3)
    on_card()
    assert builds() == 1
    break_header(operators)
    assert_allclose(on_card(), 2 * X.reshape(1, 48) - EXPECTED, atol=2e-3)
    assert builds() == 2


def test_its_fault_on_a_card_leaves_no_verdict(operators, acl):  # noqa: F811
    with Session("model.onnx", "npu", operators=operators) as session:
        program = session.plan({"x": X}).executables[0].program
        acl.user_kernels, run = program.user_kernels, acl._run

        def fail_until_it_steps_down(memory, launch, code):
            is_faulty = not code and not session.form.avoids
            acl.faulty_tilings = {launch.tiling} if is_faulty else set()
            run(memory, launch, code)

        acl._run = fail_until_it_steps_down
        with pytest.warns(SteppedDownWarning):
            assert_allclose(session.run(None, {"x": X})[0], EXPECTED, atol=2e-3)
    assert not cache_folder("verdicts").exists()
