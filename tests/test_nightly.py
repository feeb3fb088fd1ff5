"""Deadlines, stale bearings and changes, from one night to the next."""

import numpy as np
import pandas as pd
import pytest

import rulnb
from rulnb import InputError, forecast_fleet
from rulnb.jobs.command import run_pipeline
from rulnb.report.words import duration

MODEL = rulnb.load_forecaster()
DAYS = pd.date_range("2025-01-01", periods=200)
STEADY = np.random.default_rng(0).lognormal(0, 0.03, 200)
PLATEAU = STEADY * np.r_[np.ones(100), np.geomspace(1, 2.4, 30), np.full(70, 2.4)]
FAILING = STEADY * np.r_[np.ones(120), np.geomspace(1, 9, 80)]


def table(**levels):
    parts = [pd.DataFrame({"bearing": name, "date": DAYS[: len(rms)], "rms": rms}) for name, rms in levels.items()]
    return pd.concat(parts)


def summary(frame, **options):
    return forecast_fleet(MODEL, rulnb.read_runs(frame), "7d", **options).summary.set_index("bearing")


@pytest.mark.parametrize("levels", [PLATEAU, FAILING], ids=["plateau", "failing"])
def test_a_deadline_never_slides_and_becomes_overdue(levels):
    nights = pd.DataFrame([summary(table(pump=levels[:count])).iloc[0] for count in range(120, 201, 4)])
    called = nights[nights.action.isin(["plan", "replace"])]
    assert len(called) > 8
    assert called.replace_by_date.is_monotonic_decreasing and called.replace_by_date.nunique() <= 3
    assert called.overdue.tolist() == (called.replace_by_date.dt.normalize() < called.last_reading).tolist()
    assert not called.overdue.iloc[0] and called.overdue.iloc[-1]


def test_a_replace_whose_sensor_died_keeps_its_deadline():
    before = summary(table(pump=FAILING[:190])).iloc[0]
    after = summary(table(pump=np.r_[FAILING[:190], np.zeros(10)])).iloc[0]
    assert (before.action, after.action) == ("replace", "replace")
    assert after.replace_by_date == before.replace_by_date


def test_a_plan_with_no_hours_has_a_deadline():
    frame = table(pump=STEADY[:150]).assign(envelope=np.r_[np.ones(120), np.geomspace(1, 6, 30)] * STEADY[50:])
    fleet = forecast_fleet(MODEL, rulnb.read_runs(frame), "7d")
    first_called = DAYS[fleet.forecast.action.eq("plan").idxmax()]
    assert np.isnan(fleet.summary.rul_q50_h[0])
    assert fleet.summary.replace_by_date[0] == first_called + pd.Timedelta(days=35)


def test_a_bearing_that_is_no_longer_read_is_check_unless_it_was_called():
    rows = summary(table(fan=STEADY, late=STEADY[:198], lost=STEADY[:110], pump=FAILING[:190]))
    assert rows.action.to_dict() == {"pump": "replace", "lost": "check", "fan": "run", "late": "run"}
    assert rows.reason["lost"] == "no trusted reading for 90 days, since 2025-04-20"
    assert rows.reason["pump"].endswith("no trusted reading for 10 days, since 2025-07-09")


def test_a_regular_weekend_is_not_stale():
    weekdays = table(fan=STEADY).query("date.dt.day_of_week < 5")
    assert summary(weekdays, as_of="2025-07-21").action["fan"] == "run"
    assert summary(weekdays, as_of="2025-07-23").action["fan"] == "check"


def test_as_of_leaves_out_what_came_later():
    then = summary(table(pump=FAILING), as_of="2025-06-09")
    pd.testing.assert_frame_equal(then, summary(table(pump=FAILING[:160])))
    for day, message in (("2024-01-01", "before the first reading"), ("soon", "takes a date")):
        with pytest.raises(InputError, match=message):
            summary(table(pump=FAILING), as_of=day)


def test_since_marks_each_change_night_after_night(tmp_path):
    def night(frame):
        frame.to_csv(tmp_path / "t.csv", index=False)
        run_pipeline("forecast", {"data": tmp_path / "t.csv", "since": tmp_path / "out", "out": tmp_path / "out"})
        return pd.read_csv(tmp_path / "out/summary.csv", dtype="str").set_index("bearing").change.to_dict()

    jumped = np.r_[STEADY[:119], 8, STEADY[120:]]
    first = {"007": STEADY[:120], "=a": STEADY[:120], "pump": FAILING[:120], "fan": jumped[:120], "old": STEADY[:120]}
    assert set(night(table(**first)).values()) == {"new"}
    second = table(**{"007": STEADY, "=a": STEADY}, pump=FAILING, fan=jumped, mixer=STEADY)
    changes = {"007": "same", "'=a": "same", "pump": "worse", "fan": "better", "mixer": "new", "old": "gone"}
    assert night(second) == changes
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("pump (keep running → replace now)") < page.index("What to do")


def test_a_replaced_bearing_is_better_and_a_lost_one_worse():
    earlier = pd.DataFrame(
        {"bearing": ["pump", "lost", "x"], "action": ["replace", "watch", ""], "change": ["", "", "gone"]}
    )
    frame = table(pump=np.r_[FAILING[20:], STEADY[:20]], lost=STEADY[:100])
    runs = rulnb.read_runs(frame, events=pd.DataFrame({"bearing": ["pump"], "date": DAYS[180]}))
    rows = forecast_fleet(MODEL, runs, since=earlier).summary
    assert rows[["bearing", "change", "was"]].to_numpy().tolist() == [
        ["lost", "worse", "watch"],
        ["pump#2", "better", "replace"],
    ]


def test_since_refuses_what_is_no_summary(tmp_path):
    with pytest.raises(InputError, match="there is no summary"):
        summary(table(fan=STEADY), since=tmp_path)
    (tmp_path / "summary.csv").write_text("bearing,rms\nfan,1\n")
    with pytest.raises(InputError, match="an earlier forecast"):
        summary(table(fan=STEADY), since=tmp_path)


@pytest.mark.parametrize(
    ("hours", "words"), [(0.00833, "30 s"), (3.16, "3.2 h"), (170, "7 days"), (4000, "6 months"), (177_935, "20 years")]
)
def test_hours_are_said_in_a_natural_unit(hours, words):
    assert duration(hours) == words


def test_a_replacement_that_is_only_scheduled_leaves_the_call_standing():
    def with_order(date, **options):
        runs = rulnb.read_runs(table(pump=FAILING), events=pd.DataFrame({"bearing": ["pump"], "date": date}))
        return forecast_fleet(MODEL, runs, **options).summary.iloc[0]

    for row, date in (
        (with_order("2025-07-25", as_of="2025-07-20"), "2025-07-25"),
        (with_order("2099-01-05"), "2099-01-05"),
    ):
        assert row.action == "replace" and row.reason.endswith(f"its replacement is dated {date}")
    assert with_order("2025-07-25").reason == "no reading since it was replaced"


def test_a_call_is_not_lost_with_its_data_and_old_hours_are_dated():
    runs = rulnb.read_runs(table(fan=STEADY, old=FAILING[:185]))
    earlier = pd.DataFrame({"bearing": ["fan", "a", "b", "c"], "action": ["run", "run", "replace", "plan"]})
    for _night in range(2):
        fleet = forecast_fleet(MODEL, runs, unread={"c": "unreadable"}, since=earlier)
        page = fleet._repr_html_()
        assert "Unreadable. Its last call stands: plan to replace.</td>" in page
        assert ("no longer in the data: b." in page) == ("b" in set(earlier.bearing[earlier.action == "replace"]))
        earlier = fleet.summary
    assert "On 2025-07-04 it had about" in page
    with pytest.raises(InputError, match="after this report's day"):
        forecast_fleet(MODEL, runs, as_of="2025-03-01", since=earlier)


def test_a_stopped_machine_says_when_it_last_ran():
    row = summary(
        table(fan=STEADY).assign(running=np.arange(200) < 150, rms=np.r_[STEADY[:150], np.full(50, 0.02)])
    ).iloc[0]
    assert row.reason.endswith("the machine is stopped, and was last measured running on 2025-05-30")
