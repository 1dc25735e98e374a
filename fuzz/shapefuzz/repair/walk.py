"""Runs the size analysis with the dims freed, and mends each node just before its guard would pin one."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hypothesis_onnx.model.graph import Array, Graph
from hypothesis_onnx.ops import rule_for
from hypothesis_onnx.shapes.cases import demands_of, try_cases
from hypothesis_onnx.shapes.conditions import Condition, truth
from hypothesis_onnx.shapes.facts import lower_limits
from hypothesis_onnx.shapes.interpreter import Start, interpret
from hypothesis_onnx.shapes.node import Node, Rule
from hypothesis_onnx.shapes.sizes import Division, Size, atoms, product
from hypothesis_onnx.shapes.tensors import Tensor
from shapefuzz.core.repairs import Doubt, Obstacle, Remark
from shapefuzz.repair import constants, reshapes, rows, sizings
from shapefuzz.repair.sites import Context, Layout, Leaning, Operand, Site
from shapefuzz.repair.traced import Traced

_READS_ONLY_SHAPES = {"Shape", "Size", "CastLike"}
_JOINS = {"Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Where", "And", "Or", "Concat", "GatherElements"}
_JOINS |= {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_HOLDS_GRAPHS = {"If", "Loop", "Scan", "SequenceMap"}
# Each wish costs one more walk. A decoder with a Resize at each of its levels has a handful.
_MOST_WISHES = 64


class ConflictError(Exception):
    """No reading of a node lets this dim be free."""

    def __init__(self, site: Site, dim: str, mixes: bool = False) -> None:
        self.site, self.dim, self.mixes = site, dim, mixes

    @property
    def obstacle(self) -> Remark:
        site, traced = self.site, self.site.traced
        name = traced.names[self.dim]
        for slot, _, _ in constants.misfits(site) if site.op in _JOINS else ():
            if site.context.array(site.given[slot]) is not None:
                return Remark(Obstacle.FOLDED_TABLE, site.proto.name, (name, traced.text(site.given[slot].dims)))
        shapes = " and ".join(traced.text(operand.dims) for operand in site.given.values())
        return Remark(Obstacle.MIXES_ROWS if self.mixes else Obstacle.PINS, site.proto.name, (name, shapes))


@dataclass
class Plan:
    """The reading that was taken of each node that has one, in the order of execution."""

    traced: Traced
    leaning: Leaning
    sites: dict[str, Site] = field(default_factory=dict)
    # What else each guessed node may mean.
    others: dict[str, list[Site]] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    layouts: dict[str, Layout] = field(default_factory=dict)

    @property
    def remarks(self) -> list[Remark]:
        return list(dict.fromkeys(remark for site in self.sites.values() for remark in site.remarks))

    @property
    def guesses(self) -> int:
        return sum(remark.what is Doubt.GUESSED for remark in self.remarks)

    @property
    def divisions(self) -> int:
        sizes = {size for tensor in self.tensors.values() for size in tensor.shape or ()}
        return sum(isinstance(atom, Division) for size in sizes for atom in atoms(size))


@dataclass(frozen=True)
class Subject:
    graph: Graph
    inputs: Mapping[str, Tensor]
    constant: Callable[[str], Array | None]

    def plan(self, traced: Traced, choices: Mapping[str, int], leaning: Leaning) -> Plan:
        """`choices` picks another reading than the first for some nodes. Raises ConflictError."""
        wishes: dict[str, dict[int, Size]] = collections.defaultdict(dict)
        positive = lower_limits(dict.fromkeys(traced.point, 1))
        while True:
            walk = _Walk(self, Plan(traced, leaning), choices, wishes)
            try:
                trace, *_ = interpret(self.graph, walk.rule_for, Start(self.inputs, positive, positive))
            except ConflictError as conflict:
                if len(wishes) == _MOST_WISHES or not walk.wish(conflict.site):
                    raise
                continue
            walk.plan.tensors = dict(trace.tensors)
            return walk.plan


class _Walk:
    def __init__(
        self, subject: Subject, plan: Plan, choices: Mapping[str, int], wishes: dict[str, dict[int, Size]]
    ) -> None:
        self.subject, self.plan, self.choices, self.wishes = subject, plan, choices, wishes
        self.traced = plan.traced
        opsets = {entry.domain or "ai.onnx": entry.version for entry in subject.graph.model.opset_import}
        self.context = Context(plan.traced, opsets.get("ai.onnx", 1), subject.constant, plan.leaning)
        # A size keeps its factors through nodes that lose track of them, as when a class token comes and goes.
        self.factors: dict[tuple[int, int], tuple[Size, ...]] = {}
        for tensor in subject.inputs.values():
            self._see(tensor)

    def rule_for(self, domain: str, op: str, opset: int) -> Rule | None:
        # A new function for each node keeps the interpreter from reusing an earlier node's result.
        rule = rule_for(domain, op, opset)
        return rule and functools.partial(self._visit, rule)

    def _visit(self, rule: Rule, node: Node, *inputs: Tensor | None) -> Tensor | Sequence[Tensor]:
        proto, traced = node.proto, self.traced
        if proto.op_type in _HOLDS_GRAPHS:
            return rule(node, *(self._as_traced(tensor) if proto.op_type == "If" else tensor for tensor in inputs))
        shapes = [tensor.shape for tensor in inputs if tensor]
        if None in shapes or not all(traced.is_known(size) for shape in shapes for size in shape or ()):
            return rule(node, *inputs)
        if not node.answers:  # otherwise this is the same node again, in another of its cases
            operands = zip(proto.input, inputs, strict=True)
            site = Site(self.context, proto, tuple(itertools.starmap(self._operand, operands)))
            self._settle(site, node)
        if (taken := self.plan.sites.get(proto.name)) is None:
            return rule(node, *inputs)
        node.proto = taken.proto
        return _rule_of(taken, node)(node, *_tensors(taken))

    def _as_traced(self, test: Tensor | None) -> Tensor | None:
        """Only the branch that the traced sizes take can be read at those sizes."""
        known = test and test.contents and test.contents[0]
        if test and isinstance(known, Condition) and known.variables <= self.traced.point.keys():
            return dataclasses.replace(test, contents=(truth(known.holds(self.traced.point)),))
        return test

    def _operand(self, name: str, tensor: Tensor | None) -> Operand | None:
        if tensor is None:
            return None
        known = self.plan.layouts.get(name)
        return Operand(name, tensor, known if known and len(known) == tensor.rank else self._layout(tensor, []))

    def _layout(self, tensor: Tensor, operands: Sequence[Operand]) -> Layout:
        key, layout = self.traced.key, []
        for size in tensor.dims:
            if isinstance(size, int) or not self.traced.is_known(size):
                layout.append((size,) * (size != 1))
                continue
            held = (factors for operand in operands for factors in operand.layout if key(product(factors)) == key(size))
            alone = (rows.batch_of(self.traced), rows.one_row(size, self.traced))
            plain = alone if self.traced.has_batch(size) and product(alone) == size else (size,)
            layout.append(next(held, self.factors.get(key(size), plain)))
        return tuple(layout)

    def _see(self, tensor: Tensor) -> None:
        sides = [size for size in tensor.shape or () if self.traced.is_side(size) and self.traced.is_known(size)]
        for size in (*sides, product(sides[-2:])) if sides else ():
            self.context.seen.setdefault(self.traced.key(size), size)
        if sides and self.traced.is_known(count := rows.one_row(tensor.count, self.traced)):
            self.context.counts.setdefault(self.traced.key(count), count)

    def _settle(self, site: Site, node: Node) -> None:
        name, conflict = site.proto.name, None
        if name in self.wishes:
            site = sizings.granted(site, self.wishes[name])
        readings = _readings(site)
        chosen = self.choices.get(name, 0)
        for reading in self._candidates(site, readings[chosen:] + readings[:chosen]):
            try:
                # A rule also gives the optional outputs that this node leaves out.
                results = zip(site.proto.output, self._outputs(reading, node), strict=False)
                outputs = [(output, each, self._layout_after(reading, each)) for output, each in results if output]
            except ConflictError as error:
                conflict = conflict or error
                continue
            for output, tensor, layout in outputs:
                self.plan.layouts[output], self.plan.tensors[output] = layout, tensor
                self._see(tensor)
                for factors in layout:
                    if len(factors) > 1 and all(map(self.traced.is_known, factors)):
                        self.factors[self.traced.key(product(factors))] = factors
            if site.op == "Concat" and outputs:
                ends = list(itertools.accumulate(each.dims[site.get("axis")] for each in reading.given.values()))
                self.context.joints[self.traced.key(ends[-1])] = ends
            if reading.remarks:
                self.plan.sites[name] = reading
            if reading.guess:
                self.plan.others[name] = readings
            return
        assert conflict
        raise ConflictError(site, conflict.dim, conflict.mixes)

    def _candidates(self, site: Site, readings: Sequence[Site]) -> Iterator[Site]:
        counted = [each for form in (site, *constants.stretches(site)) for each in constants.counted_rows(form)]
        for reading in counted or readings:
            yield reading
            yield from constants.stretches(reading)
        yield from readings if counted else ()
        for moved in rows.moves(site):
            for reading in _readings(moved)[:1]:
                yield reading
                yield from constants.stretches(reading)

    def _outputs(self, site: Site, node: Node) -> Sequence[Tensor]:
        def start(answers: Sequence[bool]) -> Node:
            return Node(site.proto, node.opset, node.facts, node.walk, answers)

        traced = self.traced
        cases = try_cases(_rule_of(site, node), _tensors(site), start)
        for marks, condition in demands_of(cases):
            if marks.kind == "error" and (dim := traced.pinned_by(condition, not any(constants.misfits(site)))):
                raise ConflictError(site, dim)
        known = [case for case in cases if case.condition.variables <= traced.point.keys()]
        case = next((case for case in known if case.condition.holds(traced.elsewhere)), cases[0])
        if case.outputs is None and (site.remarks or any(map(traced.is_free, site.data.dims))):
            raise ConflictError(site, traced.batch or min(traced.freed, default=""))
        if rows.works_across_rows(site):
            raise ConflictError(site, traced.batch or "", mixes=True)
        return case.results

    def _layout_after(self, site: Site, tensor: Tensor) -> Layout:
        traced = self.traced
        if site.layout is not None or tensor.shape is None:
            return site.layout or ()
        layout = self._layout(tensor, list(site.given.values()))
        if not traced.batch or site.op in _READS_ONLY_SHAPES or not all(map(traced.is_known, tensor.shape)):
            return layout
        axes = [axis for axis, size in enumerate(tensor.shape) if traced.has_batch(size)]
        # A scale for the whole tensor moves the rows only a little, and the verification says so.
        if not axes and (not rows.batched(site) or site.op == "DynamicQuantizeLinear"):
            return layout
        if len(axes) == 1 and site.op in reshapes.RESHAPING:  # of which no reading was found, so it stays as it is
            return layout
        if len(axes) != 1 or (factors := rows.factors_after(site, tensor.shape[axes[0]])) is None:
            raise ConflictError(site, traced.batch, mixes=True)
        return (*layout[: axes[0]], factors, *layout[axes[0] + 1 :])

    def wish(self, site: Site) -> bool:
        """Ask the nodes that made an operand in the traced size for the freed one. False if that is nothing new."""
        is_new = False
        for slot, axis, factors in constants.misfits(site):
            operand = site.given[slot]
            found = isinstance(operand.term, str) and self._maker(operand.term, axis - len(operand.dims))
            if found and found[1] not in self.wishes[found[0]]:
                self.wishes[found[0]][found[1]], is_new = product(factors), True
        return is_new

    def _maker(self, value: str, axis: int) -> tuple[str, int] | None:
        """The node that was told the size of this axis, and the axis there."""
        tensors = self.plan.tensors
        while (node := self.subject.graph.producer.get(value)) and value in tensors:
            size = tensors[value].dims[axis]
            sources = [(name, tensors[name].shape or ()) for name in node.input if name in tensors]
            if node.op_type in sizings.SIZED_BY:
                sources = [(name, dims) for name, dims in sources[:1] if dims[axis:][:1] == (size,)]
                if not sources:
                    return node.name, axis
            having = [(name, back) for name, dims in sources for back in range(-len(dims), 0) if dims[back] == size]
            if not having:
                break
            value, axis = min(having, key=lambda pair: pair[1] != axis)
        return None


def _readings(site: Site) -> list[Site]:
    if site.proto.domain not in ("", "ai.onnx") or not site.operands:
        return [site]
    if site.op in reshapes.RESHAPING:
        return list(reshapes.readings(site)) or [site]
    read = sizings.READINGS.get(site.op)
    return (list(read(site)) if read and not (site.op == "Resize" and site.guess) else []) or [site]


def _rule_of(site: Site, node: Node) -> Rule:
    rule = rule_for("" if site.proto.domain == "ai.onnx" else site.proto.domain, site.op, node.opset)
    assert rule
    return rule


def _tensors(site: Site) -> list[Tensor | None]:
    return [operand and operand.tensor for operand in site.operands]
