import json
import tracemalloc

import pytest

from im2cube import Error, Session
from tests.cli.support import cli
from tests.conformance.bad_files import BAD_FILES

COMMANDS = ["run", "validate", "bench", "inspect"]


def assert_refused_in_little_memory(path):
    tracemalloc.start()
    try:
        with pytest.raises(Error):
            Session(path, "numpy")
        assert tracemalloc.get_traced_memory()[1] < 2**24, path
    finally:
        tracemalloc.stop()


def assert_names_the_cause(command, path, groups):
    message = cli(command, path).refusal.replace(str(path.parent), "")  # it has the test's name
    for words in groups:
        assert any(word in message for word in words), (command, path, message)


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_on_opening_in_little_memory(tmp_path, name):
    save, _ = BAD_FILES[name]
    assert_refused_in_little_memory(save(tmp_path / "model"))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", BAD_FILES)
def test_each_command_names_the_cause(tmp_path, name, command):
    save, groups = BAD_FILES[name]
    assert_names_the_cause(command, save(tmp_path / "model"), groups)


def test_the_shared_bad_files_are_refused_in_the_same_way(shared):
    folder = shared / "bad"
    expected = json.loads((folder / "expect.json").read_text())
    assert expected and {folder / name for name in expected} == set(folder.glob("**/*.onnx"))
    for name, entry in expected.items():
        assert_refused_in_little_memory(folder / name)
        for command in COMMANDS:
            assert_names_the_cause(command, folder / name, entry["must_mention"])
