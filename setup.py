"""Read settings.ini, and put the pipeline notebooks and the shipped data into the wheel."""

import shutil
from configparser import ConfigParser
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent
parser = ConfigParser()
parser.read(ROOT / "settings.ini")
settings = parser["DEFAULT"]
extras = {name: settings[f"{name}_requirements"].split() for name in ("formats", "lab", "cluster", "speed", "dev")}
extras["dev"] += extras["formats"]


class BuildWithShippedFiles(build_py):
    "Copies the notebooks and data beside the modules. An editable install finds the originals instead."

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        shipped = Path(self.build_lib) / "rulnb" / "_shipped"
        shutil.rmtree(shipped, ignore_errors=True)
        for folder in ("nbs/pipelines", "data"):
            shutil.copytree(ROOT / folder, shipped / folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))


setup(
    version=settings["version"],
    packages=find_packages(include=["rulnb*"]),
    package_data={"rulnb": ["py.typed"]},
    install_requires=settings["requirements"].split(),
    extras_require=extras,
    cmdclass={"build_py": BuildWithShippedFiles},
)
