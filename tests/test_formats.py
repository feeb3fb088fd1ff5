import sys
from pathlib import Path

import h5py
import nptdms
import numpy as np
import pandas as pd
import pytest
import pyuff
import scipy.io

import rulnb
from rulnb.data.account import Account
from rulnb.data.names import undated
from rulnb.data.options import Options
from rulnb.data.public import public_runs
from rulnb.data.snapshots import snapshot_run, snapshot_series
from rulnb.features.extract import with_features

X = np.round(np.random.default_rng(0).normal(size=(300, 2)), 4)


def run_in(folder, account=None, **options):
    (series,) = snapshot_series(sorted(path for path in folder.rglob("*") if not path.is_dir()))
    return snapshot_run("pump", series, Options(**options), account)


def save(folder, names):
    for k, name in enumerate(names):
        path = folder / f"{name}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        scipy.io.wavfile.write(path, 1000, X + k)


def places(run):
    return [round(run.waveforms[k][0, 0] - X[0, 0]) for k in range(len(run))]


def write_struct(path, k):
    scipy.io.savemat(path, {"rec": {"setup": {"SampleRate": 2000}, "unit": "g", "h": X[:, 0] + k, "v": X[:, 1] + k}})


def write_struct_array(path, k):
    channels = np.array(
        [("h", "g", X[:, 0] + k), ("v", "g", X[:, 1] + k)], [("Name", "O"), ("Unit", "O"), ("Data", "O")]
    )
    scipy.io.savemat(path, {f"rec{k}": {"Y": channels}, "fs": 2000})


def write_v73(path, k):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in {"fs": np.array([[2000.0]]), "h": X.T[:1] + k, "v": X.T[1:] + k}.items():
            file.create_dataset(name, data=value).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("unit", data=np.array([[ord("g")]], np.uint16)).attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def write_tdms(path, k):
    fast = {"wf_increment": 1 / 2000, "unit_string": "g"}
    channels = [nptdms.ChannelObject(f"take {k}", name, x + k, fast) for name, x in zip("hv", X.T)]
    slow = nptdms.ChannelObject(f"take {k}", "casing", X[:30, 0], {"wf_increment": 1 / 200})
    with nptdms.TdmsWriter(path) as writer:
        writer.write_segment([slow, *channels])


def write_uff(path, k, binary=0, func_type=1):
    for name, x in zip("hv", X.T):
        point = {"rsp_ent_name": name, "rsp_node": 1, "rsp_dir": 1, "ref_node": 0, "ref_dir": 0}
        axes = {"abscissa_spacing": 1, "abscissa_spec_data_type": 17, "orddenom_spec_data_type": 0}
        values = {"x": np.arange(300) / 2000, "data": x + k, "ordinate_axis_units_lab": "g"}
        function = {"type": 58, "binary": binary, "func_type": func_type} | point | axes | values
        pyuff.UFF(str(path)).write_sets(function, mode="add")


def write_csv(path, k):
    pd.DataFrame({"t (s)": np.arange(300) / 2000, "H (g)": X[:, 0] + k, "V [g]": X[:, 1] + k}).to_csv(path, index=False)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        ("mat", write_struct),
        ("mat", write_struct_array),
        ("mat", write_v73),
        ("tdms", write_tdms),
        ("uff", write_uff),
        ("unv", lambda path, k: write_uff(path, k, binary=1)),
        ("csv", write_csv),
    ],
)
def test_a_format_gives_its_samples_rate_and_unit(tmp_path, suffix, write):
    for k in range(3):
        write(tmp_path / f"{k}.{suffix}", k)
    (tmp_path / f"3.{suffix}").write_bytes((tmp_path / f"2.{suffix}").read_bytes()[:20])
    run = run_in(tmp_path, interval=60)
    assert run.rig.fs == 2000
    assert np.allclose(run.waveforms[2], X + 2)
    assert [run.units[f"{channel}_rms"] for channel in run.waveforms.channels] == ["g", "g"]
    with pytest.raises(rulnb.InputError, match=f"3.{suffix}"):
        run.waveforms[3]


@pytest.mark.parametrize(
    ("variables", "channels"),
    [(["X{:03}_DE_time", "X{:03}_FE_time"], ("x_de_time", "x_fe_time")), (["snap{:03}"], ("snap",))],
)
def test_a_variable_named_after_its_file(tmp_path, variables, channels):
    for k in (97, 98, 100):
        scipy.io.savemat(tmp_path / f"{k}.mat", {name.format(k): x + k for name, x in zip(variables, X.T)})
    run = run_in(tmp_path, fs=12_000, interval=60)
    assert run.waveforms.channels == channels
    assert np.array_equal(run.waveforms[1], X[:, : len(channels)] + 98)


def test_a_spectrum_is_refused_by_name(tmp_path):
    write_uff(tmp_path / "1.uff", 0, func_type=9)
    with pytest.raises(rulnb.InputError, match="power spectral density"):
        run_in(tmp_path, interval=60)


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    write_tdms(tmp_path / "1.tdms", 0)
    monkeypatch.setitem(sys.modules, "nptdms", None)
    with pytest.raises(rulnb.InputError, match=r'pip install "rulnb\[formats\]"'):
        run_in(tmp_path, interval=60)


@pytest.mark.parametrize(
    ("name", "shape", "fs", "std"),
    [
        ("binary8byte.uff", (250, 1), 100, 0.70666),
        ("Sample_UFF58b_bin.uff", (79_292, 1), 65_536, 0.014344),
        ("raw1.tdms", (2000, 7), 50_000, None),
    ],
)
def test_files_from_real_recorders(tmp_path, shared, name, shape, fs, std):
    (tmp_path / f"1{Path(name).suffix}").symlink_to(shared / "formats" / name)
    run = run_in(tmp_path, interval=60)
    assert (run.waveforms[0].shape, run.rig.fs) == (shape, fs)
    assert std is None or run.waveforms[0].std() == pytest.approx(std, rel=1e-4)


@pytest.mark.parametrize("form", ["%.10f", "%.5f", "%.4f", "%.3f", "%g"])
@pytest.mark.parametrize("lost", [0, 1976])
def test_a_gap_or_rounding_in_the_time_column_leaves_the_rate(tmp_path, form, lost):
    times = (np.arange(2048) + lost * (np.arange(2048) >= 1024)) / 25_600
    rows = np.column_stack([times, np.resize(X, 2048)])
    for k in (1, 2):
        np.savetxt(tmp_path / f"{k}.csv", rows, [form, "%.4f"], ",", header="time (s),acc", comments="")
    run = run_in(tmp_path, interval=60)
    assert run.rig.fs == 25_600
    assert ("gap in the waveform" in run.log.remark[0]) == (lost > 0)


def test_only_vibration_is_a_channel_and_the_account_says_why(tmp_path):
    others = ["MotorCurrent", "Ia", "voltage", "Tacho (V)", "torque", "Bearing temp", "phase 1 (A)", "label"]
    frame = pd.DataFrame({"load side (g)": X[:, 0]} | dict.fromkeys(others, X[:, 1]))
    frame.to_csv(tmp_path / "1.csv", index=False)
    account = Account()
    assert run_in(tmp_path, account, fs=1000, interval=60).waveforms.channels == ("load_side",)
    columns = account.tables()["columns"].set_index("column")
    assert columns.loc["load side (g)", ["read as", "unit"]].tolist() == ["waveform of load_side", "g"]
    assert columns.loc["MotorCurrent", "read as"] == "not used: it is a current"
    assert set(columns.index) == set(frame)
    assert np.array_equal(run_in(tmp_path, fs=1000, interval=60, channels="torque").waveforms[0], X[:, 1:])
    frame[others].to_csv(tmp_path / "1.csv", index=False)
    assert run_in(tmp_path, fs=1000, interval=60).waveforms.channels == ("voltage",)


def test_a_lost_channel_is_silent_and_a_new_unit_is_a_fault(tmp_path):
    for k, headings in enumerate([["h (g)", "v (g)"], ["v (g)"], ["h (m/s2)", "v (m/s2)"]]):
        pd.DataFrame(X[:, -len(headings) :], columns=headings).to_csv(tmp_path / f"{k}.csv", index=False)
    run = run_in(tmp_path, fs=1000, interval=60)
    assert np.array_equal(run.waveforms[1], X * [0, 1])
    with pytest.raises(rulnb.InputError, match="unit of h changed"):
        run.waveforms[2]


def test_a_silent_stereo_channel_is_measured_as_zeros(tmp_path):
    scipy.io.wavfile.write(tmp_path / "1.wav", 1000, (X * [1000, 0]).astype(np.int16))
    run = with_features(run_in(tmp_path, interval=60), cache=False)
    assert run.log.fault[0] == ""
    assert run.table.ch2_std[0] == 0 < run.table.ch1_std[0]


TIMES = pd.date_range("2025-01-28 00:15", periods=20, freq="6h")


@pytest.mark.parametrize(
    "form",
    [
        "%y%m%d_%H%M",
        "de_%y-%m-%d_%H-%M-%S",
        "%d%m%y-%H%M%S",
        "%Y-%m-%d %I-%M %p",
        "%Y-%m-%d at %-I.%M.%S %p",
        "%b %d %Y %I%M%p",
        "%d-%b-%y %H%M",
        "%Y%m%dT%H%M%SZ",
        "%Y-%m-%d_%H%M_CET",
        "%Y-%m-%dT%H-%M-%S+1000",
        "%Y-%m-%d/%H%M",
        "%Y%m%d/de_%H-%M-%S",
        "%y%m%d/%H%M%S",
        "%d.%m.%Y/%I%M %p",
        "%Y/%m/%d/pump/%Hh%M",
        "%Y-%m/%d/%H%M/rec",
        "%Y-%m-%d_%H%M/rec",
        "%Y-%m-%d/%Y%m%d_%H%M",
    ],
)
def test_times_in_the_names_of_files_and_folders(tmp_path, form):
    save(tmp_path, TIMES.strftime(form))
    run = run_in(tmp_path)
    assert run.log.time.tolist() == TIMES.tolist()
    assert places(run) == list(range(20))


@pytest.mark.parametrize("form", ["%Y/%m/%d/pump/rec", "%Y-%m-%d/0001", "pump_%y%m%d", "pump_%d%m%y", "%y-%m-%d"])
def test_one_file_a_day(tmp_path, form):
    days = pd.date_range("2025-01-20", periods=20)
    save(tmp_path, days.strftime(form))
    assert run_in(tmp_path).log.time.dt.normalize().tolist() == days.tolist()


def test_summer_time_bends_no_age(tmp_path):
    times = pd.date_range("2025-10-26", periods=6, freq="h", tz="Europe/Berlin")
    save(tmp_path, times.strftime("%Y-%m-%d_%H%M_%Z"))
    run = run_in(tmp_path)
    assert run.age_h.tolist() == places(run) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("form", ["%Y-%m-%d/rec_{}", "%Y-%m-%d/{:04}", "%Y-%m-%d_{}"])
def test_a_counter_that_restarts_daily(tmp_path, form):
    save(tmp_path, [time.strftime(form).format(k % 4 + 1) for k, time in enumerate(TIMES)])
    run = run_in(tmp_path, interval="6h")
    assert run.age_h.tolist() == [6 * k for k in places(run)] == list(range(0, 120, 6))
    with pytest.raises(rulnb.InputError, match="`interval`"):
        run_in(tmp_path)


@pytest.mark.parametrize("first", [1, 250_106])
def test_a_six_digit_counter_is_no_date(tmp_path, first):
    save(tmp_path, [f"export 2025-01-06/{first + k:06}" for k in range(100)])
    assert run_in(tmp_path, interval="1h").age_h.tolist() == list(range(100))


@pytest.mark.parametrize("wrong", ["19700101_0000", "20520129_1215", "20251329_1215", "20250129_1295", "2025019_1215"])
def test_one_wrong_stamp_costs_one_file(tmp_path, wrong):
    names = TIMES.strftime("%Y%m%d_%H%M").tolist()
    names[6] = wrong
    save(tmp_path, names)
    account = Account()
    run = run_in(tmp_path, account)
    assert run.log.time.tolist() == TIMES.delete(6).tolist()
    assert run.age_h[-1] == 114
    assert wrong in run.remarks[0]
    assert sorted(account.tables()["files"]["count"]) == [1, 19]


@pytest.mark.parametrize("copy", ["{} (1).wav", "{} - Copy.wav", "Copy of {}.wav", "backup/{}.wav"])
@pytest.mark.parametrize("names", [["1", "2", "3"], ["20250106_0800", "20250106_0900", "20250106_1000"]])
def test_a_copy_costs_nothing(tmp_path, copy, names):
    save(tmp_path, names)
    (tmp_path / "backup").mkdir()
    (tmp_path / copy.format(names[1])).write_bytes((tmp_path / f"{names[1]}.wav").read_bytes())
    run = run_in(tmp_path, interval="1h")
    assert run.age_h.tolist() == places(run) == [0, 1, 2]


def test_a_dangling_link_costs_one_snapshot(tmp_path):
    save(tmp_path, ["2", "3"])
    (tmp_path / "1.wav").symlink_to(tmp_path / "gone")
    run = with_features(run_in(tmp_path, interval="1h"))
    assert run.log.fault.tolist() == ["", ""]
    assert run.remarks == ("1.wav left out: a link to nothing",)


def test_a_public_folder_is_accounted_for(tmp_path):
    for name in ("acc_00002.csv", "acc_00003.csv", "temp_00001.csv"):
        (tmp_path / name).write_text("9,39,39,65664,0.5,-0.1\n" * 20)
    (tmp_path / "acc_00001.csv").symlink_to(tmp_path / "gone")
    account = Account()
    (run,) = public_runs(tmp_path, sorted(tmp_path.iterdir()), account)
    assert len(run) == 2
    assert account.tables()["files"].set_index("read as")["count"].to_dict() == {
        "not used: a link to nothing": 1,
        "snapshots of FEMTO, at 25600 Hz": 2,
        "not used: temperatures of FEMTO": 1,
    }


@pytest.mark.parametrize(
    "name", ["pump_2025-01", "pump_Jan2025", "2025-W03 pump", "pump 250106_0800", "pump (March 2025)", "pump_2024"]
)
def test_a_name_without_its_date(name):
    assert undated(name) == "pump"


@pytest.mark.parametrize("name", ["P-2001", "P-2021", "pump 2", "Bearing1_1", "decanter", "000123", "b_01_02_03"])
def test_a_name_that_holds_no_date(name):
    assert undated(name) == name


def test_a_direction_in_brackets_is_no_unit(tmp_path):
    pd.DataFrame(X, columns=["DE (H)", "DE (A)"]).to_csv(tmp_path / "1.csv", index=False)
    assert run_in(tmp_path, fs=1000, interval=60).waveforms.channels == ("de_h", "de_a")
