import os
import warnings

import pytest

import rulnb
from rulnb.tools.devices import pick_device
from rulnb.tools.parallel import cores, in_workers, using


def test_using_sets_the_cores_for_its_block_alone(monkeypatch):
    monkeypatch.setenv("RULNB_JOBS", "5")
    with using(jobs=3):
        assert cores() == 3
        assert cores(2) == 2
        assert os.environ["RULNB_JOBS"] == "5"
        with using():
            assert cores() == 3
    assert cores() == 5


def test_using_ends_when_its_block_fails():
    with pytest.raises(KeyError), using(jobs=3):
        raise KeyError
    assert cores() == 1


def test_using_hides_only_the_warning_of_a_replaced_worker():
    with warnings.catch_warnings(record=True) as shown, using():
        warnings.warn("A worker stopped while some jobs were given to the executor", stacklevel=1)
        warnings.warn("something else", stacklevel=1)
    assert [str(warning.message) for warning in shown] == ["something else"]


def test_a_worker_keeps_to_one_core(monkeypatch):
    monkeypatch.setenv("RULNB_JOBS", "5")
    with using(jobs=2):
        assert list(in_workers(cores, [(), ()])) == [1, 1]


def test_a_wrong_number_of_jobs_is_refused(monkeypatch):
    with pytest.raises(rulnb.InputError, match="`jobs` must be a positive number"), using(jobs=0):
        pass
    monkeypatch.setenv("RULNB_JOBS", "many")
    with pytest.raises(rulnb.InputError, match="RULNB_JOBS"):
        cores()


def test_a_card_that_cuda_cannot_use_is_not_picked(monkeypatch):
    monkeypatch.setattr("rulnb.tools.devices.version", lambda name: "2.13.0")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    for is_available, device in ((False, "cpu"), (True, "cuda")):
        monkeypatch.setattr("torch.cuda.is_available", lambda answer=is_available: answer)
        assert pick_device.__wrapped__("auto") == device
