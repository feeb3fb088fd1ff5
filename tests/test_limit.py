"""The time to a limit, its baseline `exponential`, and how they are scored."""

import doctest
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import rulnb
from rulnb.data.limits import Limits
from rulnb.data.stored import save_runs
from rulnb.evaluation.limits import censored_scores, limit_scores, reached_at
from rulnb.forecast.life import LEVELS
from rulnb.jobs.command import run_pipeline
from rulnb.models.exponential import ExponentialPrior, slope_detected_at
from rulnb.models.limit import LIMIT_COLUMNS, time_to_limit
from rulnb.report.fleet import describe_fleet, forecast_fleet
from rulnb.report.page import Report

MODEL = rulnb.load_forecaster()
COLUMNS = list(LIMIT_COLUMNS)
DOUBLING_DAYS = 20


def levels(steady=100, rising=30, scatter=0.02):
    "Daily readings of 1, which then double every 20 days."
    days = np.arange(-steady, rising + 1).clip(0)
    return 2 ** (days / DOUBLING_DAYS) * np.exp(scatter * np.random.default_rng(0).normal(size=len(days)))


def daily(columns, **limits):
    table = pd.DataFrame(columns)
    return rulnb.Run.from_table(table.assign(time=pd.date_range("2025-01-01", periods=len(table))), **limits)


def summary(run, **options):
    return forecast_fleet(MODEL, [run], **options).summary.iloc[0]


def median_days(run):
    return time_to_limit(run).limit_q50_h.iloc[-1] / 24


@pytest.mark.parametrize("steady", [0, 100])
def test_a_steady_rise_is_extended_to_the_limit(steady):
    table = time_to_limit(daily({"rms": levels(steady)}, danger=4.0))
    low, median, high = table[COLUMNS].iloc[-1] / 24
    assert median == pytest.approx(10, rel=0.15)
    assert 1 < low < 7 and 14 < high < 60
    assert table.pressing.iloc[-1]


def test_no_row_depends_on_a_later_one_and_the_summary_is_the_last():
    run = daily({"rms": levels(rising=45), "rpm": np.resize([1500, 1400, 1450], 146)}, danger=4.0)
    table = time_to_limit(run)
    for cut in (1, 2, 3, 50, 125, 146):
        pd.testing.assert_frame_equal(time_to_limit(run.head(cut)), table.head(cut))
        np.testing.assert_allclose(summary(run.head(cut))[COLUMNS].astype(float), table[COLUMNS].iloc[cut - 1])


def test_the_worst_channel_counts():
    rising = levels()
    both = daily({"h_rms": 3.2 * levels(130, 0), "v_rms": rising}, danger=4.0)
    assert median_days(both) == pytest.approx(median_days(daily({"rms": rising}, danger=4.0)))


def test_the_limit_is_the_users_danger_or_else_zone_d():
    velocity = {"RMS (mm/s)": levels()}
    for limits, level in [({}, 11), ({"iso_group": "2 rigid"}, 4.5), ({"iso_group": "2 rigid", "danger": 8}, 8)]:
        expected = DOUBLING_DAYS * np.log2(level) - 30
        assert median_days(daily(velocity, **limits)) == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("limits", [{}, {"alert": 2.0}])
def test_no_limit_gives_no_hours(limits):
    run = daily({"rms": levels()}, **limits)
    assert summary(run)[COLUMNS].isna().all()
    with pytest.raises(rulnb.InputError, match="give `danger`"):
        time_to_limit(run)


def test_the_hours_are_those_at_the_present_speed():
    def days_at(last_rpm):
        rpm = np.r_[np.random.default_rng(1).choice([1000, 1500], 130), last_rpm]
        return median_days(daily({"rms": levels() * rpm / 1500, "rpm": rpm}, danger=4.0))

    assert days_at(1500) == pytest.approx(10, rel=0.25)
    assert days_at(1000) == pytest.approx(10 + DOUBLING_DAYS * np.log2(1.5), rel=0.25)


def test_past_the_limit_there_is_no_time_left_but_one_spike_is_not_past():
    row = summary(daily({"rms": levels(rising=50)}, danger=4.0))
    assert (row[COLUMNS] == 0).all() and row.replace_by_age_h < row.age_h and row.overdue
    spiked = time_to_limit(daily({"rms": np.r_[levels(rising=0), 5.0]}, danger=4.0)).iloc[-1]
    assert spiked.limit_q50_h > 0 and not spiked.pressing


def test_the_deadline_is_the_sooner_of_failure_and_the_limit():
    rising = {"rms": levels(rising=25)}
    by_failure = summary(daily(rising), failure_cost=20)
    near = summary(daily(rising, danger=2.6), failure_cost=20)
    until_limit = time_to_limit(daily(rising, danger=2.6))
    assert np.isclose(near.replace_by_age_h, until_limit.age_h + until_limit.limit_q05_h).any()
    assert near.replace_by_date < by_failure.replace_by_date
    assert summary(daily(rising, danger=1e9), failure_cost=20).replace_by_age_h == by_failure.replace_by_age_h


@pytest.mark.parametrize("interval", ["1D", "30D"])
def test_a_healthy_bearing_gets_no_deadline_from_noise(interval):
    for run in rulnb.simulate_plant(10, interval=interval):
        danger = 1.6 * run.table.filter(like="_rms").median().max()
        row = summary(replace(run, limits=Limits(danger=danger)))
        assert row.limit_q50_h > 0
        np.testing.assert_equal(row.replace_by_age_h, summary(run).replace_by_age_h)


def test_last_reading_is_the_last_that_can_be_trusted():
    row = summary(daily({"rms": np.r_[levels(), np.nan, 0.0]}, danger=4.0))
    assert row.last_reading == pd.Timestamp("2025-01-01") + pd.Timedelta(days=130)
    assert pd.isna(summary(rulnb.Run.from_table(pd.DataFrame({"rms": levels()}), "1h")).last_reading)


@pytest.mark.parametrize(
    ("rising", "sentence"),
    [
        (0, "The level is not above the danger limit of 4, and no rise is confirmed."),
        (30, "the level will be above the danger limit of 4 after about"),
        (50, "The level is above the danger limit of 4."),
    ],
)
def test_the_report_says_it(rising, sentence, tmp_path):
    report = Report("Route")
    describe_fleet(report, forecast_fleet(MODEL, [daily({"rms": levels(rising=rising)}, danger=4.0)]), "a model")
    report.save(tmp_path / "report.html")
    assert sentence in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("function", [time_to_limit, limit_scores])
def test_the_examples_run(function):
    example = doctest.DocTestParser().get_doctest(function.__doc__, {"rulnb": rulnb, "np": np, "pd": pd}, "", None, 0)
    outcome = doctest.DocTestRunner().run(example)
    assert outcome.attempted and not outcome.failed


def vague_prior(significance):
    return ExponentialPrior(np.zeros(2), 1e6 * np.eye(2), 0.02, 100.0, significance)


def test_with_a_vague_prior_the_exponential_line_is_least_squares():
    age_h = np.arange(31.0)
    level = np.log(levels(steady=0))
    slope, intercept = np.polyfit(age_h, level, 1)
    prior = vague_prior(significance=0)
    np.testing.assert_allclose(prior.belief(age_h, level).mean[-1], [intercept, slope], rtol=1e-6)
    hours = prior.hours_to(2.0, age_h, level, np.array([30]))
    assert hours[0, LEVELS == 0.5] == pytest.approx((2.0 - intercept) / slope - 30, rel=0.01)


def test_the_exponential_line_starts_again_when_a_slope_is_detected():
    age_h = np.arange(131.0)
    level = np.log(levels())
    assert 100 < slope_detected_at(age_h, level, 1e-3) < 112
    assert slope_detected_at(age_h, -age_h, 0.05) == len(age_h)
    true_slope = np.log(2) / DOUBLING_DAYS
    assert vague_prior(1e-3).belief(age_h, level).mean[-1, 1] == pytest.approx(true_slope, rel=0.05)
    assert vague_prior(0).belief(age_h, level).mean[-1, 1] < true_slope / 4


def test_the_exponential_prior_is_that_of_the_other_bearings_lines():
    age_h = np.arange(50.0)
    prior = ExponentialPrior.of([(age_h, slope * age_h) for slope in (0.01, 0.03, 0.05)], significance=0)
    assert prior.mean[1] == pytest.approx(0.03)
    assert prior.covariance[1, 1] == pytest.approx(0.02**2)


def test_a_limit_is_reached_by_three_readings_in_a_row_or_by_the_last():
    assert reached_at(np.array([0, 1, 1, 0, 1, 1, 1, 0], bool)) == 4
    assert reached_at(np.array([0, 0, 0, 1], bool)) == 3
    assert reached_at(np.array([0, 1, 1, 0], bool)) is None


def test_a_censored_truth_charges_only_what_is_surely_too_short():
    hours = np.repeat(np.expm1([[1.0], [3.0]]), 5, axis=1)
    truth_h = np.expm1([2.0, 2.0])
    pinball, covers = censored_scores(hours, truth_h, reached=True, step_h=1.0)
    assert pinball == pytest.approx([1, 1]) and covers.tolist() == [False, False]
    pinball, covers = censored_scores(hours, truth_h, reached=False, step_h=1.0)
    assert pinball == pytest.approx([1, 0]) and covers.tolist() == [False, True]


def test_bearings_that_never_reach_the_limit_are_counted():
    runs = [daily({"rms": levels(rising=days)}, name=str(days)) for days in (0, 40, 60)]
    runs.append(daily({"rms": [1.0, 1.1]}, name="too short"))
    scores = limit_scores(runs).query("method == 'first passage'")
    assert scores[["multiple", "bearings", "reached"]].to_numpy().tolist() == [[3, 3, 2], [5, 3, 1]]
    with pytest.raises(rulnb.InputError, match="`multiples` takes a list"):
        limit_scores(runs, 3)


def test_on_xjtu_it_halves_the_log_pinball_of_exponential(shared):
    scores = limit_scores(rulnb.read_runs(shared / "trends/xjtu.csv")).set_index(["method", "multiple"])
    ours = scores.loc["first passage"]
    assert (ours.log_pinball < scores.loc["exponential"].log_pinball / 2).all()
    assert (ours.log_pinball < scores.loc["ignorance"].log_pinball).all()
    assert ours.coverage.between(0.85, 0.95).all()


def test_the_benchmark_writes_limit_csv(tmp_path, monkeypatch, fleet):
    monkeypatch.chdir(tmp_path)
    save_runs(fleet, "features.parquet")
    run_pipeline("benchmark", {"data": "features.parquet", "tests": "limit"})
    np.testing.assert_allclose(pd.read_csv("out/limit.csv").log_pinball, limit_scores(fleet).log_pinball, rtol=1e-4)
    assert "first passage" in (tmp_path / "out/report.html").read_text()
