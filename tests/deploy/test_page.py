"""docs/deploy.md from start to end, with stand-ins for CANN and for eight cards."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from im2cube import Error, Session
from im2cube.errors import ReplanWarning
from tests.cli.support import cli
from tests.deploy.support import edit_manifest, no_search
from tests.test_docs import BLOCK, ROOT, fresh_clone, scratch_folder  # noqa: F401

PAGE = (ROOT / "docs/deploy.md").read_text(encoding="utf-8")
BLOCKS = [(kind, text) for note, kind, text in BLOCK.findall(PAGE) if "test_page.py" in note]


def run_commands(text):
    for line in text.splitlines():
        result = cli(*shlex.split(line, comments=True)[1:])
        assert (result.status, result.err) == (0, ""), line


@pytest.mark.usefixtures("scratch_folder")
def test_from_a_laptop_to_eight_cards(request, tmp_path, monkeypatch):
    (_, add_kernels), (_, try_a_card) = BLOCKS
    run_commands(re.search(r"^im2cube compile model\.onnx .*", PAGE, re.MULTILINE)[0])
    shutil.copytree("classifier", "from the laptop")

    cann = request.getfixturevalue("cann")
    run_commands(add_kernels)

    Path("server").mkdir()
    for name in ("classifier", "photo.jpg"):
        shutil.move(name, "server")
    monkeypatch.chdir("server")
    monkeypatch.setenv("PATH", os.environ["PATH"].replace(f"{cann / 'bin'}{os.pathsep}", ""))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / "empty cache"))
    assert shutil.which("bisheng") is None
    acl = request.getfixturevalue("acl")
    acl.cards, acl.soc = 8, "Ascend910B2C"
    feeds = {"input": np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)}
    with no_search():
        with Session("classifier") as card, Session("classifier", "sim") as sim:
            assert card.device == "npu"
            assert card.run(None, feeds)[0].tobytes() == sim.run(None, feeds)[0].tobytes()
        run_commands(try_a_card.splitlines()[-1])
    run_commands(try_a_card)  # `validate` also plans a fused step's convs apart
    assert "launch" in acl.calls and not list(cache.glob("*/kernels"))
    # A wider plan finds its kernels in the folder too.
    with pytest.warns(ReplanWarning), Session("classifier", keep_fp32="*") as wide:
        np.testing.assert_allclose(
            wide.run(None, feeds), Session("classifier", "cpu").run(None, feeds), atol=1e-4
        )

    with pytest.raises(Error, match=r"has no kernel library.*bisheng"):
        Session("../from the laptop")
    with monkeypatch.context() as patch, pytest.raises(Error, match=r"for riscv64.*bisheng"):
        patch.setattr("platform.machine", lambda: "riscv64")
        Session("classifier")
    acl.soc = "Ascend910B3"
    with pytest.warns(ReplanWarning, match="the chip is Ascend910B3"):
        Session("classifier").close()
    assert "Ascend910B3" in cli("compile", "classifier", "-o", "for this card").out
    edit_manifest(Path("classifier"), release="0.0.1")
    with pytest.raises(Error, match=r"another im2cube.*bisheng"):
        Session("classifier")
    (library,) = Path("classifier").glob("*.so")
    library.unlink()
    with pytest.raises(Error, match=re.escape(library.name)):
        Session("classifier")
