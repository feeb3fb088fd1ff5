import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from conftest import ROOT, command, write_snapshots

import rulnb
from rulnb.data.stored import save_runs
from rulnb.tools.files import Shelf

NAMES = ["=cmd|' /C calc'!A0", "<script>alert(1)</script>", "../../escape $\\frac$"]


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    days, levels = (
        pd.date_range("2025-01-01", periods=60),
        [np.ones(60), np.r_[np.ones(30), np.geomspace(1, 7, 30)], np.zeros(60)],
    )
    pd.concat(pd.DataFrame({"bearing": n, "date": days, "rms": rms}) for n, rms in zip(NAMES, levels)).to_csv(
        folder / "trend.csv", index=False
    )
    return folder, command("forecast", folder / "trend.csv", "--notice", "7d", "--out", folder / "out")


def test_one_bad_bearing_costs_the_exit_status_but_not_the_report(plant):
    folder, done = plant
    summary = pd.read_csv(folder / "out/summary.csv")
    assert done.returncode == 1 and "dead sensor" in done.stderr and len(done.stderr.splitlines()) == 1
    assert summary.action.tolist() == ["replace", "watch", "run"] and summary.problem.notna().tolist() == [
        False,
        True,
        False,
    ]
    assert (
        summary.notice_h[0] == 168
        and 0 < summary.p_fail_within_notice[0] < 1
        and summary.replace_by_date[0].startswith("2025-03")
    )
    assert summary.bearing[2] == "'" + NAMES[0]
    assert {path.name for path in (folder / "out").iterdir()} == {
        "forecast.csv",
        "summary.csv",
        "report.html",
        "forecast.ipynb",
    }


def test_the_report_renders_offline_and_names_stay_text(plant):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on the path")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requests = browser.new_context(offline=True).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((plant[0] / "out/report.html").as_uri())
        assert page.locator("p").first.inner_text().startswith(f"Replace now: {NAMES[1]}.")
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert len(widths) == 3 and min(widths) > 500 and page.locator("script, pre, code").count() == 0
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        browser.close()


def test_features_then_train_then_forecast(tmp_path, fleet):
    for run in fleet[:5]:
        write_snapshots(tmp_path / "data" / run.name, run)
    before = {path: path.read_bytes() for path in (tmp_path / "data").rglob("*.csv")}
    reading, live = ["--fs", 25600, "--interval", 60], write_snapshots(tmp_path / "live", fleet[5], 25)
    for arguments in (
        ["features", "data", *reading, "--failed", "all", "--out", "features"],
        ["train", "features/features.parquet", "--method", "wiener", "--out", "trained"],
        ["forecast", live, *reading, "--model", "trained/model", "--out", "out"],
    ):
        done = command(*arguments, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    model = rulnb.make_forecaster("wiener").fit(rulnb.read_runs(tmp_path / "data", 25600, 60, "all"))
    expected = model.predict(rulnb.read_runs(live, 25600, 60)[0])
    assert np.allclose(pd.read_csv(tmp_path / "out/forecast.csv").rul_q50_h, expected.rul_q50_h, rtol=1e-6)
    assert "Envelope spectrum" in (tmp_path / "out/report.html").read_text()
    assert before == {path: path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["forecast", "nowhere"], "nowhere does not exist"),
        (["forecast", "--methd", "age"], "--methd"),
        (["features", ROOT / "data/xjtu.parquet", "--method", "age"], "--method"),
        (["forecast", ROOT / "data/xjtu.parquet", "--method", "age"], "--train"),
        (["train", ROOT / "data/xjtu.parquet", "--device", "cuda:99"], "cuda:99"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, arguments, message):
    done = command(*arguments, "--out", tmp_path / "out")
    assert done.returncode in (1, 2) and message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


def test_papermill_refuses_a_misspelled_parameter(tmp_path):
    scripts = Path(sys.executable).parent
    arguments = [scripts / "papermill", ROOT / "nbs/pipelines/forecast.ipynb", "out.ipynb", "-p", "notise", "1h"]
    done = subprocess.run(
        arguments,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=os.environ | {"PATH": f"{scripts}:{os.environ['PATH']}"},
    )
    assert done.returncode and "unknown parameter 'notise'" in done.stderr


def test_a_killed_benchmark_leaves_earlier_results_and_carries_on(tmp_path, fleet):
    save_runs(fleet, data := tmp_path / "features.parquet")
    out, arguments = tmp_path / "out", ["benchmark", data, "--out", tmp_path / "out", "--methods"]
    assert command(*arguments, "age").returncode == 0
    earlier = {name: (out / name).read_bytes() for name in ("scores.csv", "report.html", "benchmark.ipynb")}
    stamp = (out / "progress.sqlite").stat().st_mtime_ns
    process = subprocess.Popen([Path(sys.executable).with_name("rulnb"), *arguments, "default:3,age"])
    while (out / "progress.sqlite").stat().st_mtime_ns == stamp and process.poll() is None:
        time.sleep(0.01)
    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        each.kill()
    assert process.wait() < 0 and earlier == {name: (out / name).read_bytes() for name in earlier}
    assert command(*arguments, "default:3,age").returncode == 0
    assert pd.read_csv(out / "scores.csv").groupby("method").size().to_dict() == {"age": 6, "default": 18}


def test_tune_and_speed(tmp_path, fleet):
    save_runs(fleet, data := tmp_path / "features.parquet")
    assert command("tune", data, "--method", "wiener", "--budget", 5, "--out", tmp_path / "tune").returncode == 0
    trials = pd.read_csv(tmp_path / "tune/trials.csv")
    assert (
        len(trials) == 5
        and rulnb.load_forecaster(tmp_path / "tune").increments == trials.increments[trials.value.idxmin()]
    )
    done = command("speed", "--only", "emd", "--preset", "quick", "--out", tmp_path / "speed")
    assert done.returncode == 0, done.stderr
    speed = pd.read_csv(tmp_path / "speed/speed.csv")
    assert list(speed)[:5] == ["job", "size", "ours", "peer", "ratio"] and len(speed) == 6 and speed.ratio.notna().all()


def test_a_full_disk_is_a_clear_error_and_spoils_nothing(tmp_path, fleet):
    model = rulnb.make_forecaster("forest", preset="quick").fit(fleet)
    model.save(tmp_path)
    (shelf := Shelf(tmp_path / "cache")).put({"kept": b"1"})
    before, limits = (tmp_path / "model.safetensors").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        for write in (
            lambda: model.save(tmp_path),
            lambda: save_runs(fleet, tmp_path / "f.parquet"),
            lambda: shelf.put({"big": bytes(99_999)}),
        ):
            with pytest.raises(rulnb.InputError, match=f"cannot (write|use) {tmp_path}"):
                write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "model.safetensors").read_bytes() == before and shelf.get(["kept", "big"]) == {"kept": b"1"}
    assert {path.name for path in tmp_path.iterdir()} == {"model.safetensors", "cache"}


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "_docs", "_proc", "out*", "build", "*.egg-info")
    )
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        source,
    ]
    subprocess.run(install, check=True, capture_output=True)
    shutil.rmtree(source)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = subprocess.check_output(
        [sys.executable, "-c", "import rulnb; print(rulnb.__file__)"], env=environment, cwd=tmp_path, text=True
    )
    assert where.startswith(str(tmp_path / "site")) and (tmp_path / "site/rulnb/py.typed").exists()
    done = command("forecast", "--out", "out", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "out/summary.csv").bearing[0] == "Bearing1_4"
    assert "papermill" in json.loads((tmp_path / "out/forecast.ipynb").read_text())["metadata"]
