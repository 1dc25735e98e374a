import contextlib
import shutil
from pathlib import Path

import pytest

import shapefuzz
from support import project_models as models
from support.building import save


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """The config and the cases are found from the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)


@pytest.fixture(scope="session")
def _baked_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baked")
    with contextlib.chdir(folder):
        return folder, shapefuzz.check(save(Path("model.onnx"), models.BAKED), max_cases=40)


@pytest.fixture
def baked_project(_baked_once, tmp_path):
    """Puts model.onnx and its saved failure in the working directory, and gives the report."""
    folder, report = _baked_once
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    return report
