"""The processor time that a container allows, which the affinity mask does not show."""

import math
from collections.abc import Iterator
from pathlib import Path


def cores_in_quota(root: Path = Path("/")) -> float:
    """The tightest limit of this process's cgroups and their ancestors, or infinity."""
    return min(map(_limit, _cgroups(root)), default=math.inf)


def _cgroups(root: Path) -> Iterator[Path]:
    """A container may see its own group at the top of the mount, so each ancestor is tried."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mount, group = root / "sys/fs/cgroup" / ("cpu" if controllers else ""), Path(path[1:])
            yield from (mount / each for each in (group, *group.parents))


def _limit(group: Path) -> float:
    """Version 2 has one file, and version 1 has two. No limit is "max" or -1."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
    words = [word for name in names for word in _read(group / name).split()]
    if len(words) == 2 and all(map(str.isdigit, words)):
        return int(words[0]) / int(words[1])
    return math.inf


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
