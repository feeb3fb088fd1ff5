"""The report in a browser: on paper, on a phone, and with or without its script."""

import base64
import io
import re

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient
from PIL import Image
from pypdf import PdfReader

import rulnb
from rulnb.jobs.command import _kernel
from rulnb.report.charts import plot_bearing
from rulnb.report.fleet import describe_fleet
from rulnb.report.page import Report

DAYS = pd.date_range("2025-01-01", periods=150)
MACHINE = "Paper_machine_2_dryer_section_condensate_return_pump_<b>{}</b>"


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    "Twelve machines with long names. The DE of each of the first six rises, by more from one to the next."
    random = np.random.default_rng(0)
    parts = []
    for number in range(12):
        for point in ("DE", "NDE"):
            rise = np.geomspace(1, 2.3 + number, 30 + 5 * number) if number < 6 and point == "DE" else []
            rms = np.r_[np.ones(150 - len(rise)), rise] * random.lognormal(0, 0.03, 150)
            parts.append(pd.DataFrame({"machine": MACHINE.format(number), "point": point, "date": DAYS, "rms": rms}))
    fleet = rulnb.forecast_fleet(rulnb.load_forecaster(), rulnb.read_runs(pd.concat(parts)), notice="7d")
    report = Report("Plant")
    describe_fleet(report, fleet, "a model", source="route.csv")
    path = tmp_path_factory.mktemp("page") / "report.html"
    report.save(path)
    called = fleet.summary[fleet.summary.action.isin(["plan", "replace"])]
    assert len(called) == 6
    return path, called.replace_by_date.dt.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize("paper", ["A4", "Letter"])
def test_every_deadline_is_printed(plant, browser, paper):
    path, deadlines = plant
    page = browser.new_page()
    page.goto(path.as_uri())
    text = " ".join(sheet.extract_text() for sheet in PdfReader(io.BytesIO(page.pdf(format=paper))).pages)
    the_list = text.partition("What to do")[2].partition("Each bearing")[0]
    assert re.findall(r"\d{4}-\d\d-\d\d", the_list) == deadlines


def test_every_deadline_is_in_view_on_a_phone_with_no_script(plant, browser):
    path, deadlines = plant
    page = browser.new_context(viewport={"width": 390, "height": 844}, java_script_enabled=False).new_page()
    page.goto(path.as_uri())
    dates = page.locator(".job:visible .when b")
    assert dates.all_inner_texts() == deadlines
    for date in dates.all():
        box = date.bounding_box()
        assert box["x"] >= 0 and box["x"] + box["width"] <= 390
    assert dates.first.bounding_box()["y"] < 844
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert "Report of 2025-05-30 · 24 bearings · A job takes 7 days of notice · Source: route.csv" in page.inner_text(
        ".dateline"
    )
    assert not page.locator(".controls").is_visible()


def test_the_list_can_be_filtered_and_sorted(plant, browser):
    page = browser.new_page()
    page.goto(plant[0].as_uri())
    names = page.locator(".job:visible .who")
    page.select_option("[name=order]", "name")
    assert names.all_inner_texts() == [f"{MACHINE.format(number)}/DE" for number in range(6)]
    page.fill("[name=find]", "<b>11<")
    assert names.all_inner_texts() == [f"{MACHINE.format(11)}/{point}" for point in ("DE", "NDE")]
    page.fill("[name=find]", "")
    page.select_option("[name=show]", ".is-run")
    assert names.count() == 18


def test_a_chart_is_on_the_page_whole(plant):
    png = re.search(r"base64,([^\"]+)", plant[0].read_text())[1]
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(png))).convert("L"))
    assert pixels[:, :3].min() > 250 and pixels[:, -3:].min() > 250 and pixels.min() < 80


def test_a_chart_has_the_users_units_dates_limits_stops_and_replacement():
    degrees = np.r_[np.full(110, 120.0), np.linspace(120, 200, 40)]
    rms = np.r_[np.full(30, 3.0), np.ones(80), np.geomspace(1, 6, 40)]
    frame = pd.DataFrame({"bearing": "P", "date": DAYS, "RMS (mm/s)": rms, "Temp (°F)": degrees, "running": 1})
    frame.loc[60:66, ["running", "RMS (mm/s)"]] = [0, 0.01]
    runs = rulnb.read_runs(frame, events=pd.DataFrame({"bearing": ["P"], "date": DAYS[30]}))
    fleet = rulnb.forecast_fleet(rulnb.load_forecaster(), runs)
    figure = plot_bearing(fleet.bearings["P#2"], fleet.as_of, [fleet.bearings["P#1"].condition])
    level, temperature, _ = figure.axes
    assert (level.get_ylabel(), temperature.get_ylabel()) == ("level, mm/s", "temperature, °F")
    assert temperature.lines[0].get_ydata()[-1] == pytest.approx(200)
    shown = {text.get_text() for text in figure.legends[0].texts}
    assert {"its normal", "stopped", "replaced", "replace by", "ISO zone D"} <= shown
    plt.close(figure)


def test_a_notebook_draws_each_thing_once(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    cells = [
        "import rulnb; run = rulnb.example_runs('xjtu')[0]; model = rulnb.load_forecaster()",
        "rulnb.plot_run(run)",
        "rulnb.plot_run(run);",
        "rulnb.plot_forecast(model.predict(run))",
        "rulnb.forecast_fleet(model, [run])",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    with _kernel() as kernel:
        NotebookClient(notebook, km=kernel).execute()
    shown = [
        [kind for output in cell.outputs for kind in output.get("data", {}) if kind != "text/plain"]
        for cell in notebook.cells
    ]
    assert shown == [[], ["image/png"], ["image/png"], ["image/png"], ["text/html"]]
