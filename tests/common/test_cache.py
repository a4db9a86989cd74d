"""The caches keep to their limit, and sparing work never changes a result."""

import errno
import gc
import os
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest

from im2cube.common import cache
from im2cube.common.memo import once
from im2cube.zoo import hub


def test_the_files_used_longest_ago_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 16 * 4096)
    for number in range(60):
        cache.write_cached(path := tmp_path / f"{number}.json", 1, answer=number)
        os.utime(path, (number, number))
        assert cache.read_cached(tmp_path / "0.json", 1) == {"answer": 0}
        assert len(list(tmp_path.iterdir())) <= 16
    assert (tmp_path / "50.json").exists() and not (tmp_path / "1.json").exists()


def test_downloads_make_room_but_spare_what_is_in_use(tmp_path, monkeypatch):
    def download(_, file, folder, __):
        (folder / file).write_bytes(onnx.ModelProto(doc_string="x" * 100_000).SerializeToString())
        return folder / file

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(hub, "_download", download)
    monkeypatch.setattr(hub, "MOST_CACHED_BYTES", 350_000)
    owner = hub.download_onnx("a/used/m.onnx").parents[1]
    for age, name in enumerate(["used", "old", "older", "oldest"]):
        (owner / name).mkdir(exist_ok=True)
        download(None, "m.onnx", owner / name, None)
        os.utime(owner / name, (0, 9 - age if age else 0))
    hub.download_onnx("a/used/m.onnx")
    assert len(list(owner.iterdir())) == 4  # nothing new has come
    os.utime(owner / "used", (0, 0))
    hub.download_onnx("a/new/m.onnx")
    assert {each.name for each in owner.iterdir()} == {"used", "old", "new"}


def test_a_full_disk_only_warns(tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", no_space)
    with pytest.warns(match="the disk is full"):
        cache.write_cached(tmp_path / "a.json", 1, answer=1)
    assert not list(tmp_path.iterdir())


def test_work_on_weights_is_shared_while_its_result_is_held():
    weights = np.ones((200, 200), np.float32)
    assert once(np.multiply, weights, 2) is not once(np.multiply, weights, 2)  # it could change
    weights.flags.writeable = False
    doubled, small = once(np.multiply, weights, 2), np.ones(3)
    assert once(np.multiply, weights[:], 2) is doubled and not doubled.flags.writeable
    assert (
        once(np.multiply, weights, 3)[0, 0] == 3 and once(np.multiply, weights.T, 2) is not doubled
    )
    before = once(np.negative, small)
    small[0] = 5
    assert (before[0], once(np.negative, small)[0]) == (-1, -5)

    assert once(np.asarray, weights) is weights
    alive = weakref.ref(weights)
    del weights, doubled
    gc.collect()
    assert alive() is None
