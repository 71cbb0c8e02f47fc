"""Opens reports in headless Chromium, and operates them."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from rlx import report
from rlx.data.images import data_address
from tests.run.report_folders import read_csv, record, rewards, write_run, write_sweep

HOSTILE = "</script><img src=x onerror=alert(1)><a href=x>&amp;%{y}<!--{{7*7}}\"'"
UNSEEN, SPELLED = "\ud800\0\x1b[0m\u202e", r"\ud800\x00\x1b[0m\u202e"
_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_FLAGS)


@pytest.fixture
def open_report(browser):
    """Whatever a test then does, the page must raise no error and ask for nothing but itself."""
    page = browser.new_page(viewport={"width": 1280, "height": 1400})
    expect.set_options(timeout=30_000)
    problems, requests, opened = [], [], []
    page.on("console", lambda m: m.type in ("error", "warning") and problems.append(m.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))

    def show(*folders):
        opened.append(Path(report(folders)).as_uri())
        page.goto(opened[-1])
        expect(page.locator("body")).to_have_class("ready")
        return page

    yield show
    page.close()
    assert (problems, requests) == ([], opened)


def chart(page, metric):
    return page.locator("figure", has=page.get_by_text(metric, exact=True))


def hover_on(figure):
    area = figure.locator(".nsewdrag")
    area.hover(position={"x": area.bounding_box()["width"] - 16, "y": 50}, force=True)
    return figure.locator(".hoverlayer")


def test_charts_are_drawn_and_follow_the_legend(open_report, tmp_path):
    arms = {"base": [0.4, 0.5, 0.6], "new": [0.7, 0.82, 0.88]}
    results = [(arm, {}, *pair) for arm, values in arms.items() for pair in enumerate(values)]
    page = open_report(write_sweep(tmp_path / "sweep", results))
    expect(page.locator(".comparison .badge")).to_have_text(["baseline", "supported"])
    reward = chart(page, "reward")
    lines, bands = (reward.locator(f'.js-line[style*="width: {w}px"]') for w in (1.8, 0))
    expect(bands).to_have_count(2)
    assert all(fill.bounding_box()["height"] > 20 for fill in reward.locator(".js-fill").all())
    base, new = (line.bounding_box() for line in lines.all() if line.bounding_box()["width"] > 99)
    assert new["height"] / base["height"] == pytest.approx((0.8 - 0.25) / (0.5 - 0.25), rel=0.1)
    expect(hover_on(reward)).to_contain_text("new: 0.8 (n = 3)")

    page.get_by_label("base", exact=True).uncheck()
    expect(bands).to_have_count(1)
    page.get_by_label("new", exact=True).uncheck()
    expect(reward).to_contain_text("no values")
    page.locator("#legend label").first.dblclick()
    expect(hover_on(reward)).to_contain_text("base: 0.5 (n = 3)")
    expect(bands).to_have_count(1)


def test_folded_charts_are_drawn_when_opened_and_smoothing_turns_off(open_report, tmp_path):
    rows = [{"reward": None, "grad_norm": step % 2, "count/unscored": 0} for step in range(80)]
    page = open_report(write_run(tmp_path / "run", rows))
    expect(chart(page, "reward")).to_contain_text("no values")
    page.get_by_text("Other training metrics").click()
    figure = chart(page, "grad_norm")
    expect(figure).to_contain_text("means of 2 steps")
    expect(hover_on(figure)).to_contain_text("run: 0.5 (n = 1)")
    page.get_by_label("Smooth").uncheck()
    assert figure.locator(".js-line").first.get_attribute("d").count("L") == 79
    expect(page.locator("#curves")).to_contain_text("The same at every step: count/unscored 0.")


def test_the_sample_browser(open_report, tmp_path):
    saved = {
        1: [record(["early"], [0.0])],
        10: [
            record(["dead"], [0.0]),
            record(["up", " half", " down"], [2.0, 1.0, -2.0], group=1, prompt="second"),
            record(["none"], [None], group=1, reward=None, errors={"math": "timed out"}),
        ],
        "final": [{"group": 0, "prompt": [{"role": "user", "content": "hi"}], "completion": "ho"}],
    }
    other = {10: [record(["theirs"], [1.0], token_scores=[-3.0])]}
    page = open_report(
        write_run(tmp_path / "a", rewards(1), samples=saved),
        write_run(tmp_path / "b", rewards(1), samples=other),
    )
    texts = page.locator(".sample .text")
    expect(texts).to_have_text(["up half down", "none"])
    expect(page.locator("#prompt")).to_have_text("second")
    expect(page.locator(".sample").last).to_contain_text("math: timed out")
    expect(page.locator("#columns th")).to_have_text(
        ["advantage", "reward", "tokens", "completion"]
    )
    expect(page.locator(".fact")).to_have_text(["2", "1", "3", "none", "none", "1"])
    expect(page.locator("#scale")).to_contain_text(re.compile(r"-2\+2"))
    colours = ["rgba(42, 140, 235, 0.6)", "rgba(42, 140, 235, 0.3)", "rgba(240, 110, 40, 0.6)"]
    for index, colour in enumerate(colours):
        expect(page.locator(".token").nth(index)).to_have_css("background-color", colour)

    page.get_by_label("Next group").click()
    expect(texts).to_have_text(["dead"])
    page.select_option("#pick-step", "1")
    expect(texts).to_have_text(["early"])
    page.select_option("#pick-step", label="held out, after")
    expect(texts).to_have_text(["ho"])
    expect(page.locator("#prompt")).to_have_text("user: hi")
    expect(page.locator("#scale")).to_be_hidden()
    page.select_option("#pick-run", "b")
    expect(texts).to_have_text(["theirs"])
    page.select_option("#pick-shade", "scores")
    expect(page.locator(".token")).to_have_css("background-color", colours[2])

    with page.expect_download() as download:
        page.get_by_text("samples.csv").click()
    assert download.value.suggested_filename == "samples.csv"
    rows = read_csv(download.value.path().read_bytes())
    assert [r["completion"] for r in rows] == [
        "early",
        "dead",
        "up half down",
        "none",
        "ho",
        "theirs",
    ]


def test_step_scores_stand_on_the_text(open_report, tmp_path):
    steps = {"steps": ["one\n", HOSTILE, "end"], "step_scores": {"prm": [1.0, 0.25, None]}}
    saved = {1: [record(["x"], [1.0], **steps)], "final": [{"completion": "whole", **steps}]}
    page = open_report(write_run(tmp_path / "run", rewards(1), samples=saved))
    for step, texts in (("1", ["x"]), ("final", [])):
        page.select_option("#pick-step", step)
        expect(page.locator(".sample .text")).to_have_text(texts)
        expect(page.locator(".step-text")).to_have_text(["one", HOSTILE, "end"])
        expect(page.locator(".step .badge")).to_have_text(["prm 1", "prm 0.25", "prm none"])
    colours = ["rgba(42, 140, 235, 0.6)", "rgba(240, 110, 40, 0.3)", "rgba(0, 0, 0, 0)"]
    for index, colour in enumerate(colours):
        expect(page.locator(".step-text").nth(index)).to_have_css("background-color", colour)


def test_boxes_lie_on_their_image(open_report, tmp_path):
    image = data_address(Image.new("RGB", (200, 100), "green"))
    first = {"images": [image], "true_boxes": [[0.25, 0.5, 0.75, 1]], "boxes": [[0, 0, 0.5, 0.2]]}
    saved = {1: [record(["x"], [1.0], **first)]}
    page = open_report(write_run(tmp_path / "run", rewards(1), samples=saved))
    picture = page.locator(".picture:has(.box.predicted)")
    x, y, width, height = picture.locator("img").bounding_box().values()
    assert width == pytest.approx(2 * height)
    for kind, wanted in (("true", [0.25, 0.5, 0.5, 0.5]), ("predicted", [0, 0, 0.5, 0.2])):
        left, top, across, down = picture.locator(f".box.{kind}").bounding_box().values()
        found = [(left - x) / width, (top - y) / height, across / width, down / height]
        assert found == pytest.approx(wanted, abs=0.02)


def test_hostile_text_stays_text(open_report, tmp_path):
    text, shown = HOSTILE + UNSEEN, HOSTILE + SPELLED
    fields = {"prompt": text, "row": text, "rewards": {text: 1}, "errors": {text: text}}
    saved = {1: [record([HOSTILE, UNSEEN], [1, -1], **fields)], "final": [{"completion": text}]}
    rows = [{f"reward/{HOSTILE}": 1}]
    run = write_run(tmp_path / "<img src=x>", rows, {text: text}, saved, {text: 1}, {text: 2})
    sweep = write_sweep(tmp_path / "sweep", [(HOSTILE, {}, 0, 0.5), (HOSTILE, {}, 1, text)])
    page = open_report(run, sweep)

    expect(hover_on(chart(page, "reward"))).to_contain_text(f"sweep/{HOSTILE}: 0.5")
    expect(chart(page, f"reward/{HOSTILE}")).to_have_count(1)
    expect(page.locator("h1")).to_have_text("<img src=x>, sweep")
    page.select_option("#pick-run", "<img src=x>")
    for place in ("#prompt", "#row", ".sample .text", "#runs .error", "#configs td >> nth=1"):
        assert page.locator(place).text_content() == shown, place
    for place in (".sample .error", "#columns", ".comparison .notes", "#held-out thead"):
        assert shown in page.locator(place).text_content(), place
    page.select_option("#pick-step", "final")
    assert page.locator(".sample .text").text_content() == shown
    assert page.locator("img, a:not(nav a)").count() == 0
