from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rulnb
from rulnb.data.clock import operating_log, read_times, stray_times, timed_log, visit_numbers
from rulnb.report.fleet import forecast_fleet
from rulnb.tools.files import write_csv

DAY, WEEK, MONTH, MINUTE = 24.0, 168.0, 720.0, 1 / 60


def clock(steps_h):
    return np.cumsum([0.0, *steps_h])


def lost_h(steps_h):
    return sum(steps_h) - operating_log(clock(steps_h), True).age_h.iloc[-1]


def stamps_at(clock_h, start="2025-01-06"):
    return (pd.Timestamp(start) + pd.to_timedelta(clock_h, unit="h")).to_numpy("datetime64[us]", copy=True)


RUNNING = {
    "weekly, then monthly": [WEEK] * 12 + [MONTH] * 8,
    "missed visits": [WEEK] * 12 + [6 * WEEK] + [WEEK] * 3,
    "daily, then weekly": [DAY] * 20 + [WEEK] * 12,
    "daily, then weekly with a holiday": [DAY] * 20 + [WEEK, WEEK, 4 * WEEK, WEEK],
    "daily, then twice a week": [DAY] * 20 + [4 * DAY, 3 * DAY] * 6,
    "hourly, then daily": [1] * 50 + [DAY] * 12,
    "monthly, daily, monthly": [MONTH] * 8 + [DAY] * 20 + [MONTH] * 3,
    "Mondays and Tuesdays": [DAY, 6 * DAY] * 10,
    "Monday to Thursday": [DAY, DAY, DAY, 4 * DAY] * 6,
    "two a visit": [MINUTE, WEEK] * 20,
    "six a visit, one missed": ([MINUTE] * 5 + [WEEK]) * 5 + [MINUTE, 5 * WEEK, MINUTE],
    "long daily visits": [0.5, 0.5, 23] * 12,
    "online, then visits": [1] * 50 + [WEEK, MINUTE, MINUTE] * 8,
    "a retake now and then": [MINUTE] + [WEEK] * 3 + [MINUTE] * 6 + [WEEK] * 3,
}


@pytest.mark.parametrize("case", RUNNING)
def test_a_route_loses_no_time_and_no_age_depends_on_a_later_row(case):
    clock_h = clock(RUNNING[case])
    log = operating_log(clock_h, True)
    assert log.age_h.iloc[-1] == pytest.approx(clock_h[-1])
    for count in range(1, len(clock_h)):
        pd.testing.assert_frame_equal(operating_log(clock_h[:count], True), log.head(count))


@pytest.mark.parametrize(
    ("steps_h", "expected_h"),
    [
        ([1] * 20 + [WEEK] + [1] * 20, WEEK - 1),
        ([DAY] * 20 + [3 * DAY, MONTH] + [DAY] * 3, MONTH - DAY),
        (([1] * 7 + [17]) * 5, 5 * 16),
        ([1] * 20 + [MONTH] + [DAY] * 4, MONTH - 1),
    ],
    ids=["hourly", "daily", "shifts", "a stop and then a new spacing"],
)
def test_an_isolated_gap_in_close_readings_is_a_standstill(steps_h, expected_h):
    assert lost_h(steps_h) == expected_h


def test_the_interval_of_a_route_is_that_of_its_visits():
    clock_h = clock([MINUTE, MINUTE, WEEK] * 6)
    assert timed_log(pd.Series(stamps_at(clock_h)), WEEK).age_h.to_numpy() == pytest.approx(clock_h)


def test_readings_close_together_on_a_route_are_one_visit():
    assert visit_numbers(clock([MINUTE, WEEK, WEEK, 0.5, 0.5, DAY])).tolist() == [0, 0, 1, 2, 2, 2, 3]


@pytest.mark.parametrize(
    "steps_h",
    [
        [],
        [MINUTE] * 3,
        [1] * 99,
        ([1] * 7 + [17]) * 5,
        ([MINUTE] * 30 + [DAY]) * 5,
        [0.2] * 50 + [DAY, 0.2, DAY] + [0.2] * 50,
    ],
)
def test_online_data_has_no_visits(steps_h):
    assert visit_numbers(clock(steps_h)).tolist() == list(range(len(steps_h) + 1))


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "typos",
    [
        {0: "1970-01-01"},
        {40: "2000-01-01 00:00", 41: "2000-01-02", 42: "1900-01-01"},
        {449: "2052-01-24"},
        {70: "2015-01-10"},
        {0: "2023-11-01"},
        {61: "2024-01-01", 62: "2024-01-02", 63: "2024-01-03"},
        {426: "2025-01-01"},
        {426: "2025-01-01", 427: "2025-01-02", 428: "2025-01-03"},
        {100: "2025-03-09"},
        {100: "2025-02-07"},
    ],
    ids=str,
)
def test_mistyped_stamps_are_found_and_no_others(typos, direction):
    stamps = stamps_at(DAY * np.arange(450), "2024-11-01")
    stamps[list(typos)] = [np.datetime64(typo) for typo in typos.values()]
    assert np.flatnonzero(stray_times(stamps[::direction])[::direction]).tolist() == list(typos)


@pytest.mark.parametrize("seed", range(60))
def test_no_order_of_true_stamps_has_a_stray(seed):
    random = np.random.default_rng(seed)
    steps_h = random.choice([1, DAY, WEEK, MONTH]) * random.choice([1, 1, 1, 1, 2, 3], random.integers(3, 80))
    steps_h[0] += random.choice([0, random.uniform(2, 11) * MONTH])
    steps_h[-1] += random.choice([0, random.uniform(2, 11) * MONTH])
    stamps = stamps_at(clock(steps_h))
    source, target = random.integers(1, len(stamps) - 1, 2)
    moved = np.insert(np.delete(stamps, source), target, stamps[source])
    blocks = np.concatenate(np.array_split(stamps, 4)[::-1])
    for order in [stamps, stamps[::-1], random.permutation(stamps), moved, blocks, np.tile(stamps, 2)]:
        assert not stray_times(order).any()


def daily_run(name, zone=""):
    read = read_times(pd.Series([f"2025-06-{day:02} 08:00{zone}" for day in range(1, 21)]), None)
    run = rulnb.Run.from_table(pd.DataFrame({"rms": [1.0] * 15 + [1.3, 1.7, 2.3, 3.2, 4.5]}), interval="1D", name=name)
    return replace(run, log=timed_log(read.time, utc_offset_h=read.utc_offset_h))


def test_each_bearings_dates_are_in_its_own_zone(tmp_path):
    runs = [daily_run("a", "+10:00"), daily_run("b", " EDT"), daily_run("c")]
    write_csv(forecast_fleet(rulnb.load_forecaster(), runs).summary, tmp_path / "summary.csv")
    summary = pd.read_csv(tmp_path / "summary.csv").sort_values("bearing")
    assert summary.last_reading.tolist() == [f"2025-06-20 08:00:00{zone}" for zone in ["+10:00", "-04:00", ""]]
    assert summary.replace_by_date.str[19:].tolist() == ["+10:00", "-04:00", ""]


@pytest.mark.parametrize(("notice", "is_noted"), [(7, True), ("7", True), ("7d", False), ("2h", False), (None, False)])
def test_a_notice_of_seconds_on_daily_data_is_noted(notice, is_noted):
    note = forecast_fleet(rulnb.load_forecaster(), [daily_run("a")], notice).summary.note[0]
    assert ("a notice of 7 s is too short to act on" in note and "write 7d" in note) == is_noted
