"""What pyproject.toml promises is what the code needs."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import econml_lite as el
from econml_lite.cli import main
from econml_lite.report import formats

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def names(requirements):
    return {canonicalize_name(Requirement(each).name) for each in requirements}


def imported_modules():
    for path in (ROOT / "econml_lite").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module


def test_every_dependency_is_imported_and_every_import_is_declared():
    modules = {name.split(".")[0] for name in imported_modules()} - sys.stdlib_module_names
    providers = packages_distributions()
    used = names(package for module in modules for package in providers[module])
    extras = PROJECT["optional-dependencies"]
    optional = names(extras["dask"] + extras["widgets"] + extras["word"])
    assert used - optional == names(PROJECT["dependencies"])


def test_a_missing_extra_is_named_with_its_command(wages, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "docx", None)
    monkeypatch.delitem(sys.modules, f"{formats.__name__}.word", raising=False)
    monkeypatch.delattr(formats, "word", raising=False)
    with pytest.raises(ImportError, match=r"extra \[word\].*pip install python-docx"):
        el.table(el.ols("wage ~ female", wages)).save(tmp_path / "table.docx")
    assert main(["wage ~ female", "wages", "--save", str(tmp_path / "table.docx")]) == 1
    assert "pip install python-docx" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
