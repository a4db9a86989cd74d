"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from im2cube import zoo
from tests.cli.support import cli
from tests.models import Net

ROOT = Path(__file__).resolve().parents[1]
READMES = [ROOT / "README.md", ROOT / "README.zh-CN.md"]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")


def examples(page):
    """Python blocks, and the `im2cube` lines of shell blocks, in order."""
    for skipped, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if not skipped and language == "python":
            yield language, text
        if not skipped and language == "sh":
            lines = text.replace("\\\n", " ").splitlines()
            yield from ((language, line) for line in lines if line.startswith("im2cube "))


@pytest.fixture
def fresh_clone(tmp_path, monkeypatch):
    """All that the READMEs' examples may take for granted."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").symlink_to(ROOT / "models")


@pytest.fixture
def scratch_folder(fresh_clone, tmp_path):
    """The other pages also have a model and a photo."""
    net = Net()
    x = net.input((1, 3, 32, 32), name="input", declared=["N", 3, 32, 32])
    x = net.Clip(net.conv(x, 3, 16, 3, strides=[2, 2], pads=[1] * 4), 0.0, 6.0)
    x = net.Clip(net.conv(x, 16, 16, 3, 16, pads=[1] * 4), 0.0, 6.0)
    net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.random(16, 10), net.random(10))
    net.save(tmp_path / "model.onnx")
    Image.open(zoo.sample_photo()).convert("RGB").save(tmp_path / "photo.jpg")


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_run(page, request):
    request.getfixturevalue("fresh_clone" if page in READMES else "scratch_folder")
    namespace = {}
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        else:
            result = cli(*shlex.split(text, comments=True)[1:])
            assert result.status == 0, f"{text}\n{result.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(BLOCK.sub("", page.read_text(encoding="utf-8"))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("readme", READMES, ids=lambda page: page.name)
def test_the_readme_lists_every_page(readme):
    text = readme.read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in text] == []


def test_the_readmes_have_the_same_commands_and_figures():
    def facts(page):
        text = page.read_text(encoding="utf-8")
        code = [re.sub(r" +#.*", "", block) for _, _, block in BLOCK.findall(text)]
        return code, sorted(re.findall(r"\d+(?:[.,]\d+)*", text))

    assert facts(READMES[0]) == facts(READMES[1])
