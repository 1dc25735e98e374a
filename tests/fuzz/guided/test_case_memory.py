"""A guided case takes little memory, unless the user or the model asks for more."""

import threading

import pytest

from hypothesis_onnx.inputs.overrides import Overrides
from shapefuzz.core.settings import Settings
from shapefuzz.guided.case_memory import case_memory, stated_bytes
from shapefuzz.guided.rounds import FuzzJob
from shapefuzz.model.variant import open_variant
from shapefuzz.search.oracle import Oracle
from shapefuzz.search.probe import read_proof
from support.building import save

MB = 2**20
SCORES = """g (float[length, 1] x) => (float y) {
    turned = Transpose(x)
    scores = Mul(x, turned)
    y = ReduceMax <keepdims = 0> (scores)
}"""


def limit_for(folder, length, dims, **settings):
    path, settings = save(folder / "model.onnx", SCORES), Settings(**settings)
    with open_variant(path, settings, threading.Event()) as variant:
        proof = read_proof(variant, Overrides(dims=dims))
        bases = [proof.space.recipe({"length": length})]
        needed = stated_bytes(Oracle(variant, proof, bases, settings, None))
        return case_memory(variant, FuzzJob(path, settings, proof.light(), variant.semantics, bases, None, needed))


@pytest.mark.parametrize("dims", [{}, {"length": "1..64"}, {"length": "1.."}])
def test_a_small_model_gets_the_usual_amount(tmp_path, dims):
    assert limit_for(tmp_path, 8, dims) == 400 * MB


def test_a_stated_range_gets_what_it_needs(tmp_path):
    assert limit_for(tmp_path, 8, {"length": "1..12000"}) > 4 * 12000**2


def test_a_model_whose_known_input_is_large_gets_more(tmp_path):
    assert limit_for(tmp_path, 7000, {}) > 400 * MB


def test_a_stated_limit_is_kept(tmp_path):
    assert limit_for(tmp_path, 8, {}, memory=3000 * MB, has_stated_memory=True) == 3000 * MB
