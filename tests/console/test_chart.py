from toolcrib.console.pages.home import Chart
from toolcrib.core import times

NOW = times.parse("2026-03-10T14:30:00Z")


def hour(text):
    return times.parse(f"2026-03-{text}:00:00Z")


def test_hours_fall_into_their_bars():
    chart = Chart("week", NOW)
    chart.add([(hour("10T12"), "ok", 3), (hour("10T14"), "ok", 4), (hour("10T11"), "denied", 1)])
    chart.add([(hour("20T00"), "denied", 50)])
    *_, before, last = chart.bars
    assert (last.name, last.counts, before.counts) == ("Mar 10, 12:00", {"ok": 7}, {"denied": 1})
    assert (chart.totals, chart.top) == ({"ok": 7, "denied": 1}, 8)


def test_one_failure_among_thousands_shows_and_the_bar_still_fits():
    chart = Chart("day", NOW)
    chart.add([(hour("10T14"), "ok", 9999), (hour("10T14"), "failed", 1)])
    assert chart.stack(chart.bars[-1]) == [("failed", 99, 1), ("ok", 0, 99)]
