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
        (lambda x: x * [0, 1], "dead sensor"),
        (lambda x: x * [1e-3, 1], "dead sensor"),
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
    assert frame.action[19:22].tolist() == ["run", "watch", "run"]


def test_short_empty_and_resampled_files_are_set_aside(tmp_path):
    for i, x in enumerate(NOISE):
        scipy.io.wavfile.write(tmp_path / f"{i}.wav", 8000 if i == 30 else 16_000, x.astype(np.float32))
    (tmp_path / "10.wav").write_bytes((tmp_path / "10.wav").read_bytes()[:4058])
    (tmp_path / "0.wav").write_bytes(b"")
    notes = rulnb.load_forecaster().predict(rulnb.read_runs(tmp_path, interval=60)[0]).note
    assert "cannot be read" in notes[0] and "half-written" in notes[10] and "16000 to 8000" in notes[30]
    assert notes.str.startswith("healthy").sum() == 37


def test_a_stop_is_neither_recovery_nor_age():
    plain, stopped = forecast(rms=RISING), forecast(rms=np.insert(RISING, 50, [0.02] * 10))
    kept = ["age_h", "stage", "rul_q50_h", "action"]
    pd.testing.assert_frame_equal(stopped.drop(range(50, 60))[kept].reset_index(drop=True), plain[kept])
    assert (stopped[kept][50:60] == plain[kept].iloc[49]).all(axis=None) and "stopped" in stopped.note[55]


def test_a_start_from_rest_is_not_a_failure():
    assert set(forecast(rms=np.r_[[0.01] * 3, np.ones(30)]).action) == {"run"}
    assert set(forecast(rms=np.r_[[0.01] * 20, np.ones(30)], rpm=[0] * 20 + [900] * 30).action) == {"run"}


@pytest.mark.parametrize("at", [0, 1, 2, 5, 25])
def test_a_lone_spike_is_not_a_failure(at):
    frame = forecast(rms=np.where(np.arange(40) == at, 50.0, 1.0))
    assert set(frame.action) == {"run"} and not frame.note.str.contains("stopped").any()


def test_clock_faults():
    hours = np.r_[np.arange(10), 9, 10, 3, 12, 13, 500, 501]
    frame = forecast(time=pd.Timestamp("2025-01-01") + pd.to_timedelta(hours, "h"), rms=1.0)
    assert frame.age_h.tolist() == [*range(10), 9, 10, 11, 12, 13, 14, 15]
    assert [word in frame.note[i] for i, word in ((10, "duplicate"), (12, "backward"), (15, "gap"))] == [True] * 3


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
