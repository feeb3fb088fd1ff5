import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import rulnb
from rulnb.features.extract import with_features

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")
ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    os.environ["RULNB_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["RULNB_DATA"] = str(tmp_path_factory.mktemp("data"))
    os.environ |= {"RULNB_QUIET": "1", "RULNB_JOBS": "1", "MPLBACKEND": "agg"}


@pytest.fixture(scope="session")
def fleet():
    return [with_features(run) for run in rulnb.simulate(6, snapshots=60, samples=1024)]


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real recordings in ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def unpack(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")

    def packs(*words):
        subprocess.run([sys.executable, shared / "unpack", folder, *words], check=True, capture_output=True)
        return folder

    return packs


def write_snapshots(folder, run, count=None):
    folder.mkdir(parents=True)
    for i in range(count or len(run)):
        np.savetxt(folder / f"take_{i}.csv", run.waveforms[i], "%.5f", ",", header="h,v", comments="")
    return folder


def command(*arguments, **options):
    program = Path(sys.executable).with_name("rulnb")
    return subprocess.run([program, *map(str, arguments)], capture_output=True, text=True, **options)


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on the path")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()
