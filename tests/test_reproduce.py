from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import command

from rulnb.data.public import IMS_RIG, XJTU_RIGS
from rulnb.data.runs import Run
from rulnb.data.simulate import simulate
from rulnb.health.history import History
from rulnb.models.fdbrp import Fdbrp
from rulnb.models.step_lstm import StepProblem
from rulnb.reproduce import aagl_tables, common, ssa_lstm_tables
from rulnb.reproduce.aagl_protocol import LOOK_AHEADS, Protocol, Shortcuts, Staged
from rulnb.reproduce.aagl_tables import aagl_bearings, reproduce_aagl
from rulnb.reproduce.common import Study
from rulnb.reproduce.fdbrp_tables import reproduce_fdbrp
from rulnb.tools.basics import InputError
from rulnb.tools.presets import Budget
from rulnb.tools.training import Schedule


def renamed(runs, names, rig):
    return [replace(run, name=name, rig=rig) for name, run in zip(names, runs)]


@pytest.mark.parametrize("ahead", [(), *((name,) for name in LOOK_AHEADS)])
def test_each_switch_looks_ahead_and_nothing_else_does(fleet, ahead):
    protocol = Protocol(ahead, "quick")
    cut = len(fleet[1]) - 8
    whole_lives = protocol.staged([History(fleet[0]), History(fleet[1])])
    training, cut_life = protocol.staged([History(fleet[0]), History(fleet[1].head(cut))])
    cut_life = replace(cut_life, life_left=np.ones(cut))  # only selection reads the test labels
    (from_whole,) = protocol.predictions(whole_lives)
    (from_cut,) = protocol.predictions([training, cut_life])
    looks_ahead = not np.allclose(from_whole[:cut], from_cut, atol=1e-5)
    assert looks_ahead == bool(ahead)


@pytest.mark.parametrize(("name", "snapshots"), [("1-3", 101), ("1-4", 101), ("2-1", 600), ("3-3", 600)])
def test_life_left_runs_from_1_to_0_over_the_part_that_the_paper_uses(name, snapshots):
    run = Run.from_table(pd.DataFrame({"rms": np.linspace(1, 2, 600)}), "10min", name=name, failed=True)
    history = History(aagl_tables._from_papers_start(run))
    assert history.life_left == pytest.approx(np.linspace(1, 0, snapshots))


@pytest.fixture
def life():
    return Staged(np.linspace(0, 1, 60) ** 2, np.repeat([0, 1, 2], 20), np.linspace(1, 0, 60))


def relabelled(life, rows):
    life_left = life.life_left.copy()
    life_left[rows] = 0.0
    return replace(life, life_left=life_left)


def test_past_labels_reach_only_later_snapshots(life):
    before, after = Shortcuts("quick").past_labels([life, life, relabelled(life, 30)])
    assert np.flatnonzero(np.abs(before - after) > 1e-6)[0] == 31


def test_past_labels_are_the_only_input(life):
    other_vibration = replace(life, index=life.index[::-1], stage=np.zeros(60, int))
    before, after = Shortcuts("quick").past_labels([life, life, other_vibration])
    assert after == pytest.approx(before)


def test_a_random_split_trains_on_the_labels_that_it_does_not_score(life):
    split = Shortcuts("quick").random_split
    held_out, predicted = split(life)
    assert len(set(held_out)) == 12
    _, without_scored_labels = split(relabelled(life, held_out))
    assert without_scored_labels == pytest.approx(predicted)
    _, without_other_labels = split(relabelled(life, np.setdiff1d(np.arange(60), held_out)))
    assert without_other_labels.mean() < predicted.mean()


def test_aagl_tables():
    runs = renamed(simulate(2, seed=1, snapshots=1500, samples=64), ["1-3", "1-4"], IMS_RIG)
    runs += renamed(simulate(2, samples=64), ["2-1", "3-3"], IMS_RIG)
    tables, source = reproduce_aagl(runs, Study("quick"))
    assert "raw IMS" in source
    printed = tables["comparison"].dropna(subset="paper")
    assert printed.groupby("table").size().to_dict() == {"Table 8": 24, "Table 9": 15, "Table 11": 12}
    assert printed.as_published.notna().all()
    ways = ["none", *LOOK_AHEADS, "all", "a constant", "past labels", "random split"]
    assert list(tables["look_aheads"].look_ahead) == ways
    assert tables["look_aheads"].notna().all(axis=None)
    assert len(tables["indices"]) == 3


def test_aagl_takes_its_four_bearings_and_any_other_failure(fleet):
    four = renamed(fleet, ["1-3", "1-4", "2-1", "3-3"], IMS_RIG)
    used = aagl_bearings([*four, fleet[4], fleet[5].head(20)])
    assert [run.name for run in used] == ["1-3", "1-4", "2-1", "3-3", fleet[4].name]
    with pytest.raises(InputError, match="needs IMS bearings"):
        aagl_bearings(four[:3])


def test_fdbrp_tables(fleet, monkeypatch):
    monkeypatch.setattr(Fdbrp, "schedule", Schedule(0, 0.01))  # the tables are under test here, not the training
    runs = renamed(fleet, ["Bearing1_1", "Bearing1_2", "Bearing1_3"], XJTU_RIGS[0])
    tables, source = reproduce_fdbrp(runs, Study("quick"))
    assert "3 of the paper's five" in source
    means = tables["comparison"].query("metric == 'er_a' and bearing == 'mean'").set_index(["table", "model"])
    assert len(means) == 17
    assert means.paper["Table 4", "fdbrp"] == pytest.approx(12.02, abs=0.01)
    assert means[["as_published", "causal"]].notna().all(axis=None)


def test_stored_results_last_until_the_code_changes(tmp_path, monkeypatch):
    study = Study(jobs=1, store=tmp_path / "progress.sqlite")
    answer = tmp_path / "answer"
    calls = [(type(answer).read_text, answer)]
    answer.write_text("old")
    assert study.run(calls, "reading") == ["old"]
    answer.write_text("new")
    assert study.run(calls, "reading") == ["old"]
    monkeypatch.setattr(common, "package_digest", lambda: "other code")
    assert study.run(calls, "reading") == ["new"]


def test_stored_trials_last_until_the_code_changes(tmp_path, monkeypatch):
    study = Study(jobs=1, store=tmp_path / "progress.sqlite")
    experiment = ssa_lstm_tables._Experiment(np.ones(40), causal=False, study=study)

    def found_when_every_trial_scores(value):
        monkeypatch.setattr(StepProblem, "__call__", lambda problem, settings: value)
        return set(experiment.trials("ssa", Budget(4, 4), seed=0)["value"])

    assert found_when_every_trial_scores(1.0) == {1.0}
    assert found_when_every_trial_scores(2.0) == {1.0}
    monkeypatch.setattr(ssa_lstm_tables, "package_digest", lambda: "other code")
    assert found_when_every_trial_scores(2.0) == {2.0}


def test_the_command_reproduces_ssa_lstm_from_shipped_tables(tmp_path):
    done = command("reproduce", "ssa-lstm", "--preset", "quick", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    errors = pd.read_csv(tmp_path / "comparison.csv").query("metric == 'test rmse'").set_index("model")
    assert list(errors.index) == ["ssa", "ga", "pso", "last increment"]
    assert (errors[["as_published", "causal"]] > 0).all(axis=None)
    assert (tmp_path / "report.html").read_text().count("<img") == 4
