import math

import pytest

from im2cube.common.options import Options
from im2cube.cpu import CpuDevice
from im2cube.cpu.run import native
from im2cube.cpu.run.native import cores_in_quota

V1 = "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/"


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_tightest_quota_counts(tmp_path, groups, files, cores):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert cores_in_quota(tmp_path) == cores


@pytest.mark.parametrize("quota", [0.2, 1.9])
def test_the_pool_fits_the_quota_unless_told_otherwise(monkeypatch, quota):
    monkeypatch.setattr(native, "cores_in_quota", lambda: quota)
    assert CpuDevice(Options()).description.endswith(" 1 thread")
    assert CpuDevice(Options(threads=3)).description.endswith(" 3 threads")
