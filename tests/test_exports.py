"""The structure of a plant's export: whose rows they are, in how many files, and what else stands beside them."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rulnb
from rulnb import InputError, account_of, read_runs
from rulnb.report.fleet import forecast_fleet

DAYS = pd.date_range("2025-01-06", periods=60)
RISE = np.concatenate([np.ones(35), np.geomspace(1, 6, 25)])
RANDOM = np.random.default_rng(0)
TAGS = "{machine}.{point}.{quantity}.{direction}"


def route():
    "Two machines of two points, in two directions. Only P-101/NDE rises."
    rows = []
    for machine in ("P-101", "F-7"):
        for point in ("DE", "NDE"):
            for direction, level in (("H", 1.2), ("V", 0.7)):
                wear = RISE if (machine, point) == ("P-101", "NDE") else 1
                rms = (level * wear * RANDOM.normal(1, 0.04, len(DAYS))).round(4)
                whose = {"Machine": machine, "Point": point, "Direction": direction}
                rows.append(pd.DataFrame({**whose, "Date": DAYS, "RMS": rms}))
    return pd.concat(rows, ignore_index=True)


ROUTE = route()
PUMP = ROUTE.query("Machine == 'P-101' and Point == 'NDE' and Direction == 'H'")[["Date", "RMS"]].reset_index(drop=True)


def forecasts(runs):
    model = rulnb.load_forecaster()
    columns = ["age_h", "health", "stage", "rul_q05_h", "rul_q50_h", "rul_q95_h", "action"]
    return {run.name: model.predict(run)[columns] for run in runs}


@pytest.fixture(scope="module")
def clean():
    return forecasts(read_runs(ROUTE))


def assert_same(runs, clean):
    found = forecasts(runs)
    assert set(found) == set(clean)
    for name, table in clean.items():
        pd.testing.assert_frame_equal(found[name], table)


def assert_pump(runs, name=None):
    (run,) = runs
    assert run.age_h.tolist() == (24 * np.arange(60)).tolist()
    assert np.allclose(run.table.filter(like="rms").squeeze(), PUMP["RMS"])
    assert name in (None, run.name)


def save(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False)


def test_a_bearing_is_a_machines_point_and_directions_are_its_channels(clean):
    runs = read_runs(ROUTE)
    assert [(run.name, run.machine) for run in runs[:2]] == [("P-101/DE", "P-101"), ("P-101/NDE", "P-101")]
    assert [list(run.table) for run in runs] == [["h_rms", "v_rms"]] * 4
    assert [name for name, table in clean.items() if table.action.iloc[-1] != "run"] == ["P-101/NDE"]


@settings(max_examples=15)
@given(
    seed=st.integers(0, 2**16),
    files=st.integers(1, 5),
    names=st.sampled_from(["export_2025-{:02}.csv", "part{}.csv", "2025-03-{:02}/route.csv", "x{}.csv"]),
    overlap=st.integers(0, 80),
    by_date=st.booleans(),
    shuffle=st.booleans(),
)
def test_splitting_shuffling_and_overlapping_change_nothing(clean, seed, files, names, overlap, by_date, shuffle):
    random = np.random.default_rng(seed)
    rows = ROUTE.sort_values("Date") if by_date else ROUTE.sample(frac=1, random_state=seed)
    cuts = [0, *np.sort(random.choice(np.arange(1, len(rows)), files - 1, replace=False)), len(rows)]
    with tempfile.TemporaryDirectory() as folder:
        for number, start, stop in zip(random.permutation(files) + 1, cuts, cuts[1:]):
            part = rows.iloc[max(0, start - overlap) : stop]
            save(part.sample(frac=1, random_state=seed) if shuffle else part, Path(folder, names.format(number)))
        assert_same(read_runs(folder), clean)


def tagged():
    tags = ROUTE["Machine"] + "." + ROUTE["Point"] + ".VEL." + ROUTE["Direction"]
    return pd.DataFrame({"Tag": tags, "Timestamp": ROUTE["Date"], "Value": ROUTE["RMS"]})


def by_direction():
    wide = ROUTE.pivot(index=["Machine", "Point", "Date"], columns="Direction", values="RMS")
    return wide.add_prefix("RMS (").add_suffix(")").reset_index()


def in_merged_cells():
    is_repeat = ROUTE["Machine"] == ROUTE["Machine"].shift()
    return ROUTE.assign(Machine=ROUTE["Machine"].mask(is_repeat))


SHAPES = {
    "a column for each direction": (by_direction, {}),
    "the direction in the point": (
        lambda: ROUTE.assign(Point=ROUTE.Point + "-" + ROUTE.Direction).drop(columns="Direction"),
        {},
    ),
    "other names": (
        lambda: ROUTE.rename(columns={"Machine": "Equipment ID", "Point": "Location", "Direction": "Axis"}),
        {},
    ),
    "bearing for point": (lambda: ROUTE.rename(columns={"Point": "bearing"}), {}),
    "directions in words": (lambda: ROUTE.replace({"H": "Horizontal", "V": "vertical"}), {}),
    "directions a minute apart": (
        lambda: ROUTE.assign(Date=ROUTE.Date + pd.to_timedelta((ROUTE.Direction == "V") * 60, "s")),
        {},
    ),
    "merged cells": (in_merged_cells, {}),
    "long tags": (tagged, {"tags": TAGS}),
    "wide tags": (lambda: tagged().pivot(index="Timestamp", columns="Tag", values="Value"), {"tags": TAGS}),
    "chosen tags": (tagged, {"tags": "{machine}.{point}.vel.{direction}"}),
    "a parameter column": (lambda: ROUTE.rename(columns={"RMS": "Value"}).assign(Parameter="Velocity"), {}),
}


@settings(max_examples=3)
@pytest.mark.parametrize("shape", SHAPES)
@given(seed=st.integers(0, 2**16))
def test_reshaping_changes_nothing(clean, shape, seed):
    make, options = SHAPES[shape]
    table = make()
    if shape != "merged cells":
        table = table.sample(frac=1, random_state=seed)
    assert_same(read_runs(table, **options), clean)


OTHER_COLUMNS = [
    "current_rms", "Voltage RMS (V)", "I_rms", "Motor RMS (A)", "rms_alarm", "RMS limit (mm/s)", "Previous RMS",
    "pressure_std", "speed_std", "Noise (dB)", "Operator", "Shift", "Work order", "hour", "Ambient temp", "Power (kW)",
]  # fmt: skip


@settings(max_examples=25)
@given(headings=st.lists(st.sampled_from(OTHER_COLUMNS), min_size=1, max_size=3, unique=True), seed=st.integers(0, 999))
def test_a_column_that_is_not_vibration_changes_nothing(clean, headings, seed):
    random = np.random.default_rng(seed)
    table = ROUTE.copy()
    for heading in headings:
        choices = [
            random.normal(40, 9, len(table)),
            random.integers(0, 3, len(table)),
            random.choice(["A", "B"], len(table)),
        ]
        table.insert(random.integers(table.shape[1]), heading, choices[random.integers(3)])
    assert_same(read_runs(table), clean)
    columns = account_of(table).tables()["columns"].set_index("column")
    assert columns.loc[headings, "read as"].str.startswith("not used").all()


@pytest.mark.parametrize("minutes_apart", [0, 2, 12 * 60])
def test_an_unknown_column_that_splits_the_rows_is_a_question(minutes_apart):
    table = ROUTE.query("Direction == 'H' and Machine == 'P-101'").drop(columns="Direction")
    table["Date"] += pd.to_timedelta((table["Point"] == "DE") * minutes_apart, "min")
    table = table.rename(columns={"Point": "Stelle"})
    with pytest.raises(InputError, match='`columns="point=Stelle"`'):
        read_runs(table)
    assert [run.name for run in read_runs(table, columns="point=Stelle")] == ["P-101/DE", "P-101/NDE"]


def test_many_repeated_times_are_a_question():
    table = pd.concat([PUMP, PUMP.assign(RMS=1.0)])
    with pytest.raises(InputError, match='`repeats="median"`'):
        read_runs(table)
    assert read_runs(table, repeats="highest")[0].table.ch1_rms.iloc[-1] == PUMP["RMS"].iloc[-1]
    assert read_runs(table, repeats="median")[0].table.ch1_rms.iloc[-1] == (PUMP["RMS"].iloc[-1] + 1) / 2


def test_the_readings_of_one_visit_are_one_snapshot():
    assert_pump(read_runs(pd.concat([PUMP, PUMP.assign(Date=DAYS + pd.Timedelta("2min"))])))


@pytest.mark.parametrize("stamp", ["", "1970-01-01", "2052-01-26", "26 Jna 2025"])
def test_one_bad_stamp_costs_one_row(stamp):
    table = PUMP.astype({"Date": "str"})
    table.loc[20, "Date"] = stamp
    (run,) = read_runs(table)
    assert run.age_h.tolist() == np.delete(24 * np.arange(60), 20).tolist()
    assert account_of(table).tables()["rows"][["rows", "which"]].to_numpy().tolist() == [[1, "row 21"]]


def test_a_bearing_that_is_mostly_set_aside_is_a_problem():
    table = ROUTE.astype({"Date": "str"})
    table.loc[(table["Machine"] == "F-7") & (table["Point"] == "DE") & (table["Date"] > "2025-01-20"), "Date"] = ""
    problems = {}
    assert len(read_runs(table, problems=problems)) == 3
    assert problems["F-7/DE"].startswith("90 of 120 rows have no time")


@pytest.mark.parametrize("heading", ["Time (h)", "Hour meter", "Run hours", "Betriebsstunden"])
def test_an_hour_meter_counts_from_its_first_row(heading):
    assert_pump(read_runs(pd.DataFrame({heading: 21_000 + 24 * np.arange(60), "RMS": PUMP["RMS"]})))


@pytest.mark.parametrize("faulty", [np.nan, 0, 1490, 99_999])
@pytest.mark.parametrize("rows", [[50], range(50, 55), range(50, 60)])
def test_dates_stand_in_for_a_faulty_meter(faulty, rows):
    hours = 10.0 * np.arange(60)
    (run,) = read_runs(PUMP.assign(**{"Hour meter": np.where(np.isin(range(60), rows), faulty, 1000 + hours)}))
    assert run.age_h == pytest.approx(hours)
    assert "timed by their dates" in run.remarks[0]


def test_a_meter_that_stands_still_with_its_machine_is_believed():
    hours = 10 * np.minimum(np.arange(60), 49)
    table = PUMP.assign(RMS=np.repeat([1, 0.3], [50, 10]), **{"Hour meter": hours})
    assert read_runs(table)[0].age_h.tolist() == hours.tolist()


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("start", [None, "1970-01-01", "2000-01-28", "2022-01-01"])
def test_losing_the_newest_dates_is_a_question(start, direction):
    table = PUMP.copy()
    table.loc[50:, "Date"] = pd.date_range(start, periods=10) if start else pd.NaT
    with pytest.raises(InputError, match="10 rows, from row"):
        read_runs(table[::direction])


def test_days_that_a_spreadsheet_took_for_months_are_put_right():
    cells = np.where(DAYS.day <= 12, DAYS.strftime("%Y-%d-%m"), DAYS.strftime("%d/%m/%Y"))
    assert_pump(read_runs(PUMP.assign(Date=cells)))
    only_rewritten = np.where(DAYS.day <= 12, DAYS.strftime("%Y-%m-%d"), DAYS.strftime("%d/%m/%Y"))
    assert_pump(read_runs(PUMP.assign(Date=only_rewritten)))


def test_the_question_on_repeats_says_where_they_are(tmp_path):
    other = PUMP.assign(RMS=0.5)
    with pytest.raises(InputError, match="same dates again, as in rows 1 and 61"):
        read_runs(pd.concat([PUMP, other]))
    save(PUMP, tmp_path / "both/export (1).csv")
    save(other, tmp_path / "both/export (2).csv")
    with pytest.raises(InputError, match="different files"):
        read_runs(tmp_path / "both")
    save(PUMP, tmp_path / "apart/pump/export (1).csv")
    save(other, tmp_path / "apart/fan/export (2).csv")
    assert len(read_runs(tmp_path / "apart")) == 2


@pytest.mark.parametrize("pattern", ["{day:%Y-%m-%d}/{name}.npy", "{name}_{day:%Y%m%d}_0800.npy"])
def test_numbered_machines_whose_waveforms_share_dates_are_two_bearings(tmp_path, pattern):
    for day in DAYS[:3]:
        for name in ("P1", "P2"):
            path = tmp_path / pattern.format(day=day, name=name)
            path.parent.mkdir(exist_ok=True)
            np.save(path, np.random.default_rng(0).normal(size=1024))
    runs = read_runs(tmp_path, fs=1000)
    assert {run.name: run.age_h.tolist() for run in runs} == {"P1": [0, 24, 48], "P2": [0, 24, 48]}


def test_a_mistyped_meter_costs_one_row_and_one_that_restarts_is_a_question():
    hours = 21_000 + 24 * np.arange(60)
    table = PUMP.assign(**{"Hour meter": np.where(np.arange(60) == 9, 212_160, hours)})
    assert read_runs(table.drop(columns="Date"))[0].age_h.tolist() == np.delete(hours - 21_000, 9).tolist()
    with pytest.raises(InputError, match="starts again at row 41"):
        read_runs(pd.DataFrame({"Hour meter": np.append(hours[:40], hours[:20] - 21_000), "RMS": PUMP["RMS"]}))


@pytest.mark.parametrize(
    ("names", "name"),
    [
        ("pump_{:%Y-%m}.csv", "pump"),
        ("pump/{:%Y-%m}.csv", "pump"),
        ("{:%Y/%m/%d}/pump.csv", "pump"),
        ("pump {:%b}.csv", "pump"),
    ],
)
def test_files_with_no_names_in_them_are_one_bearing_if_they_differ_in_their_date(tmp_path, names, name):
    for path, rows in PUMP.groupby(PUMP["Date"].map(names.format)):
        save(rows, tmp_path / path)
    assert_pump(read_runs(tmp_path), name)
    assert_pump(read_runs(sorted(tmp_path.rglob("*.csv"))), name)


def test_a_file_a_day_with_no_dates_in_it_is_timed_by_its_name(tmp_path):
    for day, rms in PUMP.to_numpy():
        save(pd.DataFrame({"bearing": ["pump"], "rms": rms}), tmp_path / f"{day:%Y-%m-%d}.csv")
    assert_pump(read_runs(tmp_path), "pump")


def test_like_files_settle_day_and_month_for_each_other(tmp_path):
    for day, rows in PUMP.groupby("Date"):
        save(rows.assign(Date=f"{day:%d/%m/%Y}"), tmp_path / f"pump_{day:%Y%m%d}.csv")
    assert_pump(read_runs(tmp_path), "pump")


def test_a_later_file_may_have_another_unit_and_more_columns(tmp_path):
    save(PUMP[:30].rename(columns={"RMS": "RMS (mm/s)"}), tmp_path / "pump_2025-01.csv")
    save(
        pd.DataFrame({"Date": DAYS[30:], "RMS (in/s)": PUMP["RMS"][30:] / 25.4, "Temp": 50}),
        tmp_path / "pump_2025-02.csv",
    )
    assert_pump(read_runs(tmp_path), "pump")
    save(PUMP[30:].rename(columns={"RMS": "RMS (g)"}), tmp_path / "pump_2025-02.csv")
    with pytest.raises(InputError, match="in mm/s in one file and in g in another"):
        read_runs(tmp_path)


@pytest.mark.parametrize(("bearing", "hours_apart"), [("P1", 0), ("P1", 5), ("DE", 5000)])
def test_one_name_in_two_files_that_are_at_odds_is_two_bearings(tmp_path, bearing, hours_apart):
    save(PUMP.assign(bearing=bearing), tmp_path / "north.csv")
    save(PUMP.assign(bearing=bearing, RMS=0.5, Date=DAYS + pd.Timedelta(hours=hours_apart)), tmp_path / "south.csv")
    assert [(run.name, len(run)) for run in read_runs(tmp_path)] == [(f"north/{bearing}", 60), (f"south/{bearing}", 60)]


def test_a_workbook_has_a_sheet_for_each_bearing_or_each_month(tmp_path):
    with pd.ExcelWriter(tmp_path / "plant.xlsx") as book:
        PUMP.to_excel(book, sheet_name="pump", index=False)
        PUMP.assign(RMS=1.0).to_excel(book, sheet_name="fan", index=False)
    assert [run.name for run in read_runs(tmp_path / "plant.xlsx")] == ["pump", "fan"]
    with pd.ExcelWriter(tmp_path / "pump.xlsx") as book:
        for month, rows in PUMP.groupby(PUMP["Date"].dt.strftime("%B")):
            rows.to_excel(book, sheet_name=month, index=False)
    assert_pump(read_runs(tmp_path / "pump.xlsx"), "pump")


def test_a_folder_a_day_of_waveforms(tmp_path):
    for day in DAYS[:3]:
        for name in ("pump", "fan"):
            (tmp_path / f"{day:%Y-%m-%d}").mkdir(exist_ok=True)
            np.save(tmp_path / f"{day:%Y-%m-%d}" / f"{name}.npy", RANDOM.normal(size=64))
    runs = read_runs(tmp_path, fs=1000)
    assert {run.name: run.age_h.tolist() for run in runs} == {"fan": [0, 24, 48], "pump": [0, 24, 48]}


def test_totals_and_repeated_headings_are_left_out_but_a_label_that_recurs_is_not(tmp_path):
    lines = PUMP.assign(stat="Average").to_csv(index=False).splitlines()
    (tmp_path / "pump.csv").write_text("\n".join([*lines[:30], lines[0], *lines[30:], "Total,99.5,"]))
    assert_pump(read_runs(tmp_path))
    assert account_of(tmp_path).tables()["rows"]["which"].tolist() == ["row 63"]


def test_decibels_are_kept_as_amplitudes():
    (run,) = read_runs(pd.DataFrame({"Date": DAYS, "Velocity (dB)": 20 * np.log10(PUMP["RMS"]) + 100}))
    assert np.allclose(run.table["velocity_rms"], 1e5 * PUMP["RMS"])
    assert (run.units, run.written_units) == ({}, {"velocity_rms": "dB"})


def test_a_unit_column_gives_the_unit():
    assert read_runs(PUMP.assign(Unit="mm/s"))[0].units == {"ch1_rms": "mm/s"}


def test_every_file_is_in_the_account_and_a_dead_link_costs_only_itself(tmp_path):
    save(PUMP, tmp_path / "pump/t.csv")
    (tmp_path / "pump/report.html").write_text("<p>A contractor's report</p>")
    (tmp_path / "gone.csv").symlink_to(tmp_path / "nowhere.csv")
    (tmp_path / "fan").symlink_to(tmp_path / "nowhere")
    problems = {}
    assert_pump(read_runs(tmp_path, problems=problems))
    assert set(problems) == {"fan", "gone.csv"}
    assert account_of(tmp_path).tables()["files"]["count"].sum() == 4


def test_a_failure_that_names_only_the_machine_is_that_of_the_point_which_rose():
    orders = pd.DataFrame({"Asset": ["P-101"], "Date": "2025-03-07", "Kind": "failure"})
    ended = [(run.name, run.failed) for run in read_runs(ROUTE, events=orders) if run.ended]
    assert ended == [("P-101/DE#1", False), ("P-101/NDE#1", True)]


def test_a_bearing_whose_readings_are_mostly_no_readings_is_never_run():
    levels = np.where(np.arange(60) % 4 == 3, 1.0, 9999)
    levels[0] = 1.0
    (row,) = forecast_fleet(rulnb.load_forecaster(), read_runs(PUMP.assign(RMS=levels))).summary.itertuples()
    assert (row.action, row.problem) == ("check", "44 of 60 snapshots were set aside: sentinel value, not a reading")
