import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from im2cube.bench import bench
from im2cube.common.files import release
from im2cube.quantize import quantize
from im2cube.report.html import write_page
from tests.bench.test_run import around_a_host_step
from tests.cli.support import cli
from tests.models import Net
from tests.report.support import NAMES, Browser, named_model
from tests.validate.support import block, with_input, zero_channel

PHONE = 390
LOOK = """
    const found = {
        names: cells("nodes").map((cell) => cell.textContent),
        injected: all("img").length + (typeof a !== "undefined"),
        marks: ["#errors circle", "#times .column", "#roofline .dot"].map((q) => all(q).length),
        undefinedNumbers: all("svg").some((svg) => /NaN|Infinity/.test(svg.innerHTML)),
        orders: [],
    };
    for (const _ of [1, 2]) {
        column("µs").firstChild.click();
        found.orders.push(cells("µs").map((cell) => Number(cell.textContent)));
    }
    one("tr[data-step='2']").click();
    found.chosen = one("#choice")?.value;
    found.tracks = all("#timeline text").map((text) => text.textContent.split(" ").pop());
    return found;
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("profile"))) as opened:
        yield opened


@pytest.fixture(scope="module")
def passing(tmp_path_factory):
    """A page from `sim`, and its steps."""
    folder = tmp_path_factory.mktemp("passing")
    run = cli("validate", named_model(folder), "--html", folder / "page.html", "--json", "-")
    return folder / "page.html", run.json["steps"]


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """A long page from `cpu`. Five convs are wrong, then one gives NaN, and one is fed it."""
    folder, net = tmp_path_factory.mktemp("failing"), Net()
    y = net.input((1, 8, 4, 4))
    for index in range(50):
        y = net.conv(y, 8, 8, name=f"/features/block.{index}/Conv")
    golden, faulty = net.save(folder / "golden.onnx"), net.model()
    for index in (3, 5, 7, 9, 11):
        with_input(faulty, f"/features/block.{index}/Conv", 1, zero_channel)
    with_input(faulty, "/features/block.48/Conv", 1, lambda weight: weight * np.nan)
    (folder / "faulty.onnx").write_bytes(faulty.SerializeToString())
    flags = ["--device", "cpu", "--no-fuse", "--golden", golden, "--html", folder / "page.html"]
    assert cli("validate", folder / "faulty.onnx", *flags).status == 1
    return folder / "page.html"


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    """The page of an int8 model against its float form, and its result. Some values saturate."""
    folder, net = tmp_path_factory.mktemp("quantized"), block()
    quantize(net.model(), [{"x": net.feeds["x"] / 2}] * 2, folder / "q.onnx")
    flags = ["--device", "cpu", "--golden", net.save(folder / "f.onnx"), "--json", "-"]
    run = cli("validate", folder / "q.onnx", *flags, "--html", folder / "page.html")
    return folder / "page.html", run.json


def test_the_page_draws_sorts_and_keeps_names_as_text(browser, passing):
    page, steps = passing
    assert not re.search(r"""(src|href)=["']|https?:""", page.read_text(encoding="utf-8"))
    browser.open(page)
    found = browser.ask(LOOK)
    assert {*NAMES[:-1]} <= {*found["names"]} and not found["injected"]
    assert found["marks"] == [
        sum(step["relative_l2"] > 0 for step in steps),
        len(steps),
        len(NAMES),
    ]
    assert not found["undefinedNumbers"]
    down, up = found["orders"]
    assert up == sorted(up) == down[::-1] != down
    assert found["chosen"] == "2" and {"scalar", "mte2", "mte1", "mac", "fixpipe"} <= {
        *found["tracks"]
    }


def test_a_measured_page_has_no_errors_and_no_timeline(browser, tmp_path):
    page = tmp_path / "page.html"
    cli("bench", named_model(tmp_path), "--device", "cpu", "--no-fuse", "--html", page)
    browser.open(page)
    found = browser.ask(LOOK)
    assert (found["marks"], found["tracks"]) == ([0, len(NAMES), len(NAMES)], [])
    assert not found["undefinedNumbers"]


def test_the_pipeline_spans_its_own_step_and_draws_the_wait(browser, tmp_path):
    # The conv asks for its weights while the much longer change of layout still runs.
    flags = ["--layer", "conv", "--buffers", 1, "--batch", 1]
    flags += ["--html", tmp_path / "page.html", "--json", "-"]
    [layer] = cli("bench", "--conv", "c=16,h=256,stride=4", *flags).json["layers"]
    browser.open(tmp_path / "page.html")
    found = browser.ask("""
        const [start, end] = all("#timeline .edge").map((line) => line.x1.baseVal.value);
        const share = (bar) => [bar.x, bar.width].map((x) => x.baseVal.value / (end - start));
        const bars = all("#timeline rect").map(share).map(([x, width]) => {
            return [x - start / (end - start), width];
        });
        return { bars, about: one("#about").textContent, header: one("header").textContent };
    """)
    wait, *bars = found["bars"]
    assert wait[1] == pytest.approx(layer["wait_us"] / layer["us"], abs=1e-3) and wait[1] > 0
    assert all(-0.06 < start < start + width < 1.01 for start, width in bars)
    assert max(start + width for start, width in bars) > 0.9 and "ran ahead" in found["about"]
    assert "Run with --buffers 1 --batch 1 --layer conv" in found["header"]
    assert re.search(rf"im2cube {release()} on\s+20\d\d-\d\d-\d\d", found["header"])


def test_host_time_stays_out_of_the_modelled_figures(browser, tmp_path):
    (tmp_path / "m.onnx").write_bytes(around_a_host_step(8).SerializeToString())
    flags = ["--batches", "1,2", "--repeats", 2, "--html", tmp_path / "page.html", "--json", "-"]
    result = cli("bench", tmp_path / "m.onnx", *flags).json
    [at] = [layer["step"] for layer in result["layers"] if layer["unit"] == "host"]
    browser.open(tmp_path / "page.html")
    headlines, times, height, sweep = browser.ask(f"""return [
        all(".headline").map((line) => line.textContent),
        ["µs", "host µs"].map((name) => cells(name)[{at}].textContent),
        one("#times .host").height.baseVal.value,
        all("[aria-label='By batch size, mixed'] [role=row]").length,
    ];""")
    assert headlines[0].startswith("Latency, mixed")
    assert f"modelled: {result['device_us']:.1f} µs. Host steps, measured" in headlines[1]
    assert not times[0] and times[1] and (height, sweep) == (0, 3)


def test_every_failure_is_explained_and_nan_is_no_error_of_0(browser, failing):
    browser.open(failing)
    header = browser.ask("return one('header').textContent")
    assert re.findall(r"Step (\d+), node", header) == ["3", "5", "7", "9", "11", "48"]
    assert re.search("Run with --no-fuse --golden .*golden.onnx", header)
    tooltips = browser.ask("return all('#errors title').map((title) => title.textContent)")
    assert all("NaN" in each and "error 0" not in each for each in tooltips[48:50])


def test_back_returns_to_the_same_step_in_the_list_and_the_picture(browser, passing, failing):
    shown = (
        "return [one('#choice').value, one('tr.marked').dataset.step, one('#timeline').innerHTML]"
    )
    browser.open(passing[0])
    first = browser.ask(shown)
    chosen = browser.ask(
        f"one('#choice').value = 0; one('#choice').dispatchEvent(new Event('change')); {shown}"
    )
    browser.open(failing)
    browser.back()
    assert browser.ask(shown) == chosen != first


def test_charts_follow_the_width_and_keep_their_text_readable(browser, passing):
    browser.open(passing[0])
    browser.resize(PHONE)
    heights, spills, width = browser.ask("""
        const box = (element) => element.getBoundingClientRect();
        const texts = all("svg text").filter((text) => text.textContent);
        const outside = (x) => box(x).left < box(x.parentNode).left - 1
            || box(x).right > box(x.parentNode).right + 1;
        return [
            texts.map((text) => box(text).height),
            texts.filter(outside).map((text) => text.textContent),
            document.documentElement.scrollWidth,
        ];
    """)
    assert min(heights) >= 12 and spills == [] and width <= PHONE


def test_on_a_phone_a_name_stays_beside_its_figures(browser, failing):
    browser.open(failing, PHONE)
    assert browser.ask("""
        one("#steps").scrollIntoView();
        const seen = (...names) => names.every((name) => inView(cells(name)[0]));
        const atFirst = seen("nodes", "µs");
        one("#steps").scrollLeft = 1e4;
        return [atFirst, seen("nodes"), seen("µs"), all("th").every((cell) => cell.title)];
    """) == [True, True, False, True]


def test_the_filter_keeps_the_rows_with_every_word(browser, failing):
    browser.open(failing)
    shown = browser.ask('return [filter("fail BLOCK.4"), one("#count").value]')
    assert shown == [[48], "1 of 50 steps"]


def test_the_filter_takes_globs_and_an_x_and_narrows_the_charts(browser, failing):
    browser.open(failing)
    words = ["1x1", "1×1", "conv*", "*/block.4?/conv", "block.4*", "*.4/*v", "nothing("]
    counts = browser.ask(f"""return {words}.map((text) => [
        filter(text).length,
        ...["#times g", "#errors g", "#roofline .dot"].map((q) => all(q).length),
    ]);""")
    assert counts == [[count] * 4 for count in (50, 50, 50, 10, 0, 1, 0)]
    assert not browser.ask("return all('svg').some((svg) => /NaN|Infinity/.test(svg.innerHTML))")


def test_the_filter_shows_the_name_that_it_matched(browser, quantized):
    browser.open(quantized[0], PHONE)
    assert browser.ask("""
        one("tr.marked").classList.remove("marked");
        const box = (element) => element.getBoundingClientRect();
        const isClipped = (x) => box(x).bottom > box(x.parentNode).bottom + 1;
        const name = all(".name").findLast(isClipped);
        filter(name.textContent);
        one("tr.marked").classList.remove("marked");
        return [isClipped(name), name.classList.contains("match")];
    """) == [False, True]


def test_every_column_sorts_with_its_empty_cells_last(browser, quantized):
    browser.open(quantized[0])
    orders = browser.ask("""
        const sorted = (name) => (click(column(name)), cells(name).map((x) => x.textContent));
        const names = all("th").map((cell) => cell.textContent);
        return Object.fromEntries(names.map((name) => [name, [sorted(name), sorted(name)]]));
    """)
    for cells in (order for both in orders.values() for order in both):
        assert cells == sorted(cells, key=lambda cell: not cell)
    for name in ("saturated", "off by 1", "SNR dB"):
        down, up = ([float(x.rstrip("%")) for x in order if x] for order in orders[name])
        assert up == sorted(up) == down[::-1]
    assert "" in orders["MACs"][0] and orders["saturated"][0] != orders["saturated"][1]
    assert browser.ask("return all('td.number').every((x) => !Number.isNaN(+x.dataset.key))")


def test_an_int8_page_names_the_layers_that_lose_most(browser, quantized):
    page, result = quantized
    browser.open(page)
    title, listed, dots, owners = browser.ask("""return [
        one("h1").textContent,
        listed("lossiest").map(([name]) => name),
        all("#losses circle").length,
        cells("SNR at").map((cell) => cell.textContent),
    ];""")
    costs = result["costs"]
    assert ", int8, " in title and dots == len(costs)
    assert listed == [cost["node"] for cost in sorted(costs, key=lambda x: x["own_snr_db"])[:5]]
    snr_of = {cost["node"]: cost["snr_db"] for cost in costs}
    named = [(step, node) for step, node in zip(result["steps"], owners, strict=True) if node]
    assert all(node in step["nodes"] and snr_of[node] == step["snr_db"] for step, node in named)
    assert any(len(snr_of.keys() & step["nodes"]) > 1 for step, _ in named)


def test_the_slowest_steps_come_first_and_lead_to_their_pipeline(browser, passing):
    browser.open(passing[0])
    first, listed, slowest, chosen = browser.ask("""
        const first = one("section").id;
        click(column("own"));
        const slowest = ["#", "bound"].map((name) => cells(name).map((x) => x.textContent));
        click(all("#slowest [data-step]")[3]);
        return [first, listed("slowest"), slowest, one("#choice").value];
    """)
    assert first == "slowest" and chosen == listed[3][0]
    assert [(row[0], row[-1]) for row in listed][:2] == [*zip(*slowest, strict=True)][:2]


def test_a_cards_page_accounts_for_its_latency(browser, acl, tmp_path):
    net, page = Net(), tmp_path / "page.html"
    net.conv(net.input((1, 16, 4, 4)), 16, 16)
    flags = ["--device", "npu", "--no-guard", "--warmup", 0, "--repeats", 1, "--html", page]
    layers = cli("bench", net.save(tmp_path / "m.onnx"), *flags, "--json", "-").json["layers"]
    browser.open(page)
    title, listed, totals = browser.ask("""return [
        one("#slowest h2").textContent,
        listed("slowest").length,
        one("[aria-label^=Totals]").textContent,
    ];""")
    assert (title, listed) == ("Slowest steps, in measured µs", len(layers))
    assert sum(map(float, re.findall(r"([\d.]+)%", totals))) == pytest.approx(100, abs=0.3)


def test_many_steps_and_a_long_copy_leave_the_bars_visible(browser, tmp_path):
    result = bench(block().model(), guard=False)
    kernel, host = result.layers[1], replace(result.layers[0], timing="measured", launch_us=0)
    layers = [kernel] * 150 + [replace(host, copy_us=1000)] + [host] * 50
    layers[77] = replace(kernel, times=replace(kernel.times, us=2 * kernel.us))
    many = tuple(replace(layer, index=index) for index, layer in enumerate(layers))
    write_page(tmp_path / "page.html", "many", None, replace(result, layers=many))
    browser.open(tmp_path / "page.html", PHONE)
    sizes, drawn, said = browser.ask(f"""return [
        all("#times rect.{kernel.step.unit}").map((x) => x.getBBox()).filter((box) => box.height)
            .map((box) => [box.width, box.height]),
        all("#times g").map((group) => +group.dataset.step),
        all("#times text").map((text) => text.textContent),
    ];""")
    assert len(sizes) > 40 and all(across >= 2 and up >= 10 for across, up in sizes)
    assert {77, 150} <= {*drawn} and "copy: 1,000 µs" in said


def test_the_keyboard_reaches_and_chooses_rows(browser, passing):
    browser.open(passing[0])
    browser.ask("all('th button').at(-1).focus()")
    browser.press("Tab", "ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "Enter")
    where = "return [document.activeElement.dataset.step, one('#choice').value]"
    assert browser.ask(where) == ["2", "2"]
    browser.press("End")
    assert browser.ask(where) == [str(len(passing[1]) - 1), "2"]
    browser.press("Tab")
    assert browser.ask("return document.activeElement.tagName") == "SUMMARY"


WHOLE = """
    const box = (element) => element.getBoundingClientRect();
    const isCut = (x) => x.scrollHeight > x.clientHeight + 1;
    return {
        cutNames: all("td > span").some(isCut),
        scrolls: all(".scroll, .findings").some(isCut),
        spills: all("td").some((cell) => box(cell).right > innerWidth),
        emptyCharts: all("svg").some((svg) => box(svg).height && !svg.children.length),
    };
"""


def test_the_whole_table_reads_on_paper_and_without_scripts(browser, quantized, failing):
    browser.open(quantized[0], PHONE)
    assert browser.ask(WHOLE)["cutNames"]
    for page in (quantized[0], failing):
        browser.open(page, 700, media="print")  # as wide as A4
        assert not any(browser.ask(WHOLE).values())
    label = browser.ask('return getComputedStyle(cells("error")[0], "::before").content')
    assert label == '"error "'
    browser.open(quantized[0], PHONE, scripts=False)
    found = browser.ask(WHOLE)
    assert not found["cutNames"] and not found["emptyCharts"]
    assert not browser.ask("return one('#filter').offsetHeight")


def test_a_sort_or_a_click_brings_its_result_into_view(browser, passing, failing):
    browser.open(failing, PHONE)
    assert browser.ask("""
        click(one("#errors [data-step='45']"));
        const row = inView(cells("nodes")[45]);
        click(column("error"));
        return [row, inView(cells("nodes")[0])];
    """) == [True, True]
    browser.open(passing[0], PHONE)
    assert browser.ask("""
        const before = inView(one("#choice"));
        click(one("tr[data-step='3']"));
        return [before, inView(one("#choice")), inView(one("#about"))];
    """) == [False, True, True]


def luminance(colour):
    """As WCAG defines it."""
    values = np.array(re.findall(r"\d+", colour)[:3], float) / 255
    linear = np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)
    return linear @ [0.2126, 0.7152, 0.0722]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_warnings_have_enough_contrast(browser, failing, scheme):
    browser.open(failing, scheme=scheme)
    pairs = browser.ask("""
        const pairs = [["p.yellow", "body"], ["p.red", "body"], ["tr.unchecked", "tr.unchecked"]];
        const style = (query) => getComputedStyle(one(query));
        return pairs.map(([text, behind]) => [style(text).color, style(behind).backgroundColor]);
    """)
    for dark, light in (sorted(map(luminance, pair)) for pair in pairs):
        assert (light + 0.05) / (dark + 0.05) >= 4.5
