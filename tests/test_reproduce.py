from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import command

from rulnb.data.public import IMS_RIG, XJTU_RIGS
from rulnb.data.simulate import simulate
from rulnb.health.history import History
from rulnb.models.fdbrp import Fdbrp
from rulnb.reproduce import fdbrp_tables
from rulnb.reproduce.aagl_protocol import LOOK_AHEADS, Protocol
from rulnb.reproduce.aagl_tables import reproduce_aagl
from rulnb.reproduce.common import Study
from rulnb.tools.training import Schedule


@pytest.mark.parametrize("ahead", [(), *((name,) for name in LOOK_AHEADS)])
def test_each_switch_looks_ahead_and_nothing_else_does(fleet, ahead):
    protocol, cut = Protocol(ahead, "quick"), len(fleet[1]) - 8
    lives = [protocol.staged([History(fleet[0]), History(run)]) for run in (fleet[1], fleet[1].head(cut))]
    lives[1][1] = replace(lives[1][1], life_left=np.ones(cut))  # only selection reads the test labels
    whole, part = (protocol.predictions(each)[0][:cut] for each in lives)
    assert np.allclose(whole, part, atol=1e-5) == (not ahead)


def test_aagl_tables():
    runs = [
        replace(run, name=name, rig=IMS_RIG)
        for name, run in zip(["1-3", "1-4"], simulate(2, seed=1, snapshots=1500, samples=64))
    ]
    runs += [replace(run, name=name, rig=IMS_RIG) for name, run in zip(["2-1", "3-3"], simulate(2, samples=64))]
    tables, source = reproduce_aagl(runs, Study("quick"))
    comparison = tables["comparison"].dropna(subset="paper")
    assert "raw IMS" in source and comparison.groupby("table").size().to_dict() == {
        "Table 11": 12,
        "Table 8": 24,
        "Table 9": 15,
    }
    assert comparison.as_published.notna().all() and len(tables["look_aheads"]) == 8 and len(tables["indices"]) == 3


def test_fdbrp_tables(fleet, monkeypatch):
    monkeypatch.setattr(Fdbrp, "schedule", Schedule(0, 0.01))  # the tables are under test here, not the training
    runs = [replace(run, name=f"Bearing1_{k}", rig=XJTU_RIGS[0]) for k, run in enumerate(fleet[:3], 1)]
    tables, source = fdbrp_tables.reproduce_fdbrp(runs, Study("quick"))
    means = tables["comparison"].query("metric == 'er_a' and bearing == 'mean'").set_index(["table", "model"])
    assert "3 of the paper's five" in source and means.paper["Table 4", "fdbrp"] == pytest.approx(12.02, abs=0.01)
    assert means[["as_published", "causal"]].notna().all(axis=None) and len(means) == 17


def test_the_command_reproduces_ssa_lstm_from_shipped_tables(tmp_path):
    done = command("reproduce", "ssa-lstm", "--preset", "quick", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    errors = pd.read_csv(tmp_path / "comparison.csv").query("metric == 'test rmse'").set_index("model")
    assert list(errors.index) == ["ssa", "ga", "pso", "last increment"] and (
        errors[["as_published", "causal"]] > 0
    ).all(axis=None)
    assert (tmp_path / "report.html").read_text().count("<img") == 4
