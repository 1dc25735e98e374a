"""Each operator case, along each of its dims: what is proved independent must be so in ONNX Runtime."""

import functools
import itertools
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from hypothesis_onnx.axes import Fate
from hypothesis_onnx.axes.rules import RULES
from hypothesis_onnx.ops.table import OPERATORS
from support.operator_cases import CASES, Case, attempt, needs_current_runtime
from support.rows import Followed, rows_stay_apart
from support.spaces import runner

OWN_LINES = Path(__file__).with_name("cases.txt").read_text().splitlines()
LINES = [*CASES, *(line for line in OWN_LINES if line and not line.startswith("#"))]
POINTS_FOR_EACH_DIM = 3
# Lines cannot spell a subgraph. These have their tests in test_following.py.
WITH_SUBGRAPHS = {"If", "Loop", "Scan"}
# These mix the rows along every axis, or end the proof.
NEVER_PROVED = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM", "NonZero", "SequenceLength"}
RANDOM = {"RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli", "Multinomial"}


def with_varied_weights(case, random):
    """Equal weights would hide a mix-up. Short lists stay, since they are scales and limits."""
    for weight in case.model.graph.initializer:
        array = numpy_helper.to_array(weight)
        if array.dtype.kind == "f" and array.ndim > 1:
            varied = random.uniform(0.2, 1, array.shape).astype(array.dtype)
            weight.CopyFrom(numpy_helper.from_array(varied, weight.name))
    return case.model


def varied_feed(case, point, random):
    def varied(array):
        if array.dtype.kind == "f":
            return random.uniform(0.1, 2, array.shape)
        if array.dtype.kind == "O":
            return random.choice(["a", "b", "a b a"], array.shape)
        if array.dtype.kind == "b":
            return random.integers(0, 2, array.shape)
        # Wider integers are indices and lengths, which must stay in range.
        return array + random.integers(0, 9 if array.itemsize == 1 else 2, array.shape)

    return {name: np.asarray(varied(array)).astype(array.dtype) for name, array in case.feed(point).items()}


def groups_of_dims(case):
    """The sets of dims that are followed as one: each alone, each pair, and the first of every input."""
    shapes = [[size for size in shape if isinstance(size, str)] for _, shape in case.inputs.values()]
    names = sorted({name for shape in shapes for name in shape})
    firsts = tuple(sorted({shape[0] for shape in shapes if shape}))
    groups = dict.fromkeys([*itertools.combinations(names, 1), *itertools.combinations(names, 2), firsts])
    return names, [group for group in groups if group]


def is_safe(analysis, point):
    """Whether no guard is broken, since some kernels crash there."""
    path = next(path for path in analysis.paths if path.condition.holds(point))
    return all(check.depends_on_data or check.condition.holds(point) for check in path.checks)


def points_for(analysis, names, group):
    others = [name for name in names if name not in group]
    for count, *sizes in itertools.product((3, 2, 4), *[(3, 2, 4, 1)] * len(others)):
        point = dict.fromkeys(group, count) | dict(zip(others, sizes, strict=True))
        if is_safe(analysis, point):
            yield point


@functools.cache
def confirmed_proofs(line):
    """How many proofs the runtime bore out, along dims that an output keeps."""
    case, random = Case(line), np.random.default_rng(0)
    followed = Followed(with_varied_weights(case, random))
    session = functools.cache(lambda: runner(case.model, is_optimised=False))
    names, groups = groups_of_dims(case)
    confirmed = 0
    for group in groups:
        flow, axes = followed.flow(*group), followed.axes(group)
        if not flow.is_independent:
            continue
        for point in itertools.islice(points_for(followed.analysis, names, group), POINTS_FOR_EACH_DIM):

            def run(feed, group=group, point=point, axes=axes):
                name, axis = next(iter(axes.items()))
                resized = point | dict.fromkeys(group, feed[name].shape[axis])
                return attempt(session(), feed) if is_safe(followed.analysis, resized) else None

            feeds = [varied_feed(case, point, random) for _ in range(2)]
            verdict = rows_stay_apart(flow, run, axes, point, *feeds)
            assert verdict is not False, f"the rows along {group} are proved independent, and mix at {point}"
            confirmed += bool(verdict) and set(flow.outputs.values()) != {Fate.UNRELATED}
    return confirmed


@needs_current_runtime
@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:60])
def test_rows_that_are_proved_independent_are_so_in_the_runtime(line):
    confirmed_proofs(line)


@needs_current_runtime
def test_each_rule_has_a_proof_that_the_runtime_bore_out():
    untested = {key for key in RULES if key[1] not in WITH_SUBGRAPHS | NEVER_PROVED | RANDOM}
    for line in reversed(LINES):
        operators = {(node.domain, node.op_type) for node in Case(line).nodes}
        if operators & untested and confirmed_proofs(line):
            untested -= operators
    assert not untested


def test_each_rule_is_for_an_operator_whose_sizes_are_known():
    assert RULES.keys() <= OPERATORS.keys()
