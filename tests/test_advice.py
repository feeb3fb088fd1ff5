"""The advice on machines whose story is known."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rulnb
from rulnb.data.plant import DISTURBANCES
from rulnb.evaluation.calls import stretched
from rulnb.health.operation import at_first_operation
from rulnb.report.fleet import forecast_fleet

MODEL = rulnb.load_forecaster()
CALLS = ["plan", "replace"]


def noise(count, scatter=0.04, seed=0):
    return np.random.default_rng(seed).lognormal(0, scatter, count)


def rise(steady, rising, factor):
    return np.r_[np.ones(steady), np.geomspace(1, factor, rising + 1)[1:]]


def advice(columns, interval="1D", **limits):
    return MODEL.predict(rulnb.Run.from_table(pd.DataFrame(columns), interval, **limits))


def story(frame):
    """The actions in the order in which they came."""
    return frame.action[frame.action != frame.action.shift()].tolist()


@pytest.mark.parametrize("scatter", [0.1, 0.2, 0.3])
@pytest.mark.parametrize(("interval", "count"), [("30D", 36), ("7D", 104), ("1D", 365), ("1h", 2000)])
def test_scatter_alone_is_never_called(interval, count, scatter):
    frames = [advice({"rms": noise(count, scatter, seed)}, interval) for seed in range(10)]
    assert set(pd.concat(frames).action) <= {"run", "check"}


@pytest.mark.parametrize("disturbance", [name for name in DISTURBANCES if name != "unbalance"])
def test_no_ordinary_disturbance_is_called(disturbance):
    fleet = rulnb.simulate_plant(5, duration="365D", disturbances=disturbance)
    assert set(forecast_fleet(MODEL, fleet).forecast.action) <= {"run", "check"}


@pytest.mark.parametrize("phase", np.arange(4) / 4)
def test_a_daily_cycle_is_ordinary_wherever_the_record_begins(phase):
    cycle = 1 + 0.3 * np.sin(2 * np.pi * (np.arange(500) / 24 + phase))
    assert story(advice({"rms": cycle * noise(500)}, "1h")) == ["run"]


def test_a_quiet_spell_is_no_new_normal():
    load = np.r_[np.ones(30), np.full(90, 0.55), np.ones(60)]
    assert story(advice({"rms": load * noise(180)})) == ["run"]


def test_a_record_that_begins_on_standby_is_never_called_and_ends_as_run():
    frame = advice({"rms": np.where(np.arange(120) // 7 % 2, 1, 0.3) * noise(120)})
    assert not frame.action.isin(CALLS).any() and set(frame.action[60:]) == {"run"}


def test_many_quiet_channels_raise_nothing_and_one_rising_is_not_averaged_away():
    channels = {f"c{k}_rms": noise(120, 0.1, k) for k in range(30)}
    assert story(advice(channels)) == ["run"]
    last = advice(channels | {"axial_rms": rise(90, 30, 8) * noise(120)}).iloc[-1]
    assert last.stage == "severe" and last.action in CALLS and last.reason.startswith("level (axial)")


def test_growth_goes_through_each_action_in_turn():
    assert story(advice({"rms": rise(100, 100, 8) * noise(200)})) == ["run", "watch", "plan", "replace"]


@pytest.mark.parametrize(
    ("column", "values", "action", "reason"),
    [
        ("Envelope (gE)", 0.5 * rise(80, 20, 14), "plan", r"envelope 7\.0 gE, 14× its normal, raised for \d+ readings"),
        ("Temperature (C)", 50 * rise(80, 20, 2), "plan", r"temperature 100 °C, \+50 °C on its normal"),
        ("Temperature (C)", 50 * rise(60, 40, 1.5), "watch", r"temperature 75 °C, \+25 °C on its normal"),
        ("kurtosis", 3 * rise(80, 20, 2.2) - 3, "plan", r"kurtosis 3\.6, against a normal 0\.0"),
        ("kurtosis", 3 * rise(80, 20, 2.2), "plan", r"kurtosis 6\.6, against a normal 3\.0"),
        ("peak", 4 * rise(80, 20, 3), "watch", r"peak 12, 3\.0× its normal"),
        ("band3", rise(80, 20, 20), "watch", r"band 3 20, 20× its normal"),
    ],
)
def test_each_indicator_speaks_for_itself_in_its_own_unit(column, values, action, reason):
    last = advice({"rms": noise(100), column: values}).iloc[-1]
    assert last.action == action and re.match(reason, last.reason)


def test_two_modest_signs_together_are_damage():
    level = {"rms": rise(20, 30, 1.45) * noise(50, 0.02)}
    kurtosis = {"kurtosis": 3 * rise(20, 30, 1.48) - 3}
    actions = [advice(columns).action.iloc[-1] for columns in (level, {"rms": noise(50)} | kurtosis, level | kurtosis)]
    assert actions == ["run", "watch", "plan"]


def test_a_jump_on_a_route_is_checked_and_the_next_reading_decides():
    steady = noise(20)
    jumped = advice({"rms": np.r_[steady, 7]}, "30D").iloc[-1]
    assert jumped.action == "check" and "measure again" in jumped.reason
    assert advice({"rms": np.r_[steady, 7, 1]}, "30D").action.iloc[-1] == "run"
    assert advice({"rms": np.r_[steady, 7, 11]}, "30D").action.iloc[-1] in CALLS


@pytest.mark.parametrize(("interval", "readings"), [("1D", 2), ("1D", 4), ("1h", 36)])
def test_an_upset_is_checked_and_forgotten(interval, readings):
    upset = np.r_[np.ones(900), np.full(readings, 3.3), np.ones(100)]
    assert story(advice({"rms": upset * noise(len(upset))}, interval)) == ["run", "check", "run"]


def test_a_small_step_is_watched_and_a_large_one_called():
    actions = [advice({"rms": np.r_[np.ones(60), [step] * 30] * noise(90)}).action.iloc[-1] for step in (1.3, 2, 2.8)]
    assert actions == ["run", "watch", "plan"]


def test_a_change_clears_but_damage_that_smooths_over_stays_watched():
    def up_and_down(factor):
        return np.r_[rise(100, 30, factor), rise(100, 20, factor)[::-1]] * noise(250)

    assert story(advice({"rms": up_and_down(1.75)})) == ["run", "watch", "run"]
    healed = advice({"rms": up_and_down(6)})
    assert story(healed)[-2:] == ["replace", "watch"] and "showed damage earlier" in healed.reason.iloc[-1]


def test_a_level_that_hovers_at_a_mark_does_not_flicker():
    level = np.r_[rise(100, 40, 1.95), np.full(400, 1.95)]
    frame = advice({"rms": level * noise(540, 0.1)})
    assert story(frame[frame.action != "check"]) == ["run", "watch", "plan"]


@pytest.mark.parametrize(
    ("column", "level", "limits", "action", "words"),
    [
        ("RMS (mm/s)", 14, {}, "plan", "zone D (above 11 mm/s)"),
        ("RMS (mm/s)", 9, {}, "watch", "zone C (above 7.1 mm/s)"),
        ("RMS (mm/s)", 5.5, {}, "run", "nothing"),
        ("RMS (mm/s)", 5.5, {"iso_group": "2 rigid"}, "plan", "zone D (above 4.5 mm/s)"),
        ("RMS (in/s)", 0.55, {}, "plan", "zone D (above 0.433 in/s)"),
        ("RMS (g)", 14, {}, "run", "nothing"),
        ("RMS (mm/s)", 14, {"alert": 18, "danger": 25}, "run", "nothing"),
        ("RMS (g)", 3, {"alert": 2, "danger": 4}, "watch", "above the alert limit of 2"),
        ("RMS (g)", 5, {"alert": 2, "danger": 4}, "replace", "above the danger limit of 4"),
    ],
)
def test_a_record_that_starts_loud_is_judged_by_its_limits(column, level, limits, action, words):
    frame = advice({column: level * noise(60)}, **limits)
    assert story(frame) == [action] and words in frame.reason.iloc[-1]


def test_one_reading_past_the_danger_limit_is_checked():
    assert advice({"rms": np.r_[3 * noise(40), 4.5]}, danger=4).action.iloc[-1] == "check"


def test_speed_and_load_are_taken_out_and_damage_shows_through_them():
    rng = np.random.default_rng(0)
    operation = {"rpm": rng.uniform(600, 3000, 400), "load": rng.uniform(20, 100, 400)}
    level = (operation["rpm"] / 1000) ** 1.7 * operation["load"] ** 0.5 * noise(400)
    assert set(advice(operation | {"rms": level}).action) == {"run"}
    assert advice(operation | {"rms": level * rise(350, 50, 2.4)}).action.iloc[-1] == "plan"


def test_a_resonance_is_learned():
    shaft_hz = np.random.default_rng(0).uniform(15, 50, 600)
    logs = np.log(shaft_hz * (1 + 1.5 * np.exp(-(((shaft_hz - 30) / 3) ** 2))))
    own = at_first_operation(logs[:, None], pd.DataFrame({"shaft_hz": shaft_hz, "regime": 0}))
    assert logs.std() > 0.35 and own[300:].std() < 0.03


def test_unbalance_is_named_and_orders_no_bearing():
    time_s = np.arange(8192) / 8192
    waveforms = np.random.default_rng(0).normal(0, 0.3, (60, 8192))
    waveforms += 0.4 * rise(40, 20, 8)[:, None] * np.sin(2 * np.pi * 24.7 * time_s)
    run = rulnb.Run.from_waveforms(waveforms, 8192, "1D", rpm=1480, geometry=rulnb.Geometry(9, 7.9, 39))
    fleet = forecast_fleet(MODEL, [run])
    assert not fleet.forecast.action.isin(CALLS).any()
    (last,) = fleet.summary.itertuples()
    assert (last.action, last.likely_fault) == ("watch", "unbalance") and last.reason.startswith("unbalance")


@pytest.mark.parametrize(("factor", "scatter"), [(4, 0.15), (7, 0.2), (7, 0.3)])
def test_a_big_jump_on_a_noisy_route_is_never_run(factor, scatter):
    lasts = [advice({"rms": np.r_[noise(20, scatter, seed), factor]}, "30D").action.iloc[-1] for seed in range(15)]
    assert set(lasts) == {"check"}


@pytest.mark.parametrize("rpm", [1332, 1630])
def test_a_small_change_of_speed_does_not_explain_a_large_step(rpm):
    after = np.arange(240) >= 210
    frame = advice({"rpm": np.where(after, rpm, 1480), "rms": np.where(after, 5, 1) * noise(240, 0.1)})
    assert frame.action.iloc[-1] in CALLS


def test_a_tenfold_step_is_a_start_from_rest_only_at_the_very_start():
    assert advice({"rms": np.repeat([0.5, 6], 6) * noise(12)}, "30D").action.iloc[-1] in CALLS
    assert story(advice({"rms": np.repeat([0.04, 2], [48, 300]) * noise(348)}, "1h")) == ["run", "check", "run"]


@pytest.mark.parametrize("nothing", [0.0, np.nan])
def test_a_dead_channel_does_not_hide_the_live_one(nothing):
    dead = np.where(np.arange(200) < 100, noise(200, seed=1), nothing)
    frame = advice({"h_rms": rise(150, 50, 8) * noise(200), "v_rms": dead})
    assert set(frame.action[100:150]) == {"run"} and frame.action.iloc[-1] in CALLS
    assert re.match(r"level \(h\)", frame.reason.iloc[-1]) and "on channel v only" in frame.note.iloc[-1]


def test_a_limit_is_not_cleared_by_a_weekend():
    level = np.where(np.arange(24 * 35) // 24 % 7 < 5, 14, 4) * noise(24 * 35)
    assert set(advice({"RMS (mm/s)": level}, "1h").action) <= set(CALLS)


@pytest.mark.parametrize("standby", [0.1, 0.3])
def test_damage_is_not_taken_for_a_duty_on_a_machine_that_stands_by(standby):
    running = np.arange(350) // 7 % 2 == 1
    damage = np.r_[rise(200, 60, 3), np.full(90, 3)]
    frame = advice({"rms": np.where(running, damage, standby) * noise(350, 0.08)})
    assert frame.action[270:].isin(CALLS).all()


def test_a_temperature_that_rises_for_weeks_is_no_warm_up():
    assert advice({"rms": noise(60), "temperature": np.linspace(50, 125, 60)}).action.iloc[-1] == "plan"


def test_the_return_from_a_long_quiet_spell_is_not_called():
    frame = advice({"rms": np.repeat([2.2, 0.66, 2.2], [30, 180, 100]) * noise(310, 0.1)})
    assert set(frame.action) <= {"run", "check"}


def test_a_violent_upset_of_some_hours_is_not_called_and_a_long_step_clears_when_it_ends():
    assert story(advice({"rms": np.repeat([1, 5, 1], [900, 10, 50]) * noise(960)}, "1h")) == ["run", "check", "run"]
    frame = advice({"rms": np.repeat([1, 6, 1], [100, 100, 30]) * noise(230)})
    assert frame.action[199] == "replace" and frame.action.iloc[-1] == "run"


def test_an_ended_life_is_history(tmp_path):
    days = pd.date_range("2025-01-01", periods=120)
    levels = {"P1": np.r_[rise(40, 20, 6), np.ones(60)], "P2": rise(100, 20, 6)}
    tables = [pd.DataFrame({"bearing": name, "date": days, "rms": rms * noise(120)}) for name, rms in levels.items()]
    pd.concat(tables).to_csv(tmp_path / "trend.csv", index=False)
    (tmp_path / "bearings.csv").write_text("bearing,replaced\nP1,2025-03-02\nP2,2025-06-01\n")
    fleet = forecast_fleet(MODEL, rulnb.read_runs(tmp_path / "trend.csv"))
    assert fleet.summary[["bearing", "action"]].to_numpy().tolist() == [["P2", "check"], ["P1#2", "run"]]
    assert set(fleet.forecast.bearing) == {"P1#1", "P1#2", "P2#1"}


@given(st.integers(0, 10_000), st.sampled_from(["1h", "1D", "7D"]), st.floats(0.02, 0.98))
def test_advice_never_looks_ahead_nor_calls_a_healthy_stage(seed, interval, share):
    duration = 150 * pd.Timedelta(interval).total_seconds()
    disturbances = "mixed,unbalance" if seed % 3 == 0 else "mixed"
    (run,) = rulnb.simulate_plant(1, seed, interval=interval, duration=duration, disturbances=disturbances, fault=True)
    frame = MODEL.predict(run)
    cut = max(int(share * len(run)), 1)
    pd.testing.assert_frame_equal(MODEL.predict(run.head(cut)), frame.head(cut))
    assert not (frame.action.isin(CALLS) & (frame.stage == "healthy")).any()


def first(frame, actions):
    rows = frame.index[frame.action.isin(actions)]
    return rows[0] if len(rows) else np.inf


def test_the_outer_race_of_ims_2_1_is_found_early():
    fleet = forecast_fleet(MODEL, [rulnb.example_runs("ims")[0].head(550)])
    assert 530 < first(fleet.forecast, ["watch"]) < 550
    assert fleet.summary[["stage", "likely_fault"]].iloc[0].tolist() == ["slight", "outer race"]


def test_the_pulp_mill(shared):
    frames = {run.name: MODEL.predict(run) for run in rulnb.read_runs(shared / "field/sca.csv", interval="1d")}
    normal = [frame for name, frame in frames.items() if name.endswith("train") and "case9" not in name]
    assert len(normal) == 10 and set(pd.concat(normal).action) <= {"run", "check"}
    onsets = {"case3_FS_test": 58, "case4_FS_test": 89, "case6_FS_test": 30}
    assert all(first(frames[name], CALLS) >= onset for name, onset in onsets.items())
    assert sum(first(frames[name], ["watch", *CALLS]) <= onset + 15 for name, onset in onsets.items()) >= 2


def test_paderborn(shared):
    frames = {run.name: MODEL.predict(run) for run in rulnb.read_runs(shared / "field/paderborn.csv")}
    assert all(frame.action.iloc[-1] in CALLS for frame in frames.values())
    early = {name for name, frame in frames.items() if first(frame, CALLS) < len(frame) / 2}
    assert early <= {"B04", "B09", "B11", "B12"}  # whose high bands rise tenfold by then


def test_the_ims_and_xjtu_failures(shared):
    ims = [run for test in (1, 2, 3) for run in rulnb.read_runs(shared / f"trends/ims_test{test}.csv")]
    failures = rulnb.read_runs(shared / "trends/xjtu.csv", failed="all")
    for run in ims:
        frame = MODEL.predict(run)
        assert first(frame, CALLS) > len(frame) / 2
        if run.name in ("1-3", "1-4", "2-1", "3-3"):
            assert frame.age_h.iloc[-1] - frame.age_h[first(frame, CALLS)] >= 24
            failures.append(replace(run, failed=True))
    in_time = 0
    for run in map(stretched, failures):
        left_h = run.age_h[-1] + run.known_rul_h - run.age_h
        in_time += MODEL.predict(run).action[left_h >= 30 * 24].isin(CALLS).any()
    assert in_time >= 16


@pytest.mark.parametrize(
    ("case", "actions"),
    [
        *((case, {"run"}) for case in ("healthy_noisy", "upset_two_readings", "sentinel_9999", "quiet_month")),
        *((case, {"run"}) for case in ("standby_30pct", "replaced/trend")),
        *((case, {"check"}) for case in ("monthly_jump_7x", "sensor_fell_off")),
        *((case, {"plan"}) for case in ("envelope_and_temperature", "zone_d")),
        ("axial_only", {"replace"}),
        ("monthly_ims_2-1", {"plan"}),
        ("last_90_days", {"plan", "watch", "run"}),
    ],
)
def test_the_known_cases(case, actions, shared):
    summary = forecast_fleet(MODEL, rulnb.read_runs(shared.parent / f"cases/advice/{case}.csv")).summary
    assert set(summary.action) == actions
    if case == "monthly_ims_2-1":
        assert summary.rul_q05_h[0] < 27 * 24 < summary.rul_q95_h[0]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [np.linspace, np.geomspace])
def test_the_normal_does_not_follow_a_slow_noisy_rise(seed, shape):
    levels = np.r_[np.ones(100), shape(1, 10, 1000)] * np.random.default_rng(seed).lognormal(0, 0.12, 1100)
    last = rulnb.load_forecaster().predict(rulnb.Run.from_table(pd.DataFrame({"rms": levels}), "1h")).iloc[-1]
    multiple = float(re.search(r"([\d.]+)× its normal", last.reason)[1])
    assert last.stage == "severe" and multiple == pytest.approx(levels[-1], rel=0.3)


def test_a_rise_half_way_to_a_near_limit_is_watched_and_sets_the_deadline():
    levels = 3 * np.r_[np.ones(200), np.geomspace(1, 1.42, 38)] * np.random.default_rng(0).lognormal(0, 0.01, 238)
    near, far = (rulnb.Run.from_table(pd.DataFrame({"rms": levels}), "1D", danger=limit) for limit in (4.5, 11))
    assert rulnb.load_forecaster().predict(near).action.iloc[-5:].eq("watch").all()
    assert rulnb.time_to_limit(near).pressing.iloc[-1]
    assert rulnb.load_forecaster().predict(far).action.eq("run").all()
