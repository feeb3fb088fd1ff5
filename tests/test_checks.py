from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

import rulnb
from rulnb.health.history import History

NOISE = np.random.default_rng(0).normal(size=(40, 1024, 2))
RISING = np.r_[np.ones(30), np.geomspace(1, 6, 30)]


def forecast(**columns):
    interval = None if "time" in columns else "1h"
    return rulnb.load_forecaster().predict(rulnb.Run.from_table(pd.DataFrame(columns), interval))


@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (lambda x: x * 0 + 5, "dead sensor"),
        (lambda x: np.clip(x, -1, 1), "clipped"),
        (lambda x: np.where(x > 3, np.nan, x), "NaN"),
    ],
)
def test_a_bad_snapshot_gets_no_hours(fleet, spoil, note):
    x, model = NOISE.copy(), rulnb.make_forecaster("age").fit(fleet)
    x[20] = spoil(x[20])
    frame = model.predict(rulnb.Run.from_waveforms(x, 25_600, 1))
    assert frame.rul_q50_h.isna().tolist() == [i == 20 for i in range(40)]
    assert note in frame.note[20] and (frame.stage == "healthy").all()
    assert frame.action[19:22].tolist() == ["run", "check", "run"]


def test_short_empty_and_resampled_files_are_set_aside(tmp_path):
    for i, x in enumerate(NOISE):
        scipy.io.wavfile.write(tmp_path / f"{i}.wav", 8000 if i == 30 else 16_000, x.astype(np.float32))
    (tmp_path / "10.wav").write_bytes((tmp_path / "10.wav").read_bytes()[:4058])
    (tmp_path / "0.wav").write_bytes(b"")
    notes = rulnb.load_forecaster().predict(rulnb.read_runs(tmp_path, interval=60)[0]).note
    assert "cannot be read" in notes[0] and "half-written" in notes[10] and "16000 to 8000" in notes[30]
    assert notes.str.startswith("healthy").sum() == 37


def test_a_stop_is_neither_recovery_nor_age():
    plain, stopped = forecast(rms=RISING), forecast(rms=np.insert(RISING, 55, [0.02] * 10))
    kept = ["age_h", "stage", "rul_q50_h", "action"]
    assert plain.action[54] in ("plan", "replace")
    pd.testing.assert_frame_equal(stopped.drop(range(55, 65))[kept].reset_index(drop=True), plain[kept])
    assert (stopped[kept][55:65] == plain[kept].iloc[54]).all(axis=None) and "stopped" in stopped.note[55]


def test_a_start_from_rest_is_not_a_failure():
    assert forecast(rms=np.r_[[0.01] * 3, np.ones(30)]).action[2:].tolist() == ["run", "check"] + ["run"] * 29
    assert set(forecast(rms=np.r_[[0.01] * 20, np.ones(30)], rpm=[0] * 20 + [900] * 30).action[20:]) == {"run"}


@pytest.mark.parametrize("at", [0, 1, 2, 5, 25])
def test_a_lone_spike_is_not_a_failure(at):
    frame = forecast(rms=np.where(np.arange(40) == at, 50.0, 1.0))
    assert set(frame.action.drop(at)) == {"run"} and frame.action[at] in ("run", "check")
    assert not frame.note.str.contains("stopped").any()


def scattered(count, seed=0):
    return np.random.default_rng(seed).lognormal(0, 0.04, count)


def daily(**columns):
    return rulnb.load_forecaster().predict(rulnb.Run.from_table(pd.DataFrame(columns), "1D"))


@pytest.mark.parametrize("code", [9999, -9999, 999.9, 32767, 65535, 3.4e38])
def test_a_sentinel_is_set_aside_however_long_it_lasts(code):
    rms = scattered(80)
    rms[40:55] = code
    frame = daily(rms=rms, temperature=np.where(np.arange(80) // 10 == 6, code, 55.0))
    assert frame.action.tolist() == ["run"] * 40 + ["check"] * 15 + ["run"] * 25
    assert frame.note[40:55].str.contains("sentinel").all()


def test_9999_among_levels_of_that_size_is_a_reading():
    rms = 9900 * scattered(30)
    rms[20] = 9999
    assert set(daily(rms=rms).action) == {"run"}


def test_a_frozen_sensor_is_checked_but_rounded_readings_are_not():
    assert daily(rms=np.r_[scattered(60), [1.01] * 6]).reason.iloc[-1] == "frozen sensor; measure again"
    assert set(daily(rms=scattered(400).round(1)).action) == {"run"}


def test_a_silence_is_a_stop_until_it_has_lasted_too_long():
    weekends = np.where(np.arange(70) % 7 > 4, 0.05, 1) * scattered(70)
    assert set(daily(rms=weekends).action) == {"run"}
    fallen = np.r_[scattered(60), 0.05 * scattered(10)]
    assert daily(rms=fallen).action[60:].tolist() == ["run"] * 3 + ["check"] * 7
    assert set(daily(rms=fallen, running=[1] * 70).action[60:]) == {"check"}
    assert set(daily(rms=fallen, running=[1] * 60 + [0] * 10).action) == {"run"}


def test_a_dead_sensor_does_not_lower_the_action():
    frame = daily(rms=np.r_[RISING, [0.0] * 40])
    assert set(frame.action[59:]) == {"replace"} and "dead sensor" in frame.reason.iloc[-1]


def test_standby_is_known_by_its_cold():
    running = np.arange(120) // 10 % 2 == 1
    frame = daily(
        rms=np.where(running, 1, 0.3) * scattered(120), temperature=np.where(running, 58, 22) * scattered(120)
    )
    assert set(frame.action) == {"run"} and frame.note[20:30].str.contains("stopped").all()


def test_clock_faults():
    hours = np.r_[np.arange(10), 9, 10, 3, 12, 13, 500, 501]
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(hours, "h")
    frame = rulnb.load_forecaster().predict(rulnb.Run.from_waveforms(NOISE[: len(times)], 25_600, times=times))
    assert frame.age_h.tolist() == [*range(10), 9, 10, 11, 12, 13, 14, 15]
    assert [word in frame.note[i] for i, word in ((10, "duplicate"), (12, "backward"), (15, "gap"))] == [True] * 3


@pytest.mark.parametrize(("column", "usual"), [("running", 1), ("rpm", 1480), ("rpm", 1480 * scattered(60, seed=1))])
def test_a_machine_that_is_heard_running_is_not_stopped(column, usual):
    frame = daily(rms=RISING * scattered(60), **{column: np.where(np.arange(60) < 30, usual, 0)})
    assert frame.age_h.iloc[-1] == 59 * 24 and frame.action.iloc[-1] == "replace"
    assert "taken as running" in frame.note.iloc[-1]


def test_a_change_of_speed_is_neither_damage_nor_recovery():
    rpm = np.where(np.arange(60) // 7 % 2, 3000, 1000) + np.arange(60) % 3
    assert set(forecast(rms=rpm / 1000, rpm=rpm).action) == {"run"}
    assert forecast(rms=RISING * rpm / 1000, regime=rpm // 1000).stage.iloc[-1] == "severe"
    slowed = forecast(rms=np.r_[RISING, [0.6] * 20], rpm=[3000] * 60 + [1000] * 20)
    assert slowed.stage.iloc[-1] == "severe"


@given(st.lists(st.sampled_from([1.0, 1.1, 0.01, 30.0, 3.0, 0.0, np.nan]), min_size=2, max_size=40), st.data())
def test_checks_and_forecasts_never_look_ahead(levels, data):
    rpm = data.draw(st.lists(st.sampled_from([0, 900, 1800]), min_size=len(levels), max_size=len(levels)))
    run = rulnb.Run.from_table(pd.DataFrame({"rms": [1.0, *levels], "rpm": [900, *rpm]}), 60)
    run, cut, model = (
        replace(run, table=run.table.shift(-1)),
        data.draw(st.integers(1, len(levels))),
        rulnb.load_forecaster(),
    )
    pd.testing.assert_frame_equal(model.predict(run.head(cut)), model.predict(run).head(cut))


def test_damage_from_the_start_shows_without_a_baseline():
    frame = forecast(rms=np.ones(30), kurtosis=9.0)
    assert set(frame.stage) == {"slight"} and frame.rul_q50_h.isna().all() and set(frame.action) == {"watch"}
    (run,) = rulnb.simulate(1, samples=16384)
    late = run.between(int(0.8 * len(run)), len(run) - 5)
    assert History(late).stage[0] == 1 and History(run.head(20)).stage.max() == 0
