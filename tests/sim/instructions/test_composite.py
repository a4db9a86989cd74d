"""Comparisons, selections, whole reductions and sorts, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.sim.snippets import Snippets

snippets = Snippets(auto_sync=True)
X = np.random.default_rng(0).permutation(256).astype(np.float32) + 1
A, B = X[:128], X[128:]


def kernel(body):
    """The body reads `a` and `b`, and writes `r`. It may use `t` and `bits`."""
    return snippets(
        "vector",
        "auto a = Ub<float>(), b = a[128], r = a[256], t = a[512]; auto bits = Ub<uint8_t>(4096);"
        "DataCopy(a, Gm<float>(x), 256); Duplicate(r, 0.f, 128); DRAIN;"
        f"{body} DRAIN; DataCopy(Gm<float>(y), r, 128);",
    )


def index(position):
    return np.int32(position).view(np.float32)


def records(scores):
    order = np.argsort(-scores)
    return np.stack([scores[order], index(order.astype(np.int32))], axis=1).ravel()


SELECT = "Select(r, bits, a, {}, SELMODE::VSEL_{}, 128);".format
NUMBERED = (
    "CreateVecIndex(t.ReinterpretCast<int32_t>(), 0, 64); auto n = t.ReinterpretCast<uint32_t>();"
)
CASES = {
    **{
        f"Compare(bits, a, b, CMPMODE::{name}, 128);" + SELECT("b", "TENSOR_TENSOR_MODE"): np.where(
            relation(A, B), A, B
        )
        for name, relation in (("LT", np.less), ("GE", np.greater_equal), ("NE", np.not_equal))
    },
    "Compares(bits, a, 99.f, CMPMODE::GT, 128);" + SELECT("-1.f", "TENSOR_SCALAR_MODE"): np.where(
        A > 99, A, -1
    ),
    "Compare(a, b, CMPMODE::LE, 64, {}); GetCmpMask(bits);" + SELECT("b", "CMPMASK_SPR"): np.where(
        np.tile(A[:64] <= B[:64], 2), A, B
    ),
    "Compare(bits, a, b, CMPMODE::LT, 128); uint64_t kept;"
    "GatherMask(r[8], a, bits.ReinterpretCast<uint32_t>(), true, 100, {1, 1, 8, 8}, kept);"
    "r.SetValue(0, kept);": [(A < B)[:100].sum(), *[0] * 7, *A[:100][(A < B)[:100]]],
    "ReduceSum(r, a, t, 200); r.SetValue(1, GetAccVal<float>());": [X[:200].sum()] * 2,
    "ReduceSum(r, a, t, 10, 3, 8);": [X.reshape(4, 64)[:3, :10].sum()],
    "ReduceMax(r, a, t, 200, true);": [X[:200].max(), index(X[:200].argmax())],
    "ReduceMin(r, a, t, 64, 3, 8, true);": [X[:192].min(), index(X[:192].argmin())],
    "BlockReduceMin(r, a, 2, 64, 1, 1, 8);": A.reshape(-1, 8).min(axis=1),
    "PairReduceSum(r, a, 2, 64, 1, 1, 8);": A[::2] + A[1::2],
    "CreateVecIndex(r, 3.f, 100);": np.arange(3, 103),
    "Rsqrt(r, a, 128);": A**-0.5,
    "SubRelu(r, a, b, 128);": np.maximum(A - B, 0),
    "Adds(r, r, 2.f, 128); FusedMulAdd(r, a, b, 128);": 2 * A + B,
    "SetMaskCount(); SetVectorMask<float, MaskMode::COUNTER>(72);"
    "Copy<float, false>(r, a, MASK_PLACEHOLDER, 1, {1, 2, 8, 8});": X.reshape(-1, 16)[
        :9, :8
    ].ravel(),
    NUMBERED + "Sort32(t[64], a, n, 2); uint16_t lengths[] = {32, 32, 0, 0};"
    "MrgSort(r, {t[64], t[128], t, t}, {lengths, false, 3, 1});": records(A[:64]),
    NUMBERED + "Muls(t.ReinterpretCast<int32_t>(), t.ReinterpretCast<int32_t>(), 64, 8);"
    "auto from = a.ReinterpretCast<uint32_t>(); from.SetSize(256);"
    "Gatherb(r.ReinterpretCast<uint32_t>(), from, n, 1, {1, 8});": X.reshape(-1, 16)[
        :8, :8
    ].ravel(),
    "Transpose(r, a, bits, {2, 4, 2, 8, TransposeType::TRANSPOSE_NCHW2NHWC});": A.reshape(2, 4, 16)
    .swapaxes(1, 2)
    .ravel(),
    "SliceInfo to[] = {{0, 15, 0, 1, 16}, {0, 1, 0, 1, 2}}, from[] = {{1, 19, 3, 1, 32},"
    "{0, 2, 1, 1, 3}}; DataCopy(r, Gm<float>(x), to, from, 2);": X.reshape(-1, 32)[0:3:2][
        :, np.r_[1:9, 12:20]
    ].ravel(),
}
KERNELS = {body: kernel(body) for body in CASES}
largest = snippets(
    "vector",
    "DataCopy(Ub<float>(), Gm<float>(x)[8 * GetBlockIdx()], 8); DRAIN; SetAtomicMax<float>();"
    "DataCopy(Gm<float>(y), Ub<float>(), 8); SetAtomicNone();",
)


@pytest.mark.parametrize("body", CASES, ids=range(len(CASES)))
def test_it_gives_what_numpy_does(body):
    result, expected = np.zeros(128, np.float32), np.float32(CASES[body])
    KERNELS[body](X, result)
    assert_allclose(result, np.pad(expected, (0, 128 - len(expected))), rtol=1e-6)


def test_an_atomic_maximum():
    result = np.full(8, 200, np.float32)
    largest(X, result, blocks=4)
    assert_array_equal(result, np.maximum(X[:32].reshape(4, 8).max(axis=0), 200))
