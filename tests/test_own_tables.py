import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rulnb
from rulnb.data.stored import save_runs

TIMES = pd.date_range("2025-01-05 08:00", periods=20, freq="D")
RMS = np.round(np.linspace(0.5, 2.5, 20), 3)
TABLE = pd.DataFrame({"bearing": "007", "timestamp": TIMES, "rms": RMS})


def assert_clean(runs, name="007"):
    (run,) = runs
    assert run.name == name
    assert not run.failed
    assert list(run.log.time) == list(TIMES)
    assert np.allclose(run.age_h, np.arange(20) * 24)
    assert np.allclose(run.table.ch1_rms, RMS)


@given(
    marks=st.sampled_from([(",", "."), (";", ","), ("\t", "."), (",", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    dates=st.sampled_from(
        ["%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M", "%d %b %Y %H:%M"]
    ),
    title=st.sampled_from(["", "Export\n\n", "Site: north\nSpeed: 1500\n"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    columns=st.permutations(list(TABLE)),
    rows=st.sampled_from([list(range(20)), list(range(20))[::-1], list(np.random.default_rng(0).permutation(20))]),
    name=st.sampled_from(["007", "Pompe à eau", "NA", "1.10"]),
)
def test_a_table_as_people_save_it(marks, encoding, dates, title, case, columns, rows, name):
    frame = TABLE.assign(bearing=name).iloc[rows][list(columns)].rename(columns=case)
    separator, decimal = marks
    text = title + frame.to_csv(index=False, sep=separator, decimal=decimal, date_format=dates, lineterminator="\r\n")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trend.csv"
        path.write_bytes(text.encode(encoding))
        assert_clean(rulnb.read_runs(path), name)


def test_utf_8_is_never_taken_for_another_encoding(tmp_path):
    table = TABLE.assign(kurtosis=["−0.7"] + ["0.1"] * 19)
    table.to_csv(tmp_path / "a.csv", index=False)
    assert rulnb.read_runs(tmp_path / "a.csv")[0].table.ch1_kurtosis[0] == -0.7


def test_a_name_typed_in_several_ways_is_one_bearing():
    assert_clean(rulnb.read_runs(TABLE.assign(bearing=["Pump 1", "PUMP 1", "pump  1.", "Pump 1"] * 5)), "Pump 1")


def test_excel_parquet_and_frames(tmp_path):
    TABLE.to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    TABLE.set_index("timestamp").to_parquet(tmp_path / "a.parquet")
    for source in (tmp_path / "a.xlsx", tmp_path / "a.parquet", TABLE):
        assert_clean(rulnb.read_runs(source))
    assert_clean([rulnb.Run.from_table(TABLE.set_index("timestamp"))])


def test_a_folder_of_tables_with_one_bad(tmp_path):
    for name in ("fan", "pump 2"):
        TABLE.drop(columns="bearing").to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "motor.csv").write_text("date,rms\n2025-01-01,1.0\n2025-01-02,about 3\n2025-01-03,1.0\n")
    (tmp_path / "mixer.csv").write_text("date,overall\n2025-01-01,1.0\n2025-01-02,1.1\n")
    (tmp_path / "notes.txt").write_text("Checked on Monday, 3 of 4 fine.")
    problems = {}
    assert [run.name for run in rulnb.read_runs(tmp_path, problems=problems)] == ["fan", "pump 2"]
    assert "'about 3'" in problems["motor"]
    assert "`columns=" in problems["mixer"]
    assert len(problems) == 2
    with pytest.raises(rulnb.InputError, match="mixer"):
        rulnb.read_runs(tmp_path)


def test_a_single_column_and_columns_named_by_option(tmp_path):
    path = tmp_path / "fan.csv"
    path.write_text("Overall level\n" + "\n".join(map(str, RMS)))
    for options, message in (({}, "`columns="), ({"columns": "rms=overall level"}, "`interval`")):
        with pytest.raises(rulnb.InputError, match=message):
            rulnb.read_runs(path, **options)
    (run,) = rulnb.read_runs(path, columns="rms=Overall level", interval="7D")
    assert run.age_h[1] == 168 and np.allclose(run.table.ch1_rms, RMS)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (TABLE.head(2).assign(timestamp=["03/04/2025", "04/04/2025"]), {}, "`dates="),
        (TABLE.assign(timestamp="soon"), {}, "'soon' is not a date"),
        (TABLE.assign(rms="1,234"), {}, "`decimal="),
        (TABLE, {"failed": "008"}, "`failed` names 008"),
        (TABLE, {"columns": "rms=Level"}, "no column 'Level'"),
        (TABLE, {"columns": "loudness=rms"}, "not one of"),
        (TABLE, {"interval": "fortnightly"}, "not a duration"),
        (TABLE, {"interval": 0}, "positive"),
        (TABLE.head(0), {}, "no rows"),
        (TABLE, {"interval": 60}, "`interval` disagrees"),
        (TABLE.assign(minute=range(20)), {"interval": 600}, "`interval` disagrees"),
    ],
)
def test_a_refusal_names_its_cause(frame, options, message):
    with pytest.raises(rulnb.InputError, match=message):
        rulnb.read_runs(frame, **options)


def test_bearings_csv_gives_lives_geometry_and_starting_age(tmp_path):
    TABLE.to_csv(tmp_path / "trend.csv", index=False)
    header = "bearing,rpm,elements,element_mm,pitch_mm,start_age_h,replaced,failed\n"
    (tmp_path / "bearings.csv").write_text(header + "007,1500,8,7.9,34.5,100,2025-01-10;2025-01-20,yes;no;no\n")
    lives = rulnb.read_runs(tmp_path / "trend.csv")
    assert [(r.name, len(r), r.age_h[0], r.failed) for r in lives] == [
        ("007#1", 5, 100, True),
        ("007#2", 10, 0, False),
        ("007#3", 5, 0, False),
    ]
    assert lives[2].rig.geometry.elements == 8 and lives[2].rig.shaft_hz == 25
    for text, message in ((header + "007,,,,,,2025-01-10,yes\n", "for each"), ("bearing,faild\n007,yes\n", "faild")):
        (tmp_path / "bearings.csv").write_text(text)
        with pytest.raises(rulnb.InputError, match=message):
            rulnb.read_runs(tmp_path)


def test_a_feature_table_comes_back_through_csv(tmp_path, fleet):
    fleet[0].table.to_csv(tmp_path / "features.csv", index=False)
    (run,) = rulnb.read_runs(tmp_path / "features.csv", interval=60)
    pd.testing.assert_frame_equal(run.table, fleet[0].table, check_like=True)


def test_units_and_frequencies_in_names_make_no_extra_channels():
    frame = pd.DataFrame({"rms_g": RMS, "Kurtosis": 0.1, "RMS frequency": 900})
    assert list(rulnb.Run.from_table(frame, 60).table) == ["g_kurtosis", "g_rms"]


def test_one_name_under_two_conditions_is_two_bearings():
    both = pd.concat([TABLE.assign(condition="light"), TABLE.assign(condition="heavy", rms=9.0)])
    assert [(run.name, run.table.ch1_rms[0]) for run in rulnb.read_runs(both)] == [("light/007", 0.5), ("heavy/007", 9)]


def test_a_semicolon_settles_what_a_comma_in_a_number_means(tmp_path):
    (tmp_path / "fan.csv").write_text("age_h;rms\n0;1,234\n1;1,250\n")
    assert rulnb.read_runs(tmp_path)[0].table.ch1_rms.tolist() == [1.234, 1.25]


@pytest.mark.parametrize(("column", "ages_h"), [("age_d", [48, 72]), ("elapsed_d", [0, 24])])
def test_only_an_age_counts_from_new(column, ages_h):
    run = rulnb.Run.from_table(pd.DataFrame({column: [2, 3], "rms": 1.0}))
    assert run.age_h.tolist() == ages_h


def test_a_list_for_one_thing_and_one_thing_for_a_list_are_refused(tmp_path):
    with pytest.raises(rulnb.InputError, match="`path` takes files, folders or one DataFrame, not DataFrame"):
        rulnb.read_runs([TABLE, TABLE])
    with pytest.raises(rulnb.InputError, match="`frame` takes one DataFrame, not list"):
        rulnb.Run.from_table([TABLE, TABLE])
    with pytest.raises(rulnb.InputError, match="`runs` takes a list of runs, not one Run"):
        save_runs(rulnb.Run.from_table(TABLE), tmp_path / "features.parquet")
    with pytest.raises(rulnb.InputError, match="`runs` is empty"):
        save_runs([], tmp_path / "features.parquet")
