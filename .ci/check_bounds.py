"""Fail unless each lower bound in pyproject.toml is the very version that is installed."""

import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for text in project["dependencies"] + extras["dask"] + extras["widgets"] + extras["word"]:
    wanted = Requirement(text)
    (bound,) = (each.version for each in wanted.specifier if each.operator == ">=")
    found = version(wanted.name)
    assert Version(found) == Version(bound), f"{text}, but the oldest that installs is {found}"
