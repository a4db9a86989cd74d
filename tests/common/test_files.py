import os
import threading

import pytest

from im2cube import Error
from im2cube.common.cache import read_cached, write_cached
from im2cube.common.files import write_whole, write_whole_folder


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "result"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_whole(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_missing_folder_is_named(tmp_path):
    with (
        pytest.raises(Error, match=r"absent.*No such file"),
        write_whole(tmp_path / "absent" / "a"),
    ):
        pass


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("target")
    with write_whole(tmp_path / "link") as file:
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_bytes() == b"new"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    with write_whole(pipe) as file:
        file.write(b"data")
    reader.join(10)
    assert (received, pipe.is_fifo()) == ([b"data"], True)


def test_a_cache_entry_that_was_changed_or_moved_is_ignored(tmp_path):
    path = tmp_path / "key.json"
    write_cached(path, 2, answer=[16, 0.1])
    assert read_cached(path, 2) == {"answer": [16, 0.1]}
    whole = path.read_text()
    assert not read_cached(path.rename(tmp_path / "other.json"), 2)
    for text in (whole.replace("[16,", "[17,"), "[]", "[" * 10**5, '{"format_version": 2}'):
        path.write_text(text)
        assert not read_cached(path, 2)


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_what_is_replaced_keeps_its_owner_and_mode(tmp_path, mode):
    folder, file = tmp_path / "folder", tmp_path / "folder/file"
    folder.mkdir(0o710)
    file.touch()
    file.chmod(mode)
    if os.geteuid() == 0:
        os.chown(file, 1234, 5678)

    def access():
        return [(s.st_mode, s.st_uid, s.st_gid) for s in (folder.stat(), file.stat())]

    before = access()
    with write_whole(file) as stream:
        stream.write(b"new")
    with write_whole_folder(folder) as new:
        (new / "file").write_text("newer")
    assert (access(), file.read_text()) == (before, "newer")


def test_the_leftovers_of_a_killed_writer_go_and_a_live_one_keeps_its_own(tmp_path):
    moved_aside = tmp_path / ".0123456789abcdef.partial/old/model"
    moved_aside.mkdir(parents=True)
    with write_whole_folder(tmp_path / "a") as first, write_whole_folder(tmp_path / "b"):
        assert first.exists()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a", "b", "model"]
