"""Real PyTorch, which .ci/torch installs in an environment of its own."""

import os
import subprocess
from pathlib import Path

import pytest

from support.command_line import ENVIRONMENT, ROOT, command
from support.environments import OUR_PACKAGES
from support.saved_cases import assert_reproduces

PYTHON = os.environ.get("SHAPEFUZZ_TEST_TORCH_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="SHAPEFUZZ_TEST_TORCH_PYTHON names no interpreter that has torch")
SOURCE = """
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())

    def forward(self, x):
        return x + self.body(x)


class Net(nn.Module):
    def __init__(self, widest):
        super().__init__()
        torch.manual_seed(0)
        self.widest = widest
        self.stem, self.blocks, self.head = nn.Conv2d(3, 8, 3, 2, 1), nn.Sequential(Block(), Block()), nn.Linear(8, 4)

    def forward(self, pixels):
        x = self.stem(pixels)
        if pixels.shape[3] > self.widest:
            x = nn.functional.max_pool2d(x, (1, 4))
        return {"scores": self.head(self.blocks(x).amax((2, 3)))}


branching, plain = Net(256), Net(10**9)

if __name__ == "__main__":
    axes = {"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}}
    names = {"input_names": ["image"], "output_names": ["logits"], "dynamic_axes": axes}
    torch.onnx.export(branching, (torch.zeros(1, 3, 32, 32),), "model.onnx", dynamo=False, **names)
"""
LIVE = """
import sys

sys.path += sys.argv[1:]
import shapefuzz
from source import branching, plain

before = [value.clone() for value in branching.state_dict().values()]
(finding,) = shapefuzz.check("model.onnx", compare=branching, min_dim=1, max_cases=300).failures
assert (finding.kind, finding.shapes["image"][3]) == ("target_mismatch", 257), finding
assert branching.training and all(old.equal(new) for old, new in zip(before, branching.state_dict().values()))
shapefuzz.assert_passed(shapefuzz.check("model.onnx", compare=plain, min_dim=1, max_cases=100))
"""


def in_torch(*words):
    done = subprocess.run([PYTHON, *map(str, words)], env=ENVIRONMENT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(autouse=True)
def exported(in_an_empty_folder):
    Path("source.py").write_text(SOURCE)
    in_torch("source.py")


def test_a_traced_branch_is_caught_at_its_edge_from_another_environment():
    words = ("run", "model.onnx", "--compare-python", PYTHON, "--min-dim", 1, "--max-cases", 300, "--report-json")
    ran = command(*words, "report.json", "--compare", "python:source.py:branching")
    (finding,) = ran.report["findings"]
    assert (ran.status, finding["kind"], finding["shapes"]["image"][3]) == (1, "target_mismatch", 257)
    assert finding["node"].startswith("/blocks/blocks.0/")
    assert_reproduces(finding["case"], "target_mismatch")
    assert command("replay").status == 1
    assert command(*words, "report.json", "--compare", "python:source.py:plain").status == 0


def test_a_live_module_is_called_as_the_exporter_calls_it_and_left_as_it_was():
    in_torch("-c", LIVE, ROOT / "fuzz", ROOT / "strategies", OUR_PACKAGES)
