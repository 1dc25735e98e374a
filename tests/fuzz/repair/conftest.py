import threading

import pytest

from hypothesis_onnx.semantics.values import Semantics
from shapefuzz.commands.feeding import overrides_of
from shapefuzz.compare.references import open_reference
from shapefuzz.core.settings import Settings
from shapefuzz.model.executor import open_executor
from shapefuzz.model.variant import Variant
from shapefuzz.model.working import open_model
from shapefuzz.repair.repairing import repair_model
from shapefuzz.repair.writing import write_model
from support.building import save


@pytest.fixture(scope="module")
def _workers():
    with open_executor(Settings(timeout=60), threading.Event()) as executor:
        yield executor


@pytest.fixture
def opened(_workers, tmp_path):
    """Gives a model as a variant that can be run."""

    def open_variant(model):
        working = open_model(save(tmp_path / "model.onnx", model), tmp_path)
        return Variant(working.graph.model, working, _workers, {})

    return open_variant


@pytest.fixture
def repaired(_workers, tmp_path):
    """Gives the repair of a model, and the path of the result. Workers are shared, since they are slow to start."""

    def repair_and_write(model, *relax, compare=None):
        settings, output = Settings(relax=relax, min_dim=1, timeout=60, compare=compare), tmp_path / "fixed.onnx"
        working = open_model(save(tmp_path / "model.onnx", model), tmp_path, relax)
        with open_reference(settings, threading.Event()) as reference:
            variant = Variant(working.graph.model, working, _workers, Semantics())
            found = repair_model(variant, settings, overrides_of(variant, settings), reference)
            write_model(found.variant, output)
        return found.repair, output

    return repair_and_write
