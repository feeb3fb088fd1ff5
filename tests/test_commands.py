import json
import os
import resource
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from conftest import ROOT, command, write_snapshots

import rulnb
from rulnb.data.examples import example_runs
from rulnb.data.stored import save_runs
from rulnb.jobs import command as command_line
from rulnb.jobs.command import COMMANDS, READING, as_options, parameters_of, run_pipeline
from rulnb.jobs.job import Job
from rulnb.report.page import Report
from rulnb.tools.files import Shelf
from rulnb.tools.outputs import MANIFEST

ALWAYS = ("report.html", "account.txt")
NAMES = ["=cmd|' /C calc'!A0", "<script>alert(1)</script>", "../../escape $\\frac$"]


def names_in(folder):
    return {path.name for path in folder.iterdir() if path.name != MANIFEST}


def shown_under_each_heading(notebook, kind="text/plain"):
    "The text of an executed notebook's outputs, by the heading above them."
    shown = {}
    heading = None
    for cell in json.loads(notebook.read_text())["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown" and source.startswith("## "):
            heading = source.splitlines()[0].removeprefix("## ")
        for output in cell.get("outputs", []):
            text = output.get("text") or output.get("data", {}).get(kind, "")
            shown[heading] = shown.get(heading, "") + "".join(text)
    return shown


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    days = pd.date_range("2025-01-01", periods=60)
    healthy = np.ones(60)
    failing = np.r_[np.ones(30), np.geomspace(1, 7, 30)]
    dead_sensor = np.zeros(60)
    trends = [
        pd.DataFrame({"bearing": name, "date": days, "rms": rms})
        for name, rms in zip(NAMES, [healthy, failing, dead_sensor])
    ]
    pd.concat(trends).to_csv(folder / "trend.csv", index=False)
    return folder, command("forecast", folder / "trend.csv", "--notice", "7d", "--out", folder / "out")


def test_one_bad_bearing_costs_the_exit_status_but_not_the_report(plant):
    folder, done = plant
    assert done.returncode == 1
    assert "dead sensor" in done.stderr and len(done.stderr.splitlines()) == 1
    assert names_in(folder / "out") == {"forecast.csv", "summary.csv", "forecast.ipynb", *ALWAYS}
    summary = pd.read_csv(folder / "out/summary.csv")
    assert summary.action.tolist() == ["replace", "check", "run"]
    assert summary.problem.notna().tolist() == [False, True, False]
    assert summary.notice_h[0] == 168
    assert 0 < summary.p_fail_within_notice[0] < 1
    assert summary.replace_by_date[0].startswith("2025-02") and summary.overdue[0]
    assert summary.bearing[2] == "'" + NAMES[0]


def test_the_executed_notebook_shows_each_step(plant):
    shown = shown_under_each_heading(plant[0] / "out/forecast.ipynb")
    assert list(shown) == ["Method", "Read", "Features", "Fit", "Predict", "Checks", "Report"]
    assert "a table" in shown["Read"]
    assert "rms" in shown["Features"]
    assert "failures learned from" in shown["Fit"]
    assert "replace" in shown["Predict"]


def test_a_notebook_shows_the_start_of_a_long_report_and_the_page_all_of_it(tmp_path):
    report = Report("Fleet")
    report.table(pd.DataFrame({"bearing": [f"fan {k}" for k in range(1000)]}))
    for k in range(1000):
        report.say(f"pump {k}")
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    in_notebook = report._repr_html_()
    assert "fan 999" in page and "pump 999" in page
    assert "fan 99<" in in_notebook and "all 1,000 rows" in in_notebook
    assert "fan 100" not in in_notebook and "pump 999" not in in_notebook


def test_the_report_renders_offline_and_names_stay_text(plant, browser):
    page = browser.new_context(offline=True).new_page()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((plant[0] / "out/report.html").as_uri())
    assert page.locator("p").first.inner_text().startswith(f"Replace now: {NAMES[1]}.")
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 3 and min(widths) > 500
    assert page.locator("script, pre, code").count() == 0
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_features_then_train_then_forecast(tmp_path, fleet):
    for run in fleet[:5]:
        write_snapshots(tmp_path / "data" / run.name, run)
    before = {path: path.read_bytes() for path in (tmp_path / "data").rglob("*.csv")}
    reading = ["--fs", 25600, "--interval", 60]
    live = write_snapshots(tmp_path / "live", fleet[5], 25)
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
        (["forecast", ROOT / "data/xjtu.parquet", "--borrow", "femto"], "--borrow applies only"),
        (["forecast", "--fs", "100"], "--fs needs DATA"),
        (["benchmark", "nowhere", "--methods", "age,forrest:2"], "unknown method 'forrest'"),
        (
            ["train", "nowhere", "--method", "forest", "--borrow", "femto"],
            "--borrow applies only to the method default",
        ),
        (["benchmark", "nowhere", "--methods", "age", "--borrow", "femto"], "not among --methods"),
        (["benchmark", "nowhere", "--tests", "loo,shfit"], "unknown test 'shfit'"),
        (["benchmark", "--model", "pretrained", "--tests", "shift"], "do not apply to a fitted --model"),
        (["benchmark", ROOT / "data/xjtu.parquet", "--tests", "shift"], "needs 4 failed bearings"),
        (["benchmark", "nowhere", "--seeds", "0"], "--seeds must be 1 or more"),
        (["speed", "--only", "emdd"], "--only has an unknown group 'emdd'"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, arguments, message):
    done = command(*arguments, "--out", tmp_path / "out")
    assert done.returncode in (1, 2)
    assert message in done.stderr and len(done.stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("say which failed, with `failed`", "say which failed, with --failed"),
        ("`failure_cost` is too low for `data`", "--failure-cost is too low for DATA"),
        ('say `dates="dmy"` or `dates="mdy"`', "say --dates dmy or --dates mdy"),
        ('try `columns="rms=Overall level"`', "try --columns 'rms=Overall level'"),
        ("`runs` has no column `rms`", "`runs` has no column `rms`"),
    ],
)
def test_python_arguments_become_options(message, expected):
    assert as_options(message) == expected


def test_a_problem_names_the_option_in_the_files_and_the_argument_in_python(tmp_path):
    levels = np.linspace(1, 1.1, 12)
    (tmp_path / "data").mkdir()
    clear = pd.DataFrame({"date": pd.date_range("2025-01-01", periods=12), "rms": levels})
    ambiguous = pd.DataFrame({"date": [f"{k:02}/{k:02}/2025" for k in range(1, 12)] + ["11/12/2026"], "rms": levels})
    clear.to_csv(tmp_path / "data/fan.csv", index=False)
    ambiguous.to_csv(tmp_path / "data/pump.csv", index=False)
    with pytest.raises(rulnb.InputError, match=r'pump: .*`dates="dmy"`'):
        run_pipeline("forecast", {"data": tmp_path / "data", "out": tmp_path / "out"})
    assert "--dates dmy" in pd.read_csv(tmp_path / "out/summary.csv", index_col="bearing").problem["pump"]
    page = (tmp_path / "out/report.html").read_text()
    assert "--dates dmy" in page and "`" not in page


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("forecast", {"notise": "1h"}, "unknown parameter 'notise'"),
        ("features", {"method": "age"}, "unknown parameter 'method'"),
        ("tune", {"budget": 2.5}, "`budget` must be a whole number"),
        ("train", {"seed": -1}, "`seed` cannot be negative"),
        ("forcast", {}, "unknown command 'forcast'"),
    ],
)
def test_a_wrong_parameter_is_refused_before_a_kernel_starts(monkeypatch, name, parameters, message):
    monkeypatch.delattr(command_line, "_kernel")
    with pytest.raises(rulnb.InputError, match=message):
        run_pipeline(name, parameters)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_pipeline_takes_every_reading_option(name):
    assert set(READING) <= set(parameters_of(name))


def test_the_account_is_in_the_report_the_notebook_and_its_own_file(plant):
    out = plant[0] / "out"
    assert "trend.csv" in (out / "report.html").read_text().partition("How the data was read")[2]
    assert "How the data was read" in shown_under_each_heading(out / "forecast.ipynb", "text/html")["Read"]
    assert NAMES[1] in (out / "account.txt").read_text()


def test_a_large_fleets_report_shows_the_problems_and_the_account_file_all(tmp_path):
    names = np.repeat([f"fan {k:03}" for k in range(120)], 2)
    table = pd.DataFrame({"bearing": names, "date": ["2025-01-01", "2025-01-02"] * 120, "rms": 1.0})
    table.to_csv(tmp_path / "fans.csv", index=False)
    pd.DataFrame({"date": ["01/02/2025", "02/02/2025"], "rms": 1.0}).to_csv(tmp_path / "pump.csv", index=False)
    job = Job("Fleet", tmp_path / "out")
    job.read([tmp_path / "fans.csv", tmp_path / "pump.csv"])
    with pytest.raises(rulnb.InputError, match="pump"):
        job.finish()
    section = (tmp_path / "out/report.html").read_text().partition("How the data was read")[2]
    assert "--dates dmy" in section and "fan 000" in section and "fan 100" not in section
    assert "fan 100" in (tmp_path / "out/account.txt").read_text()


def test_all_of_the_data_is_read_together(tmp_path):
    for month, start in (("feb", "2025-02-01"), ("jan", "2025-01-04")):
        export = pd.DataFrame({"bearing": "pump", "date": pd.date_range(start, periods=28), "rms": 1.0})
        export.to_csv(tmp_path / f"{month}.csv", index=False)
    (run,) = Job("Months", tmp_path / "out").read([tmp_path / "feb.csv", tmp_path / "jan.csv"])
    assert run.age_h.tolist() == [24 * day for day in range(56)]


def test_one_file_of_events_serves_data_and_train(tmp_path):
    for name in ("pump", "fan"):
        trend = pd.DataFrame({"bearing": name, "date": pd.date_range("2025-01-01", periods=40), "rms": 1.0})
        trend.to_csv(tmp_path / f"{name}.csv", index=False)
    (tmp_path / "orders.csv").write_text("bearing,date,kind\npump,2025-01-21,replacement\nfan,2025-01-31,failure\n")
    job = Job("Both", tmp_path / "out")
    groups = [tmp_path / "pump.csv", tmp_path / "fan.csv"]
    runs, training = job.read_groups(groups, events=tmp_path / "orders.csv")
    assert [run.failed for run in runs] == [False, False]
    assert [run.failed for run in training] == [True, False]
    assert not job.problems


def test_inspect_asks_in_options_and_writes_nothing(tmp_path):
    (tmp_path / "pump.csv").write_text("date,rms,operator\n01/02/2025,0.4,A\n02/02/2025,0.5,A\n")
    asked = command("inspect", "pump.csv", cwd=tmp_path)
    assert asked.returncode == 1 and len(asked.stderr.splitlines()) == 1
    assert "--dates dmy" in asked.stderr and "`" not in asked.stdout + asked.stderr
    settled = command("inspect", "pump.csv", "--dates", "dmy", cwd=tmp_path)
    assert (settled.returncode, settled.stderr) == (0, "")
    assert "operator" in settled.stdout and "not used" in settled.stdout
    assert os.listdir(tmp_path) == ["pump.csv"]


def test_borrowing_reaches_the_saved_model(tmp_path, monkeypatch, fleet):
    monkeypatch.chdir(tmp_path)
    save_runs(fleet, "features.parquet")
    run_pipeline("train", {"data": "features.parquet", "borrow": "xjtu", "preset": "quick"})
    model = rulnb.load_forecaster("out/model")
    assert set(model.trained_on_) == {run.identity for run in [*fleet, *example_runs("xjtu")]}
    assert names_in(tmp_path / "out") == {"model", "train.ipynb", *ALWAYS}


def test_borrowing_reaches_the_benchmark(tmp_path, monkeypatch, fleet):
    monkeypatch.chdir(tmp_path)
    save_runs(fleet[:2], "features.parquet")
    options = {"methods": "default,age", "borrow": "xjtu", "preset": "quick"}
    run_pipeline("benchmark", {"data": "features.parquet", **options})
    expected = rulnb.evaluate([rulnb.make_forecaster(borrow="xjtu", preset="quick"), "age"], fleet[:2])
    assert np.allclose(pd.read_csv("out/scores.csv").rmse, expected.rmse, rtol=1e-4)


def test_the_harder_tests_write_their_tables_and_say_what_they_skip(tmp_path, monkeypatch, fleet):
    monkeypatch.chdir(tmp_path)
    runs = [replace(run, rig=replace(run.rig, name=rig)) for run, rig in zip(fleet, "aaaabb")]
    save_runs(runs, "features.parquet")
    options = {"methods": "forest,portable", "tests": "shift,unknown", "preset": "quick"}
    run_pipeline("benchmark", {"data": "features.parquet", **options})
    out = tmp_path / "out"
    assert names_in(out) == {"shift.csv", "unknown_rig.csv", "benchmark.ipynb", "progress.sqlite", *ALWAYS}

    shift = pd.read_csv(out / "shift.csv")
    assert shift.rig.tolist() == ["a"] * 4
    assert shift.direction.tolist() == ["long to short"] * 2 + ["short to long"] * 2
    unknown = pd.read_csv(out / "unknown_rig.csv")
    expected = rulnb.leaderboard(rulnb.evaluate("portable", runs, preset="quick", test="unknown"))
    assert unknown.rig.tolist() == ["a", "b", "mean"]
    assert np.allclose(unknown.skill, expected.skill, rtol=1e-4)

    page = (out / "report.html").read_text()
    for words in ("short to long", "Mean skill over the rigs", "forest cannot cross", "rig b has fewer"):
        assert words in page
    assert "portable" in shown_under_each_heading(out / "benchmark.ipynb")["Unknown machine"]


def test_the_forecast_notebook_shows_what_the_checks_set_aside(plant):
    folder, _ = plant
    assert "dead sensor" in shown_under_each_heading(folder / "out/forecast.ipynb")["Checks"]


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
    data = tmp_path / "features.parquet"
    save_runs(fleet, data)
    out = tmp_path / "out"
    arguments = ["benchmark", data, "--out", out, "--methods"]
    assert command(*arguments, "age").returncode == 0
    earlier = {name: (out / name).read_bytes() for name in ("scores.csv", "report.html", "benchmark.ipynb")}
    stamp = (out / "progress.sqlite").stat().st_mtime_ns
    process = subprocess.Popen([Path(sys.executable).with_name("rulnb"), *arguments, "default:3,age"])
    while (out / "progress.sqlite").stat().st_mtime_ns == stamp and process.poll() is None:
        time.sleep(0.01)
    for each in [*psutil.Process(process.pid).children(recursive=True), process]:
        each.kill()
    assert process.wait() < 0
    assert earlier == {name: (out / name).read_bytes() for name in earlier}
    assert command(*arguments, "default:3,age").returncode == 0
    assert pd.read_csv(out / "scores.csv").groupby("method").size().to_dict() == {"age": 6, "default": 18}


def test_a_fitted_model_is_scored_by_its_warnings(tmp_path, fleet):
    data = tmp_path / "features.parquet"
    save_runs(fleet, data)
    done = command("benchmark", data, "--model", "pretrained", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert names_in(tmp_path / "out") == {"calls.csv", "warnings.csv", "benchmark.ipynb", *ALWAYS}
    assert pd.read_csv(tmp_path / "out/warnings.csv").bearing.tolist() == [run.label for run in fleet]


def test_tune_saves_the_model_of_the_best_trial(tmp_path, fleet):
    data = tmp_path / "features.parquet"
    save_runs(fleet, data)
    done = command("tune", data, "--method", "wiener", "--budget", 5, "--out", tmp_path / "tune")
    assert done.returncode == 0, done.stderr
    trials = pd.read_csv(tmp_path / "tune/trials.csv")
    assert len(trials) == 5
    assert rulnb.load_forecaster(tmp_path / "tune").increments == trials.increments[trials.value.idxmin()]


def test_speed_times_a_job_beside_its_peers(tmp_path):
    done = command("speed", "--only", "emd", "--preset", "quick", "--out", tmp_path / "speed")
    assert done.returncode == 0, done.stderr
    speed = pd.read_csv(tmp_path / "speed/speed.csv")
    assert list(speed)[:5] == ["job", "size", "ours", "peer", "ratio"]
    assert len(speed) == 6 and speed.ratio.notna().all()


def test_a_full_disk_is_a_clear_error_and_spoils_nothing(tmp_path, fleet):
    model = rulnb.make_forecaster("forest", preset="quick").fit(fleet)
    model.save(tmp_path)
    shelf = Shelf(tmp_path / "cache")
    shelf.put({"kept": b"1"})
    before = (tmp_path / "model.safetensors").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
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
    assert (tmp_path / "model.safetensors").read_bytes() == before
    assert shelf.get(["kept", "big"]) == {"kept": b"1"}
    assert names_in(tmp_path) == {"model.safetensors", "cache"}


def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    source = shutil.copytree(
        ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "_docs", "_proc", "out", "build", "*.egg-info")
    )
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install, "--target", tmp_path / "site", source], check=True, capture_output=True)
    shutil.rmtree(source)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    where = subprocess.check_output(
        [sys.executable, "-c", "import rulnb; print(rulnb.__file__)"], env=environment, cwd=tmp_path, text=True
    )
    assert where.startswith(str(tmp_path / "site"))
    assert (tmp_path / "site/rulnb/py.typed").exists()
    done = command("forecast", "--out", "out", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(tmp_path / "out/summary.csv").bearing[0] == "Bearing1_4"
    assert "papermill" in json.loads((tmp_path / "out/forecast.ipynb").read_text())["metadata"]
