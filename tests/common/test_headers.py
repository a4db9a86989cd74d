import struct

import pytest

from im2cube.common.headers import Headers

SOURCE = """
constexpr uint32_t AXES = 2;
// constexpr uint32_t AXES = 3;
enum class Kind : uint32_t { FP16, HARD_SWISH, kLeakyRelu, GeluTanh, };

struct Axis {
    uint32_t size, step;
};

struct Tiling {
    uint64_t input;  // an offset; in bytes
    Kind kind;
    Axis axes[AXES];
    float scale;
};

struct Padded {
    uint8_t flag;
    Tiling tiling;
    int16_t last;
};

struct Clip : Base {
    static constexpr int32_t LOW = -1;
    static constexpr bool EXACT = true;
    void Apply() const {}
};
"""
FIELDS = {"input": 2**40, "kind": "leaky_relu", "axes": [{"size": 5, "step": 6}], "scale": 0.5}


@pytest.fixture
def headers(tmp_path):
    (tmp_path / "source.h").write_text(SOURCE)
    return Headers([tmp_path / "source.h"])


def test_enumerators_and_constants_are_read_by_name(headers):
    assert headers.enum("Kind") == {"fp16": 0, "hard_swish": 1, "leaky_relu": 2, "gelu_tanh": 3}
    assert headers.constants("Clip") == {"LOW": -1, "EXACT": True}
    assert headers.constants()["AXES"] == 2


def test_a_struct_is_packed_as_c_lays_it_out(headers):
    assert headers.pack("Tiling", FIELDS) == struct.pack("Q5If", 2**40, 2, 5, 6, 0, 0, 0.5)


def test_gaps_between_fields_are_zeros_and_a_vast_float_is_infinite(headers):
    packed = headers.pack("Padded", {"flag": 1, "tiling": FIELDS | {"scale": 1e300}, "last": -2})
    assert packed == struct.pack("=B7xQ5Ifh6x", 1, 2**40, 2, 5, 6, 0, 0, float("inf"), -2)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"kind": "tanh"}, ValueError, "Tiling.kind must be one of fp16, "),
        ({"kind": 1}, ValueError, "got 1"),
        ({"input": -1}, OverflowError, "Tiling.input"),
        ({"axes": [{"size": 5}]}, TypeError, "step"),
        ({"axes": [{"size": 2**32, "step": 0}]}, OverflowError, "Tiling.axes.size"),
        ({"axes": [None] * 3}, IndexError, "Tiling.axes holds at most 2"),
        ({"extra": 1}, TypeError, "extra"),
    ],
)
def test_a_wrong_field_is_refused(headers, change, error, words):
    with pytest.raises(error, match=words):
        headers.pack("Tiling", FIELDS | change)


def test_a_struct_with_more_than_fields_cannot_be_packed(headers):
    with pytest.raises(TypeError, match="only plain fields"):
        headers.struct("Clip")
