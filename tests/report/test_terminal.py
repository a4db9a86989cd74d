from dataclasses import replace

import pytest
from rich.cells import cell_len

from im2cube.bench import bench
from im2cube.report.terminal import benchmark_screen, validation_screen
from im2cube.validate import validate
from tests.models import Net
from tests.validate.support import block, with_input, zero_channel


def deep():
    net = Net()
    y = net.input((1, 8, 4, 4))
    for index in range(150):
        y = net.conv(y, 8, 8, name=f"/网络/blocks/blocks.{index}/a/rather/long/path/Conv{index}")
    return net


@pytest.fixture(scope="module")
def failing():
    faulty = deep().model()
    for index in (3, 70, 71, 149):
        with_input(faulty, faulty.graph.node[index].name, 1, zero_channel)
    return validate(faulty, golden=deep().model(), device="cpu", fuse=False)


def texts(lines):
    return [line.text for line in lines]


@pytest.mark.parametrize("width", [None, 80, 60])
def test_a_long_plan_fits_one_screen_and_hides_no_failure(failing, width):
    lines = texts(validation_screen("deep", failing, width, fold=True))
    assert len(lines) <= 80 and max(map(cell_len, lines[:-1])) <= (width or 100)
    assert [line.split()[0] for line in lines if line.endswith("FAIL")] == ["3", "70", "71", "149"]
    assert lines[-1].startswith("FAIL in 4 of 150 steps") and failing.first_bad in lines[-1]


def test_a_shared_row_shows_its_worst_step(failing):
    steps = list(failing.steps)
    steps[101] = replace(steps[101], worst=0.987)
    screen = validation_screen("deep", replace(failing, steps=tuple(steps)), None, fold=True)
    assert sum(" 99% " in line for line in texts(screen)) == 1


def test_unfolded_each_step_has_a_row_and_columns_line_up(failing):
    rows = texts(validation_screen("deep", failing, None, fold=False))[2:152]
    assert [int(row.split()[0]) for row in rows] == list(range(150))
    assert len({cell_len(row) for row in rows}) == 1


def test_columns_with_no_room_follow_a_short_table():
    result = bench(block().model())
    whole, narrow = (texts(benchmark_screen("block", result, width)) for width in (None, 100))
    headers = {word for line in narrow if line.lstrip().startswith("#") for word in line.split()}
    assert headers == {*whole[1].split()} and max(map(cell_len, narrow)) <= 100


@pytest.mark.parametrize("width", [40, 50, 60])
def test_times_fit_a_narrow_terminal(width):
    lines = texts(benchmark_screen("block", bench(block().model()), width))
    assert max(map(cell_len, lines[: lines.index("")] + lines[-20:])) <= width


def test_a_slow_model_does_not_run_0_inputs_a_second():
    result = bench(block().model(), device="numpy", warmup=0, repeats=1)
    slow = replace(result, times=replace(result.times, us=4e6))
    assert texts(benchmark_screen("block", slow, None))[-1].endswith("0.25 inputs a second.")
