import pytest

from densecue.report.geometry import bars, clock, curve_points, shades, time_ticks
from densecue.schema import Event


def placed(*spans):
    return [(b.left, b.width, b.lane) for b in bars([Event(*span, "") for span in spans], 20)]


def test_only_overlapping_bars_take_another_lane():
    assert placed((10, 20), (0, 10), (5, 15)) == [(0, 50, 0), (25, 50, 1), (50, 50, 0)]


def test_odd_spans_stay_visible_and_inside():
    assert placed((-5, 2), (8, 4), (30, 40)) == [(0, 10, 0), (40, 0.4, 0), (99.6, 0.4, 0)]


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(5, "0:05.0"), (59.96, "1:00.0"), (3665.2, "1:01:05.2"), (-1, "-0:01.0")],
)
def test_clock(seconds, text):
    assert clock(seconds) == text


def test_time_ticks_suit_any_length():
    assert time_ticks(0.5)[-1] == (80, "0:00.4")
    assert time_ticks(40)[:2] == [(0, "0:00"), (12.5, "0:05")]
    assert time_ticks(100 * 3600)[1] == (13, "13:00:00")


def test_curves_and_shades():
    assert curve_points([0, 1]) == "0.00,100.0 50.00,0.0 100.00,0.0"
    assert shades([0, 0.5, 0.51, 1]) == [(1, 2, 0.5), (3, 1, 1)]
