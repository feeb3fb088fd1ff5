"""What is read beside the level: envelope, temperature, bands, load, running state, units and limits."""

import numpy as np
import pandas as pd
import pytest

from rulnb import InputError, Run, read_runs
from rulnb.data.limits import Limits, velocity_mm_s, zone_edges_mm_s
from rulnb.data.reading import read_reading
from rulnb.data.stored import save_runs
from rulnb.data.trends import channels_of
from rulnb.features.extract import with_features

RISING = [1.0, 2.0, 3.0]
DATES = ["2025-01-13", "2025-01-14", "2025-01-15"]
NOISE = np.random.default_rng(0).normal(size=(3, 256))


def read(table, **options):
    (run,) = read_runs(pd.DataFrame(table), interval="1d", **options)
    return run


def read_headings(*headings, **options):
    return read(dict.fromkeys(headings, RISING), **options)


@pytest.mark.parametrize(
    ("heading", "column", "unit"),
    [
        ("Envelope (gE)", "ch1_envelope", "gE"),
        ("gE", "ch1_envelope", "gE"),
        ("Envelope RMS", "ch1_envelope", None),
        ("Enveloped acceleration [g]", "acceleration_envelope", "g"),
        ("Acc RMS (gE)", "acc_envelope", "gE"),
        ("HFD", "hfd_envelope", None),
        ("PeakVue (g's)", "peak_vue_envelope", "g's"),
        ("Spike energy", "spike_energy_envelope", None),
        ("demod_g", "demod_envelope", "g"),
        ("temperature_c", "ch1_temperature", "°C"),
        ("Temp (NDE)", "nde_temperature", None),
        ("Inlet bearing temp", "inlet_bearing_temperature", None),
        ("DE (°C)", "de_temperature", "°C"),
        ("Band 12 (0-500 Hz)", "x_band12", None),
        ("1X amplitude (mm/s)", "x_shaft", "mm/s"),
        ("x_shaft", "x_shaft", None),
    ],
)
def test_a_measurement_is_known_by_its_heading(heading, column, unit):
    run = read_headings("x_rms", heading)
    assert set(run.table) == {"x_rms", column}
    assert run.table[column].tolist() == RISING
    assert run.units.get(column) == unit


@pytest.mark.parametrize(
    "heading",
    [
        "Ambient temp",
        "Temp (outside)",
        "OilSupplyTemp",
        "Winding temp U",
        "env_temp",
        "Inlet temp",
        "Temp alarm",
        "Envelope limit",
        "1x phase",
        "Bandwidth",
        "Air velocity (m/s)",
        "Download",
    ],
)
def test_a_lookalike_is_left_alone(heading):
    run = read_headings("rms", heading)
    assert list(run.table) == ["ch1_rms"]
    assert "load" not in run.log
    assert not run.remarks


@pytest.mark.parametrize(
    ("heading", "written"),
    [("Bearing temp (°F)", 212), ("temp_f", 212), ("Temp_F_DE", 212), ("Temp [deg F]", 212), ("Temp (K)", 373.15)],
)
def test_a_temperature_is_kept_in_celsius(heading, written):
    run = read({"rms": RISING, heading: written})
    (column,) = run.table.filter(like="temperature")
    assert np.allclose(run.table[column], 100)
    assert run.units == {column: "°C"}


def test_each_envelope_and_temperature_is_kept():
    run = read_headings("rms", "Env H", "Env V", "HFD", "Temp (DE)", "Temp (NDE)")
    assert set(run.table) == {
        "ch1_rms",
        "h_envelope",
        "v_envelope",
        "hfd_envelope",
        "de_temperature",
        "nde_temperature",
    }


@pytest.mark.parametrize(
    ("headings", "channels"),
    [
        (["Velocity RMS (mm/s)", "Envelope RMS"], ["velocity"]),
        (["Velocity (mm/s)", "Envelope RMS"], ["velocity"]),
        (["Velocity (mm/s)", "Acceleration (g)", "Current RMS"], ["acceleration", "velocity"]),
        (["Velocity RMS", "Accel peak (g)"], ["accel_peak", "velocity"]),
        (["RMS (H)", "RMS (V)", "RMS (A)"], ["a", "h", "v"]),
        (["vib_rms", "i_rms", "v_rms"], ["vib"]),
        (["Current RMS (mm/s)"], ["current"]),
        (["Overall velocity"], ["overall_velocity"]),
        (["Vel H (in/s)", "Vel (V)", "Velocity alarm (mm/s)", "2x (mm/s)"], ["vel_h", "vel_v"]),
        (["Envelope (gE)", "Temp"], ["envelope"]),
        (["Envelope RMS", "HFD"], ["envelope"]),
        (["1x RMS", "band1_rms"], ["1x", "band1"]),
    ],
)
def test_which_columns_are_levels(headings, channels):
    assert channels_of(read_headings(*headings).table.columns) == channels


def test_a_velocity_beside_an_rms_column_is_a_level_too():
    headings = ("Acc RMS", "Velocity (mm/s)")
    assert list(read_headings(*headings).table) == ["acc_rms", "velocity_rms"]
    assert list(read_headings(*headings, channels="acc").table) == ["acc_rms"]


def test_an_envelope_that_is_the_level_keeps_its_statistics():
    run = read_headings("Envelope RMS", "Envelope peak", "Kurtosis")
    assert set(run.table) == {"envelope_rms", "envelope_peak", "envelope_kurtosis"}


def test_a_bearing_with_only_an_envelope_has_that_as_its_level():
    table = pd.DataFrame({"bearing": list("aabb"), "RMS": [1, 1, None, None], "Envelope RMS (gE)": [2, 2, 3, 3]})
    a, b = read_runs(table, interval="1d")
    assert list(a.table) == ["ch1_envelope", "ch1_rms"]
    assert b.table.to_dict("list") == {"envelope_rms": [3, 3]}
    assert b.units == {"envelope_rms": "gE"}


def test_channels_keeps_the_temperature():
    run = read_headings("h_rms", "v_rms", "v_band1", "v_envelope", "v_temp", "Envelope", channels="h")
    assert set(run.table) == {"h_rms", "v_temperature", "ch1_envelope"}


def test_every_measurement_can_be_named():
    table = {"A": RISING, "B": 4, "T (DE)": 0, "T (NDE)": 212, "D": 6, "E": 7, "Flow": 8, "load": 9, "P": [1, 0, 1]}
    run = read(table, columns="rms_mm_s=A,envelope=B,temperature_f=T (NDE),band1=D,shaft=E,load=Flow,running=P")
    first = {"mm_s_rms": 1, "ch1_envelope": 4, "ch1_temperature": 100, "mm_s_band1": 6, "mm_s_shaft": 7}
    assert run.table.iloc[0].to_dict() == pytest.approx(first)
    assert run.log["load"].tolist() == [8, 8, 8]
    assert run.log["running"].tolist() == [1, 0, 1]
    assert velocity_mm_s(run) == {"mm_s_rms": 1.0}


def test_measurements_follow_their_rows_when_the_table_is_sorted():
    table = {"date": DATES[::-1], "rms": RISING, "temp": RISING, "Load (%)": ["10%", "20%", "30 %"], "on": [0, 1, 1]}
    run = read(table)
    assert run.table["ch1_temperature"].tolist() == [3, 2, 1]
    assert run.log["load"].tolist() == [30, 20, 10]
    assert run.log["running"].tolist() == [1, 1, 0]


@pytest.mark.parametrize("heading", ["running", "Status", "state", "On"])
@pytest.mark.parametrize(
    "words", [("Yes", "no"), ("ON", "OFF"), ("run", "stop"), ("Running", "Stand-by"), (1, 0), (True, False)]
)
def test_running_and_stopped(heading, words):
    run = read({"rms": RISING, heading: [*words, None]})
    np.testing.assert_array_equal(run.log["running"], [1, 0, np.nan])


def test_a_status_of_another_kind_is_left_alone():
    run = read({"rms": RISING, "Status": ["OK", "OK", "Alarm"], "Running": ["no", "yes", "yes"]})
    assert run.log["running"].tolist() == [0, 1, 1]
    assert not run.remarks


def test_a_status_that_is_mostly_zero_is_not_taken_for_a_standstill():
    table = {"rms": RISING, "Status": [0, 0, 1]}
    run = read(table)
    assert "running" not in run.log
    assert "running=Status" in run.remarks[0]
    assert read(table, columns="running=Status").log["running"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("heading", "cells", "role"),
    [
        ("Temp", ["55", "about 60", "61"], "temperature"),
        ("Load", ["1,200", "1,300", "1,250"], "load"),
        ("Load", ["high", "low", "high"], "load"),
        ("Running", ["yes", "perhaps", "no"], "running"),
    ],
)
def test_a_column_that_cannot_be_read_is_left_out_unless_it_was_named(heading, cells, role):
    table = {"rms": RISING, heading: cells}
    run = read(table)
    assert list(run.table) == ["ch1_rms"]
    assert role not in run.log
    assert run.remarks[0].startswith(f"{heading} was left out")
    with pytest.raises(InputError, match=heading):
        read(table, columns={role: heading})


def test_of_two_columns_with_one_meaning_the_first_is_kept():
    run = read({"rms": RISING, "Temp (°C)": 50, "Temp (°F)": 0, "Load": 1, "Torque": 2})
    assert run.table["ch1_temperature"].tolist() == [50, 50, 50]
    assert run.log["load"].tolist() == [1, 1, 1]
    assert [remark.partition(" was")[0] for remark in run.remarks] == ["Temp (°F)", "Torque"]


def test_a_row_of_units(tmp_path):
    rows = "".join(f"{date};2,5;0,5;212\n" for date in DATES)
    (tmp_path / "pump.csv").write_text(f"Date;Velocity;Envelope;Temp\nyyyy-mm-dd;in/s;gE;°F\n{rows}", encoding="utf-8")
    (run,) = read_runs(tmp_path / "pump.csv")
    assert run.units == {"velocity_rms": "in/s", "ch1_envelope": "gE", "ch1_temperature": "°C"}
    assert run.table.iloc[0].tolist() == pytest.approx([0.5, 100, 2.5])


def test_numbered_tables_of_velocity_are_trends_and_numbered_waveforms_are_not(tmp_path):
    for folder in ("trends", "waves"):
        (tmp_path / folder).mkdir()
    for number, samples in enumerate(NOISE):
        trend = pd.DataFrame({"Date": DATES, "Velocity (mm/s)": RISING})
        trend.to_csv(tmp_path / f"trends/pump{number}.csv", index=False)
        wave = pd.DataFrame({"time (s)": np.arange(256) / 1000, "Velocity (mm/s)": samples + 10})
        wave.to_csv(tmp_path / f"waves/{number}.csv", index=False)
    assert [run.name for run in read_runs(tmp_path / "trends")] == ["pump0", "pump1", "pump2"]
    (run,) = read_runs(tmp_path / "waves", interval="1d")
    assert run.waveforms.channels == ("velocity",)


@pytest.mark.parametrize(
    ("heading", "factor"),
    [
        ("Velocity RMS (mm/s)", 1),
        ("rms_mm_s", 1),
        ("Vel H (in/s)", 25.4),
        ("vel_ips", 25.4),
        ("RMS [m/s]", 1000),
        ("Velocity (mm/sec RMS)", 1),
        ("RMS (mm/s²)", None),
        ("rms_m_s2", None),
        ("RMS mm/s^2", None),
        ("Velocity (in/s pk)", None),
        ("Overall velocity", None),
        ("rms_g", None),
    ],
)
def test_only_an_rms_velocity_has_a_factor(heading, factor):
    run = read_headings(heading, "Peak (mm/s)", "1x (mm/s)")
    assert list(velocity_mm_s(run).values()) == ([] if factor is None else [factor])


def test_a_peak_velocity_that_is_named_as_the_level_has_no_factor():
    run = read_headings("Peak velocity (in/s)", columns="rms=Peak velocity")
    assert run.units == {"ch1_rms": "in/s pk"}
    assert velocity_mm_s(run) == {}


@pytest.mark.parametrize(
    ("written", "group", "edges"),
    [
        ("2R", "2 rigid", (1.4, 2.8, 4.5)),
        ("Rigid, group 2", "2 rigid", (1.4, 2.8, 4.5)),
        ("2", "2 flexible", (2.3, 4.5, 7.1)),
        ("ISO 20816-3 group 1 rigid", "1 rigid", (2.3, 4.5, 7.1)),
        ("1-flexible", "1 flexible", (3.5, 7.1, 11)),
        (None, None, (3.5, 7.1, 11)),
    ],
)
def test_iso_groups(written, group, edges):
    assert Limits(iso_group=written).iso_group == group
    assert zone_edges_mm_s(written) == edges


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"alert": 0}, "`alert` must be a positive"),
        ({"danger": "high"}, "`danger` must be a positive"),
        ({"alert": 7, "danger": 7}, "below `danger`"),
        ({"iso_group": "3 rigid"}, "`iso_group` '3 rigid'"),
        ({"iso_group": "rigid"}, "`iso_group` 'rigid'"),
        ({"iso_group": "class II"}, "`iso_group` 'class II'"),
    ],
)
def test_wrong_limits_are_refused_by_name(limits, message):
    with pytest.raises(InputError, match=message):
        Run.from_table(pd.DataFrame({"rms": RISING}), "1d", **limits)


def lives_of(folder, facts):
    pd.DataFrame({"Date": DATES, "RMS (mm/s)": RISING, "load": 5}).to_csv(folder / "pump.csv", index=False)
    (folder / "bearings.csv").write_text(facts)
    return read_runs(folder / "pump.csv")


@pytest.mark.parametrize("group", ['"group 2, rigid"', "group 2, rigid", "2R"])
def test_limits_in_bearings_csv(tmp_path, group):
    (run,) = lives_of(tmp_path, f"bearing,iso_group,alert,danger\npump,{group},4.5,7.1\n")
    assert run.limits == Limits(4.5, 7.1, "2 rigid")
    assert not run.ended


def test_a_replaced_life_has_ended_unless_it_is_cut_short(tmp_path):
    old, new = lives_of(tmp_path, "bearing,replaced\npump,2025-01-15\n")
    assert [run.ended for run in (old, new, old.head(2), old.head(1))] == [True, False, True, False]
    (only,) = lives_of(tmp_path, "bearing,replaced\npump,2025-02-20\n")
    assert only.ended


def test_a_stored_table_keeps_units_limits_and_ended(tmp_path):
    save_runs(lives_of(tmp_path, "bearing,replaced,alert\npump,2025-01-15,4\n"), tmp_path / "features.parquet")
    old, new = read_runs(tmp_path / "features.parquet")
    assert (old.ended, new.ended) == (True, False)
    assert new.limits == Limits(alert=4)
    assert new.units == {"ch1_rms": "mm/s"}
    assert old.log["load"].tolist() == [5, 5]


def test_load_and_running_in_snapshots_csv(tmp_path):
    for number, samples in enumerate(NOISE):
        np.save(tmp_path / f"{number}.npy", samples)
    (tmp_path / "snapshots.csv").write_text("file,load,running\n0.npy,80,yes\n1.npy,0,off\n")
    (run,) = read_runs(tmp_path, fs=1000, interval="1d")
    np.testing.assert_array_equal(run.log["load"], [80, 0, np.nan])
    np.testing.assert_array_equal(run.log["running"], [1, 0, np.nan])


def test_waveforms_with_a_unit_a_load_and_limits():
    run = Run.from_waveforms(NOISE, 1000, "1d", load=RISING, running=[True, False, True], unit="in/s", danger=0.4)
    run = with_features(run)
    assert run.log["load"].tolist() == RISING
    assert run.log["running"].tolist() == [1, 0, 1]
    assert run.limits == Limits(danger=0.4)
    assert velocity_mm_s(run) == {"ch1_rms": 25.4, "ch1_std": 25.4}
    with pytest.raises(InputError, match="`load` has 2 values for 3"):
        Run.from_waveforms(NOISE, 1000, "1d", load=[1, 2])


def test_one_reading_is_read_as_a_table_is():
    reading = {"Velocity (mm/s)": "2,1", "Temperature (°F)": 212, "Kurt": 1, "rpm": 1500, "load": 80, "running": "yes"}
    facts, features, units = read_reading(reading)
    run = read({name: [cell] for name, cell in reading.items()})
    assert facts == {"shaft_hz": 25, "load": 80, "running": 1}
    assert features == run.table.iloc[0].to_dict()
    assert units == run.units == {"velocity_rms": "mm/s", "ch1_temperature": "°C"}


def test_one_reading_keeps_its_missing_features():
    facts, features, units = read_reading({"rms": None, "Envelope (gE)": np.nan, "Status": "OK"})
    assert facts == {}
    assert list(features) == ["ch1_envelope", "ch1_rms"]
    assert np.isnan(list(features.values())).all()
    assert units == {"ch1_envelope": "gE"}


def test_a_bare_statistic_beside_an_envelope_rms_is_read_only_if_it_can_be():
    run = read({"Acc RMS": RISING, "Envelope RMS": RISING, "Kurtosis": RISING, "Peak": "over 5"})
    assert set(run.table) == {"acc_rms", "acc_kurtosis", "ch1_envelope"}
    assert run.remarks[0].startswith("Peak was left out")
