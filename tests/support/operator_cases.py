"""Turns a line of strategies/ops/cases.txt into a model, and holds its analysis against ONNX Runtime."""

import itertools
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from hypothesis_onnx.analysis import analyse
from hypothesis_onnx.model.graph import Graph
from hypothesis_onnx.model.naming import normalise
from hypothesis_onnx.model.signature import read_inputs
from hypothesis_onnx.shapes.conditions import Condition
from hypothesis_onnx.shapes.elements import has_spread, position
from hypothesis_onnx.shapes.sizes import UNKNOWN, Expr, Symbolic, evaluate
from support.spaces import runner

LINES = Path(__file__).parents[1].joinpath("strategies/ops/cases.txt").read_text().splitlines()
CASES = [line for line in LINES if line and not line.startswith("#")]
DTYPES = dict(zip("fhdijusbt", map(np.dtype, "f4 f2 f8 i8 i4 u1 i1 ? O".split()), strict=True))  # noqa: SIM905
DOMAINS = {"ms": "com.microsoft", "ml": "ai.onnx.ml"}
# How many sizes, from 0, each of so many variables takes.
SIZES_FOR = {0: 1, 1: 14, 2: 8, 3: 5, 4: 4, 5: 3}

needs_current_runtime = pytest.mark.skipif(
    tuple(map(int, version("onnxruntime").split(".")[:2])) < (1, 32), reason="the rules follow ONNX Runtime 1.32"
)


class Case:
    def __init__(self, line):
        self.nodes, self.inputs, self.weights, self.fills, self.opset = [], {}, [], {}, 23
        self.steps = []
        for step in line.removeprefix("? ").split(" | "):
            self.steps.append(self._step(step))
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, (dtype, shape) in self.inputs.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.steps[-1]]
        versions = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": 5 if "TreeEnsemble<" in line else 3}
        self.model = helper.make_model(
            helper.make_graph(self.nodes, "g", ports, outputs, self.weights),
            ir_version=10,
            opset_imports=[helper.make_opsetid(*entry) for entry in versions.items()],
        )

    def _step(self, step):
        found = re.fullmatch(r"(?:(ms|ml)\.)?(\w+)(?:@(\d+))?(<.*>(?= |$))?(.*?)(?: :(\d))?", step)
        domain, op, opset, attributes, operands, count = found.groups("")
        self.opset = int(opset or self.opset)
        node = onnx.parser.parse_node(f"y = {op}{attributes}()")
        node.input.extend([self._operand(word) for word in operands.split()])
        node.output[:] = [f"y{len(self.nodes)}_{index}" for index in range(int(count or 1))]
        node.domain = DOMAINS.get(domain, "")
        self.nodes.append(node)
        return list(node.output)

    def _operand(self, word):
        if word in ("_", "$", "$$"):
            return "" if word == "_" else self.steps[-len(word)][0]
        letter, counts, bracket, inside, fill = re.fullmatch(r"(\w?)(~?)([\[{(])(.*)[]})](?:=(.*))?", word).groups()
        dtype, items = DTYPES[letter or "i"], inside.split(",") if inside else []
        if counts:
            places = self._node("Range", self._size("0"), self._size(items[-1]), self._size("1"))
            return self._cast(self._node("Expand", places, self._operand(f"{{{inside}}}")), dtype)
        if bracket == "[":
            shape = [int(item) if item.isdigit() else item for item in items]
            fill = "a" if letter == "t" else float(fill or letter in "fhdb")
            if not re.search("[a-z]", inside):
                return self._weight(np.full(shape, fill).astype(dtype))
            name = f"x{len(self.inputs)}"
            self.inputs[name], self.fills[name] = (dtype, shape), fill
            return name
        if not re.search("[a-z]", inside):
            return self._weight(
                np.array([dtype.type(item) for item in items], dtype).reshape(-1 if bracket == "{" else ())
            )
        if bracket == "(":
            return self._cast(self._size(inside), dtype)
        parts = [self._node("Unsqueeze", self._size(item), self._weight(np.array([0]))) for item in items]
        return self._cast(self._node("Concat", *parts, axis=0), dtype)

    def _size(self, text):
        name, offset = re.fullmatch(r"([a-z]?)(.*)", text).groups()
        constant = self._weight(np.array(int(offset or 0)))
        if not name:
            return constant
        self.inputs[f"of_{name}"] = DTYPES["f"], [name]
        return self._node("Add", self._node("Size", f"of_{name}"), constant)

    def _cast(self, name, dtype):
        return name if dtype == np.int64 else self._node("Cast", name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _weight(self, array):
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def _node(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def points(self):
        names = sorted({size for _, shape in self.inputs.values() for size in shape if isinstance(size, str)})
        for sizes in itertools.product(range(SIZES_FOR[len(names)]), repeat=len(names)):
            yield dict(zip(names, sizes, strict=True))

    def feed(self, point):
        return {
            name: np.full([point.get(size, size) for size in shape], self.fills.get(name, 0)).astype(dtype)
            for name, (dtype, shape) in self.inputs.items()
        }


def analysed(model):
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    normalise(copy, "m.onnx")
    return analyse(Graph(copy), read_inputs(copy, "m.onnx"))


def attempt(run, feed):
    """The outputs, or None if the runtime raises."""
    try:
        return run(feed)
    except Exception:
        return None


def assert_agrees(model, points, feed, is_proved=True):
    """Run at each point that is safe to run. Returns the analysis."""
    analysis, run, compared = analysed(model), runner(model, is_optimised=False), 0
    assert is_proved in (None, analysis.is_proved), analysis.blind_spots
    for point in points:
        path = next(path for path in analysis.paths if path.condition.holds(point))
        broken = next((c for c in path.checks if not c.depends_on_data and not c.condition.holds(point)), None)
        if broken and broken.kind != "error":
            continue
        outputs, outcome = attempt(run, feed(point)), analysis.predict(point).outcome
        assert outcome in ("unknown", "fails" if outputs is None else "runs"), f"{point}: predicted that it {outcome}"
        if analysis.is_proved and all(point[name] for name in point.keys() - analysis.flags.keys()):
            assert analysis.formula.holds(point) == (outputs is not None), f"{point}: {analysis.formula}"
        for value, output in zip(model.graph.output, outputs or (), strict=False):
            _assert_describes(path.tensors[value.name], output, point)
            compared += 1
    assert compared or is_proved is None
    return analysis


def _assert_describes(tensor, value, point):
    def assert_is(element, actual, places=point):
        if isinstance(element, Symbolic) and not element.variables <= places.keys():
            return
        expected = evaluate(element, places) if isinstance(element, Expr) else element
        expected = element.evaluate(places) if isinstance(expected, Symbolic) else expected
        assert expected is None or np.allclose(expected, actual), f"{point}: {element} is not {actual}"

    if isinstance(value, list):
        assert_is(tensor.length, len(value))
    if not isinstance(value, np.ndarray) or tensor.shape is None:
        return
    assert tensor.rank == value.ndim, f"{point}: {tensor.shape} is not {value.shape}"
    assert tensor.element_type in (TensorProto.UNDEFINED, helper.np_dtype_to_tensor_dtype(value.dtype))
    for pair in (*zip(tensor.shape, value.shape, strict=True), *zip(tensor.contents or (), value.flat, strict=False)):
        assert_is(*pair)
    if not has_spread(tensor.pattern):
        axes = enumerate(np.indices(value.shape), -value.ndim)
        assert_is(tensor.pattern, value, point | {position(axis).atom.name: places for axis, places in axes})
    elif value.size and not isinstance(tensor.pattern, Condition) and (ends := tensor.pattern.atom):
        known = {name for name in ends.variables if not name.startswith(UNKNOWN)}
        if hasattr(ends, "low") and all(getattr(end, "variables", known) <= known for end in (ends.low, ends.high)):
            low, high = evaluate(ends.low, point), evaluate(ends.high, point)
            assert low <= value.min() <= value.max() <= high
            assert not ends.is_reached or (low, high) == (value.min(), value.max())
