"""ONNX's own examples of each operator, with every axis of their inputs made dynamic."""

import importlib
import random
import warnings

import numpy as np
import onnx
from onnx.backend.test.case import node as registry

from hypothesis_onnx.inputs.inference import read_graph
from hypothesis_onnx.inputs.overrides import Overrides
from hypothesis_onnx.inputs.space import measure
from hypothesis_onnx.model.graph import Graph, graphs_in
from hypothesis_onnx.model.naming import normalise
from support.operator_cases import attempt
from support.spaces import runner

# The newest that ONNX Runtime reads.
IR_VERSION, OPSET = 13, 28
RANDOM_POINTS = 12


def examples(*modules):
    """Those of these modules of onnx.backend.test.case.node, or all."""
    with warnings.catch_warnings(action="ignore"):
        for module in modules:
            importlib.import_module(f"{registry.__name__}.{module}")
        return list(registry._NodeTestCases if modules else registry.collect_testcases(None))


def made_dynamic(example):
    model = onnx.ModelProto.FromString(example.model.SerializeToString())
    model.ir_version = min(model.ir_version, IR_VERSION)
    for entry in model.opset_import:
        entry.version = min(entry.version, OPSET)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    for graph in graphs_in(model.graph):
        for value in (*graph.output, *graph.value_info):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    return model


def is_finite(outputs):
    return all(np.isfinite(each).all() for each in outputs if isinstance(each, np.ndarray) and each.dtype.kind == "f")


def judge(example):
    """One of skipped, observed and proved; or `false proof`, `forbidden value` or `NaN ...`, with a detail."""
    model = made_dynamic(example)
    given = dict(zip((value.name for value in model.graph.input), example.data_sets[0][0], strict=True))
    given = {name: np.asarray(value) if isinstance(value, np.generic) else value for name, value in given.items()}
    run = attempt(runner, model)
    if run is None or (expected := attempt(run, given)) is None:
        return "skipped"
    normalise(model, example.name)
    space, analysis = read_graph(Graph(model), Overrides(), example.name)
    own = space.recipe(measure(space.labels, given))
    is_guessed = any(role.is_guess for role in space.roles.values())
    # MeanVarianceNormalization allows a blank input, and ONNX Runtime's NaN for it is a true finding.
    patterns = [{name: pattern} for name, role in space.roles.items() for pattern in role.usual]
    for recipe in (own.refilled(change) for change in patterns if all(own.sizes.values())):
        # Sizes that no tie explains may not fit each other, and a guessed value that fails is only a warning.
        if analysis.predict(space.point(recipe)).outcome != "fails":
            outputs = attempt(run, space.feed(recipe))
            is_new_nan = is_finite(expected) and not is_finite(outputs or ()) and "mvn" not in example.name
            if is_new_nan and "_expanded" in example.name:
                return f"NaN in plain arithmetic: {recipe.patterns}"
            if (outputs is None and not is_guessed) or is_new_nan:
                return f"forbidden value: {recipe.patterns}"
    if not analysis.is_proved:
        return "observed"
    source = random.Random(0)
    for _ in range(RANDOM_POINTS):
        changes = {label: source.randint(1, size + 2) for label, size in own.sizes.items() if source.random() < 0.3}
        recipe = own.resized({label: max(size, 1) for label, size in own.sizes.items()} | changes)
        point = space.point(recipe)
        is_filled = all(point[label] for label in space.labels.values())
        if is_filled and analysis.formula.holds(point) != (attempt(run, space.feed(recipe)) is not None):
            return f"false proof: {analysis.formula} at {point}"
    return "proved"
