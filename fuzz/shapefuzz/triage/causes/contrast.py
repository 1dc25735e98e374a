"""The shapes along the graph under a failing input, beside those under its nearest passing one.

They come from the size rules. The model is traced in a runtime only where values decide a size, or a rule is missing.
"""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import cast

import numpy as np
import onnx
from onnx import numpy_helper

from hypothesis_onnx.inputs.space import Feed, has_empty_input, measure
from hypothesis_onnx.model.graph import reads
from hypothesis_onnx.ops import Trait, has_trait, rule_for
from hypothesis_onnx.shapes.concrete import Edit, ShapeRun, ShapeRunner, input_tensors
from hypothesis_onnx.shapes.refusals import Refusal
from hypothesis_onnx.shapes.sizes import Expr, Size, TooComplexError, evaluate, variables
from hypothesis_onnx.shapes.tensors import Tensor, stored
from shapefuzz.core.faults import Fault
from shapefuzz.core.symptoms import Misdeclared, Shape
from shapefuzz.model import surgery
from shapefuzz.model.tracing import Tracer, surface
from shapefuzz.runtime.outcome import Value
from shapefuzz.search.oracle import Oracle

_NO_RUN = ShapeRun({}, {}, frozenset())
# The place of the steps among a Slice's operands.
_SLICE_STEPS = 4


class Contrast:
    """What the finders of causes may ask about one fault. Its shapes are the failing input's, unless a name says so."""

    def __init__(self, oracle: Oracle, fault: Fault, node: str, is_periodic: bool) -> None:
        self.oracle = oracle
        self._fault = fault
        self.symptom = fault.symptom
        self.failing_feed, self.passing_feed = oracle.feeds.of(fault)
        self.proof = oracle.proof
        self.is_periodic = is_periodic
        self.has_empty_input = has_empty_input(self.failing_feed)
        # The nodes that a verified repair edits.
        self.repaired = {edit.node for edit in fault.suggestion.repair.edits} if fault.suggestion else set()
        self.variant = surface(oracle.variant, node)
        self.graph = self.variant.graph
        self.node = self.graph.nodes.get(node) or oracle.variant.graph.nodes[node]
        self._results = [name for name in self.node.output if name]
        if isinstance(self.symptom, Misdeclared):
            self._results.append(self.symptom.output)
        self._formulas: dict[str, tuple[Size | None, ...]] = {}
        # The rules alone did not give every shape for one input, so they are not tried alone for the other.
        self._needs_trace = False
        # The values that earlier cures have changed under the failing input. The model as it is has none.
        self._assumed: Mapping[str, Tensor] = {}
        # Those, with the values that the last edit which cured the input changed. None until one has.
        self.cured: Mapping[str, Tensor] | None = None

    def after_cure(self, node: str) -> "Contrast":
        """Return the contrast at a later node, which refuses the failing input once the last cure is made."""
        later = Contrast(self.oracle, self._fault, node, self.is_periodic)
        later._assumed = self.cured or {}
        return later

    def whole_run(self, assumed: Mapping[str, Tensor]) -> ShapeRun:
        """Return what the rules say of the whole graph under the failing input, if some values are as assumed."""
        outputs = [output.name for output in self.graph.model.graph.output]
        runner = ShapeRunner(self.graph, rule_for, outputs)
        return self._run_assuming(runner, assumed)

    def _run_assuming(self, runner: ShapeRunner, assumed: Mapping[str, Tensor]) -> ShapeRun:
        """Run the rules on the failing input. A node whose result is assumed has been cured, and does not refuse."""
        run = runner.run(input_tensors(self.variant.inputs, self.failing_feed), assumed)
        cured = {self.graph.producer[value].name for value in assumed if value in self.graph.producer}
        refusals = {node: refusal for node, refusal in run.refusals.items() if node not in cured}
        return dataclasses.replace(run, refusals=refusals)

    @cached_property
    def failing(self) -> ShapeRun:
        return self._run_assuming(self._runner, self._assumed) if self._assumed else self._run(self.failing_feed)

    @cached_property
    def passing(self) -> ShapeRun:
        return _NO_RUN if self.passing_feed is None else self._run(self.passing_feed)

    @property
    def refusal(self) -> Refusal | None:
        """Why the failing node refuses the input, if its rule says so and all the facts are numbers."""
        refusal = self.failing.refusals.get(self.node.name)
        return refusal if refusal and refusal.is_concrete else None

    def upstream(self, *traits: Trait) -> list[onnx.NodeProto]:
        """Return the failing node and those that it depends on, in the order in which they run."""
        if not traits:
            return self._runner.nodes
        return [node for node in self._runner.nodes if any(has_trait(node, trait) for trait in traits)]

    def is_fed(self, value: str) -> bool:
        """Whether a value depends on an input."""
        return value in self.variant.fed_values

    def shape(self, value: str) -> Shape | None:
        return self.failing.shape(value)

    def passing_shape(self, value: str) -> Shape | None:
        return self.passing.shape(value)

    def numbers(self, value: str) -> list[int] | None:
        """Return the contents of a tensor of a few whole numbers."""
        return numbers_in(self.failing, value)

    def step_of(self, node: onnx.NodeProto) -> int | None:
        """Return k if a node is a Slice that keeps one entry in k, along each axis that it thins out."""
        if node.op_type != "Slice" or len(node.input) <= _SLICE_STEPS:
            return None
        steps = set(self.numbers(node.input[_SLICE_STEPS]) or ()) - {1}
        return min(steps) if len(steps) == 1 and min(steps) > 1 else None

    def constant_parts(self, value: str) -> list[int]:
        """Return the numbers in a list of sizes that were written into the graph, and not computed from the input."""
        if not self.is_fed(value):
            return self.numbers(value) or []
        maker = self.graph.producer.get(value)
        if maker is None or not has_trait(maker, "places"):
            return []
        parts: list[int] = []
        for name in maker.input:
            parts += self.constant_parts(name)
        return parts

    def formulas(self, value: str) -> "tuple[Size | None, ...]":
        """Return the size of each axis in terms of the inputs' dims, or None where the analysis does not know it."""
        if value not in self._formulas:
            shape = self.shape(value) or ()
            symbolic = self._symbolic.get(value, Tensor()).shape or ()
            if len(symbolic) == len(shape):
                self._formulas[value] = tuple(map(self._confirmed, symbolic, shape))
            else:
                self._formulas[value] = (None,) * len(shape)
        return self._formulas[value]

    def dims_in(self, value: str) -> set[str]:
        """Return the dims from which the analysis has seen a list of sizes to be computed."""
        dims: set[str] = set()
        for element in self._symbolic.get(value, Tensor()).contents or ():
            if isinstance(element, Expr):
                dims |= element.variables
        return dims

    def _confirmed(self, formula: Size, size: int) -> "Size | None":
        """Return a formula in the free dims, if it gives the size that the failing input really has.

        It was simplified with the earlier guards, and so may be wrong for an input that breaks one.
        """
        is_right = variables(formula) <= self.point.keys() and evaluate(formula, self.point) == size
        try:
            return self.proof.space.free(formula) if is_right else None
        except TooComplexError:
            return None

    @cached_property
    def point(self) -> dict[str, int]:
        """What the failing input gives each variable of the analysis."""
        return self._point_of(self.failing_feed)

    @cached_property
    def changed_dims(self) -> dict[str, tuple[int, int]]:
        """The variables in which the inputs differ, each with its passing value and its failing one."""
        passing = self._point_of(self.passing_feed or {})
        return {name: (was, self.point[name]) for name, was in passing.items() if self.point.get(name, was) != was}

    def cures(self, edit: Edit) -> bool:
        """Whether, with this edit, the failing input gets through the failing node, or gives the declared size."""
        run = self._runner.rerun(self.failing, edit)
        if run is None or self.node.name in run.doubts or not all(map(run.knows, self._results)):
            return False
        if not isinstance(self.symptom, Misdeclared):
            if self.node.name not in self.failing.refusals:
                return False
            changed = [*edit.results, *self._results]
            for node, _ in edit.operands:
                changed += self.graph.nodes[node].output
            self.cured = {**self._assumed, **{value: run.tensors[value] for value in changed if value in run.tensors}}
            return True
        if self.shape(self.symptom.output) != self.symptom.shape:
            return False  # the rules do not show the fault, so they cannot show its cure
        shape = run.shape(self.symptom.output) or ()
        if len(shape) != len(self.symptom.declared):
            return False
        return self.symptom.axis is None or shape[self.symptom.axis] in self.symptom.expected

    def is_cured_by_shapes(self, shapes: Mapping[str, Shape]) -> bool:
        """Whether the failing input would pass if the nodes that make these values gave them these shapes."""
        results = {value: self.failing.tensors[value].like(shape) for value, shape in shapes.items()}
        return self.cures(Edit(results=results))

    def suppose_results(self, shape: Shape) -> None:
        """Note as the cure that the failing node itself is changed, so that its results have this shape."""
        results = {value: self.passing.tensors.get(value) for value in self._results}
        if all(results.values()):
            self.cured = {**self._assumed, **{value: usual.like(shape) for value, usual in results.items() if usual}}

    @cached_property
    def _runner(self) -> ShapeRunner:
        return ShapeRunner(self.graph, rule_for, self._results)

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self.variant, self._traceable)

    @property
    def _traceable(self) -> list[str]:
        """The last values that a runtime can still give under the failing input."""
        return reads(self.node) if self.symptom.STOPS_A_TRACE else self._results

    def _run(self, feed: Feed) -> ShapeRun:
        """Return the shapes under a feed. What the size rules cannot give is taken from a trace in the runtime."""
        inputs = input_tensors(self.variant.inputs, feed)
        if not self._needs_trace:
            run = self._runner.run(inputs)
            if self.symptom.kind == "load_error" or all(map(run.knows, self._computed)):
                return run
            self._needs_trace = True
        trace = self._tracer(feed) or {}
        observed = {name: _observed(value) for name, value in trace.items() if value.shape is not None}
        return self._runner.run(inputs, observed)

    @cached_property
    def _computed(self) -> list[str]:
        """The values of the main graph that a trace would give."""
        graph = self.graph
        computed = graph.ancestors(self._traceable) & graph.producer.keys()
        return [name for name in computed if not graph.scope[graph.producer[name].name]]

    @cached_property
    def _symbolic(self) -> Mapping[str, Tensor]:
        """What the analysis knows of each value, on the path that the failing input takes."""
        for path in self.proof.analysis.paths:
            if path.condition.variables <= self.point.keys() and path.condition.holds(self.point):
                return path.tensors
        return {}

    def _point_of(self, feed: Feed) -> dict[str, int]:
        """Return the size that a feed gives each dim, and the value that it gives each flag."""
        point = measure(self.proof.space.labels, feed)
        for flag, name in self.proof.analysis.flags.items():
            value = feed.get(name)
            if isinstance(value, np.ndarray) and value.size == 1:
                point[flag] = int(value.item())
        return point


def numbers_in(run: ShapeRun, value: str) -> list[int] | None:
    """Return the contents of a value in a run, or None unless they are known whole numbers."""
    tensor = run.tensors.get(value)
    if tensor is None or tensor.contents is None or not all(isinstance(item, int) for item in tensor.contents):
        return None
    return cast(list[int], list(tensor.contents))


def _observed(value: Value) -> Tensor:
    """Return a traced value as the size rules take it, with its contents if those came back."""
    if isinstance(value.data, np.ndarray) and value.data.dtype.kind in "biuf":
        return stored(numpy_helper.from_array(value.data))
    return Tensor(value.shape, surgery.element_type(value.dtype))
