import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn import metrics

import rulnb
from rulnb.data.examples import challenge_runs, example_runs
from rulnb.evaluation.benchmark import benchmark, fingerprint
from rulnb.evaluation.honesty import honest_forecast
from rulnb.evaluation.scores import er_a, ignorance, phm_score, point_scores, score_forecast
from rulnb.evaluation.tune import tune
from rulnb.forecast.contract import Forecast
from rulnb.forecast.life import LEVELS, REPORTED
from rulnb.health.history import History
from rulnb.models.age import Age, Weibull
from rulnb.reproduce.fdbrp_tables import TABLE_4
from rulnb.search.space import Range


@dataclass(kw_only=True, eq=False)
class Spy(Age):
    knob: float = 0.0
    space: ClassVar = {"knob": Range(0.0, 1.0)}
    fits: ClassVar = []
    die_at: ClassVar = None

    def _fit(self, histories):
        if len(Spy.fits) == Spy.die_at:
            raise KeyboardInterrupt
        Spy.fits.append(histories)
        super()._fit(histories)

    def _forecast(self, history, first):
        assert history.run.identity not in self.trained_on_
        return super()._forecast(history, first)


def on_rig(name, runs):
    return [replace(run, rig=replace(run.rig, name=name)) for run in runs]


def flat_life(snapshots, name="b", failed=True):
    run = rulnb.Run.from_table(pd.DataFrame({"rms": np.ones(snapshots)}), "1h", failed=failed)
    return replace(run, name=name)


def test_point_scores_match_scikit_learn():
    truth, predicted = np.linspace(1, 0, 50), np.random.default_rng(0).random(50)
    scores = point_scores(truth, predicted)
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(truth, predicted))
    assert scores["mae_sh"] == pytest.approx(metrics.mean_absolute_error(truth[25:], predicted[25:]))
    assert scores["mape"] == pytest.approx(metrics.mean_absolute_percentage_error(truth[:-1], predicted[:-1]))
    assert scores["adjusted_r2"] == pytest.approx(1 - (1 - metrics.r2_score(truth, predicted)) * 49 / 48)


def test_the_papers_arithmetic():
    assert er_a(*np.mean(TABLE_4["fdbrp"], axis=1)) == pytest.approx(10.903656)
    assert point_scores(np.linspace(1, 0, 1000), np.full(1000, 0.15))["fdbrp_score"] == pytest.approx(0.67, abs=0.01)
    assert [phm_score(100, p) for p in (100, 105, 80)] == pytest.approx([1, 0.5, 0.5])


def test_distribution_and_decision_scores_by_hand():
    history = History(rulnb.Run.from_table(pd.DataFrame({"rms": np.ones(11)}), "1h", failed=True))
    rul, spread = np.arange(10.0, -1, -1), np.array([0.5, 0.8, 1.1, 1.5, 2])
    frame = pd.DataFrame(rul[:, None] * spread, columns=list(REPORTED)).assign(
        life_left=rul / 10, action=["run"] * 6 + ["replace"] * 5
    )
    scores = score_forecast(history, frame)
    pinball = [metrics.mean_pinball_loss(np.log1p(rul), np.log1p(frame[name]), alpha=p) for name, p in REPORTED.items()]
    assert scores["log_pinball"] == pytest.approx(2 * np.mean(pinball))
    expected = {"rmse": 0, "coverage": 1, "paid": 1, "life_used": 0.9, "warning_h": 4, "alpha_lambda": 1, "horizon": 1}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert score_forecast(history, frame.assign(action=["run"] * 8 + ["replace"] * 3))["paid"] == 10


def test_skill_by_hand_with_empty_rows_as_ignorance():
    history = History(flat_life(11))
    rul = np.arange(10.0, -1, -1)
    guesses = {name: (np.arange(11) + 1) * p / (1 - p) for name, p in REPORTED.items()}
    assert np.allclose(ignorance(history)[list(REPORTED)], pd.DataFrame(guesses))

    def loss(rows):
        truth = np.log1p(rul[rows])
        losses = [metrics.mean_pinball_loss(truth, np.log1p(guesses[q][rows]), alpha=p) for q, p in REPORTED.items()]
        return 2 * np.mean(losses) * len(truth) / 11

    perfect = pd.DataFrame(dict.fromkeys(REPORTED, rul)).assign(life_left=rul / 10, action="run")
    late = perfect.copy()
    late.loc[:3, list(REPORTED)] = np.nan
    scores = score_forecast(history, late, stand_in=perfect)
    assert scores["log_pinball"] == 0
    assert scores["ignorance_log_pinball"] == pytest.approx(loss(slice(11)))
    assert scores["skill"] == pytest.approx(1 - loss(slice(4)) / loss(slice(11)))

    scores = score_forecast(history, late, stand_in=perfect[list(REPORTED)] + 1)
    assert scores["coverage"] == pytest.approx(7 / 11)
    assert scores["coverage_with_hours"] == 1


def test_doublings_add_an_interval_and_pass_over_empty_rows():
    medians = [0.1, 1, 3, 7.5, 1, np.nan, 50, 0, 1.5]  # only 3 to 7.5 and 0 to 1.5 count
    frame = pd.DataFrame(dict.fromkeys(REPORTED, medians)).assign(life_left=0.5, action="run")
    stand_in = pd.DataFrame(10.0, frame.index, list(REPORTED))
    assert score_forecast(History(flat_life(9)), frame, stand_in)["doublings"] == 2


def test_the_leaderboards_skill_is_a_ratio_of_means_and_rigs_weigh_the_same():
    scores = pd.DataFrame(
        {"rig": ["a", "a", "b"], "bearing": list("xyz"), "skill": [0.5, -0.5, 0.15], "ignorance_log_pinball": [1, 3, 1]}
    )
    others = ["seed", "rmse", "log_pinball", "log_pinball_last", "coverage", "paid", "life_used"]
    board = rulnb.leaderboard(scores.assign(method="m", test="unknown", **dict.fromkeys(others, 1)))
    assert board.rig.tolist() == ["a", "b", "mean"]
    assert board.skill.tolist() == pytest.approx([-0.25, 0.15, -0.05])
    assert board.bearings.tolist() == [2, 1, 3]


@pytest.mark.parametrize(("lives", "middle"), [([40, 10, 50, 20], []), ([40, 10, 30, 50, 20], [30])])
def test_the_shift_test_crosses_the_halves_and_leaves_out_survivors(lives, middle, monkeypatch):
    monkeypatch.setattr(Spy, "fits", [])
    runs = [flat_life(life, str(life)) for life in lives] + [flat_life(60, "survivor", failed=False)]
    scores = rulnb.evaluate([Spy()], runs, test="shift")
    assert [[len(history) for history in fit] for fit in Spy.fits] == [[10, 20, *middle], [*middle, 40, 50]]
    scored = scores.groupby("direction").bearing.agg(list).to_dict()
    assert scored == {"short to long": ["40", "50"], "long to short": ["10", "20"]}
    assert rulnb.leaderboard(scores).bearings.tolist() == [2, 2]


def test_an_unknown_rig_is_forecast_from_every_run_of_the_others_and_resumes(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(Spy, "fits", [])
    runs = on_rig("a", [*fleet[:2], fleet[2].head(20)]) + on_rig("b", fleet[3:5])
    for _ in range(2):
        scores, _ = benchmark([Spy()], runs, store=tmp_path / "folds", test="unknown")
    assert [[history.run.rig.name for history in fit] for fit in Spy.fits] == [["b", "b"], ["a", "a", "a"]]
    assert scores.rig.tolist() == ["a", "a", "b", "b"]
    benchmark([Spy()], runs, store=tmp_path / "folds")
    assert len(Spy.fits) == 6


def test_no_hours_on_an_unknown_rig_are_scored_as_ignorance():
    class Silent(Spy):
        def _forecast(self, condition, first):
            return exactly(np.full(len(condition), np.nan))

    runs = on_rig("a", [flat_life(50)]) + on_rig("b", [flat_life(50)])
    scores = rulnb.evaluate([Silent()], runs, test="unknown").iloc[0]
    assert scores.skill == 0 and scores.doublings == 0
    assert scores.log_pinball == pytest.approx(scores.ignorance_log_pinball)
    assert scores.coverage == pytest.approx(45 / 50)  # all but the first two snapshots and the last three
    assert np.isnan(scores.coverage_with_hours)


def test_a_rig_that_a_method_borrows_from_is_not_unknown(fleet):
    class Borrower(Spy):
        def _borrowed(self):
            return [History(run) for run in on_rig("a", fleet[2:3])]

    with pytest.raises(rulnb.InputError, match="not unknown"):
        rulnb.evaluate([Borrower()], on_rig("a", fleet[:1]) + on_rig("b", fleet[1:2]), test="unknown")


@pytest.mark.parametrize("test", ["shift", "unknown"])
def test_every_test_refuses_a_method_that_looks_ahead(test, fleet):
    class Peeking(Spy):
        def _forecast(self, condition, first):
            return exactly(condition.age_h[-1] - condition.age_h)

    with pytest.raises(rulnb.InputError, match="Peeking looks ahead"):
        benchmark([Peeking()], on_rig("a", fleet[:4]) + on_rig("b", fleet[4:]), test=test, skipped=[])


def test_a_rig_of_mixed_sensors_skips_only_the_methods_that_mind(fleet):
    runs = [*fleet[:2], replace(fleet[2], waveforms=None, table=fleet[2].table.filter(regex="^h_"))]
    with pytest.warns(UserWarning, match="forest needs the same channels"):
        scores = rulnb.evaluate("forest,portable", runs, preset="quick")
    assert scores.method.tolist() == ["portable"] * 3
    assert np.isfinite(scores.log_pinball).all()


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("shift", "needs 4 failed bearings"),
        ("unknown", "needs failed bearings on two rigs"),
        ("shfit", "unknown test 'shfit'"),
        (["loo", "shift"], "`test` takes one name"),
    ],
)
def test_a_test_that_scores_nothing_says_why(test, message, fleet):
    with pytest.raises(rulnb.InputError, match=message):
        rulnb.evaluate("age", fleet[:3], test=test)


@pytest.mark.parametrize(
    ("name", "start", "interval", "rig"),
    [
        ("B01", "2021-10-19 09:00", "1min", "Paderborn"),
        ("B01", "2021-10-19 09:00", "1D", "own"),
        ("B02", "2021-10-19 09:00", "1min", "own"),
    ],
)
def test_paderborn_is_known_by_name_and_date(name, start, interval, rig):
    table = pd.DataFrame({"bearing": name, "time": pd.date_range(start, periods=9, freq=interval), "rms": 1.0})
    assert rulnb.read_runs(table)[0].rig.name == rig


def test_the_paderborn_table_is_one_rig(shared):
    assert [run.rig.name for run in rulnb.read_runs(shared / "field/paderborn.csv")] == ["Paderborn"] * 9


def test_weibull_with_censoring_matches_scipy(fleet):
    runs = fleet[:4] + [run.head(len(run) - 5) for run in fleet[4:]]
    ages = [run.age_h[-1] for run in runs]
    shape, _, scale = scipy.stats.weibull_min.fit(scipy.stats.CensoredData(ages[:4], right=ages[4:]), floc=0)
    fitted = Weibull.of([History(run) for run in runs])
    assert [fitted.shape, fitted.scale_h] == pytest.approx([shape, scale], rel=0.01)


def test_a_twin_is_never_on_the_other_side():
    whole, (learning, cut) = example_runs("femto"), challenge_runs()
    scores = rulnb.evaluate([Spy()], cut + whole)
    assert len(scores) == 11 and scores.phm_score.notna().sum() == 5
    official = rulnb.evaluate([Spy()], learning + cut)
    assert official.rmse.notna().sum() == 6 and official.phm_score.notna().sum() == 5


def test_two_own_bearings_of_one_name_are_not_merged(fleet):
    runs = [replace(run, name="b", rig=replace(run.rig, name="own")) for run in fleet]
    with pytest.raises(rulnb.InputError, match="both called b"):
        Age().fit(runs)


def test_an_empty_forecast_is_scored_as_age(fleet):
    scores = rulnb.evaluate("age,alarm", fleet).set_index("method")
    assert np.allclose(scores.log_pinball["age"], scores.log_pinball["alarm"]) and (scores["empty"]["alarm"] == 1).all()


def test_a_benchmark_resumes_fold_by_fold_but_not_on_other_data(fleet, tmp_path, monkeypatch):
    monkeypatch.setattr(Spy, "fits", [])
    monkeypatch.setattr(Spy, "die_at", 4)
    with pytest.raises(KeyboardInterrupt):
        benchmark([Spy()], fleet, store=tmp_path / "folds")
    Spy.die_at = None
    scores, _ = benchmark([Spy()], fleet, store=tmp_path / "folds")
    assert len(Spy.fits) == 6 and np.allclose(scores.rmse, rulnb.evaluate(["age"], fleet).rmse)
    benchmark([Spy()], [replace(fleet[0], table=fleet[0].table * 2), *fleet[1:]], store=tmp_path / "folds")
    assert len(Spy.fits) == 12


def test_stored_folds_do_not_survive_a_change_to_any_module(fleet, tmp_path, monkeypatch):
    copy = shutil.copytree(Path(rulnb.__file__).parent, tmp_path / "rulnb")
    monkeypatch.setattr(rulnb, "__file__", str(copy / "__init__.py"))
    before = fingerprint(Age(), fleet)
    assert fingerprint(Age(), fleet) == before
    with (copy / "models/mixture.py").open("a") as module:
        module.write("# changed")
    assert fingerprint(Age(), fleet) != before


def exactly(hours):
    return Forecast(np.outer(hours, np.ones(len(LEVELS))))


@pytest.mark.parametrize(
    "peek",
    [
        lambda seen: exactly(seen.rul_h),
        lambda seen: exactly(seen.life_left),
        lambda seen: exactly(seen.age_h[-1] - seen.age_h),
        lambda seen: exactly(np.full(len(seen), len(seen.run) / 60)),
        lambda seen: exactly(np.exp(-np.roll(seen.lift, -1) * 5)),
        lambda seen: replace(exactly(np.ones(len(seen))), life_left=np.linspace(1, 0, len(seen))),
        lambda seen: replace(exactly(np.full(len(seen), np.nan)), alarm=np.arange(len(seen)) > len(seen) - 5),
    ],
)
def test_a_method_that_looks_ahead_is_refused(peek, fleet):
    class Peeking(Age):
        def _forecast(self, condition, first):
            return peek(condition)

    with pytest.raises(rulnb.InputError, match="Peeking looks ahead"):
        rulnb.evaluate([Peeking()], fleet, jobs=1)


def test_a_forecast_is_not_told_how_the_run_ended():
    outcomes = set()

    class Curious(Age):
        def _forecast(self, condition, first):
            outcomes.add((condition.run.failed, condition.run.known_rul_h))
            return super()._forecast(condition, first)

    learning, cut = challenge_runs()
    rulnb.evaluate([Curious()], learning[:2] + cut[:1], jobs=1)
    assert outcomes == {(False, None)}


def test_tuning_scores_only_held_out_bearings(fleet):
    assert np.isfinite(tune(Spy(), fleet, budget=4).value).all()


def test_default_beats_age_and_the_alarm_on_femto():
    board = rulnb.leaderboard(rulnb.evaluate("default,age,alarm", example_runs("femto"))).set_index("method")
    assert board.rmse["default"] < board.rmse["age"] - 0.02 and board.log_pinball["default"] < 0.62
    assert board.cost["default"] < board.cost["alarm"]


def test_rounding_in_hours_far_beyond_the_record_is_no_look_ahead():
    class Drifting:
        "A forecast that moves by 0.3 % with the length of the run."

        device = "cpu"

        def __init__(self, hours):
            self.hours = hours

        def predict(self, part):
            hours = self.hours * (1 + 0.003 * (len(part) == len(run)))
            return blank.head(len(part)).assign(**dict.fromkeys(blank.filter(like="rul_q"), hours))

    run = rulnb.Run.from_table(pd.DataFrame({"rms": np.ones(40)}), "1h")
    blank = rulnb.load_forecaster().predict(run)
    assert len(honest_forecast(Drifting(1e5), run)) == 40
    with pytest.raises(rulnb.InputError, match="looks ahead"):
        honest_forecast(Drifting(30.0), run)


def test_work_by_a_model_with_a_function_for_a_setting_is_never_taken_up_again(fleet):
    model = rulnb.make_forecaster("aagl", layer=lambda inputs, outputs: None)
    assert fingerprint(model, fleet) != fingerprint(model, fleet)
