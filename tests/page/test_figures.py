# ruff: noqa: E501 (scripts for the browser read best unbroken)
"""The interactive figures."""

import base64
import io
import re

import numpy as np
from PIL import Image

from numberform.report.exports import export_csv
from numberform.report.plots.style import COLOURS
from tests.page.helpers import (
    FILM,
    HELIX,
    RACE,
    each_size,
    expect,
    find_by_id,
    get_trace,
    is_uncovered,
    wait_for_plot,
    wait_until_script,
)
from tests.reports import (
    FRAMES,
    get_full_results,
)


def test_the_film_shows_a_ring_exactly_when_its_readout_says_so(page):
    for frame, frequency in enumerate(list(FRAMES.values())[:5]):
        page.locator(f"{FILM} [data-is=frame]").fill(str(frame))
        points = get_trace(page.locator(f"{FILM} .plot").first, 0)
        radii = np.hypot(points["x"], points["y"])
        readout = re.search(r"score (\S+) at frequency (\d+)", page.inner_text(f"{FILM} output"))
        assert (float(readout[1]) > 0.9) == (radii.std() < 0.15) == bool(frequency)
        assert frequency in (None, int(readout[2]))


def test_the_film_keeps_its_labels_and_marks_the_step(page):
    labels = []
    for frame in "0", "3", "20":
        page.locator(f"{FILM} [data-is=frame]").fill(frame)
        labels.append(get_trace(page.locator(f"{FILM} .plot").first, -1)["text"])
    assert labels[0] == labels[1] == labels[2] != []
    expect(wait_for_plot(page.locator(f"{FILM} .plot").nth(1))).to_contain_text("circle forms")


@each_size
def test_the_circle_is_on_the_screen_with_its_slider(page):
    page.locator(f"{FILM} figure").first.evaluate("figure => figure.scrollIntoView()")
    for part in "[data-is=frame]", "output", ".plot":
        expect(page.locator(f"{FILM} {part}").first).to_be_in_viewport(ratio=0.99)
    page.locator(f"{FILM} .plot.film").last.scroll_into_view_if_needed()
    assert is_uncovered(page.locator(f"{FILM} [data-is=frame]"))


def test_holding_the_slider_pauses_the_film(page):
    slider, button = page.locator(f"{FILM} [data-is=frame]"), page.locator(f"{FILM} [name=play]")
    slider.fill("0")
    slider.hover(position={"x": 8, "y": 8})  # on the thumb, where pressing changes no value
    page.evaluate("""() => {
        window.ticks = new Map();
        window.timers = [setTimeout, clearTimeout];
        setTimeout = (call, delay) => delay === 120 ? ticks.set(-1, call) && -1 : timers[0].call(window, call, delay);
        clearTimeout = (id) => ticks.delete(id) || timers[1].call(window, id);
    }""")  # the film's clock is wound by hand, so that a slow machine changes nothing
    button.evaluate("button => button.click()")
    page.evaluate("ticks.get(-1)()")
    assert (button.inner_text(), slider.input_value()) == ("Pause", "1")
    page.mouse.down()
    assert (button.inner_text(), page.evaluate("ticks.size")) == ("Play", 0)
    page.mouse.up()
    page.evaluate("() => { [setTimeout, clearTimeout] = timers; }")


def test_the_helix_keeps_every_label_however_it_is_turned(page):
    plot = page.locator(f"{HELIX} .view:visible .plot.helix").first
    for base in 3, 10:
        page.select_option(f"{HELIX} [name=base]", str(base))
        start = get_trace(plot, -1)
        expect(page.locator(f"{HELIX} [data-is=tilt]")).to_have_value("15")
        expect(plot.locator(".legendtext")).to_have_text(
            ["cos", "sin", "height", "no carry", "carry"]
        )
        for turn, tilt in ("-180", "0"), ("45", "90"), ("135", "-40"):
            page.locator(f"{HELIX} [data-is=turn]").fill(turn)
            page.locator(f"{HELIX} [data-is=tilt]").fill(tilt)
            labels, frame = wait_for_plot(plot).locator(".textpoint"), plot.bounding_box()
            expect(labels).to_have_text([*map(str, range(2 * base))])
            boxes = labels.evaluate_all(
                "some => some.map((e) => e.getBoundingClientRect().toJSON())"
            )
            legend_top = plot.locator(".legend").bounding_box()["y"]
            assert max(box["bottom"] for box in boxes) <= legend_top
            assert min(box["left"] for box in boxes) >= frame["x"] - 1
            assert max(box["right"] for box in boxes) <= frame["x"] + frame["width"] + 1
            positions = get_trace(plot, -1)
            assert (
                len({*zip(np.round(positions["x"], 2), np.round(positions["y"], 2), strict=True)})
                == 2 * base
            )
        page.click(f"{HELIX} [name=reset]")
        assert get_trace(plot, -1) == start


def test_the_mouse_and_the_keyboard_tilt_the_helix(page):
    plot, tilt = (
        page.locator(f"{HELIX} .view:visible .plot.helix"),
        page.locator(f"{HELIX} [data-is=tilt]"),
    )
    start = get_trace(plot, -1)
    plot.press("ArrowDown")
    expect(tilt).to_have_value("25")
    assert get_trace(plot, -1) != start
    plot.hover(position={"x": 100, "y": 100})
    page.mouse.down()
    plot.hover(position={"x": 100, "y": 140})
    page.mouse.up()
    expect(tilt).to_have_value("45")
    page.click(f"{HELIX} [name=reset]")
    assert get_trace(plot, -1) == start


def test_a_finger_scrolls_past_the_helix_and_tilts_it_once_it_has_the_focus(page):
    plot, touch = (
        page.locator(f"{HELIX} .view:visible .plot.helix").first,
        page.context.new_cdp_session(page),
    )
    touch.send("Emulation.setTouchEmulationEnabled", {"enabled": True})

    def swipe_plot(dx, dy):
        plot.evaluate("plot => plot.scrollIntoView({ block: 'center' })")
        box = plot.bounding_box()
        for kind, fraction in (
            ("Start", 0),
            ("Move", 0.1),
            ("Move", 0.5),
            ("Move", 1),
            ("End", None),
        ):
            x, y = box["x"] + 150 + dx * (fraction or 0), box["y"] + 250 + dy * (fraction or 0)
            points = [] if fraction is None else [{"x": x, "y": y}]
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        return box["y"]

    start = get_trace(plot, -1)
    swipe_plot(100, 10)
    expect(page.locator(f"{HELIX} [data-is=turn]")).to_have_value("80")
    page.click(f"{HELIX} [name=reset]")
    plot.focus()
    swipe_plot(0, -100)
    expect(page.locator(f"{HELIX} [data-is=tilt]")).to_have_value("-35")
    page.click(f"{HELIX} [name=reset]")
    top = swipe_plot(12, -100)
    wait_until_script(
        page,
        "([plot, top]) => plot.getBoundingClientRect().y < top - 20",
        arg=[plot.element_handle(), top],
    )
    assert get_trace(plot, -1) == start


def test_a_plots_hover_text_is_whole_and_in_words(page):
    plot = wait_for_plot(find_by_id(page, RACE).locator(".plot"))
    plot.evaluate("plot => Plotly.Fx.hover(plot, [{ curveNumber: 3, pointNumber: 1 }])")
    expect(plot.locator(".hovertext")).to_have_text(re.compile(r"sum\s*step 2\s*accuracy 7"))
    expect(plot.locator(".hovertext")).to_be_in_viewport(ratio=0.999)


def test_both_series_share_one_axis_with_every_seed(page):
    data = wait_for_plot(find_by_id(page, RACE).locator(".plot")).evaluate("plot => plot.data")
    assert [t["name"] for t in data if t["showlegend"]] == ["concat", "sum"]
    assert [t["y"].count(None) for t in data if not t["showlegend"]] == [6, 6]
    seed_line = find_by_id(page, RACE).locator(".js-line").first
    expect(seed_line).to_have_css("stroke-opacity", re.compile(r"^0\.4"))
    expect(find_by_id(page, "claim-linear-term-carries").locator("figcaption")).to_contain_text(
        "not reproduced"
    )


def test_a_saved_image_leaves_out_a_series_that_the_reader_hid(page):
    figure = find_by_id(page, RACE).locator("figure")
    wait_for_plot(figure.locator(".plot")).locator(".legendtoggle").first.click()
    wait_until_script(
        page,
        "plot => plot.data[1].visible === 'legendonly'",
        arg=figure.locator(".plot").element_handle(),
    )
    for _ in range(2):  # a change of theme draws it again
        page.click("#theme")
        address = figure.evaluate("figure => renderImage(figure, 1)")
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))))
        hidden, remaining = (
            (pixels[..., :3] == [*bytes.fromhex(c[1:])]).all(2).sum() for c in COLOURS[:2]
        )
        assert hidden == 0 < remaining
    figure.locator(".legendtoggle").first.click()


def test_a_saved_image_carries_its_title_and_selection(page):
    page.select_option(f"{HELIX} [name=base]", "6")
    page.evaluate("""() => {
        const { prototype } = CanvasRenderingContext2D, { fillText } = prototype;
        window.written = [];
        prototype.fillText = function (...given) { written.push(given[0]); fillText.apply(this, given); };
    }""")
    with page.expect_download() as saved:
        page.locator(f"{HELIX} [name=save]").first.click()
    assert saved.value.suggested_filename.endswith("two-turns-base-6.png")
    assert saved.value.path().stat().st_size > 20_000
    assert page.evaluate("written")[:2] == [
        "Two turns",
        "helix-beats-random, base 6",
    ]
    with page.expect_download() as saved:
        page.click("#export [download$=csv]")
    assert saved.value.path().read_bytes().decode() == export_csv(get_full_results())


@each_size
def test_the_dark_theme_reaches_the_plots_and_the_contents_stay_in_reach(page):
    tick = wait_for_plot(find_by_id(page, RACE).locator(".plot")).locator(".xtick text").first
    for ink in "rgb(227, 229, 232)", "rgb(29, 33, 38)":
        # page.click may scroll to the sticky bar, and a plot off the screen is not redrawn.
        page.dispatch_event("#theme", "click")
        expect(tick).to_have_css("fill", ink)
    if (button := page.get_by_role("button", name="Contents")).is_visible():
        assert is_uncovered(button)
        button.click()
    page.click("#contents [href='#claim-log-circle']")
    expect(find_by_id(page, "claim-log-circle").locator("h3")).to_be_in_viewport()
    assert is_uncovered(find_by_id(page, "claim-log-circle").locator("h3"))
