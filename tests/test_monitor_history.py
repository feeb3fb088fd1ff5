import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT

import rulnb
from rulnb import InputError, Monitor
from rulnb.report.fleet import forecast_fleet

LEVELS = [1.0] * 15 + [1.3, 1.7, 2.3, 3.2, 4.5, 6.0]
DAMAGED = "history, and cannot be recomputed"


@pytest.fixture(scope="module")
def model():
    return rulnb.load_forecaster()


@pytest.fixture(scope="module")
def history(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    monitor = Monitor(model, interval="1D", folder=folder)
    for level in LEVELS:
        monitor.update({"rms": level})
    return (folder / "monitor.sqlite").read_bytes()


def test_two_monitors_on_one_folder_give_the_rows_of_one(model, tmp_path):
    pair = [Monitor(model, interval="1D", folder=tmp_path) for _ in range(2)]
    alone = Monitor(model, interval="1D")
    for number, level in enumerate(LEVELS):
        row = pair[number // 2 % 2].update({"rms": level})
        pd.testing.assert_series_equal(row, alone.update({"rms": level}))
    assert len(Monitor(model, folder=tmp_path)) == len(LEVELS)


@pytest.mark.parametrize("share_one", [False, True])
def test_threads_lose_no_update(model, tmp_path, share_one):
    shared = Monitor(model, interval="1D", folder=tmp_path) if share_one else None

    def send(level):
        monitor = shared if share_one else Monitor(model, interval="1D", folder=tmp_path)
        return monitor.update({"rms": level}).snapshot

    levels = 1 + np.arange(12) / 1000
    with ThreadPoolExecutor(4) as threads:
        numbers = list(threads.map(send, levels))
    assert Monitor(model, folder=tmp_path).run.table.ch1_rms[numbers].tolist() == levels.tolist()


@pytest.mark.parametrize(("first", "second"), [("3h", None), (None, "100h")])
def test_reopening_does_not_change_the_ages_of_timed_snapshots(model, tmp_path, first, second):
    monitor = Monitor(model, interval=first, folder=tmp_path)
    for time in ["2025-01-06 00:00", "2025-01-06 01:00", "2025-01-06 07:00", "2025-01-06 08:00"]:
        age_h = monitor.update({"rms": 1.0}, time).age_h
    reopened = Monitor(model, interval=second, folder=tmp_path)
    assert reopened.update({"rms": 1.0}, "2025-01-06 09:00").age_h == age_h + 1


def test_another_interval_is_refused_even_from_a_monitor_that_was_open_first(model, tmp_path):
    hourly = Monitor(model, interval="1h", folder=tmp_path)
    Monitor(model, interval="1D", folder=tmp_path).update({"rms": 1.0}, "2025-01-06")
    with pytest.raises(InputError, match="`interval` of 86400 s"):
        hourly.update({"rms": 1.0}, "2025-01-07")


def test_a_flipped_byte_is_refused_or_harmless(model, history, tmp_path):
    used = np.flatnonzero(np.frombuffer(history, np.uint8))
    refused = 0
    for place in np.random.default_rng(0).choice(used, 200):
        damaged = bytearray(history)
        damaged[place] ^= 1
        (tmp_path / "monitor.sqlite").write_bytes(damaged)
        try:
            assert Monitor(model, folder=tmp_path).run.table.ch1_rms.tolist() == LEVELS
        except InputError as error:
            assert DAMAGED in str(error)
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("kept", [0, 4096, -4096, -100])
def test_a_history_that_is_cut_short_is_refused_and_left_alone(model, history, tmp_path, kept, monkeypatch):
    monkeypatch.setattr("rulnb.forecast.monitor_log._CREATION_WAIT_S", 0)
    (tmp_path / "monitor.sqlite").write_bytes(history[:kept])
    with pytest.raises(InputError, match=DAMAGED):
        Monitor(model, folder=tmp_path)
    assert (tmp_path / "monitor.sqlite").read_bytes() == history[:kept]


def test_an_unsealed_history_with_a_hole_is_refused(model, tmp_path):
    folder = shutil.copytree(ROOT / "tests/format_1/monitor_trend", tmp_path / "pump")
    with closing(sqlite3.connect(folder / "monitor.sqlite")) as database, database:
        database.execute("DELETE FROM shelf WHERE key = '20'")
    with pytest.raises(InputError, match=DAMAGED):
        Monitor(model, name="pump", folder=folder)


def test_a_monitors_dates_keep_their_zone_across_a_restart(model, tmp_path):
    for time in ["2025-10-26 02:30+02:00", "2025-10-26 02:15+01:00"]:
        row = Monitor(model, folder=tmp_path).update({"rms": 1.0}, time)
    summary = forecast_fleet(model, [Monitor(model, folder=tmp_path).run]).summary
    assert row.age_h == 0.75 and str(summary.last_reading[0]) == "2025-10-26 02:15:00+01:00"


def test_entries_that_an_older_release_added_after_the_seal_are_kept(model, history, tmp_path):
    (tmp_path / "monitor.sqlite").write_bytes(history)
    with closing(sqlite3.connect(tmp_path / "monitor.sqlite")) as database, database:
        database.execute("INSERT INTO shelf SELECT '21', value FROM shelf WHERE key = '20'")
    assert Monitor(model, folder=tmp_path).update({"rms": 7.0}).snapshot == 22
    assert len(Monitor(model, folder=tmp_path)) == 23
