"""A channel that is silent, slower or fitted later costs only itself."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rulnb
from rulnb.data.limits import Limits
from rulnb.data.units import as_kept

MODEL = rulnb.load_forecaster()
DAYS = np.arange(150)
HOURS = ["age_h", "rul_q05_h", "rul_q50_h", "rul_q95_h"]
RESULT = [*HOURS, "health", "stage", "action"]


def steady(seed=0):
    return np.random.default_rng(seed).lognormal(0, 0.04, len(DAYS))


def rising(factor=6, seed=0):
    return steady(seed) * np.r_[np.ones(100), np.geomspace(1, factor, 50)]


def run_of(**columns):
    return rulnb.Run.from_table(pd.DataFrame(columns), "1D")


def forecast(**columns):
    return MODEL.predict(run_of(**columns))


@pytest.mark.parametrize("nothing", [np.nan, 0.0, 9999.0])
@pytest.mark.parametrize("is_read", [DAYS >= 30, DAYS < 60, DAYS % 7 == 0])
def test_a_twin_channel_with_gaps_costs_nothing(is_read, nothing):
    frame = forecast(h_rms=rising(), v_rms=np.where(is_read, 3 * rising(), nothing))
    alone = forecast(rms=rising())
    assert alone.rul_q50_h.notna().sum() > 20
    pd.testing.assert_frame_equal(frame[HOURS], alone[HOURS], rtol=0.1)  # the twin has a normal of its own
    assert frame.action.iloc[-1] == alone.action.iloc[-1] and set(frame.action[:100]) == {"run"}


@pytest.mark.parametrize("is_read", [DAYS >= 140, DAYS == 120])
def test_a_channel_fitted_during_the_rise_changes_nothing(is_read):
    frame = forecast(h_rms=rising(), v_rms=np.where(is_read, rising(), np.nan))
    pd.testing.assert_frame_equal(frame[RESULT], forecast(rms=rising())[RESULT])


@pytest.mark.parametrize("after", [0.001 * steady(2), np.ones(150)], ids=["fallen off", "frozen"])
def test_a_channel_that_dies_is_named_and_the_other_gives_hours(after):
    frame = forecast(h_rms=rising(), v_rms=np.where(DAYS < 60, steady(1), after))
    assert set(frame.action[:100]) == {"run"}
    assert frame.note[70:].str.contains("on channel v only").all()
    assert frame.rul_q50_h.iloc[-1] == pytest.approx(forecast(rms=rising()).rul_q50_h.iloc[-1], rel=0.05)


def test_a_slower_channel_that_rises_is_called():
    frame = forecast(h_rms=steady(), v_rms=np.where(DAYS % 7 == 0, rising(8, seed=1), np.nan))
    assert set(frame.action[:100]) == {"run"}
    assert frame.action.iloc[-1] in ("plan", "replace") and frame.reason.iloc[-1].startswith("level (v)")
    assert frame.rul_q50_h.iloc[-1] > 0


def test_a_late_channel_that_rises_is_called():
    frame = forecast(h_rms=steady(), v_rms=np.where(DAYS > 60, 40 * rising(8, seed=1), np.nan))
    assert set(frame.action[:100]) == {"run"} and frame.action.iloc[-1] in ("plan", "replace")


def test_a_stop_is_still_seen_while_a_channel_is_out():
    frame = forecast(h_rms=np.where(DAYS // 2 == 40, 0.02, steady()), v_rms=np.where(DAYS < 60, steady(1), 0))
    assert frame.index[frame.note.str.contains("stopped")].tolist() == [80, 81]


def test_the_last_spike_of_a_dying_channel_is_forgotten():
    dying = np.select([DAYS < 50, DAYS == 50], [steady(1), 20], np.nan)
    assert set(forecast(h_rms=steady(), v_rms=dying).action[60:]) == {"run"}


def test_speed_is_taken_out_of_a_slower_channel():
    rpm = np.random.default_rng(3).uniform(900, 3000, len(DAYS))
    weekly = np.where(DAYS % 7 == 0, steady(1), np.nan)
    assert set(forecast(h_rms=steady() * rpm / 900, v_rms=weekly * rpm / 900, rpm=rpm).action) == {"run"}


def test_a_channel_whose_name_starts_with_a_dead_one_is_live():
    table = pd.DataFrame({"de_rms": np.where(DAYS < 60, steady(1), 0), "de_h_rms": rising()})
    run = rulnb.Run("pump", pd.DataFrame({"age_h": 24.0 * DAYS}), table=table)
    assert MODEL.predict(run).action.iloc[-1] in ("plan", "replace")


@given(st.integers(0, 10_000), st.integers(1, 149))
def test_gaps_never_look_ahead(seed, cut):
    rng = np.random.default_rng(seed)
    columns = {"rpm": rng.choice([1400, 1500], len(DAYS))}
    for number, name in enumerate(["a_rms", "h_rms", "v_rms"]):
        start, stop = np.sort(rng.integers(-50, 200, 2))
        is_read = (start <= DAYS) & (stop >= DAYS) & (DAYS % rng.choice([1, 1, 7]) == 0)
        columns[name] = np.where(is_read, rising(seed=number), rng.choice([np.nan, 0, 1e-3]))
    columns["h_rms"][0] = 1
    run = run_of(**columns)
    pd.testing.assert_frame_equal(MODEL.predict(run.head(cut)), MODEL.predict(run).head(cut))


def with_second_channel(run, change):
    samples = np.stack([run.waveforms[i] for i in range(len(run))])
    samples[:, :, 1] = change(samples[:, :, 1])
    return replace(run, table=None, waveforms=replace(run.waveforms, sources=samples, load=np.asarray))


@pytest.mark.parametrize("silence", [np.zeros_like, lambda x: 1e-5 * np.sign(x)], ids=["zeros", "dither"])
def test_a_silent_stereo_channel_gives_the_forecast_of_the_live_one(silence):
    noise = np.random.default_rng(0).normal(size=(len(DAYS), 512, 2))
    stereo = rulnb.Run.from_waveforms(noise * rising()[:, None, None], 8000, "1D")
    mono = rulnb.Run.from_waveforms(noise[:, :, 0] * rising()[:, None], 8000, "1D")
    frame = MODEL.predict(with_second_channel(stereo, silence))
    pd.testing.assert_frame_equal(frame[RESULT], MODEL.predict(mono)[RESULT])
    assert frame.note.str.contains("on channel ch2 only").all()


@pytest.mark.parametrize("method", ["default", "forest", "wiener", "exponential"])
def test_a_trained_model_gives_hours_from_the_live_channel(fleet, method):
    model = rulnb.make_forecaster(method, preset="quick").fit(fleet[1:])
    whole = model.predict(fleet[0]).rul_q50_h
    halved = model.predict(with_second_channel(fleet[0], np.zeros_like)).rul_q50_h
    assert halved.notna().tolist() == whole.notna().tolist()
    assert np.nanmedian(halved / whole) == pytest.approx(1, abs=0.25)


def test_reasons_speak_in_the_units_that_were_written():
    decibels = np.r_[np.full(140, 70.0), np.linspace(72, 90, 10)]
    fahrenheit = np.r_[np.full(130, 122.0), np.full(20, 194.0)]
    table = pd.DataFrame({"x_rms": as_kept(decibels, "dB"), "x_temperature": as_kept(fahrenheit, "°F")})
    run = rulnb.Run(
        "fan",
        pd.DataFrame({"age_h": 24.0 * DAYS}),
        table=table,
        limits=Limits(danger=float(as_kept(85, "dB"))),
        written_units={"x_rms": "dB", "x_temperature": "°F"},
    )
    reason = MODEL.predict(run).reason.iloc[-1]
    assert "level 90.0 dB, above the danger limit of 85" in reason
    assert "level 90.0 dB, +20.0 dB on its normal" in reason
    assert "temperature 194 °F, +72 °F on its normal" in reason
