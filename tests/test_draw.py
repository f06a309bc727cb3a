"""Panels, and the still figures that are drawn from them."""

import calendar
import io
import math
import subprocess
import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from numberform import Missing, draw
from numberform.fits import fit_circle, fit_helix
from numberform.jsonable import convert_to_json
from numberform.report.plots import traces
from tests.reports import HOSTILE, make_two_turn_helix

NEVER = math.inf


def test_a_seed_that_never_got_there_counts_as_the_latest():
    steps = {"often": [100, 300, NEVER, Missing("it raised")], "seldom": [100, NEVER, NEVER]}
    panel = convert_to_json(draw.dots({"": steps}, ceiling=500))
    (series,) = panel["series"]
    assert series["y"] == [300, None]
    _, _, never, _ = traces.convert_panel(panel, [panel])["data"]
    assert (never["x"], never["y"]) == (["often", "seldom"], [500, 500])
    assert never["text"] == ["1/3", "2/3"]


def test_a_seed_that_stopped_early_stays_in_the_median_curve():
    def make_run(*accuracy):
        return SimpleNamespace(curves={"step": np.arange(len(accuracy)), "accuracy": accuracy})

    runs = [make_run(0, 1), make_run(0, 1), make_run(0, 0.1, 0.2)]
    (series,) = convert_to_json(draw.curves({"": runs}, "accuracy"))["series"]
    assert series["y"] == [0, 1, 1]
    assert series["seeds"] == [[0, 1, None], [0, 1, None], [0, 0.1, 0.2]]
    (long,) = draw.curves({"": [make_run(*range(10_000))]}, "accuracy")["series"]
    assert len(long["x"]) <= draw.MAX_STEPS
    assert [*long["x"][:3], long["x"][-1]] == [0, 1, 2, 9999]


def test_the_page_and_a_still_put_the_same_things_in_the_same_places():
    panel = draw.dots(
        {"AdamW": {64: [1, 2, 6], 128: [3, 4, NEVER]}},
        intervals={"AdamW": ([1, 3], [6, NEVER])},
        ceiling=9,
        levels={"chance": 5},
        marks={"wide": 100},
    )
    (axes,), page = (
        draw.figure(panel).axes,
        traces.convert_panel(convert_to_json(panel), [convert_to_json(panel)]),
    )
    still = {line.get_marker(): np.array(line.get_data()).tolist() for line in axes.lines[3::-1]}
    dots, interval, medians, beyond, key = page["data"]
    assert still["o"] == [medians["x"], medians["y"]] == [[64, 128], [2, 4]]
    assert still["^"] == [beyond["x"], beyond["y"]] == [[128], [9]]
    assert still["."][1][:5] == dots["y"][:5] == [1, 2, 6, 3, 4]
    assert interval["y"] == [1, 6, None, 3, 9, None]
    assert still["None"][0] == interval["x"]
    np.testing.assert_array_equal(still["None"][1], np.array(interval["y"], float))
    level, mark = page["layout"]["shapes"]
    assert (level["y0"], mark["x0"]) == (
        axes.lines[-2].get_ydata()[0],
        axes.lines[-1].get_xdata()[0],
    )
    named = [text.get_text().strip() for text in axes.get_legend().get_texts()]
    assert named == [medians["name"], key["name"], level["name"], mark["name"]]


def test_panels_of_dots_with_one_label_share_their_range_in_a_still():
    low, high, other = draw.figure(
        draw.point(1, {"": [1, 2]}, ylabel="steps"),
        draw.point(1, {"": [8, 9]}, ylabel="steps"),
        draw.point(1, {"": [1, 2]}, ylabel="loss"),
    ).axes
    assert low.get_ylim() == high.get_ylim() == pytest.approx((0.6, 9.4))
    assert other.get_ylim() == pytest.approx((0.95, 2.05))


def test_a_logarithmic_axis_with_no_positive_value_still_shows_its_dots():
    (axes,) = draw.figure(draw.point(1, {"": [-3, -2]}, log="y")).axes
    low, high = axes.get_ylim()
    assert low < -3 < -2 < high


def test_a_logarithmic_axis_keeps_its_given_range_with_no_positive_value():
    (axes,) = draw.figure(draw.lines([1, 2], {"s": [0, 0]}, ylim=(0.1, 10), log="y")).axes
    low, high = axes.get_ylim()
    assert low <= 0.1 < 10 <= high


def test_a_numeric_mark_lies_between_categories():
    (axes,) = draw.figure(draw.bars(["a", "b", "c"], {"s": [1, 2, 3]}, marks={"cut": 0.5})).axes
    assert list(axes.lines[-1].get_xdata()) == [0.5, 0.5]


def test_a_wrapped_legend_entry_gains_no_space():
    name = "concatenated: accuracy on mirror-unseen"
    (axes,) = draw.figure(draw.lines([1, 2], {name: [1, 2], "other": [2, 1]})).axes
    assert axes.get_legend().texts[0].get_text().replace("\n ", "").strip() == name


def test_a_two_turn_helix_shows_its_digits_by_colour_and_its_carry_by_height():
    (axes,) = draw.figure(make_two_turn_helix(10)).axes
    low, high = axes.collections
    np.testing.assert_array_equal(low.get_facecolors(), high.get_facecolors())
    assert len(np.unique(low.get_facecolors(), axis=0)) == 10
    assert (high.get_offsets() - low.get_offsets())[:, 1].min() > 0.9
    assert {str(total) for total in range(20)} <= {text.get_text() for text in axes.texts}


@pytest.mark.filterwarnings("error")
def test_every_kind_of_panel_can_be_saved_with_a_users_text_as_it_is(tmp_path):
    words = dict.fromkeys(("title", "xlabel", "ylabel"), "$5_%$")
    panels = [
        draw.bars(["$5_%$"], {"_$5_%$": [1], HOSTILE: [2]}, levels={"$\\no$": 1}, **words),
        draw.lines([0], {"": [None]}, log="xy"),
        draw.scatter({"none": [], "one": [[1, 2]]}),
        draw.heat([[1.5, -2]], "$5_%$", **words),
        draw.heat([[0, 0]], floor=0.01),
        draw.circle([[0, 1], [1, 0]], labels=["$5_%$"] * 2),
        draw.helix([[0, 0, 0]]),
        draw.table([{"$5_%$": "$5_%$"}]),
        draw.message("$5_%$"),
    ]
    draw.save(tmp_path / "all.svg", *panels, title="$5_%$")
    svg = (tmp_path / "all.svg").read_text()
    assert ElementTree.XML(svg.encode()).tag.endswith("svg")
    assert r"_\$5_%\$" in svg or "_$5_%$" in svg


def test_a_figure_is_saved_in_the_format_that_its_name_ends_in(tmp_path):
    panel = draw.lines([1, 2], {"loss": [3, 4]})
    for name, start in {"a.PNG": b"\x89PNG", "a.pdf": b"%PDF", "a.html": b"<!doctype"}.items():
        draw.save(tmp_path / name, panel)
        assert (tmp_path / name).read_bytes().startswith(start)
    first = (tmp_path / "a.pdf").read_bytes()
    assert b"/Type3" not in first
    draw.save(tmp_path / "a.pdf", panel)
    assert (tmp_path / "a.pdf").read_bytes() == first
    with pytest.raises(ValueError, match=r"must end in \.png"):
        draw.save(tmp_path / "a.txt", panel)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: draw.lines([1], {"a": [1]}, {"b": ([0], [2])}), "no series of that name"),
        (lambda: draw.lines([1, 2], {"a": [1, 2]}, {"a": ([0], [2])}), "for each x"),
        (lambda: draw.helix(np.eye(3), groups=["a"]), "one group for each of 3"),
        (lambda: draw.circle(np.eye(2), labels=["a"]), "as many labels"),
        (lambda: draw.embedding(np.ones((3, 3))), "whose rows differ"),
        (draw.figure, "at least one panel"),
    ],
)
def test_a_panel_that_cannot_be_drawn_is_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("fit", [fit_helix, fit_circle])
def test_a_fit_draws_a_circle_where_there_is_one_and_none_in_noise(fit):
    angles, rng = 2 * np.pi * 5 * np.arange(40) / 40, np.random.default_rng(0)
    noise = rng.standard_normal((40, 30))
    circle = np.c_[np.cos(angles), np.sin(angles)] @ rng.standard_normal((2, 30)) + noise / 10
    assert fit(circle, shuffles=9).panels()[1]["title"].startswith("Period 8 (frequency 5)")
    assert fit(noise, shuffles=9).panels()[1]["title"].startswith("The first two")


def test_a_fit_draws_itself_in_a_notebook():
    fit = fit_helix(np.random.default_rng(0).standard_normal((10, 4)), shuffles=0)
    assert Image.open(io.BytesIO(fit._repr_png_())).width > 1000


def test_making_panels_does_not_import_matplotlib():
    code = "import sys, numberform.draw; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_published_value_is_a_star_on_its_own_series_column():
    panel = draw.point(5, {"a": [1, 2, 3], "b": [4, 5, 6]}, published={"b": (3, 7, 8)})
    (axes,), page = (
        draw.figure(panel).axes,
        traces.convert_panel(convert_to_json(panel), [convert_to_json(panel)]),
    )
    by_marker = {line.get_marker(): line.get_xydata().tolist() for line in reversed(axes.lines)}
    assert by_marker["*"] == [[by_marker["D"][0][0], 7]]
    *_, medians, star, key = page["data"]
    assert (star["offsetgroup"], star["y"]) == (medians["offsetgroup"], [7])
    assert (star["error_y"]["arrayminus"], star["error_y"]["array"]) == ([4], [1])
    assert key["name"] == "published"
    with pytest.raises(ValueError, match="series has none"):
        draw.point(5, {"a": [1]}, published={"b": 1})


def test_labels_cover_no_point_and_no_other_label():
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    points = np.column_stack([np.cos(angles), 0.5 * np.sin(angles)])
    circle = draw.circle(points, 1, labels=calendar.month_name[1:])
    figure = draw.figure(circle, draw.helix(np.eye(3)), title="The legend shrinks both panels")
    figure.draw_without_rendering()
    axes = figure.axes[0]
    boxes = [label.get_window_extent() for label in axes.texts]
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 12
    assert not any(box.count_contains(axes.transData.transform(points)) for box in boxes)
