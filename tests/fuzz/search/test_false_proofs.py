"""A run that passes outside the formula must never leave a wider formula that is still called proved."""

import dataclasses
from pathlib import Path

import pytest

from hypothesis_onnx.inputs.inference import read_graph
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from shapefuzz.search.other_ways import other_ways
from shapefuzz.search.proof import Proof
from support.building import build, save
from support.command_line import command
from support.declaring import ANY_SIZE, TABLE_OF_16

FLOAT_AREA = """g (float[height, width] x) => (float[?] y) {
    shape = Shape(x)
    sides = Cast <to = 1> (shape)
    height, width = Split <num_outputs = 2> (sides)
    area = Mul(height, width)
    count = Cast <to = 7> (area)
    zeros = ConstantOfShape(count)
    flat = Reshape(x, $[-1])
    y = Add(flat, zeros)
}"""


def proof_of(text):
    model = build(text)
    normalise(model, "m.onnx")
    graph = Graph(model)
    return Proof(*read_graph(graph, Overrides(), "m.onnx"), graph)


def with_guards(proof, **changes):
    (path,) = proof.analysis.paths
    checks = tuple(dataclasses.replace(check, **changes) for check in path.checks)
    analysis = dataclasses.replace(proof.analysis, paths=(dataclasses.replace(path, checks=checks),))
    return Proof(proof.space, analysis, None)


def test_a_lucky_size_past_an_overflow_refutes_nothing():
    proof = proof_of(FLOAT_AREA)
    lucky = proof.space.recipe({"height": 8192, "width": 4096})
    assert proof.broken_by(lucky)
    assert not proof.disagrees(lucky, ran=True)
    assert proof.stands
    assert not proof.formula.holds({"height": 4097, "width": 4097})


def test_a_machine_that_does_not_fuse_a_node_refutes_nothing():
    proof = with_guards(proof_of(TABLE_OF_16), needs_optimiser=True)
    assert not proof.disagrees(proof.space.recipe({"seq": 17}), ran=True)
    assert not proof.formula.holds({"batch": 1, "seq": 17})


def test_any_other_limit_that_a_run_refutes_takes_the_proof_with_it():
    proof = proof_of(TABLE_OF_16)
    assert proof.disagrees(proof.space.recipe({"seq": 17}), ran=True)
    assert not proof.limits


def test_each_way_of_a_broadcast_is_tried_and_none_of_a_plain_equality():
    def ways(node):
        proof = proof_of(f"g (float[n, 2] a, float[m, 2] b) => (float[?, ?] y) {{ y = {node}(a, b) }}")
        return {(way.recipe.sizes["n"], way.recipe.sizes["m"]) for way in other_ways(proof, proof.space.recipe({}))}

    assert ways("Add") == {(2, 1), (1, 2)}
    assert ways("Concat <axis = 1>") == set()


@pytest.mark.parametrize("words", [("inspect",), ("run", "--max-cases", 5)], ids=["inspect", "run"])
def test_a_proof_for_another_release_of_the_runtime_says_so(monkeypatch, words):
    monkeypatch.setattr("shapefuzz.commands.targeting.CHECKED_RELEASE", "0.1")
    said = command(*words, save(Path("model.onnx"), ANY_SIZE)).out
    assert "follows the kernels of ONNX Runtime" in " ".join(said.split())
