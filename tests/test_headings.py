"""Headings, names and cells as a plant writes them."""

import re

import numpy as np
import pandas as pd
import pytest

from rulnb import InputError, read_runs
from rulnb.data.identity import one_spelling
from rulnb.data.measurements import measured

DATES = pd.date_range("2025-01-06", periods=20, freq="7D")
RISING = np.linspace(1, 6, 20).round(3)


def table(columns):
    return pd.DataFrame({"Date": DATES} | columns)


def route(levels):
    rounds = [table({"Machine": "P-101", "Point": point, "RMS": level}) for point, level in levels.items()]
    return pd.concat(rounds).sort_values("Date", kind="stable", ignore_index=True)


def levels_of(runs):
    return {run.name: run.table.iloc[-1].tolist() for run in runs}


@pytest.mark.parametrize(
    "name",
    ["Feed pump", "Air end", "Oil pump", "Line 1 drive", "Unit 2 fan", "Fan 55 kW", "High pressure pump", "High speed"],
)
def test_a_word_that_names_the_machine_does_not_hide_a_velocity(name):
    assert measured(f"{name} (mm/s)") == f"{name.lower().replace(' ', '_')}_rms"


@pytest.mark.parametrize("name", ["Feed rate", "Feed", "Belt speed", "Air velocity", "Alarm level"])
def test_other_velocities_are_still_no_vibration(name):
    assert measured(f"{name} (mm/s)") == ""


@pytest.mark.parametrize("suffix", ["*", " !", " mm/s"])
def test_a_mark_or_the_unit_may_follow_a_number(suffix):
    (run,) = read_runs(table({"H (mm/s)": 1.0, "V (mm/s)": [f"{level}{suffix}" for level in RISING]}))
    assert run.table["v_rms"].tolist() == RISING.tolist()


@pytest.mark.parametrize("heading", ["V (mm/s)", "Envelope (gE)"])
def test_vibration_that_cannot_be_read_stops_the_bearing(heading):
    with pytest.raises(InputError, match="about 6"):
        read_runs(table({"H (mm/s)": 1.0, heading: [*map(str, RISING[:10]), *["about 6"] * 10]}))


def test_german_headings():
    frame = route({"DE": 1.0, "NDE": RISING})
    runs = read_runs(frame.set_axis(["Datum/Uhrzeit", "Technischer Platz", "Messort", "Effektivwert"], axis=1))
    assert levels_of(runs) == {"P-101/DE": [1], "P-101/NDE": [6]}


@pytest.mark.parametrize(
    "clock",
    [{"Wann": DATES.strftime("%d.%m.%Y")}, {"Year": DATES.year, "Month": DATES.month, "Day": DATES.day}],
    ids=["unknown heading", "in parts"],
)
def test_dates_are_found_without_their_heading(clock):
    (run,) = read_runs(pd.DataFrame(clock | {"RMS": RISING}))
    assert run.log["time"].tolist() == DATES.tolist()


def test_a_date_is_filled_down_its_round():
    frame = route({"DE": 1.0, "NDE": RISING})
    frame["Date"] = frame["Date"].astype(str).where(frame["Point"] == "DE", "")
    assert read_runs(frame)[1].log["time"].tolist() == DATES.tolist()


def test_the_day_of_the_export_leads_to_the_other_dates():
    frame = table({"Date": "2025-11-01", "Measured": DATES, "RMS": RISING})
    with pytest.raises(InputError, match="time=Measured"):
        read_runs(frame)
    assert read_runs(frame, columns="time=Measured")[0].log["time"].tolist() == DATES.tolist()


@pytest.mark.parametrize("arrange", [np.repeat, np.tile], ids=["blocks", "turns"])
def test_unknown_words_with_no_clock_are_a_question(arrange):
    with pytest.raises(InputError, match="machine=Objekt"):
        read_runs(pd.DataFrame({"Objekt": arrange(["P-101", "P-102"], 10), "RMS": 1.0}), interval="1h")


def test_a_tag_that_nearly_fits_is_a_problem_unless_others_were_chosen():
    tags = table({"P1.DE.VEL": 1.0, "P1_NDE.VEL": RISING, "P1.DE.TEMP": 50.0}).melt("Date", var_name="Tag")
    problems = {}
    read_runs(tags, tags="{machine}.{point}.VEL", problems=problems)
    assert list(problems) == ["P1_NDE.VEL"]
    assert levels_of(read_runs(tags, tags="{machine}.DE.VEL")) == {"P1": [1]}


@pytest.mark.parametrize("columns", [None, "rms=Overall"])
def test_a_velocity_that_changes_its_unit_stays_one_channel(columns):
    written = np.r_[RISING[:10], RISING[10:] / 25.4]
    (run,) = read_runs(table({"Overall": written, "Unit": np.repeat(["mm/s", "in/s"], 10)}), columns=columns)
    assert list(run.units.values()) == ["mm/s"]
    assert run.table.iloc[:, 0].tolist() == pytest.approx(RISING)


def test_an_overall_value_is_what_its_unit_says():
    values = {"mm/s": RISING, "°C": 50.0, "RPM": 1500.0, "Hz": 7.0}
    rows = [table({"Overall Value": value, "Units": unit}) for unit, value in values.items()]
    (run,) = read_runs(pd.concat(rows))
    assert run.table.iloc[-1].to_dict() == {"ch1_temperature": 50, "overall_rms": 6}
    assert run.log["shaft_hz"].iloc[-1] == 25


def test_a_dash_matters_only_between_digits():
    names = pd.Series(["P-101", "p101 ", "1_1", "11", "1-10", "11-0"])
    assert one_spelling(names).tolist() == ["P-101", "P-101", "1_1", "11", "1-10", "11-0"]


def test_an_old_file_is_continued_by_the_new(tmp_path):
    frame = table({"RMS": RISING})
    frame[:12].to_csv(tmp_path / "P1_old.csv", index=False)
    frame[12:].to_csv(tmp_path / "P1.csv", index=False)
    (run,) = read_runs(tmp_path)
    assert run.table["ch1_rms"].tolist() == RISING.tolist()


def test_route_codes_are_channels_of_one_point():
    (run,) = read_runs(route({"1HV": 1.0, "1VV": 2.0, "1HA": 3.0, "1HE": RISING}))
    assert run.name == "P-101/1"
    assert run.table.iloc[-1].to_dict() == {"h_rms": 1, "v_rms": 2, "ha_rms": 3, "he_rms": 6}


@pytest.mark.parametrize(
    ("headings", "names"),
    [
        (["Feed pump", "Crusher"], ["Feed pump", "Crusher"]),
        (["Feed pump", "Oil pump"], ["Feed pump", "Oil pump"]),
        (["Pump 1 DE", "Pump 2 DE"], ["Pump 1/DE", "Pump 2/DE"]),
    ],
)
def test_columns_of_several_machines_are_offered_a_pattern_that_works(headings, names):
    frame = table({f"{headings[0]} (mm/s)": 1.0, f"{headings[1]} (mm/s)": RISING})
    with pytest.raises(InputError, match="several machines") as question:
        read_runs(frame)
    pattern = re.search('tags="(.*?)"', str(question.value))[1]
    assert levels_of(read_runs(frame, tags=pattern)) == {names[0]: [1], names[1]: [6]}
    with pytest.raises(InputError, match=f"fits none.*{headings[0]}"):
        read_runs(frame, tags="{machine}.{point}")


def test_the_ends_of_one_machine_are_channels_until_tags_splits_them():
    frame = table({"Machine": "P1", "DE H (mm/s)": 1.0, "NDE H (mm/s)": RISING})
    assert levels_of(read_runs(frame)) == {"P1": [1, 6]}
    assert levels_of(read_runs(frame, tags="{point} {direction}")) == {"P1/DE": [1], "P1/NDE": [6]}


@pytest.mark.parametrize(("tag", "value"), [("tagpath", "floatvalue"), ("VarName", "VarValue"), ("Path", "Value")])
def test_the_headings_of_other_historians(tag, value):
    assert levels_of(read_runs(table({tag: "P1.VEL", value: RISING}), tags="{bearing}.VEL")) == {"P1": [6]}


def test_tags_with_no_known_column_asks_for_it():
    with pytest.raises(InputError, match="tag=NAME,value=NAME"):
        read_runs(table({"Kennung": "P1.VEL", "Zahl": RISING}), tags="{bearing}.VEL")


def test_annotations_above_the_names_are_passed_over(tmp_path):
    rows = [f",,{date:%Y-%m-%d}T08:00:00Z,{level},vel_rms,P-101" for date, level in zip(DATES, RISING)]
    top = ["#group,false,false,false,true,true", "#default,_result,,,,", ",result,_time,_value,_field,machine"]
    (tmp_path / "influx.csv").write_text("\n".join(top + rows))
    assert levels_of(read_runs(tmp_path / "influx.csv")) == {"P-101": [6]}
