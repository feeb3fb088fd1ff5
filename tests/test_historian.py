"""Tables of tags, long and wide."""

import re

import numpy as np
import pandas as pd
import pytest

from rulnb import InputError, account_of, read_runs
from rulnb.data.historian import split_tag

HOURS = pd.date_range("2026-06-01", periods=24, freq="h")
LEVELS = np.linspace(1, 3, 24)
PATTERN = "{machine}.{point}.{quantity}"
WIDE = pd.DataFrame(
    {"time": HOURS, "P101.DE.VEL": LEVELS, "P101.DE.TEMP": 50.0, "P102.DE.VEL": 1.5, "P102.MOTOR.AMPS": 10 * LEVELS}
)
LONG = WIDE.melt("time", var_name="tag")


def readings(tag, times, value):
    return pd.DataFrame({"tag": tag, "time": times, "value": value})


@pytest.mark.parametrize("table", [WIDE, LONG], ids=["wide", "long"])
def test_the_question_offers_a_pattern_that_works(table):
    with pytest.raises(InputError, match="`tags=") as question:
        read_runs(table)
    pattern = re.search('tags="(.*?)"', str(question.value))[1]
    first, second = read_runs(table, tags=pattern)
    assert (first.name, second.name) == ("P101/DE", "P102/DE")
    assert first.table.to_dict("list") == {"ch1_temperature": [50] * 24, "vel_rms": LEVELS.tolist()}
    assert list(second.table) == ["vel_rms"]
    columns = account_of(table, tags=pattern).tables()["columns"].set_index("column")
    assert columns.loc["tag P102.MOTOR.AMPS", "read as"] == "not used: an electrical quantity"


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.VEL", ["P101.DE.VEL", "P102.DE.VEL"]),
        ("{bearing}.vel", ["P101.DE", "P102.DE"]),
        ("*", ["P101.DE.VEL", "P102.DE.VEL"]),
    ],
)
def test_a_pattern_chooses_tags_and_never_a_current(pattern, names):
    assert [run.name for run in read_runs(LONG, tags=pattern)] == names


def test_naming_the_value_as_the_level_does_not_make_a_bearing_of_a_current():
    with pytest.raises(InputError, match="`tags="):
        read_runs(LONG, columns="bearing=tag,rms=value")


def test_what_a_tag_has_to_spare_goes_to_its_first_field():
    assert split_tag("P-101-DE", ["{machine}-{point}"])["machine"] == "P-101"


def test_a_fast_temperature_and_a_machines_state_join_the_readings_without_looking_ahead():
    minutes = pd.date_range(HOURS[0], HOURS[-1], freq="7min")
    table = pd.concat(
        [
            readings("P1.DE.VEL", HOURS, LEVELS),
            readings("P1.DE.ENV", HOURS + pd.Timedelta("20s"), 0.3),
            readings("P1.DE.TEMP", minutes, np.arange(len(minutes))),
            readings("P1.RUNNING", HOURS[[0, 10, 12]] - pd.Timedelta("5min"), [1, 0, 1]),
        ]
    )
    (run,) = read_runs(table, tags=PATTERN + ",{machine}.{quantity}")
    assert run.age_h.tolist() == pytest.approx(list(range(24)))
    assert run.table["ch1_temperature"].tolist() == [60 * hour // 7 for hour in range(24)]
    assert np.flatnonzero(run.log["running"] == 0).tolist() == [10, 11]
    assert run.table.notna().all(axis=None)


def test_values_of_bad_quality_are_missing_and_units_are_kept():
    table = readings("P1.DE.OA", HOURS, LEVELS).assign(UOM="mm/s", Quality=["Good"] * 21 + ["Bad"] * 3)
    (run,) = read_runs(table, tags=PATTERN)
    assert np.flatnonzero(run.table["oa_rms"].isna()).tolist() == [21, 22, 23]
    assert run.units == {"oa_rms": "mm/s"}


def test_a_tag_that_starts_late_is_young_and_one_that_falls_silent_shows_it():
    table = WIDE.copy()
    table.loc[:9, "P101.DE.VEL"] = np.nan
    table.loc[12:, "P102.DE.VEL"] = np.nan
    late, silent = read_runs(table, tags="{machine}.{point}.VEL")
    assert late.age_h[-1] == 13
    assert silent.table["vel_rms"].isna().tolist() == [False] * 12 + [True] * 12


def test_channels_says_that_such_columns_are_one_bearings():
    (run,) = read_runs(WIDE, channels="p101_de_vel,p102_de_vel")
    assert {"p101_de_vel_rms", "p102_de_vel_rms"} <= set(run.table)


def test_each_tag_may_have_its_own_column_of_times(tmp_path):
    rows = [f"{hour},{level},{HOURS[0] + 2 * (hour - HOURS[0])},1.5" for hour, level in zip(HOURS, LEVELS)]
    (tmp_path / "tags.csv").write_text("\n".join(["Time,P101.DE.VEL,Time,P102.DE.VEL", *rows]))
    first, second = read_runs(tmp_path, tags=PATTERN)
    assert first.age_h.tolist() == list(range(24))
    assert second.age_h.tolist() == list(range(0, 48, 2))
