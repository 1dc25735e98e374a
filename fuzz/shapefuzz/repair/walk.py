"""Makes a plan, by running the size analysis with the dims freed.

The interpreter walks the graph as usual, but each operator's rule is wrapped. Before the rule runs, the wrapper tries
the node's candidate rewrites, and keeps the first whose guards pin no freed dim and that keeps the rows apart. The
rule then runs on the rewritten node, so every later node sees the repaired shapes.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hypothesis_onnx.model.graph import SHAPE_READERS, Array, Graph, subgraphs
from hypothesis_onnx.ops import has_trait, rule_for
from hypothesis_onnx.shapes.cases import demands_of, try_cases
from hypothesis_onnx.shapes.conditions import Condition, truth
from hypothesis_onnx.shapes.facts import lower_limits
from hypothesis_onnx.shapes.interpreter import Start, interpret
from hypothesis_onnx.shapes.node import Node, SizeRule
from hypothesis_onnx.shapes.sizes import Size, product
from hypothesis_onnx.shapes.tensors import Tensor
from shapefuzz.repair import baked_numbers, reshapes
from shapefuzz.repair.batch_moves import with_batch_moved
from shapefuzz.repair.constants import baked_axes, with_constants_resized
from shapefuzz.repair.layouts import Factors, Layout, with_factors
from shapefuzz.repair.mixing import RowFlow
from shapefuzz.repair.pinning import dim_pinned_by
from shapefuzz.repair.plans import ConflictError, Plan
from shapefuzz.repair.rewrites import BatchPlacement, NodeRewrite, Operand, WalkContext
from shapefuzz.repair.row_indices import counts_rows, with_row_offsets
from shapefuzz.repair.size_requests import SizeRequests
from shapefuzz.repair.traced import Fingerprint, TracedSizes

_STANDARD_DOMAINS = ("", "ai.onnx")
# These take only the shape or the type of an operand, so their result need not have its batch.
_READS_NO_ROWS = {*SHAPE_READERS, "CastLike"}


@dataclass(frozen=True)
class Planner:
    """Makes plans for one `graph`. `inputs` has the symbolic shape of each input, from which each walk starts."""

    graph: Graph
    inputs: Mapping[str, Tensor]
    # Returns the numbers of a value that no input changes.
    constant: Callable[[str], Array | None]

    def plan(self, traced: TracedSizes, placement: BatchPlacement, choices: Mapping[str, int]) -> Plan:
        """Choose a rewrite for each node, or raise ConflictError.

        `choices` gives the index of the candidate to start with, for the nodes that should not start with their first.
        """
        requests = SizeRequests(self.graph)
        positive = lower_limits(dict.fromkeys(traced.point, 1))
        placed_nodes: set[str] = set()
        while True:
            plan = Plan(traced, placement, placed_nodes)
            walk = _Walk(self, plan, choices, requests)
            try:
                traces = interpret(self.graph, walk.wrapped_rule, Start(self.inputs, positive, positive))
            except ConflictError as conflict:
                if requests.add_for(conflict.rewrite, plan.tensors):
                    continue
                raise
            plan.tensors = dict(traces[0].tensors)
            return plan


class _Output(NamedTuple):
    name: str
    tensor: Tensor
    layout: Layout


class _Walk:
    """One pass through the graph, which fills in a plan."""

    def __init__(self, planner: Planner, plan: Plan, choices: Mapping[str, int], requests: SizeRequests) -> None:
        self._plan = plan
        self._traced = plan.traced
        self._choices = choices
        self._requests = requests
        opsets = {entry.domain or "ai.onnx": entry.version for entry in planner.graph.model.opset_import}
        opset = opsets.get("ai.onnx", 1)
        self._context = WalkContext(plan.traced, opset, planner.constant, plan.placement, plan.placed_nodes)
        # The factors that each size last had. An area that gains a class token and loses it again gets them back.
        self._known_factors: dict[Fingerprint, Factors] = {}
        for tensor in planner.inputs.values():
            self._remember_sizes(tensor)

    def wrapped_rule(self, domain: str, op: str, opset: int) -> SizeRule | None:
        """Return an operator's size rule, wrapped so that it first chooses the node's rewrite. None if it has none."""
        # A new function for each node keeps the interpreter from reusing the result of an earlier, equal node.
        rule = rule_for(domain, op, opset)
        return functools.partial(self._visit, rule) if rule else None

    def _visit(self, rule: SizeRule, node: Node, *inputs: Tensor | None) -> Tensor | Sequence[Tensor]:
        """Choose a node's rewrite, and return what the size rule gives for the rewritten node.

        A node that has a subgraph, or an input whose shape the dims do not decide, is never rewritten.
        """
        proto = node.proto
        if proto.op_type == "If":
            return rule(node, *map(self._traced_condition, inputs))
        if subgraphs(proto) or not all(self._has_known_shape(tensor) for tensor in inputs if tensor):
            return rule(node, *inputs)

        # The interpreter calls a rule once for each of its cases. The rewrite is chosen on the first call.
        is_first_case = not node.answers
        if is_first_case:
            operands = tuple(self._operand(name, tensor) for name, tensor in zip(proto.input, inputs, strict=True))
            self._choose_rewrite(NodeRewrite(self._context, proto, operands), node)
        chosen = self._plan.rewrites.get(proto.name)
        if chosen is None:
            return rule(node, *inputs)
        node.proto = chosen.proto
        return _rule_of(chosen, node.opset)(node, *_input_tensors(chosen))

    def _has_known_shape(self, tensor: Tensor) -> bool:
        return tensor.shape is not None and all(map(self._traced.is_known, tensor.shape))

    def _traced_condition(self, tensor: Tensor | None) -> Tensor | None:
        """Fix an If's condition to its traced value. The other branch's numbers do not fit the traced sizes."""
        if tensor is None or not tensor.contents:
            return tensor
        condition, point = tensor.contents[0], self._traced.point
        if isinstance(condition, Condition) and condition.variables <= point.keys():
            return dataclasses.replace(tensor, contents=(truth(condition.holds(point)),))
        return tensor

    def _operand(self, name: str, tensor: Tensor | None) -> Operand | None:
        """Return a node's input with its layout: the one in the plan, or else one that is inferred from its sizes."""
        if tensor is None:
            return None
        layout = self._plan.layouts.get(name)
        if not layout or len(layout) != tensor.rank:
            layout = self._layout_by_sizes(tensor, [])
        return Operand(name, tensor, layout)

    def _choose_rewrite(self, unchanged: NodeRewrite, node: Node) -> None:
        """Add the node's first rewrite without a conflict to the plan. If there is none, raise the first conflict."""
        original = self._requests.apply(unchanged)
        candidates = _candidates(original)
        start = self._choices.get(original.proto.name, 0)
        conflicts = []
        for rewrite in _rewrites_to_try(original, candidates[start:] + candidates[:start]):
            try:
                outputs = self._outputs(rewrite, node)
            except ConflictError as conflict:
                conflicts.append(conflict)
                continue
            self._record(rewrite, outputs, candidates)
            return
        raise ConflictError(original, conflicts[0].dim, conflicts[0].mixes_rows)

    def _outputs(self, rewrite: NodeRewrite, node: Node) -> list[_Output]:
        """Return the shape and the layout of each result of a rewritten node.

        Raises ConflictError if the node would pin a freed dim, always fail, or mix the rows of the batch.
        """
        traced = self._traced

        def start_case(answers: Sequence[bool]) -> Node:
            return Node(rewrite.proto, node.opset, node.facts, node.walk, answers)

        cases = try_cases(_rule_of(rewrite, node.opset), _input_tensors(rewrite), start_case)
        for marks, guard in demands_of(cases):
            if marks.kind == "error":
                dim = dim_pinned_by(guard, traced, allows_limit=not baked_axes(rewrite))
                if dim:
                    raise ConflictError(rewrite, dim)

        # The case that matters is the one that other sizes than the traced ones reach.
        decided = [case for case in cases if case.condition.variables <= traced.point.keys()]
        case = next((case for case in decided if case.condition.holds(traced.scaled_point)), cases[0])
        always_fails = case.outputs is None
        if always_fails and (rewrite.notes or any(map(traced.has_freed_dim, rewrite.data.dims))):
            raise ConflictError(rewrite, traced.batch or min(traced.freed, default=""))
        flow = RowFlow(rewrite, case.results, node.opset)
        if traced.batch and flow.may_mix:
            raise ConflictError(rewrite, traced.batch, mixes_rows=True)

        # A rule also gives the optional outputs that this node leaves out.
        outputs = []
        for name, tensor in zip(rewrite.proto.output, case.results, strict=False):
            if name:
                outputs.append(_Output(name, tensor, self._result_layout(rewrite, name, tensor, flow)))
        return outputs

    def _result_layout(self, rewrite: NodeRewrite, name: str, tensor: Tensor, flow: RowFlow) -> Layout:
        """Return the layout of a result. Raises ConflictError unless it holds the batch just once, and whole."""
        traced = self._traced
        if rewrite.layout is not None:
            return rewrite.layout
        if tensor.shape is None:
            return ()
        layout = self._layout_by_sizes(tensor, list(rewrite.inputs.values()))
        if not traced.batch or rewrite.op in _READS_NO_ROWS or not self._has_known_shape(tensor):
            return layout

        batch_axes = [axis for axis, size in enumerate(tensor.shape) if traced.has_batch(size)]
        # A quantiser's scale is taken from all rows. The verification reports that as a doubt.
        if not batch_axes and (not rewrite.batch_places() or has_trait(rewrite.proto, "quantises dynamically")):
            return layout
        if len(batch_axes) == 1:
            if has_trait(rewrite.proto, "reshapes"):  # it has no candidate, so it stays as it is
                return layout
            factors = flow.factors(name, tensor.shape[batch_axes[0]])
            if factors is not None:
                return with_factors(layout, batch_axes[0], factors)
        raise ConflictError(rewrite, traced.batch, mixes_rows=True)

    def _layout_by_sizes(self, tensor: Tensor, operands: Sequence[Operand]) -> Layout:
        return tuple(self._factors_of(size, operands) for size in tensor.dims)

    def _factors_of(self, size: Size, operands: Sequence[Operand]) -> Factors:
        """Return the factors of a result's axis of this size, such as (batch, 8) for 8 * batch.

        They are those of an operand's axis that grows alike, or else those that this size last had. Failing both, a
        batch in it is taken to be the outer factor.
        """
        traced = self._traced
        if size == 1:
            return ()
        if isinstance(size, int) or not traced.is_known(size):
            return (size,)
        for operand in operands:
            for factors in operand.layout:
                if traced.grow_alike(product(factors), size):
                    return factors
        if traced.fingerprint(size) in self._known_factors:
            return self._known_factors[traced.fingerprint(size)]
        if traced.has_batch(size) and traced.batch_size * traced.per_row(size) == size:
            return traced.batch_size, traced.per_row(size)
        return (size,)

    def _record(self, rewrite: NodeRewrite, outputs: Sequence[_Output], candidates: list[NodeRewrite]) -> None:
        """Put a chosen rewrite into the plan, and note what later nodes need to know of its results."""
        plan, traced = self._plan, self._traced
        for output in outputs:
            plan.tensors[output.name] = output.tensor
            plan.layouts[output.name] = output.layout
            self._remember_sizes(output.tensor)
            if counts_rows(rewrite, output.tensor):
                self._context.row_counters.add(output.name)
            for factors in output.layout:
                if len(factors) > 1 and all(map(traced.is_known, factors)):
                    self._known_factors[traced.fingerprint(product(factors))] = factors
        if rewrite.op == "Concat" and outputs:
            axis = rewrite.attribute("axis")
            ends = list(itertools.accumulate(operand.dims[axis] for operand in rewrite.inputs.values()))
            self._context.concat_ends[traced.fingerprint(ends[-1])] = ends
        if rewrite.notes:
            plan.rewrites[rewrite.proto.name] = rewrite
        if rewrite.guess:
            plan.candidates[rewrite.proto.name] = candidates

    def _remember_sizes(self, tensor: Tensor) -> None:
        """Note a value's sides, its area and its elements in one row, since a later baked number may be one of them."""
        traced = self._traced
        sides = [size for size in tensor.shape or () if traced.has_side(size) and traced.is_known(size)]
        if not sides:
            return
        area = product(sides[-2:])
        for size in (*sides, area):
            self._context.sides_seen.setdefault(traced.fingerprint(size), size)
        count = traced.per_row(tensor.count)
        if traced.is_known(count):
            self._context.counts_seen.setdefault(traced.fingerprint(count), count)


def _candidates(rewrite: NodeRewrite) -> list[NodeRewrite]:
    """Return what a node's own numbers may mean, the likeliest first. There is always at least one candidate."""
    if rewrite.proto.domain not in _STANDARD_DOMAINS or not rewrite.operands:
        return [rewrite]
    if has_trait(rewrite.proto, "reshapes"):
        return reshapes.candidates(rewrite) or [rewrite]
    return baked_numbers.candidates(rewrite) or [rewrite]


def _rewrites_to_try(original: NodeRewrite, candidates: Sequence[NodeRewrite]) -> Iterator[NodeRewrite]:
    """Yield all rewrites of a node, the likeliest first. Moving the batch is the last resort."""
    # Indices without their row offsets would pass every guard, and read the first row. So the offsets come first.
    with_offsets = [with_row_offsets(each) for each in _as_is_and_resized(original)]
    counted = [each for each in with_offsets if each]
    if counted:
        for rewrite in counted:
            yield from _as_is_and_resized(rewrite)
        yield from candidates
    else:
        for rewrite in candidates:
            yield from _as_is_and_resized(rewrite)
    for moved in with_batch_moved(original):
        yield from _as_is_and_resized(_candidates(moved)[0])


def _as_is_and_resized(rewrite: NodeRewrite) -> Iterator[NodeRewrite]:
    """Yield the rewrite itself, and then its forms in which constants of the traced size follow the freed size."""
    yield rewrite
    yield from with_constants_resized(rewrite)


def _rule_of(rewrite: NodeRewrite, opset: int) -> SizeRule:
    domain = "" if rewrite.proto.domain in _STANDARD_DOMAINS else rewrite.proto.domain
    rule = rule_for(domain, rewrite.op, opset)
    assert rule
    return rule


def _input_tensors(rewrite: NodeRewrite) -> list[Tensor | None]:
    return [operand.tensor if operand else None for operand in rewrite.operands]
