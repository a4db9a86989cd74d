"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

from im2cube import zoo
from tests.cli.support import cli
from tests.models import Net
from tests.support import require

ROOT = Path(__file__).resolve().parents[1]
READMES = [ROOT / "README.md", ROOT / "README.zh-CN.md"]
TUTORIALS = [ROOT / "docs/tutorial.md", ROOT / "docs/one-conv.md"]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")


def examples(page):
    """Python blocks, the `im2cube` lines of shell blocks, and a tutorial's output, in order."""
    for skipped, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if (not skipped and language == "python") or (language == "text" and page in TUTORIALS):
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


def without_figures(text):
    """The lines of some output, less what may change with the processor or the next tuning."""
    lines = (re.sub(r"\d[\d.,]*(e-?\d+|[kM])?", "0", line).split() for line in text.splitlines())
    return [" ".join(words) for words in lines if words and words != ["…"]]


# Another test holds the Chinese README to the commands of the English one.
RUN = [page for page in PAGES if any(examples(page)) and page != READMES[1]]


@pytest.mark.parametrize("page", RUN, ids=lambda page: page.name)
def test_examples_run(page, request, capsys):
    request.getfixturevalue("fresh_clone" if page in READMES + TUTORIALS else "scratch_folder")
    namespace, printed = {}, ""
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
        elif language == "text":
            assert {*without_figures(text)} <= {*without_figures(printed)}, printed
        else:
            result = cli(*shlex.split(text, comments=True)[1:])
            require("cannot download" not in result.err, f"the hub is out of reach: {result.err}")
            assert result.status == text.endswith("# exits with 1"), f"{text}\n{result.err}"
            printed = result.out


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
