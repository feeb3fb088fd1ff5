import numpy as np
import pandas as pd
import pytest

import rulnb
from rulnb.search.optimize import OPTIMIZERS, search
from rulnb.search.space import Choice, Range
from rulnb.search.sparrow import move_producers, move_scroungers, move_warners

SPACE = {name: Range(-5.0, 5.0) for name in "abc"}


def bowl(settings):
    return float(np.sum((np.array(list(settings.values())) - [3, -2, 1]) ** 2))


def rastrigin(settings):
    x = np.array(list(settings.values())) - [3, -2, 1]
    return float(np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x)))


def test_one_step_by_hand():
    x = np.array([[0.4, -0.2], [0.8, 0.6]])
    best = np.array([0.4, -0.2])
    worst = np.array([-1.0, 1.0])
    draws = np.array([0.5, -0.1])
    # Ranks 1 and 2 shrink by exp(-1/5) and exp(-2/10); after an alarm they step by Q instead.
    assert move_producers(x, 10, False, np.array([0.5, 1]), draws) == pytest.approx(x * 0.818731, abs=1e-6)
    assert move_producers(x, 10, True, draws, draws) == pytest.approx(np.array([[0.9, 0.3], [0.7, 0.5]]))
    # Rank 2 of 4 follows the leader at the origin by (0.4 - 0.2) / 2; rank 3 flies to -0.1 exp((worst - x) / 9).
    moved = move_scroungers(x, np.array([2, 3]), 4, np.zeros(2), worst, draws, np.array([[1, -1], [1, 1]]))
    assert moved == pytest.approx(np.array([[0.1, 0.1], [-0.081873, -0.104545]]), abs=1e-6)
    # The best moves by 0.5 |x - worst| / (1 - 5); the other lands at best + beta |x - best|.
    moved = move_warners(x, np.array([1.0, 3.0]), best, 1.0, worst, 5.0, np.array([[9, 9], [1, -0.5]]), draws)
    assert moved == pytest.approx(np.array([[0.225, -0.35], [0.8, -0.6]]))


@pytest.mark.parametrize("function", [bowl, rastrigin])
def test_sparrows_beat_random_search_on_shifted_functions(function):
    def typical_best(optimizer):
        return np.median([search(function, SPACE, optimizer, 600, seed=seed).value.min() for seed in range(5)])

    assert typical_best("ssa") < typical_best("random")


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_killed_search_resumes_to_the_same_result_at_exactly_its_budget(optimizer, tmp_path):
    calls = []

    def objective(settings):
        if len(calls) == 17 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            raise KeyboardInterrupt
        calls.append(settings)
        return bowl(settings)

    with pytest.raises(KeyboardInterrupt):
        search(objective, SPACE, optimizer, 43, 10, store=tmp_path / "trials")
    trials = search(objective, SPACE, optimizer, 43, 10, store=tmp_path / "trials")
    pd.testing.assert_frame_equal(trials, search(bowl, SPACE, optimizer, 43, 10))
    assert len(trials) == 43 and len(calls) == len(trials.drop_duplicates(list(SPACE)))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_mixed_settings_and_diverging_trials(optimizer):
    def objective(settings):
        if settings["rate"] >= 0.1:
            raise ZeroDivisionError
        return np.nan if settings["kind"] == "nan" else settings["n"]

    space = {"n": Range(1, 4), "rate": Range(1e-4, 1.0, log=True), "kind": Choice(["nan", "fine"])}
    trials = search(objective, space, optimizer, 120, 10)
    assert trials.n.dtype.kind == "i" and trials.rate.between(1e-4, 1).all() and trials.value.min() == 1
    assert ((trials.error != "") == ((trials.kind == "nan") | (trials.rate >= 0.1))).all()


def test_processes_change_nothing():
    def objective(settings):
        return abs(settings["a"] - 1)

    alone = rulnb.sparrow_search(objective, SPACE, 30, jobs=1)
    pd.testing.assert_frame_equal(alone, rulnb.sparrow_search(objective, SPACE, 30, jobs=2))


@pytest.mark.parametrize(
    ("argument", "value"),
    [("space", {}), ("space", {"a": (0, 1)}), ("space", [Range(0, 1)]), ("budget", 0), ("population", 1)],
)
def test_a_wrong_argument_is_refused_by_name(argument, value):
    arguments = {"space": SPACE, argument: value}
    with pytest.raises(rulnb.InputError, match=f"`{argument}`"):
        rulnb.sparrow_search(bowl, **arguments)


def test_running_out_of_memory_is_not_stored_as_a_trial(tmp_path):
    def starved(settings):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

    with pytest.raises(RuntimeError, match="out of memory"):
        search(starved, SPACE, budget=4, jobs=1, store=tmp_path / "trials")
    assert np.isfinite(search(bowl, SPACE, budget=4, jobs=1, store=tmp_path / "trials").value).all()
