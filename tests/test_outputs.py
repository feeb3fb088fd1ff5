import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import command

import rulnb
from rulnb.data.stored import save_runs
from rulnb.jobs import command as command_line
from rulnb.jobs.command import check_output, check_parameters, parameters_of, run_pipeline
from rulnb.jobs.job import Job
from rulnb.report.page import Report
from rulnb.tools.outputs import MANIFEST, note_written, written_by_rulnb


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_trend(path, rise=1.0):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    rms = np.r_[np.ones(30), np.geomspace(1, rise, 30)]
    pd.DataFrame({"date": pd.date_range("2025-01-01", periods=60), "rms": rms}).to_csv(path, index=False)
    return path


def test_a_users_files_are_not_ours_whatever_their_names():
    write_trend("pump/summary.csv")
    Path("pump/report.html").write_text("<h1>Inspection</h1>")
    Path("pump/forecast.ipynb").write_text('{"cells": ["from rulnb.jobs.command import run_pipeline"]}')
    write_trend("pump/model/t.csv")
    assert written_by_rulnb(Path("pump")) == set()


def test_an_earlier_releases_output_is_known_by_its_content(fleet):
    write_trend("out/speed.csv")
    save_runs(fleet[:1], "out/features.parquet")
    Report("Bearing forecast").save("out/report.html")
    Path("out/summary.csv").write_text("bearing,action,rul_q50_h\nfan,run,\n")
    rulnb.load_forecaster().save("out/model")
    assert written_by_rulnb(Path("out")) == {"report.html", "summary.csv", "model"}
    Report("Features").save("out/report.html")
    assert "features.parquet" in written_by_rulnb(Path("out"))


def test_a_result_that_a_user_has_replaced_is_no_longer_ours():
    Job("Test", "out").write("summary", pd.DataFrame({"bearing": ["fan"]}))
    assert written_by_rulnb(Path("out")) == {"summary.csv"}
    write_trend("out/summary.csv")
    assert written_by_rulnb(Path("out")) == set()


@pytest.mark.parametrize("content", [b"", b"[1]", b"\xff{", b"7"])
def test_a_damaged_manifest_is_written_anew(content):
    result = write_trend("out/account.txt")
    Path("out", MANIFEST).write_bytes(content)
    assert written_by_rulnb(Path("out")) == set()
    note_written(result)
    assert written_by_rulnb(Path("out")) == {"account.txt"}


@pytest.mark.parametrize(
    "parameters",
    [
        {"data": "plant", "out": "plant/pump"},
        {"data": "plant/pump", "out": "plant/pump"},
        {"data": "plant/pump/summary.csv", "out": "plant/pump"},
        {"data": "plant/pump/t.csv", "out": "plant/pump"},
        {"data": ["other", "plant"], "out": "plant/fan/../pump"},
        {"data": "plant", "out": "to_pump"},
        {"data": "linked_folder", "out": "plant/pump"},
        {"data": "linked_file", "out": "plant/pump"},
        {"data": "linked_file/pump.csv", "out": "plant/pump"},
        {"data": "other", "train": "plant", "out": "plant/pump"},
        {"data": "other", "events": "plant/pump/summary.csv", "out": "plant/pump"},
        {"data": "other", "model": "plant/pump/summary.csv", "out": "plant/pump"},
        {"data": "notes", "out": "notes/fan"},
    ],
)
def test_harm_to_the_input_is_refused_before_any_work(monkeypatch, tmp_path, parameters):
    for name in ("plant/pump/summary.csv", "plant/pump/t.csv", "plant/fan/t.csv", "other/t.csv"):
        write_trend(name)
    write_trend("notes/fan/forecast.ipynb")
    os.symlink("plant/pump", "to_pump")
    os.mkdir("linked_folder")
    os.symlink("../plant/pump", "linked_folder/pump")
    os.mkdir("linked_file")
    os.symlink("../plant/pump/summary.csv", "linked_file/pump.csv")
    before = set(tmp_path.rglob("*"))
    monkeypatch.delattr(command_line, "_kernel")
    with pytest.raises(rulnb.InputError, match="`out`"):
        run_pipeline("forecast", parameters)
    assert set(tmp_path.rglob("*")) == before


def test_our_own_feature_table_is_spared_when_it_is_read(fleet):
    with Job("Test", "out").writing("features.parquet") as path:
        save_runs(fleet[:1], path)
    check_output("features", {"data": ".", "out": "out"})
    os.mkdir("linked")
    os.symlink("../out/features.parquet", "linked/pump.parquet")
    check_output("train", {"data": "out/features.parquet", "out": "out"})
    for data in ("out/features.parquet", "linked"):
        with pytest.raises(rulnb.InputError, match="is an input"):
            check_output("features", {"data": data, "out": "out"})


def test_a_model_is_not_saved_over_a_users_file():
    write_trend("plant/out/model/model.safetensors")
    with pytest.raises(rulnb.InputError, match="not as rulnb wrote it"):
        check_output("train", {"data": "plant", "out": "plant/out"})
    rulnb.load_forecaster().save("plant/out/model")
    check_output("train", {"data": "plant", "out": "plant/out"})


def test_output_inside_a_bearings_folder_hides_nothing_and_a_failure_names_what_is_stale():
    write_trend("plant/pump/pump.csv", rise=7)
    write_trend("plant/fan/fan.csv")
    for _ in range(2):
        done = command("forecast", "plant", "--out", "plant/pump")
        assert (done.returncode, done.stderr) == (0, "")
        assert pd.read_csv("plant/pump/summary.csv").bearing.tolist() == ["pump", "fan"]
    done = command("forecast", "plant", "--failed", "mill", "--out", "plant/pump")
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1
    assert "from an earlier run" in done.stderr and "summary.csv" in done.stderr


def test_an_output_folder_can_be_given_as_data(fleet):
    save_runs(fleet[:2], "stored.parquet")
    run_pipeline("features", {"data": "stored.parquet", "out": "out"})
    shutil.copytree("out", "moved")
    assert [run.name for run in rulnb.read_runs("moved")] == [run.name for run in fleet[:2]]


def through_papermill(**parameters):
    defaults = parameters_of("forecast")
    check_parameters(defaults | parameters, defaults)


@pytest.mark.parametrize(
    ("folders", "parameters", "fix"),
    [
        (["2025_01"], {"data": 202501}, "-r data 2025_01"),
        (["7", "007"], {"train": 7}, "-r train 007 or -r train 7"),
        (["1.1", "1.10"], {"model": 1.1}, "-r model 1.10"),
        (["0"], {"data": 0}, "-r data"),
        (["2025_01"], {"data": ["plant", 202501]}, "-r data 2025_01"),
        (["2025.1"], {"out": 2025.1}, "-r out"),
        ([], {"channels": 1}, "-r channels"),
    ],
)
def test_a_name_that_papermill_made_a_number_is_refused(folders, parameters, fix):
    for folder in folders:
        os.mkdir(folder)
    with pytest.raises(rulnb.InputError, match=fix):
        through_papermill(**parameters)


def test_a_number_that_can_be_only_one_name_is_that_name():
    write_trend("2025/11.csv")
    through_papermill(data=2025, notice=3600, interval=60, failed=11)
    (run,) = Job("Test", "out").read(2025, failed=11)
    assert run.failed


def test_failed_as_a_number_never_marks_another_bearing():
    table = pd.DataFrame({"bearing": ["1_1", "1_1", "11", "11"], "age_h": [0, 1, 0, 1], "rms": 1.0})
    table.to_csv("t.csv", index=False)
    with pytest.raises(rulnb.InputError, match="-r failed 1_1"):
        Job("Test", "out").read("t.csv", failed=11)
    assert [run.name for run in Job("Test", "out").read("t.csv", failed="1_1") if run.failed] == ["1_1"]
