from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from rulnb import InputError
from rulnb.data.clock import date_order, hours, parse_times, read_times

DAYS = pd.Series(pd.date_range("2025-01-06", periods=150))


def column(*cells):
    return pd.Series(cells)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S.%f", "%Y/%m/%d %H:%M", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p",
        "%m/%d/%y %I:%M%p", "%d.%m.%Y %H.%M.%S", "%d. %m. %Y %H:%M", "%d.%m.%y, %H:%M Uhr", "%y-%m-%d %H:%M",
        "%y/%m/%d %H:%M", "%d-%m-%y %H:%M", "%y%m%d_%H%M%S", "%y%m%d %H:%M", "%d-%b-%y %H:%M:%S", "%y-%b-%d %H:%M",
        "%d-%b-%y %I.%M.%S.%f %p", "%d%b%Y:%H:%M:%S", "%B %d, %Y at %I:%M %p", "%b %d %y %H:%M", "%a, %d %b %Y %H:%M",
        "%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S CST %Y", "%H:%M %d/%m/%Y", "%Y%m%d%H%M", "%Y%m%d%H%M%S",
        "%Y%m%dT%H%M%S", "%Y-%m-%d_%H-%M-%S", "%Y-%m-%d %H-%M-%S", "%Y.%m.%d.%H.%M.%S", "%d/%m/%Y %Hh%M",
        "%Y-%m-%d %H:%M IST", "%F %p %I:%M",
        "%F %-H:%-M:%-S", "%m/%d/%Y %I:%M\u202f%p", "%d/%m/%Y\xa0%H:%M", "%Y-%m-%d %H:%M:%S,%f",
    ],
)  # fmt: skip
def test_a_column_is_read_in_any_usual_form(form):
    times = pd.Series(pd.date_range("2025-01-06 00:30", periods=150, freq="25h"))
    read = read_times(times.dt.strftime(form), None)
    assert read.time.tolist() == times.tolist()
    assert read.time.dtype == "datetime64[us]" and read.utc_offset_h.isna().all()


@pytest.mark.parametrize(
    ("cell", "wall", "offset_h"),
    [
        ("2025-06-01 08:00:00+10:00", "08:00", 10),
        ("2025-06-01T08:00:00.000Z", "08:00", 0),
        ("2025-06-01 08:00-05:00", "08:00", -5),
        ("2025-06-01 08:00 -0330", "08:00", -3.5),
        ("2025-06-01 08:00 UTC+2", "08:00", 2),
        ("2025-06-01 8:00 p.m. EDT", "20:00", -4),
        ("2025-06-01 08:00 AEST", "08:00", 10),
        ("2025-06-01 12.15 a. m. (CEST)", "00:15", 2),
        ("1 Jun 2025 8pm GMT", "20:00", 0),
    ],
)
def test_the_wall_clock_is_kept_beside_its_zone(cell, wall, offset_h):
    time, offset = read_times(column(cell), None).iloc[0]
    assert (time, offset) == (pd.Timestamp(f"2025-06-01 {wall}"), offset_h)
    assert parse_times(column(cell))[0] == time - pd.Timedelta(hours=offset_h)


@pytest.mark.parametrize(
    "written", [lambda times: times, lambda times: times.astype(object), lambda times: times.astype("str")]
)
def test_summer_time_changes_the_offset_and_not_the_steps(written):
    times = pd.Series(pd.date_range("2025-10-26", periods=5, freq="h", tz="Europe/Berlin"))
    read = read_times(written(times), None)
    assert read.time.dt.hour.tolist() == [0, 1, 2, 2, 3] and read.utc_offset_h.tolist() == [2, 2, 2, 1, 1]
    assert (parse_times(written(times)).diff().dropna() == pd.Timedelta(hours=1)).all()


@pytest.mark.parametrize(
    "bad",
    [None, "", "n/a", "now", 0, "2025-13-45", "08:00", "2025-01-07 25:00", "2025-01-07T08:00 09:00", "20255-01-07"],
)
@pytest.mark.parametrize(
    "cells",
    [
        DAYS.dt.strftime("%d/%m/%Y"),
        DAYS.dt.strftime("%Y%m%d").astype(int),
        DAYS.dt.as_unit("s").astype("int64"),
        DAYS.dt.as_unit("ms").astype("int64").astype(float),
        pd.Series(45663.0 + np.arange(150)),
        DAYS,
    ],
    ids=["text", "packed", "unix", "milliseconds", "serial", "datetimes"],
)
def test_one_bad_cell_costs_one_row(cells, bad):
    cells = cells.astype(object).set_axis(cells.index + 10)
    cells[11] = bad
    times = read_times(cells, None).time
    assert pd.isna(times[11]) and times.drop(11).tolist() == DAYS.drop(1).tolist()
    with pytest.raises(InputError, match="is not a date"):
        parse_times(cells)


def test_a_column_of_other_things_is_refused_but_a_blank_one_is_not():
    with pytest.raises(InputError, match="'soon' is not a date"):
        read_times(column("soon", "later", "2025-01-06"), None)
    assert read_times(column(None, np.nan), None).time.isna().all()
    assert read_times(column(), None).empty


@pytest.mark.parametrize(
    ("form", "order"), [("%d/%m/%Y", "dmy"), ("%m/%d/%Y", "mdy"), ("%y-%m-%d", "ymd"), ("%F", None)]
)
@pytest.mark.parametrize("typo", ["01/25/2025", "25/01/2025", "31/31/2025", "03/04/2025", "52-01-06"])
def test_one_mistyped_cell_does_not_upset_the_order(form, order, typo):
    cells = DAYS.dt.strftime(form)
    cells[70] = typo
    assert order is None or date_order(cells, None) == order
    assert read_times(cells, None).time.drop(70).tolist() == DAYS.drop(70).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        DAYS.head(5).dt.strftime("%d/%m/%Y"),
        DAYS.head(5).dt.strftime("%d/%m/%y"),
        column("01/06/2025", "01/07/2025", "13/08/2025", "01/09/2025", "01/10/2025"),
        pd.concat([DAYS.dt.strftime("%d/%m/%Y"), DAYS.head(20).dt.strftime("%m/%d/%Y")]),
        column("25-01-15", "25-02-15", "25-03-15"),
    ],
    ids=["five days", "short years", "a lone witness", "two orders", "year first or last"],
)
def test_an_order_in_doubt_is_a_question(cells):
    with pytest.raises(InputError, match="`dates"):
        date_order(cells, None)


def test_the_order_that_is_given_settles_the_question():
    cells = column("25-01-15", "25-02-15", "25-03-15")
    assert parse_times(cells, "ymd")[0] == datetime(2025, 1, 15)
    assert parse_times(cells, "dmy")[0] == datetime(2015, 1, 25)
    assert parse_times(column("2025-01-06"), "dmy")[0] == datetime(2025, 1, 6)


def test_a_lone_witness_that_carries_on_from_the_others_is_believed():
    assert date_order(DAYS.head(8).dt.strftime("%d/%m/%Y"), None) == "dmy"


@pytest.mark.parametrize(
    ("duration", "expected_h"),
    [
        ("1,5d", 36), ("1.5 days", 36), ("2 weeks", 336), ("2w", 336), ("3 months", 2191.5), ("1d12h", 36),
        ("1 day, 12 hours", 36), ("36:00", 36), ("7D", 168), ("1h30m", 1.5), ("90m", 1.5), ("0,125d", 3),
        ("1 days 12:00:00", 36), ("PT30M", 0.5), ("P1DT12H", 36), ("3.6e3", 1), (7200, 2), (timedelta(days=1), 24),
    ],
)  # fmt: skip
def test_a_duration_is_read_as_people_write_it(duration, expected_h):
    assert hours(duration, "`notice`") == pytest.approx(expected_h)


@pytest.mark.parametrize(
    "duration", ["1,500h", "1,500", "5m", "3M", "1y6m", "P3M", "1 2d", "1-2d", "1d12", "-1d", "d", "", "nan"]
)
def test_a_duration_in_doubt_is_refused(duration):
    with pytest.raises(InputError, match="`notice`"):
        hours(duration, "`notice`")
