import pytest

from tests.conformance.random_graphs import outcome, random_graph
from tests.conformance.support import assert_close, run_allowing_host


@pytest.mark.parametrize(
    ("device", "seed"),
    [(device, seed) for device, count in (("cpu", 80), ("sim", 14)) for seed in range(count)],
)
def test_a_random_graph_agrees_with_the_reference(device, seed):
    net, names = random_graph(seed)
    expected = net.expected(*names)
    for fuse in (True, False):
        outputs, _ = run_allowing_host(net.model(*names), device, net.feeds, fuse=fuse)
        assert_close(outputs, expected, 1e-2 if device == "sim" else 1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_a_harsh_graph_is_right_or_validate_names_a_step(seed):
    assert outcome(seed, "sim").startswith(("right", "named"))
