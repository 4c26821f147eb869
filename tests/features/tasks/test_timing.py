import pytest
from pydantic import ValidationError

from toolcrib.core import times
from toolcrib.core.errors import explain
from toolcrib.features.tasks.timing import Timing, next_firing


def firings(cron, zone, start, count):
    instant, found = times.parse(start), []
    for _ in range(count):
        instant = next_firing(cron, zone, instant)
        found.append(times.local(instant, zone).strftime("%m-%d %H:%M%z"))
    return found


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("2027-03-27T12:00Z", ["03-28 03:00+0200", "03-29 02:30+0200"]),
        ("2027-10-30T12:00Z", ["10-31 02:30+0200", "11-01 02:30+0100"]),
        # It fired late, in the hour that comes twice.
        ("2027-10-31T02:10+01:00", ["11-01 02:30+0100", "11-02 02:30+0100"]),
    ],
)
def test_a_daily_time_fires_once_on_the_days_that_the_clocks_change(start, expected):
    assert firings("30 2 * * *", "Europe/Oslo", start, 2) == expected


def test_an_hourly_one_fires_in_both_of_the_hours_that_have_one_name():
    found = firings("@hourly", "Europe/Oslo", "2027-10-31T01:30+02:00", 2)
    assert found == ["10-31 02:00+0200", "10-31 02:00+0100"]


@pytest.mark.parametrize(
    ("given", "due"),
    [
        ({"at": "2999-01-01T09:00"}, "08:00"),
        ({"at": "2999-01-01 09:00", "timezone": "asia/tokyo"}, "00:00"),
        ({"at": "2999-01-01T09:00Z", "timezone": "Asia/Tokyo"}, "09:00"),
    ],
)
def test_a_time_with_no_offset_is_read_in_the_zone(given, due):
    assert times.iso(Timing(**given).schedule("Europe/Oslo").due_at)[11:16] == due


@pytest.mark.parametrize("given", [{}, {"at": "2001-01-01"}, {"in_seconds": -1e300}])
def test_a_time_in_the_past_is_due_now(given):
    assert Timing(**given).schedule("UTC") is None


@pytest.mark.parametrize(
    ("given", "cause", "example"),
    [
        ({"repeat": "every monday"}, "five fields, not 2", "0 9 * * MON"),
        ({"repeat": "* * * * * *"}, "at most once a minute", "0 9 * * MON"),
        ({"repeat": "0 25 * * *"}, "Bad hour", "0 9 * * MON"),
        ({"repeat": "0 0 31 2 *"}, "day-of-month", "0 9 * * MON"),
        ({"repeat": "0 0 */31 2 MON#2"}, "No day fits", "0 9 * * MON"),
        ({"repeat": "*/90 * * * *"}, "each hour, so it cannot keep /90", "in_seconds"),
        ({"repeat": "0 1,0-23/36 * * *"}, "each day, so it cannot keep /36", "in_seconds"),
        ({"repeat": "0 0 */45 * *"}, "each month", "in_seconds"),
        ({"repeat": "0 0 * * MON/14"}, "each week", "in_seconds"),
        ({"timezone": "Europe/Olso"}, "no time zone", "Europe/Oslo"),
        ({"timezone": "../../etc/passwd"}, "no time zone", "Europe/Oslo"),
        ({"at": "tomorrow"}, "no valid time", "2030-03-01T09:00"),
        ({"at": "2030-02-30"}, "no valid time", "2030-03-01T09:00"),
        ({"at": "9999-12-31T23:59"}, "no valid time", "2030-03-01T09:00"),
        ({"at": "2030-01-01", "in_seconds": 5}, "not both", "in_seconds"),
    ],
)
def test_a_bad_value_names_its_cause_and_gives_an_example(given, cause, example):
    with pytest.raises(ValidationError) as error:
        Timing(**given)
    assert cause in explain(error.value)
    assert example in explain(error.value)


def test_only_a_step_with_uneven_gaps_gets_a_warning():
    crons = ["*/45 * * * *", "0 0 */2 * *", "*/60 */24 * */3 *", "@daily"]
    assert [bool(Timing(repeat=cron).warning()) for cron in crons] == [True, True, False, False]
